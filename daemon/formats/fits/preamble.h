/* The cards that open a header and lay out its data, which FITS wants in a fixed format. */
#pragma once

#include "kernels/base/image.h"

enum { LK_FITS_BLOCK = 2880, LK_FITS_CARD = 80, LK_PREAMBLE_CARDS = 32 };

typedef struct lk_preamble {
    int count;
    char cards[LK_PREAMBLE_CARDS][LK_FITS_CARD];
} lk_preamble;

/* A binary table's, given by its TTYPE and TFORM. */
typedef struct lk_fits_column {
    const char *name, *form, *comment;
} lk_fits_column;

typedef struct lk_table_size {
    size_t row_bytes;
    int64_t rows;
    size_t heap_bytes;
} lk_table_size;

/* Each of these starts one. `planes` is 0 for an image of two axes. */
void lk_preamble_of_nothing(lk_preamble *self);
void lk_preamble_of_image(lk_preamble *self, lk_format format, int planes);
void lk_preamble_of_table(lk_preamble *self, const lk_fits_column *columns, int count,
                          lk_table_size size);

/* An image's BITPIX, axes and scaling. A compressed one has the prefix Z. */
void lk_preamble_add_image(lk_preamble *self, const char *prefix, lk_format format, int planes);

void lk_preamble_add_integer(lk_preamble *self, const char *name, int64_t value,
                             const char *comment);
void lk_preamble_add_text(lk_preamble *self, const char *name, const char *text,
                          const char *comment);
void lk_preamble_add_true(lk_preamble *self, const char *name, const char *comment);

/* Formats one card at `at`, given its value as FITS writes it. */
void lk_fits_put_card(char *at, const char *name, const char *value, const char *comment);
