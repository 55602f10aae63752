/*
 * Builds the header of one FITS HDU (header and data unit) in memory. A header is a preamble, then
 * the caller's cards, then the checksums. The preamble is the structural cards that describe the
 * data, which FITS wants first and in a fixed format. One thread at a time may use an object.
 */
#pragma once

#include <jansson.h>
#include <string.h>

#include "kernels/base/error.h"
#include "kernels/base/image.h"

enum {
    LK_FITS_BLOCK = 2880,   /* bytes; headers and data are padded to whole blocks */
    LK_FITS_CARD = 80,      /* bytes in one line of a header */
    LK_PREAMBLE_CARDS = 32, /* enough for a compressed cube, which has the most */
};

typedef struct lk_preamble {
    int count;
    char cards[LK_PREAMBLE_CARDS][LK_FITS_CARD];
} lk_preamble;

/* A column of a binary table. `name` is its TTYPE and `form` its TFORM. */
typedef struct lk_fits_column {
    const char *name, *form, *comment;
} lk_fits_column;

typedef struct lk_table_size {
    size_t row_bytes;
    int64_t rows;
    size_t heap_bytes; /* of the variable-length data after the rows */
} lk_table_size;

/* Each of these three functions initialises a preamble. `planes` is 0 for an image of two axes. */
void lk_preamble_of_empty_primary(lk_preamble *self);
void lk_preamble_of_image(lk_preamble *self, lk_format format, int planes);
void lk_preamble_of_table(lk_preamble *self, const lk_fits_column *columns, int count,
                          lk_table_size size);

/* Adds an image's BITPIX, axes and scaling. A `compressed` one has ZBITPIX and ZNAXISn. */
void lk_preamble_add_image(lk_preamble *self, bool compressed, lk_format format, int planes);

void lk_preamble_add_integer(lk_preamble *self, const char *name, int64_t value,
                             const char *comment);
void lk_preamble_add_text(lk_preamble *self, const char *name, const char *text,
                          const char *comment);
void lk_preamble_add_true(lk_preamble *self, const char *name, const char *comment);

typedef struct lk_fits_header {
    char *text;         /* has no terminator; the caller frees it */
    size_t bytes;       /* a multiple of `LK_FITS_BLOCK` */
    size_t checksum_at; /* the offset of the CHECKSUM card, which DATASUM follows */
} lk_fits_header;

/* Builds a header with blank checksums. `cards` are clean, as cards.h defines it, or NULL. */
bool lk_fits_header_make(lk_fits_header *self, const lk_preamble *preamble, json_t *cards,
                         lk_error *error);

/* Overwrites the preamble once the size of the data is known. Its keywords must not change. */
void lk_fits_header_set_preamble(lk_fits_header *self, const lk_preamble *preamble);

/* Fills in DATASUM and CHECKSUM. `data_sum` is the `lk_fits_sum` of the HDU's data. */
void lk_fits_header_set_checksums(lk_fits_header *self, uint64_t data_sum);

/*
 * Formats clean `cards` as lines of `LK_FITS_CARD` characters with no line ends. The caller frees
 * the string, which is NULL on failure.
 */
char *lk_fits_records(json_t *cards, lk_error *error);

/* Returns the sum of `words` big-endian 32-bit words. */
LK_INLINE uint64_t lk_fits_sum(const char *bytes, size_t words)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < words; i++) {
        uint32_t word;
        memcpy(&word, bytes + 4 * i, 4);
        sum += __builtin_bswap32(word);
    }
    return sum;
}

/* Reduces a sum to 32 bits in ones' complement, which makes it a FITS checksum. */
LK_INLINE uint32_t lk_fits_fold_sum(uint64_t sum)
{
    while (sum >> 32)
        sum = (sum & UINT32_MAX) + (sum >> 32);
    return (uint32_t)sum;
}
