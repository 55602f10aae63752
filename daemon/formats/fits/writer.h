/*
 * Writes a FITS image, cube or table, with checksums, to a descriptor. cfitsio only formats
 * headers: its own writing takes twice as long, and reports success when the disk fills in the last
 * block.
 */
#pragma once

#include "daemon/formats/fits/header.h"

typedef struct lk_fits_writer {
    int fd;
    size_t start; /* of the HDU in the file */
    lk_format format;
    lk_fits_header header;
    size_t data_bytes; /* so far */
    uint64_t data_sum;
} lk_fits_writer;

/*
 * Borrows an empty file. `planes` is 0 for an image; for `cards` see lk_fits_header_make. After a
 * success, lk_fits_end must follow.
 */
bool lk_fits_begin(lk_fits_writer *self, int fd, lk_format format, int planes, json_t *cards,
                   lk_error *error);

bool lk_fits_add_plane(lk_fits_writer *self, const void *pixels, lk_error *error);

/* Likewise begins any HDU, whose data are then put as bytes, each once and in any order. */
bool lk_fits_begin_hdu(lk_fits_writer *self, int fd, size_t start, const lk_preamble *preamble,
                       json_t *cards, lk_error *error);
bool lk_fits_put_bytes(lk_fits_writer *self, size_t offset, const void *bytes, size_t size,
                       lk_error *error);

/* Puts a number in a table's row, and returns the place after it. */
char *lk_fits_put_word(char *at, uint64_t value, size_t bytes);

/* Where the next HDU starts, once all the data are in. */
size_t lk_fits_end_of(const lk_fits_writer *self);

/* Completes the HDU if `ok`, which is whether every plane went in. Returns whether it is whole. */
bool lk_fits_end(lk_fits_writer *self, bool ok, lk_error *error);
