/*
 * Writes a FITS image or cube, with checksums, to a descriptor. cfitsio only formats the header:
 * its own writing takes twice as long, and reports success when the disk fills in the last block.
 */
#pragma once

#include "daemon/io/fits/header.h"

typedef struct lk_fits_writer {
    int fd;
    lk_format format;
    lk_fits_header header;
    size_t data_bytes; /* so far */
    uint64_t data_sum;
} lk_fits_writer;

/* Borrows an empty file; see lk_fits_header_make. After a success, lk_fits_end must follow. */
bool lk_fits_begin(lk_fits_writer *self, int fd, lk_format format, int planes, json_t *cards,
                   lk_error *error);

bool lk_fits_add_plane(lk_fits_writer *self, const void *pixels, lk_error *error);

/* Completes the file if `ok`, which is whether every plane went in. Returns whether it is whole. */
bool lk_fits_end(lk_fits_writer *self, bool ok, lk_error *error);
