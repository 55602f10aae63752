#include "daemon/pipeline/frame.h"

const char *const lk_kind_names[LK_KINDS + 1] = {"science", "dark", "flat", "other", NULL};
const char *const lk_byte_order_names[] = {"auto", "little", "big", NULL};

bool lk_pause_is_within_burst(double apart_s, double silence_s, int timeout_ms)
{
    return fabs(isnan(apart_s) ? silence_s : apart_s) <= LK_MAX_PAUSE_S + timeout_ms / 1000.0;
}
