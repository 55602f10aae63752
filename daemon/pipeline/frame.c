#include "daemon/pipeline/frame.h"

#include <stdlib.h>
#include <time.h>

const char *const lk_kind_names[LK_KINDS + 1] = {"science", "dark", "flat", "other", NULL};
const char *const lk_byte_order_names[] = {"auto", "little", "big", NULL};

bool lk_digest_equal(lk_digest a, lk_digest b)
{
    return a.high == b.high && a.low == b.low;
}

double lk_time_seconds(const char *time)
{
    struct tm parts = {0};
    const char *rest = time ? strptime(time, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;
    return rest ? (double)timegm(&parts) + strtod(rest, NULL) : NAN;
}

bool lk_pause_is_bridged(double apart_s, double silence_s, int timeout_ms)
{
    return fabs(isnan(apart_s) ? silence_s : apart_s) <= LK_LONGEST_PAUSE_S + timeout_ms / 1000.0;
}

bool lk_text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}
