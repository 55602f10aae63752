#include "daemon/formats/lzw.h"

#include <stdlib.h>

enum {
    LEAST_BITS = 9,
    MOST_BITS = 16,
    BITS_MASK = 0x1f,  /* of the header's last byte, which gives the widest code */
    MAY_CLEAR = 0x80,  /* the flag there that reserves the code CLEAR */
    CLEAR = 256,       /* empties the table; lower codes stand for themselves */
    CODES_A_GROUP = 8, /* when the width changes, the rest of the group is padding */
    NO_CODE = -1,
};

struct lk_lzw {
    FILE *file;
    int most_bits, first_free;

    int bits, codes_of_group;
    uint32_t buffer;
    int buffered_bits;

    /* An entry of the table is an earlier code's string, and one more byte. */
    int next_free, last_code;
    uint8_t last_start; /* the first byte of that code's string */
    uint16_t prefixes[1 << MOST_BITS];
    uint8_t suffixes[1 << MOST_BITS];

    int pending; /* bytes of the latest string, backward, that are not handed out yet */
    uint8_t string[1 << MOST_BITS];
};

lk_lzw *lk_lzw_new(FILE *file, lk_error *error)
{
    uint8_t header[3] = {0};
    const int bits = fread(header, sizeof header, 1, file) == 1 ? header[2] & BITS_MASK : 0;
    const bool is_sound = bits >= LEAST_BITS && bits <= MOST_BITS;
    lk_lzw *self = is_sound ? calloc(1, sizeof *self) : NULL;
    if (!self) {
        lk_error_set(error, is_sound ? "out of memory" : "its compress (.Z) data are damaged");
        return NULL;
    }
    self->file = file;
    self->most_bits = bits;
    self->bits = LEAST_BITS;
    self->next_free = self->first_free = header[2] & MAY_CLEAR ? CLEAR + 1 : CLEAR;
    self->last_code = NO_CODE;
    return self;
}

static int read_code(lk_lzw *self)
{
    for (; self->buffered_bits < self->bits; self->buffered_bits += 8) {
        const int byte = getc_unlocked(self->file);
        if (byte == EOF)
            return NO_CODE;
        self->buffer |= (uint32_t)byte << self->buffered_bits;
    }
    const int code = (int)(self->buffer & ((1U << self->bits) - 1));
    self->buffer >>= self->bits;
    self->buffered_bits -= self->bits;
    self->codes_of_group = (self->codes_of_group + 1) % CODES_A_GROUP;
    return code;
}

static void change_width(lk_lzw *self, int bits)
{
    while (self->codes_of_group > 0 && read_code(self) != NO_CODE)
        continue;
    self->bits = bits;
}

/* Spells a code into `string`, and extends the table. False if the table has no such code. */
static bool expand(lk_lzw *self, int code)
{
    const bool is_first = self->last_code == NO_CODE;
    if (is_first ? code >= CLEAR : code > self->next_free)
        return false;
    int rest = code;
    if (code == self->next_free) { /* the entry that is about to be made */
        self->string[self->pending++] = self->last_start;
        rest = self->last_code;
    }
    for (; rest >= CLEAR; rest = self->prefixes[rest])
        self->string[self->pending++] = self->suffixes[rest];
    self->string[self->pending++] = self->last_start = (uint8_t)rest;

    if (!is_first && self->next_free < 1 << self->most_bits) {
        self->prefixes[self->next_free] = (uint16_t)self->last_code;
        self->suffixes[self->next_free++] = self->last_start;
    }
    self->last_code = code;
    if (self->next_free == 1 << self->bits && self->bits < self->most_bits)
        change_width(self, self->bits + 1);
    return true;
}

ssize_t lk_lzw_read(lk_lzw *self, uint8_t *bytes, size_t size, lk_error *error)
{
    for (size_t done = 0;;) {
        while (self->pending > 0 && done < size)
            bytes[done++] = self->string[--self->pending];
        const int code = done < size ? read_code(self) : NO_CODE;
        if (code == NO_CODE)
            return !ferror(self->file) || lk_fail_errno(error, "cannot read it") ? (ssize_t)done
                                                                                 : -1;
        if (code == CLEAR && self->first_free > CLEAR) {
            change_width(self, LEAST_BITS);
            self->next_free = self->first_free;
            self->last_code = NO_CODE;
        } else if (!expand(self, code)) {
            lk_error_set(error, "its compress (.Z) data are damaged");
            return -1;
        }
    }
}
