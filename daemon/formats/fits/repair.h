/*
 * Repairs FITS headers in memory that cfitsio would refuse for their form, although their meaning
 * is clear. It does not call cfitsio, and any thread may use it on a buffer of its own.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The size of an HDU according to its header. */
typedef struct lk_hdu_extent {
    size_t header_bytes;    /* rounded up to whole blocks */
    long double data_bytes; /* a float, so that an absurd size cannot overflow */
} lk_hdu_extent;

/*
 * Measures the HDU at offset `at` of the `size` bytes in `file`, as leniently as `lk_fits_repair`
 * reads it. Returns false if no complete header starts there.
 */
bool lk_fits_measure_hdu(const char *file, size_t size, size_t at, lk_hdu_extent *extent);

/*
 * Repairs each header of `file` in place. It puts the structural cards first, once each and in the
 * fixed format, and turns zero bytes and line ends into blanks. No data move. It stops at a header
 * that it cannot understand. `size` must be a whole number of blocks.
 */
void lk_fits_repair(char *file, size_t size);

/*
 * Parses the value of the header line `card` as a finite number. The number may be in quotes or
 * have a decimal comma.
 */
bool lk_fits_parse_number(const char *card, long double *value);
