/*
 * Writes one uncompressed FITS HDU (an image, a cube or a table) with its checksums to a file
 * descriptor. cfitsio only formats the cards: its own writing takes twice as long, and reports
 * success when the disk fills within the last block. One thread at a time may use a writer.
 */
#pragma once

#include "daemon/formats/fits/header.h"

typedef struct lk_fits_writer {
    int fd;       /* borrowed */
    size_t start; /* the offset of the HDU in the file */
    lk_format format;
    lk_fits_header header; /* written last, when the checksums are known */
    size_t data_bytes;     /* the size of the data written so far */
    uint64_t data_sum;     /* their `lk_fits_sum`, without the buffer's */

    /* Consecutive data collect here, so a failure to write them may be reported by a later call. */
    char *buffer;
    size_t buffer_offset, buffered_bytes; /* The offset is that of its first byte, in the file. */
} lk_fits_writer;

/*
 * Begins a primary image in the empty file `fd`. `planes` is 0 for an image of two axes. `cards`
 * are clean, as cards.h defines it, or NULL. After a success the caller must call `lk_fits_end`.
 */
bool lk_fits_begin(lk_fits_writer *self, int fd, lk_format format, int planes, json_t *cards,
                   lk_error *error);

/* Appends one frame of pixels in the writer's `format`. */
bool lk_fits_add_plane(lk_fits_writer *self, const void *pixels, lk_error *error);

/*
 * Begins an HDU of any kind at offset `start`. The caller writes its data with `lk_fits_put_bytes`,
 * and after a success must call `lk_fits_end`.
 */
bool lk_fits_begin_hdu(lk_fits_writer *self, int fd, size_t start, const lk_preamble *preamble,
                       json_t *cards, lk_error *error);

/* Writes bytes at `offset` within the data. Write each byte exactly once, in any order. */
bool lk_fits_put_bytes(lk_fits_writer *self, size_t offset, const void *bytes, size_t size,
                       lk_error *error);

/* Stores `value` at `at` as a big-endian integer of `bytes` bytes. Returns the address after it. */
char *lk_fits_put_integer(char *at, uint64_t value, size_t bytes);

/* Returns the offset at which the next HDU starts. Call it after all data are written. */
size_t lk_fits_next_hdu_offset(const lk_fits_writer *self);

/*
 * Frees the writer. If `ok`, which says that all data were written, it first writes the padding and
 * the header. Returns whether the HDU is complete. It neither syncs nor closes the file.
 */
bool lk_fits_end(lk_fits_writer *self, bool ok, lk_error *error);
