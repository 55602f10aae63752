#include "tests/conformance/room.h"

#include <stdlib.h>

void *room_for(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        abort();
    return memory;
}
