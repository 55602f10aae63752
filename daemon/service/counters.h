/* What a channel has seen since the start. Every kind of loss has a counter of its own. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/pipeline.h"

typedef struct lk_counters {
    const char *backend;
    lk_pipeline_stats pipeline;
    bool waiting;              /* for room, and so not reading */
    int64_t refused, deferred; /* messages: for good, and with `retry` */
    int64_t stored_bursts, repeated_bursts, unstored_bursts;
    int64_t verdicts[LK_VERDICTS]; /* by each burst's latest ranking */
    /* The highest that those have been, since a counter must not fall; but `missing` as it is. */
    int64_t shown_verdicts[LK_VERDICTS];
    int64_t late_frames, recovered_files, deleted_frames;
    int64_t disconnects, dropped_connections, unread_frames; /* see lk_connections */
} lk_counters;

/* Counts a burst that has left the writer, with its `stored` event or NULL. */
void lk_counters_add_burst(lk_counters *self, const json_t *event);

json_t *lk_counters_to_json(const lk_counters *self, const char *channel);
