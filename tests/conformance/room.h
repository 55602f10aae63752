/* Host memory for the suites. Running out of it aborts. */
#pragma once

#include <stddef.h>

/* Zeros. */
void *room_for(size_t count, size_t size);
