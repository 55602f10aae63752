#include "daemon/service/ingest_alarms.h"

#include <inttypes.h>

/* A leader may miss a burst now and then. This many in a row mean that the cameras do not match. */
enum { FOLLOW_FAILURES_FOR_ALARM = 3 };

void lk_ingest_alarms_raise_once(const lk_ingest_alarms *self, const char *code,
                                 const lk_error *reason)
{
    lk_log(LK_WARNING, "%s: %s", self->channel, reason->text);
    lk_writer_wait_announced(self->writer);
    lk_publisher_alarm_once(self->publisher, self->channel, code, reason->text);
}

/* Starts an alarm, or ends it if `reason` is NULL. Ending one publishes no event. */
static void set_alarm(const lk_ingest_alarms *self, lk_alarm alarm, const char *reason)
{
    if (reason)
        lk_writer_wait_announced(self->writer);
    lk_publisher_set_alarm(self->publisher, self->channel, alarm, reason);
}

void lk_ingest_alarms_report_refusal(lk_ingest_alarms *self, const lk_frame *frame,
                                     lk_error *reason, bool answered)
{
    if (!lk_log_allows(&self->refusal_limit, self->channel))
        return;
    lk_error_prefix(reason, "refused a message%s%s", frame->burst[0] ? " of burst " : "",
                    frame->burst);
    if (answered)
        lk_log(LK_WARNING, "%s: %s", self->channel, reason->text);
    else
        lk_ingest_alarms_raise_once(self, "refused", reason);
}

void lk_ingest_alarms_check_following(lk_ingest_alarms *self, const lk_burst *burst)
{
    if (lk_burst_failed_to_follow(burst))
        self->follow_failures = LK_MIN(self->follow_failures + 1, FOLLOW_FAILURES_FOR_ALARM);
    else if (!burst->not_followed)
        self->follow_failures = 0;
    else
        return;
    lk_error reason;
    lk_error_set(&reason,
                 "it ranks for itself, as %s. To follow %s, bursts need the same length, and the "
                 "same id or frames whose `time` is the same",
                 burst->not_followed ? burst->not_followed : "", burst->params.follow);
    set_alarm(self, LK_ALARM_FOLLOW,
              self->follow_failures == FOLLOW_FAILURES_FOR_ALARM ? reason.text : NULL);
}

void lk_ingest_alarms_set_gpu(const lk_ingest_alarms *self, const char *gpu_error)
{
    lk_error reason;
    lk_error_set(&reason, "the CPU is standing in for the GPU: %s", gpu_error ? gpu_error : "");
    set_alarm(self, LK_ALARM_GPU, gpu_error ? reason.text : NULL);
}

static void compare_pipeline(lk_ingest_alarms *self, const lk_pipeline_stats *before,
                             const lk_pipeline_stats *now)
{
    const int64_t skipped = now->skipped_bursts - before->skipped_bursts;
    if (skipped > 0 && lk_log_allows(&self->loss_limit, self->channel)) {
        lk_error reason;
        lk_error_set(&reason, "the frame counter skipped %" PRId64 " whole bursts", skipped);
        lk_ingest_alarms_raise_once(self, "skipped", &reason);
    }
    if (now->clashes > before->clashes && lk_log_allows(&self->clash_limit, self->channel))
        lk_ingest_alarms_raise_once(
            self, "senders",
            &(lk_error){"two senders use the same ids or frame numbers, and only their "
                        "connections tell them apart; give each its own channel or `run`"});
    if (now->shortages > before->shortages && lk_log_allows(&self->memory_limit, self->channel))
        lk_ingest_alarms_raise_once(self, "memory", now->shortage);
    if (!now->gpu_error != !before->gpu_error)
        lk_ingest_alarms_set_gpu(self, now->gpu_error);
}

void lk_ingest_alarms_compare(lk_ingest_alarms *self, const lk_counters *before,
                              const lk_counters *now, size_t max_part_bytes)
{
    compare_pipeline(self, &before->pipeline, &now->pipeline);
    const int64_t unread = now->unread_frames - before->unread_frames;
    lk_error reason;
    if (now->dropped_connections > before->dropped_connections &&
        lk_log_allows(&self->loss_limit, self->channel)) {
        lk_error_set(&reason,
                     "dropped a connection, which sent a part larger than %zu MiB or broke "
                     "ZeroMQ's protocol",
                     max_part_bytes / LK_MIB);
        lk_ingest_alarms_raise_once(self, "dropped", &reason);
    }
    if (unread > 0 && lk_log_allows(&self->loss_limit, self->channel)) {
        lk_error_set(&reason,
                     "lost about %" PRId64 " frames that were still unread when their sender "
                     "closed; use tcp://, or have it wait before it closes",
                     unread);
        lk_ingest_alarms_raise_once(self, "unread", &reason);
    }
}

void lk_ingest_alarms_flush_log(lk_ingest_alarms *self, int64_t now_ns)
{
    lk_log_report_dropped(&self->refusal_limit, self->channel, now_ns);
    lk_log_report_dropped(&self->loss_limit, self->channel, now_ns);
    lk_log_report_dropped(&self->clash_limit, self->channel, now_ns);
    lk_log_report_dropped(&self->memory_limit, self->channel, now_ns);
}
