#include <stdlib.h>

#include "daemon/pipeline/pipeline_internal.h"
#include "daemon/pipeline/warmup.h"

/* A stray copy of a frame is recognised if it is of one of this many latest bursts. */
enum { MAX_RELEASED_BURSTS = 4 };

/* How often to check whether a post-stage has let go of a burst whose memory is needed. */
enum { RETAINED_POLL_MS = 1 };

/*
 * Runs of frames that are not full are measured at most this often. So a fast camera's frames share
 * their launches, and a slower camera's are measured as they arrive.
 */
enum { FLUSH_PERIOD_MS = 1 };

lk_pipeline *lk_pipeline_new(const lk_pipeline_options *options, const lk_channel_params *params,
                             lk_error *error)
{
    lk_pipeline *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    lk_pipeline_set_params(self, params);
    self->senders_can_retry = options->senders_can_retry;
    self->senders.paused = options->paused;
    self->cache = options->cache;
    self->keep_all_until_ns = self->next_flush_ns = INT64_MIN;
    const lk_memory_limit limit = {options->memory_bytes, options->threads, .has_socket = true};
    lk_ranker_options ranker = options->ranker;
    ranker.device_pool_bytes = lk_memory_pixel_bytes(limit);
    if (!(self->ranker = lk_ranker_new(&ranker, error)) ||
        !lk_memory_budget_open(&self->memory, limit, options->ranker.backend, self->ranker,
                               error)) {
        lk_pipeline_free(self);
        return NULL;
    }
    return self;
}

void lk_pipeline_free(lk_pipeline *self)
{
    if (!self)
        return;
    lk_pipeline_flush(self);
    for (lk_burst *burst; (burst = lk_pipeline_take(self));)
        lk_pipeline_release(self, burst);
    for (lk_burst *burst; (burst = lk_burst_list_pop(&self->released));) {
        lk_burst_cache_evict(self->cache, burst);
        lk_burst_unref(burst);
    }
    lk_ranker_free(self->ranker);
    lk_memory_budget_close(&self->memory);
    lk_calibration_unref(self->params.scoring.calibration);
    lk_timed_out_bursts_clear(&self->timed_out);
    lk_sender_streams_clear(&self->senders);
    free(self);
}

bool lk_pipeline_warm_up(lk_pipeline *self, lk_shape shape, lk_error *error)
{
    const lk_frame like = {.format = {shape, LK_UINT16}};
    lk_channel_params params = self->params;
    lk_burst_cost cost;
    /* A burst of narrower pixels may fit where this one does not. */
    while (
        !lk_burst_cost_of(&cost, &like, params.frames, &self->params, self->memory.limit, error) ||
        cost.lacks == LK_LACKS_SCORING) {
        if (params.frames == 1)
            return lk_fail(error, "frames of %d x %d need a memory_mib of %zu", shape.rows,
                           shape.cols, cost.wanted_mib);
        params.frames /= 2;
    }
    params.skips_self_calibration = cost.lacks != LK_LACKS_NOTHING;
    void *pixels = lk_memory_budget_reserve(&self->memory, &cost);
    const bool ok = lk_warmup_run(self->ranker, &params, &self->memory.arena, shape, error);
    lk_memory_budget_release(&self->memory, pixels);
    return ok;
}

void lk_pipeline_set_peers(lk_pipeline *self, int peers)
{
    self->memory.peers = LK_MAX(peers, 1);
}

void lk_pipeline_set_master_bytes(lk_pipeline *self, size_t bytes)
{
    self->memory.master_bytes = self->memory.limit.bytes ? bytes : 0;
}

void lk_pipeline_set_params(lk_pipeline *self, const lk_channel_params *params)
{
    lk_calibration_ref(params->scoring.calibration);
    lk_calibration_unref(self->params.scoring.calibration);
    self->params = *params;
}

static size_t block_bytes(lk_pipeline *self, const lk_burst *burst)
{
    return LK_ROUND_UP(lk_memory_budget_cost(&self->memory, burst->pixels)->pixel_bytes,
                       LK_ARENA_ALIGNMENT);
}

/* Stops counting a released burst's memory. Returns false if it is gone, or still referred to. */
static bool reclaim(lk_pipeline *self, const lk_burst *burst)
{
    if (!burst->pixels || burst->references > 1)
        return false;
    self->memory.retained_bytes -= block_bytes(self, burst);
    self->cards_bytes -= burst->cards_bytes;
    return true;
}

static void drop_frames(lk_burst *burst)
{
    lk_burst_drop_texts(burst);
    burst->pixels = NULL;
}

/* Frees the memory of a released burst that is not the `superseded` one, if nobody needs it. */
static void recycle(lk_pipeline *self, lk_burst *burst)
{
    if (!reclaim(self, burst))
        return;
    lk_memory_budget_release(&self->memory, burst->pixels);
    drop_frames(burst);
}

static void recycle_released(lk_pipeline *self)
{
    int newer = self->released.count;
    for (lk_burst *burst = self->released.first, *next; burst; burst = next) {
        next = burst->next;
        if (burst != self->superseded) {
            recycle(self, burst);
        } else if (reclaim(self, burst)) {
            /* The new burst takes over the block, in which its repeated frames lie already. */
            const lk_frame like = lk_burst_get(burst, 0);
            lk_pipeline_open_in(self, burst->pixels, &like, burst->count);
            drop_frames(burst);
        }
        if (--newer >= MAX_RELEASED_BURSTS && !burst->pixels) {
            lk_burst_list_remove(&self->released, burst);
            lk_burst_unref(burst);
        }
    }
}

/*
 * Evicts the newest cached burst, since the post-stages work from the oldest on. Returns false if
 * there is none.
 */
static bool evict_cached(lk_pipeline *self)
{
    lk_burst *newest = NULL;
    for (lk_burst *burst = self->released.first; burst; burst = burst->next)
        if (burst->pixels && !burst->evicted)
            newest = burst;
    if (!newest)
        return false;
    newest->evicted = true;
    lk_burst_cache_evict(self->cache, newest);
    recycle(self, newest);
    return true;
}

void *lk_pipeline_take_memory(lk_pipeline *self, const lk_burst_cost *cost)
{
    void *pixels;
    while (!(pixels = lk_memory_budget_reserve(&self->memory, cost)) && evict_cached(self))
        continue;
    return pixels;
}

void lk_pipeline_keep_all_frames(lk_burst *burst)
{
    burst->keep_all = true;
    burst->params.keep = 1;
    burst->params.keep_count = 0;
    burst->params.min_quality = 0;
    burst->params.discard_bad = false;
}

void lk_pipeline_keep_all(lk_pipeline *self, int64_t now_ns, int64_t until_ns)
{
    self->keep_all_until_ns = until_ns;
    for (lk_burst *burst = self->open.first; burst && now_ns < until_ns; burst = burst->next)
        lk_pipeline_keep_all_frames(burst);
}

static lk_timed_out_burst *find_timed_out(const lk_pipeline *self, const lk_burst *burst)
{
    const lk_frame latest = lk_burst_latest(burst);
    return lk_timed_out_bursts_find(&self->timed_out, &latest);
}

static void rank(lk_pipeline *self, lk_burst *burst, bool may_follow)
{
    lk_ranker_finish(self->ranker, burst);
    if (burst->received == burst->count) /* an incomplete burst may be reopened, and scored again */
        lk_memory_budget_end_scoring(&self->memory, burst->pixels);
    if (burst->params.follow[0])
        burst->not_followed = lk_burst_why_not_followed(burst);
    const bool waits = may_follow && lk_burst_would_follow(burst) &&
                       !lk_leader_choices_apply(&self->leader_choices, burst, self->now_ns, false);
    burst->deadline_ns = self->now_ns + burst->params.timeout_ms * LK_NS_PER_MS;
    lk_burst_list_append(waits ? &self->following : &self->ranked, burst);
}

/* Late frames wait for no leader, since they will be ranked again with the earlier ones. */
void lk_pipeline_close_burst(lk_pipeline *self, lk_burst *burst)
{
    const lk_timed_out_burst *whole = find_timed_out(self, burst);
    const bool has_earlier_frames = whole && whole->received > burst->received;
    lk_timed_out_bursts_record_close(&self->timed_out, burst, self->now_ns);
    lk_burst_list_remove(&self->open, burst);
    burst->paused = false;
    self->stats.closed_bursts++;
    rank(self, burst, !has_earlier_frames);
}

static void end_following(lk_pipeline *self, lk_burst *burst)
{
    lk_burst_list_remove(&self->following, burst);
    lk_burst_list_append(&self->ranked, burst);
}

static void give_up_following(lk_pipeline *self, lk_burst *burst)
{
    lk_leader_choices_apply(&self->leader_choices, burst, self->now_ns, true);
    end_following(self, burst);
}

void lk_pipeline_add_leader_choice(lk_pipeline *self, const lk_leader_choice *choice,
                                   int64_t now_ns)
{
    lk_leader_choices_add(&self->leader_choices, choice, now_ns);
    for (lk_burst *burst = self->following.first, *next; burst; burst = next) {
        next = burst->next;
        if (lk_leader_choices_apply(&self->leader_choices, burst, now_ns, false))
            end_following(self, burst);
    }
}

bool lk_pipeline_put(lk_pipeline *self, lk_burst *burst, const lk_frame *frame)
{
    const size_t before = burst->cards_bytes, wanted = frame->cards ? strlen(frame->cards) : 0;
    while (lk_memory_budget_cards_allowance(&self->memory, self->cards_bytes) < wanted &&
           evict_cached(self))
        continue;
    if (!lk_burst_put(burst, frame,
                      lk_memory_budget_cards_allowance(&self->memory, self->cards_bytes)))
        return false;
    self->cards_bytes += burst->cards_bytes - before;
    lk_ranker_add_frame(self->ranker, burst, frame->index);
    return true;
}

lk_burst *lk_pipeline_open_in(lk_pipeline *self, void *pixels, const lk_frame *frame, int count)
{
    const lk_burst *old = self->superseded;
    lk_burst *burst = lk_burst_new(frame, count, &self->params, pixels);
    self->superseded = NULL;
    if (!burst) {
        lk_memory_budget_release(&self->memory, pixels);
        return NULL;
    }
    lk_burst_list_append(&self->open, burst);
    self->stats.shape = burst->format.shape;
    lk_burst_cost_apply(lk_memory_budget_cost(&self->memory, pixels), burst);
    lk_ranker_begin(self->ranker, burst);
    for (int i = 0; old && i < count; i++) {
        if (!old->slots[i].repeated)
            continue;
        const lk_frame repeat = lk_burst_get(old, i);
        lk_pipeline_put(self, burst, &repeat); /* if this fails, the frame is reported missing */
    }
    return burst;
}

void lk_pipeline_copy_frames(lk_pipeline *self, lk_burst *to, const lk_burst *from, int first,
                             int end)
{
    for (int i = first; i < end; i++) {
        lk_frame frame = lk_burst_get(from, i);
        frame.index -= first;
        if (has_index(from, i) && lk_pipeline_put(self, to, &frame))
            to->slots[frame.index].repeated = from->slots[i].repeated;
    }
}

lk_burst *lk_pipeline_reopen(lk_pipeline *self, lk_burst *old, int count, int first, int end)
{
    const lk_frame like = lk_burst_latest(old);
    lk_burst *burst = lk_burst_new(&like, count, &old->params, old->pixels);
    if (!burst)
        return NULL;
    memcpy(burst->senders, old->senders, sizeof burst->senders);
    burst->arrival_s = old->arrival_s;
    burst->count_given = old->count_given;
    burst->keep_all = old->keep_all;
    burst->spool = old->spool;
    burst->deadline_ns = old->deadline_ns;
    self->cards_bytes -= old->cards_bytes;
    lk_ranker_begin(self->ranker, burst);
    lk_pipeline_copy_frames(self, burst, old, first, end);
    if (self->superseded == old)
        self->superseded = burst;
    lk_burst_unref(old);
    return burst;
}

static void delay_deadlines(const lk_burst_list *list, int64_t span_ns)
{
    for (lk_burst *burst = list->first; burst; burst = burst->next)
        burst->deadline_ns += span_ns;
}

void lk_pipeline_extend_timeouts(lk_pipeline *self, int64_t span_ns)
{
    delay_deadlines(&self->open, span_ns);
    delay_deadlines(&self->following, span_ns);
    lk_sender_streams_skip_time(&self->senders, span_ns);
}

void lk_pipeline_end_wait(lk_pipeline *self, int64_t now_ns)
{
    if (self->waiting) {
        delay_deadlines(&self->open, now_ns - self->waiting_since_ns);
        lk_sender_streams_skip_time(&self->senders, now_ns - self->waiting_since_ns);
    }
    self->waiting = false;
}

static void time_out(lk_pipeline *self, lk_burst *burst)
{
    const lk_timed_out_burst *whole = find_timed_out(self, burst);
    const int64_t extra_ns =
        whole && !burst->paused && !self->sealed ? lk_timed_out_burst_extra_wait_ns(whole) : 0;
    if (extra_ns > 0) {
        burst->paused = true;
        burst->deadline_ns = self->now_ns + extra_ns;
        return;
    }
    self->stats.timeouts++;
    lk_pipeline_close_burst(self, burst);
}

/* Calls `end` on each burst of `list` that has timed out. Returns the earliest deadline left. */
static int64_t expire(lk_pipeline *self, const lk_burst_list *list,
                      void (*end)(lk_pipeline *, lk_burst *))
{
    for (lk_burst *burst = list->first, *next; burst; burst = next) {
        next = burst->next;
        if (burst->deadline_ns <= self->now_ns || (burst->paused && self->sealed))
            end(self, burst);
    }
    int64_t soonest_ns = INT64_MAX;
    for (const lk_burst *burst = list->first; burst; burst = burst->next)
        soonest_ns = LK_MIN(soonest_ns, burst->deadline_ns);
    return soonest_ns;
}

/* Returns when to call again, or INT64_MAX if no frame is left waiting. */
static int64_t flush_runs(lk_pipeline *self)
{
    const bool is_due = self->now_ns >= self->next_flush_ns;
    for (lk_burst *burst = self->open.first; burst; burst = burst->next) {
        if (burst->pending.count == 0)
            continue;
        if (!is_due)
            return self->next_flush_ns;
        lk_ranker_flush(self->ranker, burst);
        self->next_flush_ns = self->now_ns + FLUSH_PERIOD_MS * LK_NS_PER_MS;
    }
    return INT64_MAX;
}

int64_t lk_pipeline_tick(lk_pipeline *self, int64_t now_ns)
{
    self->now_ns = now_ns;
    /* A waiting frame must be offered again soon, since recycling may free the memory for it. */
    const int64_t retry_ns =
        self->memory.retained_bytes ? now_ns + RETAINED_POLL_MS * LK_NS_PER_MS : INT64_MAX;
    recycle_released(self);
    const int64_t open_ns = self->waiting ? retry_ns : expire(self, &self->open, time_out);
    /* These time-outs run even while a frame waits for memory, since these bursts hold it. */
    const int64_t following_ns = expire(self, &self->following, give_up_following);
    const int64_t flush_ns = flush_runs(self);
    return LK_MIN(LK_MIN(open_ns, following_ns), flush_ns);
}

void lk_pipeline_flush(lk_pipeline *self)
{
    self->superseded = NULL;
    while (self->open.first)
        lk_pipeline_close_burst(self, self->open.first);
    while (self->following.first)
        give_up_following(self, self->following.first);
}

void lk_pipeline_seal(lk_pipeline *self)
{
    self->sealed = true;
}

lk_burst *lk_pipeline_take(lk_pipeline *self)
{
    return lk_burst_list_pop(&self->ranked);
}

lk_burst *lk_pipeline_merge(lk_pipeline *self, lk_burst *rest, const lk_partial_burst *earlier)
{
    memcpy(rest->setups, earlier->setups, earlier->burst_length * sizeof *rest->setups);
    lk_burst *burst =
        lk_pipeline_reopen(self, rest, earlier->burst_length, 0, earlier->burst_length);
    if (!burst) {
        lk_burst_list_append(&self->ranked, rest);
        return rest;
    }
    if (earlier->keep_all)
        lk_pipeline_keep_all_frames(burst);
    lk_timed_out_burst *whole = find_timed_out(self, burst);
    for (const lk_frame *frame = earlier->at; frame < earlier->at + earlier->count; frame++) {
        lk_pipeline_put(self, burst, frame);
        if (whole) /* after a restart, it has no record of these frames */
            lk_timed_out_burst_add_stored(whole, frame);
    }
    rank(self, burst, true);
    return burst;
}

lk_burst *lk_pipeline_take_unspooled(lk_pipeline *self, int *first)
{
    lk_burst *burst = self->open.first;
    while (burst && !(burst->paused && !burst->spooling && burst->spooled < burst->received))
        burst = burst->next;
    if (burst) {
        *first = burst->spooled;
        burst->spooled = burst->received;
        burst->spooling = true;
    }
    return burst;
}

void lk_pipeline_report_spooling(lk_pipeline *self, lk_burst *burst, bool saved)
{
    burst->spooling = false;
    for (const lk_burst *open = self->open.first; open && !saved; open = open->next) {
        if (open == burst) {
            lk_pipeline_close_burst(self, burst);
            return;
        }
    }
}

int lk_pipeline_missing(const lk_pipeline *self, const lk_burst *burst)
{
    const lk_timed_out_burst *whole = find_timed_out(self, burst);
    return burst->count - (whole ? whole->received : burst->received);
}

void lk_pipeline_release(lk_pipeline *self, lk_burst *burst)
{
    self->stats.closed_bursts--;
    lk_device_frames_release(burst->device_frames); /* A post-stage may borrow it again. */
    burst->device_frames = NULL;
    self->memory.retained_bytes += block_bytes(self, burst);
    lk_burst_list_append(&self->released, burst);
    if (burst == self->superseded) { /* a frame is waiting for its block */
        burst->evicted = true;
        lk_burst_cache_evict(self->cache, burst);
    }
    recycle_released(self);
}

lk_pipeline_stats lk_pipeline_get_stats(const lk_pipeline *self)
{
    lk_pipeline_stats stats = self->stats;
    stats.clashes = self->senders.clashes;
    stats.open_bursts = self->open.count;
    stats.used_bytes = self->memory.arena.used_bytes - self->memory.retained_bytes;
    stats.shortage = &self->shortage;
    stats.gpu_error = lk_ranker_gpu_error(self->ranker);
    return stats;
}
