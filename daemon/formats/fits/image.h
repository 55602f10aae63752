/*
 * Writes an image or cube as it is, or tile-compressed: an empty primary HDU, then a table that
 * leads to each tile in its heap. The bytes do not depend on the number of threads.
 */
#pragma once

#include "daemon/formats/fits/writer.h"
#include "kernels/cpu/thread_pool.h"

enum { LK_TILES_AT_ONCE = 64 };

typedef struct lk_fits_image {
    lk_fits_writer writer;
    lk_thread_pool *workers; /* that compress it, or NULL */
    lk_format format;
    int planes;

    size_t tile_bytes; /* of whole rows; a plane's last tile may have fewer */
    int64_t tile_count, tiles_done;
    size_t word_bytes; /* a row of the table is two words: a tile's size and its place */
    size_t heap_bytes, largest_bytes;

    /* The tiles in hand. */
    const char *pixels;
    size_t pixel_bytes;
    char *packed;
    size_t sizes[LK_TILES_AT_ONCE];
} lk_fits_image;

/* Makes comments of the cards by which a reader would misread a compressed image. */
void lk_fits_image_clear_cards(json_t *cards, json_t *warnings);

/* Like lk_fits_begin, lk_fits_add_plane and lk_fits_end. It borrows the workers. */
bool lk_fits_image_begin(lk_fits_image *self, int fd, lk_format format, int planes, json_t *cards,
                         lk_thread_pool *workers, lk_error *error);
bool lk_fits_image_add_plane(lk_fits_image *self, const void *pixels, lk_error *error);
bool lk_fits_image_end(lk_fits_image *self, bool ok, lk_error *error);
