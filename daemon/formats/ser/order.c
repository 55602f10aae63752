#include "daemon/formats/ser/order.h"

#include <stdlib.h>

void lk_order_add_row(lk_order_evidence *self, const uint8_t *bytes, int pixels)
{
    /* Two pixels apart, which in a mosaic is the same colour. */
    for (const uint8_t *at = bytes; pixels > 2; pixels--, at += 2) {
        const int first = at[4] - at[0], second = at[5] - at[1];
        self->little_steps += abs(first + 256 * second);
        self->big_steps += abs(256 * first + second);
        if (at[0] != at[1]) { /* a pixel that is saturated at 65535 says nothing */
            self->first_is_used |= at[0] != 0;
            self->second_is_used |= at[1] != 0;
        }
    }
}

lk_byte_order lk_order_decide(const lk_order_evidence *self, int depth)
{
    /*
     * With one byte always zero, the pixels are faint or else 8-bit ones that were shifted up, and
     * smoothness would take them all for faint. Only a writer that claims 16 bits shifts so far.
     */
    if (self->first_is_used != self->second_is_used && depth == 16)
        return LK_ORDER_AUTO;
    if (3 * self->little_steps < 2 * self->big_steps)
        return LK_ORDER_LITTLE;
    return 3 * self->big_steps < 2 * self->little_steps ? LK_ORDER_BIG : LK_ORDER_AUTO;
}
