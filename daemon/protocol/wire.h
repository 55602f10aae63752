/*
 * Parses the JSON header that precedes each frame's pixels on the wire, as
 * docs/reference/protocol.md defines it. Any thread may call these functions.
 */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

enum { LK_MAX_HEADER_BYTES = 64 * 1024 };

/* What must be done to the pixels on the wire to give them the frame's `format`. */
typedef enum lk_conversion { LK_NO_CONVERSION, LK_SWAP_BYTES, LK_WIDEN_INT8 } lk_conversion;

/* A parsed header. `json`, `merged_cards` and `cards` own the memory to which `frame` points. */
typedef struct lk_wire_header {
    lk_frame frame; /* the caller fills in `pixels`, `digest`, `arrival_s` and `sender` */
    lk_conversion conversion;
    json_t *json, *merged_cards;
    char *cards;
} lk_wire_header;

/*
 * Parses and checks a header, and checks that it describes `pixel_bytes` of pixels. Even after a
 * failure, the `burst`, `run`, `index` and `number` of `frame` are set if they were readable, so
 * that a refusal can name the frame. An unknown `index` or `number` is -1. The caller must call
 * `lk_wire_header_clear` after success or failure.
 */
bool lk_wire_header_parse(lk_wire_header *self, const void *text, size_t size, size_t pixel_bytes,
                          lk_error *error);
void lk_wire_header_clear(lk_wire_header *self);

/* Performs `LK_SWAP_BYTES` in place. `pixels` need not be aligned. */
void lk_wire_swap_bytes(void *pixels, lk_format format);
/* Performs `LK_WIDEN_INT8` on `count` pixels. */
void lk_wire_widen_int8(int16_t *to, const int8_t *from, size_t count);
