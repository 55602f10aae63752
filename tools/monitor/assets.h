/* The files of page/, which embed.sh builds into the program. */
#pragma once

#include <stddef.h>

typedef struct lk_asset {
    const char *name;
    const unsigned char *bytes;
    size_t size;
} lk_asset;

/* Ends with one that has no name. */
extern const lk_asset lk_assets[];
