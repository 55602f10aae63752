/* Rewrites the headers that cfitsio would refuse for their form, though their meaning is plain. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What a header claims. */
typedef struct lk_hdu_extent {
    size_t header_bytes;    /* in whole blocks */
    long double data_bytes; /* as a float, in which an absurd size cannot overflow */
    int64_t cols, rows;     /* the first two axes that are longer than 1; or 0 */
} lk_hdu_extent;

/* Reads the header at byte `at` of a file as lk_fits_repair would. False if there is none. */
bool lk_fits_measure_hdu(const char *file, size_t size, size_t at, lk_hdu_extent *extent);

/*
 * In each header of a file of whole blocks, puts the cards that lay out the data first, once each
 * and in the fixed format, and makes blanks of zeros and line ends. No data move. It stops at a
 * header that it cannot make sense of.
 */
void lk_fits_repair(char *file, size_t size);

/* Reads the value of a card as a number, be it quoted or written with a decimal comma. */
bool lk_card_number(const char *card, long double *value);
