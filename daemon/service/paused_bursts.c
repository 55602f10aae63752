#include "daemon/service/paused_bursts.h"

#include <poll.h>
#include <stdlib.h>

#include "daemon/archive/spool.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/worker.h"

/*
 * A search reads up to one index entry for each frame of a burst. This leaves time for 10,000 on a
 * network disk, and is well short of the time after which the channel counts as stalled.
 */
enum { SEARCH_DEADLINE_MS = 5000 };

/* A search may outlive its deadline and even the store, so it borrows nothing. */
typedef struct index_search {
    lk_layout layout;
    lk_frame frame; /* without pixels or cards; its `run` is the next member */
    char *run;
    int count, timeout_ms;
    int found_index;
} index_search;

struct lk_paused_bursts {
    lk_store *store;
    lk_worker *worker;
    index_search search;
    lk_log_limit log_limit;
};

lk_paused_bursts *lk_paused_bursts_open(lk_store *store, lk_error *error)
{
    lk_paused_bursts *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->store = store;
    self->search.layout = store->layout;
    if ((self->worker = lk_worker_start("resume", LK_WORKER_NORMAL, error)))
        return self;
    free(self);
    return NULL;
}

void lk_paused_bursts_close(lk_paused_bursts *self)
{
    if (!self)
        return;
    lk_log_report_dropped(&self->log_limit, self->store->layout.channel, INT64_MAX);
    if (!lk_worker_is_free(self->worker, &(lk_error){0}))
        return; /* A search that hangs still uses `self`. */
    lk_worker_stop(self->worker);
    free(self->search.run);
    free(self);
}

static bool set_search(index_search *search, const lk_frame *frame, int count, int timeout_ms)
{
    free(search->run);
    search->run = frame->run ? strdup(frame->run) : NULL;
    search->frame = (lk_frame){.format = frame->format,
                               .kind = frame->kind,
                               .number = frame->number,
                               .run = search->run,
                               .arrival_s = frame->arrival_s};
    memcpy(search->frame.time, frame->time, sizeof frame->time);
    search->count = count;
    search->timeout_ms = timeout_ms;
    return search->run || !frame->run;
}

static bool run_search(void *context, lk_error *error)
{
    (void)error;
    index_search *search = context;
    search->found_index =
        lk_index_find_paused(&search->layout, &search->frame, search->count, search->timeout_ms);
    return true;
}

int lk_paused_bursts_find(void *context, const lk_frame *frame, int count, int timeout_ms)
{
    lk_paused_bursts *self = context;
    const char *channel = self->store->layout.channel;
    lk_error error;
    if (lk_worker_is_free(self->worker, &error) &&
        (set_search(&self->search, frame, count, timeout_ms) || lk_fail_memory(&error)) &&
        lk_worker_run(self->worker, run_search, &self->search,
                      (lk_deadline){.ms = SEARCH_DEADLINE_MS}, &error))
        return self->search.found_index;
    if (lk_log_allows(&self->log_limit, channel))
        lk_log(LK_WARNING, "%s: cannot search the disk for a paused burst, so a new one begins: %s",
               channel, error.text);
    return 0;
}

typedef struct spool_reading {
    lk_store *store;
    lk_pipeline *pipeline; /* The receiver waits meanwhile, so the worker may use this. */
    lk_spool_cursor *cursor;
} spool_reading;

/* The frame may have to wait while a post-stage copies from the previous spool's burst. */
static bool offer_frame(void *pipeline, const lk_frame *frame, lk_error *error)
{
    lk_offer_result result;
    while ((result = lk_pipeline_offer(pipeline, frame, lk_clock_ns(), error)) == LK_WAIT &&
           lk_pipeline_get_stats(pipeline).closed_bursts == 0)
        poll(NULL, 0, lk_clock_ms_until(lk_pipeline_tick(pipeline, lk_clock_ns())));
    return result == LK_ACCEPTED;
}

static bool read_next_spool(void *context, lk_error *error)
{
    const spool_reading *reading = context;
    lk_spool_cursor *cursor = reading->cursor;
    if (!lk_spool_find_next(reading->store, &cursor->spool, error))
        return false;
    cursor->read_in_full =
        cursor->spool && lk_spool_read(reading->store, cursor->spool, offer_frame,
                                       reading->pipeline, &cursor->error);
    if (cursor->read_in_full && lk_pipeline_get_stats(reading->pipeline).used_bytes == 0)
        lk_spool_remove(reading->store, cursor->spool); /* It held no complete frame. */
    return true;
}

bool lk_paused_bursts_read_spool(lk_paused_bursts *self, lk_pipeline *pipeline,
                                 lk_spool_cursor *cursor)
{
    spool_reading reading = {self->store, pipeline, cursor};
    return lk_worker_run(self->worker, read_next_spool, &reading, (lk_deadline){0},
                         &cursor->error) &&
           cursor->spool != 0;
}
