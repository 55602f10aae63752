/*
 * Writes a FITS image or cube, either uncompressed or with lossless tile compression: Rice for
 * integers and GZIP_2 for floats. A compressed file has an empty primary HDU, then a table with a
 * row for each tile, whose heap holds the tiles. The bytes do not depend on the number of threads.
 * One thread at a time may use a writer.
 */
#pragma once

#include "daemon/formats/fits/writer.h"
#include "kernels/cpu/thread_pool.h"

/* This many tiles are compressed in parallel and then written, which bounds the memory. */
enum { LK_TILES_PER_BATCH = 64 };

typedef struct lk_fits_image {
    lk_fits_writer writer;
    lk_thread_pool *pool; /* borrowed; NULL for an uncompressed file */
    lk_format format;
    int planes;

    /* A tile is whole rows. This is its uncompressed size, but a plane's last may be smaller. */
    size_t tile_bytes;
    int64_t tile_count, tiles_done;
    /* A table row is two integers of this many bytes: a tile's size and its offset in the heap. */
    size_t descriptor_bytes;
    size_t heap_bytes, max_tile_bytes; /* the sum and the maximum of the compressed sizes so far */

    /* These members describe the current batch of tiles. */
    const char *pixels;
    size_t pixel_bytes;
    char *compressed;
    size_t compressed_sizes[LK_TILES_PER_BATCH];
} lk_fits_image;

/*
 * Turns ZSCALE, ZZERO and ZTABLE in clean `cards` into comments, with a warning. In a compressed
 * file they would make a reader unpack the image wrongly.
 */
void lk_fits_image_remove_structural_cards(json_t *cards, json_t *warnings);

/*
 * These three functions work like `lk_fits_begin`, `lk_fits_add_plane` and `lk_fits_end`. With a
 * `pool` the image is compressed on its threads, and with NULL it is not compressed.
 */
bool lk_fits_image_begin(lk_fits_image *self, int fd, lk_format format, int planes, json_t *cards,
                         lk_thread_pool *pool, lk_error *error);
bool lk_fits_image_add_plane(lk_fits_image *self, const void *pixels, lk_error *error);
bool lk_fits_image_end(lk_fits_image *self, bool ok, lk_error *error);
