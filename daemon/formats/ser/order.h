/* Tells the byte order of 16-bit pixels from the pixels: a picture is smooth in the right one. */
#pragma once

#include "daemon/pipeline/frame.h"

/* Zeroed, it has seen nothing. The bytes of a pixel are first and second as the file has them. */
typedef struct lk_order_evidence {
    int64_t little_steps, big_steps; /* between neighbours, summed, if that is the order */
    bool first_is_used, second_is_used;
} lk_order_evidence;

void lk_order_add_row(lk_order_evidence *self, const uint8_t *bytes, int pixels);

/* LK_ORDER_AUTO if the pixels do not tell. `depth` is the number of bits that the file claims. */
lk_byte_order lk_order_decide(const lk_order_evidence *self, int depth);
