#include "daemon/util/clock.h"

#include <limits.h>

int64_t lk_clock_epoch_ns(void)
{
    return lk_clock_read_ns(CLOCK_REALTIME);
}

void lk_clock_utc(char time[LK_TIME_SIZE])
{
    const int64_t now_ns = lk_clock_epoch_ns();
    lk_time_format(time, now_ns / LK_NS_PER_S, now_ns % LK_NS_PER_S / LK_NS_PER_MS, 3);
}

int lk_clock_ms_until(int64_t deadline_ns)
{
    if (deadline_ns == INT64_MAX)
        return -1;
    const int64_t ms = LK_CEIL_DIV(deadline_ns - lk_clock_ns(), LK_NS_PER_MS);
    return ms < 0 ? 0 : (int)LK_MIN(ms, INT_MAX);
}
