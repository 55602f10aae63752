#include "daemon/core/frame.h"

const char *const lk_kind_names[LK_KINDS + 1] = {"science", "dark", "flat", "other", NULL};
const char *const lk_byte_order_names[] = {"auto", "little", "big", NULL};

bool lk_digest_equal(lk_digest a, lk_digest b)
{
    return a.high == b.high && a.low == b.low;
}

bool lk_text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}
