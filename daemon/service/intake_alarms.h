/* Raises and logs the alarms about what one channel receives. The receiving thread's own. */
#pragma once

#include "daemon/service/counters.h"
#include "daemon/service/publisher.h"
#include "daemon/util/log.h"

/* Only `publisher` and `channel`, which are borrowed, need setting. The rest starts as zeros. */
typedef struct lk_intake_alarms {
    lk_publisher *publisher;
    const char *channel;
    /* Apart, so that a flood of one kind hides no other. */
    lk_log_limit refusal_limit, loss_limit, clash_limit, memory_limit;
    int unfollowed; /* bursts in a row */
} lk_intake_alarms;

/* Logs a loss that nobody else is told of, and raises a passing alarm. */
void lk_intake_alarms_alert(const lk_intake_alarms *self, const char *code, const lk_error *reason);

/* Logs a refusal. It is also an alarm, unless the sender was `answered`. */
void lk_intake_alarms_note_refusal(lk_intake_alarms *self, const lk_frame *frame, lk_error *reason,
                                   bool answered);

/* For each burst that a following channel has stored. */
void lk_intake_alarms_note_following(lk_intake_alarms *self, const lk_burst *burst);

/* Starts the alarm that the CPU is standing in, or with NULL ends it. */
void lk_intake_alarms_set_gpu(const lk_intake_alarms *self, const char *fault);

/* Raises those that a change of the counters calls for. `most_part_bytes` is the socket's limit. */
void lk_intake_alarms_compare(lk_intake_alarms *self, const lk_counters *before,
                              const lk_counters *now, size_t most_part_bytes);

/* lk_log_settle for each kind. */
void lk_intake_alarms_settle(lk_intake_alarms *self, int64_t now_ns);
