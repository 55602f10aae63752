/* The JSON header that comes before each frame's pixels; docs/protocol.md defines it. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

enum { LK_MAX_HEADER_BYTES = 64 * 1024 };

/* What makes the pixels on the wire those that a frame's format describes. */
typedef enum lk_conversion { LK_NO_CONVERSION, LK_SWAP_BYTES, LK_WIDEN_INT8 } lk_conversion;

/* A header, read. It owns the text that `frame` borrows. */
typedef struct lk_header {
    lk_frame frame; /* without pixels, digest, arrival or sender */
    lk_conversion conversion;
    json_t *json, *merged_cards;
    char *cards;
} lk_header;

/*
 * Reads and checks a header, and that `pixel_bytes` is what it describes. After a failure
 * `frame.burst` and `frame.run` are still set, and `frame.index` and `frame.number` are not -1,
 * where they were readable. Call lk_header_clear either way.
 */
bool lk_header_parse(lk_header *self, const void *text, size_t size, size_t pixel_bytes,
                     lk_error *error);
void lk_header_clear(lk_header *self);

/* The two conversions. The first works in place, on pixels that need not be aligned. */
void lk_wire_swap_bytes(void *pixels, lk_format format);
void lk_wire_widen_int8(int16_t *to, const int8_t *from, size_t count);
