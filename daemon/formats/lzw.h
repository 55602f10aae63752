/*
 * Decodes the LZW files of Unix compress (.Z), piece by piece. cfitsio's decoder cannot be stopped
 * before the file's end, however much that inflates to.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "kernels/base/error.h"

typedef struct lk_lzw lk_lzw;

/* Reads the file's three-byte header, and borrows the file. Release the result with free. */
lk_lzw *lk_lzw_new(FILE *file, lk_error *error);

/* Returns how many bytes it gave: 0 at the end, and -1 on an error. The format has no checksum. */
ssize_t lk_lzw_read(lk_lzw *self, uint8_t *bytes, size_t size, lk_error *error);
