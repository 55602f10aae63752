/* A file that embed.sh has compiled into the program. A table of them ends with a NULL `name`. */
#pragma once

#include <stddef.h>

typedef struct lk_asset {
    const char *name;
    const unsigned char *bytes;
    size_t size;
} lk_asset;
