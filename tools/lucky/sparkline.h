/* A burst's scores as a few characters. */
#pragma once

#include <jansson.h>

/* From an event's `frames`: in time order, and from the lowest mark to the highest. */
void lk_append_sparkline(char *text, size_t size, const json_t *frames);
