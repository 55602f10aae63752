#include "daemon/service/counters.h"

/* A count stops at 0, because the ranking that is replaced may be older than this process. */
static void add_verdicts(lk_counters *self, const lk_manifest *manifest)
{
    for (lk_verdict verdict = 0; verdict < LK_VERDICTS; verdict++) {
        const int change = manifest->counts.of[verdict] - manifest->counts_before.of[verdict];
        self->verdicts[verdict] = LK_MAX(self->verdicts[verdict] + change, 0);
        if (self->verdicts[verdict] > self->reported_verdicts[verdict] || verdict == LK_MISSING)
            self->reported_verdicts[verdict] = self->verdicts[verdict];
    }
}

void lk_counters_add_burst(lk_counters *self, const lk_manifest *manifest)
{
    if (!manifest) {
        self->unstored_bursts++;
    } else if (manifest->repeat) {
        self->repeated_bursts++;
    } else {
        self->stored_bursts += manifest->revision <= 1;
        self->late_frames += manifest->added;
        add_verdicts(self, manifest);
    }
}

json_t *lk_counters_to_json(const lk_counters *self, const lk_store *store)
{
    const lk_pipeline_stats *pipeline = &self->pipeline;
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {
        {"frames", pipeline->frames},
        {"bytes", pipeline->bytes},
        {"refused", self->refused},
        {"deferred", self->deferred},
        {"repeated_frames", pipeline->repeats},
        {"late_frames", self->late_frames},
        {"stored_bursts", self->stored_bursts},
        {"repeated_bursts", self->repeated_bursts},
        {"timed_out_bursts", pipeline->timeouts},
        {"evicted_bursts", pipeline->evictions},
        {"skipped_bursts", pipeline->skipped_bursts},
        {"restarts", pipeline->restarts},
        {"disconnects", self->disconnects},
        {"dropped_connections", self->dropped_connections},
        {"unread_frames", self->unread_frames},
        {"recovered_files", store->sink.recovered_files},
        {"deleted_frames", store->sink.deleted_frames},
        {"open_bursts", pipeline->open_bursts},
        {"queued_bursts", pipeline->closed_bursts},
        {"used_bytes", (int64_t)pipeline->used_bytes},
    };
    json_t *json = json_pack("{s:s, s:s, s:b}", "name", store->layout.channel, "backend",
                             self->backend, "waiting", self->waiting);
    for (int i = 0; i < LK_LENGTH(numbers); i++)
        json_object_set_new(json, numbers[i].name, json_integer(numbers[i].value));
    for (int i = 0; i < LK_VERDICTS; i++)
        json_object_set_new(json, lk_verdict_names[i], json_integer(self->reported_verdicts[i]));
    return json;
}
