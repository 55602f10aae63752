/* A SER file's header, and its times. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

enum { LK_SER_HEADER_BYTES = 178, LK_SER_TEXT_BYTES = 40, LK_SER_STAMP_BYTES = 8 };

/* Times are in ticks of 100 ns from the start of the year 1, or 0 for none. */
typedef struct lk_ser_header {
    lk_format format;
    int depth;           /* bits that a pixel is said to have */
    const char *pattern; /* of a mosaic, or NULL */
    lk_byte_order flagged_order;
    int64_t frames; /* as it claims */
    int64_t local_ticks, utc_ticks;
    char observer[LK_SER_TEXT_BYTES + 1], instrument[LK_SER_TEXT_BYTES + 1];
    char telescope[LK_SER_TEXT_BYTES + 1];
} lk_ser_header;

bool lk_ser_header_parse(lk_ser_header *self, const uint8_t bytes[LK_SER_HEADER_BYTES],
                         lk_error *error);

/* Its fields as cards (see fits/cards.h). NULL if out of memory. */
json_t *lk_ser_header_cards(const lk_ser_header *self);

/* What to add to the frames' timestamps for UTC, given the first: some writers give local time. */
int64_t lk_ser_header_correction(const lk_ser_header *self, int64_t first_ticks);

/* The time in a timestamp, or 0 if no capture was made then. */
int64_t lk_ser_ticks(const uint8_t stamp[LK_SER_STAMP_BYTES]);

/* As ISO 8601; empty for 0. */
void lk_ser_time(int64_t ticks, char time[LK_TIME_SIZE]);
