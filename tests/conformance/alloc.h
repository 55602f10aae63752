/* Host memory for the suites, which have no use for an allocation that can fail. */
#pragma once

#include <stdlib.h>

static inline void *calloc_or_abort(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        abort();
    return memory;
}
