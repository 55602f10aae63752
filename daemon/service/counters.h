/*
 * What a channel has seen since the daemon started, for the `status` event. Every kind of loss has
 * a counter of its own. The receiving thread updates them, and the main thread reads a copy.
 */
#pragma once

#include "daemon/archive/store.h"
#include "daemon/pipeline/pipeline.h"

typedef struct lk_counters {
    const char *backend; /* the name of the back end that is scoring now */
    lk_pipeline_stats pipeline;
    bool waiting;     /* The receiver is not reading, because a frame is waiting for memory. */
    int64_t refused;  /* messages that were refused for good */
    int64_t deferred; /* messages that were refused with `retry` */
    int64_t stored_bursts, repeated_bursts, unstored_bursts;
    int64_t verdicts[LK_VERDICTS]; /* frames, by each burst's latest ranking */
    /*
     * What `status` reports. Late frames can lower `verdicts`, but a monitor's counters must never
     * fall, so these are the highest values so far. Only LK_MISSING is reported as it is.
     */
    int64_t reported_verdicts[LK_VERDICTS];
    int64_t late_frames;
    int64_t disconnects, dropped_connections, unread_frames; /* copied from lk_connections */
} lk_counters;

/* Counts a burst that has left the writer. `manifest` is NULL if it could not be stored. */
void lk_counters_add_burst(lk_counters *self, const lk_manifest *manifest);

/* Returns a new object with these counters and the store's, as in docs/reference/events.md. */
json_t *lk_counters_to_json(const lk_counters *self, const lk_store *store);
