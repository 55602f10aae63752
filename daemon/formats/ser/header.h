/*
 * Parses the header and the timestamps of a SER capture. SER counts time in ticks of 100 ns from
 * the start of the year 1. Here 0 ticks means no time. Any thread may call these functions.
 */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

enum {
    LK_SER_HEADER_BYTES = 178,
    LK_SER_TEXT_BYTES = 40,
    LK_SER_STAMP_BYTES = 8,
    LK_SER_TICKS_PER_S = 10000000,
};

typedef struct lk_ser_header {
    lk_format format;
    int depth;                      /* the bits in a pixel, as the header claims */
    const char *pattern;            /* the Bayer pattern, such as "RGGB", or NULL for mono */
    lk_byte_order flagged_order;    /* by the header's flag, which is unreliable */
    int64_t frames;                 /* as the header claims; wrong if the capture crashed */
    int64_t local_ticks, utc_ticks; /* the start of the capture */
    char observer[LK_SER_TEXT_BYTES + 1], instrument[LK_SER_TEXT_BYTES + 1];
    char telescope[LK_SER_TEXT_BYTES + 1];
} lk_ser_header;

/* Fails if the frames are RGB, or if their colour id, size or depth is impossible. */
bool lk_ser_header_parse(lk_ser_header *self, const uint8_t bytes[LK_SER_HEADER_BYTES],
                         lk_error *error);

/* Returns a new object with the header's fields as FITS cards, or NULL if out of memory. */
json_t *lk_ser_header_cards(const lk_ser_header *self);

/*
 * Returns the ticks to add to each frame's timestamp to get UTC, since some writers use local time.
 * `first_ticks` is the first frame's timestamp.
 */
int64_t lk_ser_ticks_to_utc(const lk_ser_header *self, int64_t first_ticks);

/* Decodes a timestamp. Returns 0 unless it is between the years 1970 and 2200. */
int64_t lk_ser_ticks(const uint8_t stamp[LK_SER_STAMP_BYTES]);

/* Writes `ticks` as ISO 8601, or "" for 0. */
void lk_ser_time(int64_t ticks, char time[LK_TIME_SIZE]);
