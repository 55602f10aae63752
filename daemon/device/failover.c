#include "daemon/device/failover.h"

/* With a burst a second, a GPU that has recovered is back in use within about a minute. */
enum { MAX_BACKOFF_BURSTS = 63 };

lk_failover_attempt lk_failover_begin(lk_failover *self, bool has_gpu)
{
    if (!has_gpu || self->bursts_to_skip == 0)
        return (lk_failover_attempt){.on_gpu = has_gpu, .failures_at_start = self->failures};
    self->bursts_to_skip--;
    return (lk_failover_attempt){.reason = self->reason};
}

bool lk_failover_switch_to_cpu(lk_failover_attempt *attempt, const lk_error *cause)
{
    if (!attempt->on_gpu)
        return false;
    *attempt = (lk_failover_attempt){.reason = *cause, .is_unconfirmed = true};
    return true;
}

bool lk_failover_switch_if_affected(const lk_failover *self, lk_failover_attempt *attempt)
{
    if (!attempt->on_gpu || attempt->failures_at_start == self->failures)
        return false;
    *attempt = (lk_failover_attempt){.reason = {"the device failed while this burst was open"}};
    return true;
}

void lk_failover_report_progress(lk_failover *self, lk_failover_attempt *attempt)
{
    if (!attempt->is_unconfirmed)
        return;
    attempt->is_unconfirmed = false;
    self->reason = attempt->reason;
    self->bursts_to_skip = self->next_backoff;
    self->next_backoff = LK_MIN(2 * self->next_backoff + 1, MAX_BACKOFF_BURSTS);
    self->failures++;
}

void lk_failover_report_success(lk_failover *self, const lk_failover_attempt *attempt)
{
    if (attempt->on_gpu)
        *self = (lk_failover){.failures = self->failures};
}
