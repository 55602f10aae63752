/* The header of one HDU. */
#pragma once

#include <jansson.h>
#include <string.h>

#include "daemon/formats/fits/preamble.h"
#include "kernels/base/error.h"

typedef struct lk_fits_header {
    char *text;   /* free it */
    size_t bytes; /* whole blocks */
    size_t checksum_at;
} lk_fits_header;

/* `cards` must be clean (see cards.h), or our own in that form, or NULL. */
bool lk_fits_header_make(lk_fits_header *self, const lk_preamble *preamble, json_t *cards,
                         lk_error *error);

/* Replaces the preamble by one with the same keywords, once the size of the data is known. */
void lk_fits_header_amend(lk_fits_header *self, const lk_preamble *preamble);

/* Such cards as the lines of a header, end to end. Free it. */
char *lk_fits_records(json_t *cards, lk_error *error);

/* Fills in DATASUM and CHECKSUM, given the sum of the data's words. */
void lk_fits_header_seal(lk_fits_header *self, uint64_t data_sum);

/* The sum of big-endian 32-bit words. */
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

/* Such a sum in ones' complement, which is what a FITS checksum is. */
LK_INLINE uint32_t lk_fits_fold(uint64_t sum)
{
    while (sum >> 32)
        sum = (sum & UINT32_MAX) + (sum >> 32);
    return (uint32_t)sum;
}
