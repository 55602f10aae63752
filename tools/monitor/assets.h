/*
 * The files of the web page, which embed.sh compiles into the program from page/. They are
 * constant.
 */
#pragma once

#include <stddef.h>

typedef struct lk_asset {
    const char *name;
    const unsigned char *bytes;
    size_t size;
} lk_asset;

/* The last entry has a NULL `name`. */
extern const lk_asset lk_assets[];
