/*
 * Raises and logs the alarms about what a channel receives: refusals, lost frames, a shortage of
 * memory, GPU failover, and a failure to follow its leader. Only the receiving thread uses this.
 */
#pragma once

#include "daemon/service/counters.h"
#include "daemon/service/writer.h"
#include "daemon/util/log.h"

/* Set the first three members, which are borrowed, and leave the rest as zeros. */
typedef struct lk_ingest_alarms {
    lk_publisher *publisher;
    lk_writer *writer; /* An alarm waits for the `ranked` events that this has yet to publish. */
    const char *channel;
    /* Each kind of message has its own limit, so that a flood of one kind hides no other. */
    lk_log_limit refusal_limit, loss_limit, clash_limit, memory_limit;
    int follow_failures; /* consecutive bursts that could not be paired with the leader's */
} lk_ingest_alarms;

/* Logs `reason` and publishes it once, as an alarm with this `code`. */
void lk_ingest_alarms_raise_once(const lk_ingest_alarms *self, const char *code,
                                 const lk_error *reason);

/* Logs a refusal, with a prefix added to `reason`. It is an alarm unless it was `answered`. */
void lk_ingest_alarms_report_refusal(lk_ingest_alarms *self, const lk_frame *frame,
                                     lk_error *reason, bool answered);

/* Starts or ends the `follow` alarm. Call this for each burst that a following channel stores. */
void lk_ingest_alarms_check_following(lk_ingest_alarms *self, const lk_burst *burst);

/* Starts the `gpu` alarm with this `gpu_error` as its reason. NULL ends the alarm. */
void lk_ingest_alarms_set_gpu(const lk_ingest_alarms *self, const char *gpu_error);

/* Raises an alarm for each loss between `before` and `now`. `max_part_bytes` is the socket's. */
void lk_ingest_alarms_compare(lk_ingest_alarms *self, const lk_counters *before,
                              const lk_counters *now, size_t max_part_bytes);

/* Calls lk_log_report_dropped for each limit, which logs how many messages were suppressed. */
void lk_ingest_alarms_flush_log(lk_ingest_alarms *self, int64_t now_ns);
