/* Lossless compression of one tile, by cfitsio's coders: Rice for integers, GZIP_2 for floats. */
#pragma once

#include "daemon/formats/fits/preamble.h"

/* Adds the cards that name the method. */
void lk_tile_describe(lk_preamble *preamble, lk_pixel_type type);

/* What a tile of that many bytes cannot exceed, however it resists. */
size_t lk_tile_bound(size_t bytes);

/* `scratch` holds `bytes`, and `to` their bound. Returns the size, or 0 if out of memory. */
size_t lk_tile_compress(void *to, const void *pixels, size_t bytes, lk_pixel_type type,
                        void *scratch);
