/*
 * Writes a FITS image or cube, either uncompressed or from compressed tiles (tiles.h). A compressed
 * file has an empty primary HDU, then a table with a row for each tile, whose heap holds the tiles.
 * One thread at a time may use a writer.
 */
#pragma once

#include "daemon/formats/fits/tiles.h"
#include "daemon/formats/fits/writer.h"

typedef struct lk_fits_image {
    lk_fits_writer writer;
    bool is_compressed;
    lk_format format;
    int planes;

    int64_t tile_count, tiles_done;
    /* A table row is two integers of this many bytes: a tile's size and its offset in the heap. */
    size_t descriptor_bytes;
    size_t heap_bytes, max_tile_bytes; /* the sum and the maximum of the compressed sizes so far */
} lk_fits_image;

/*
 * Turns ZSCALE, ZZERO and ZTABLE in clean `cards` into comments, with a warning. In a compressed
 * file they would make a reader unpack the image wrongly.
 */
void lk_fits_image_remove_structural_cards(json_t *cards, json_t *warnings);

/* These two work like `lk_fits_begin` and `lk_fits_end`. */
bool lk_fits_image_begin(lk_fits_image *self, int fd, lk_format format, int planes, json_t *cards,
                         bool is_compressed, lk_error *error);
bool lk_fits_image_end(lk_fits_image *self, bool ok, lk_error *error);

/* Appends a frame to an uncompressed image. */
bool lk_fits_image_add_plane(lk_fits_image *self, const void *pixels, lk_error *error);

/* Appends up to LK_RICE_MAX_TILES tiles to a compressed image. They may span several frames. */
bool lk_fits_image_add_tiles(lk_fits_image *self, lk_coded_tiles tiles, lk_error *error);
