#include "daemon/core/pipeline.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/mosaic_detection.h"
#include "daemon/core/rehearsal.h"
#include "daemon/core/senders.h"
#include "daemon/core/unfinished.h"

enum { RELEASED_KEPT = 4 };

struct lk_pipeline {
    lk_rules rules;
    bool senders_can_retry, sealed;
    lk_memory memory;
    lk_error shortage;
    lk_judge *judge;
    lk_burst_list open, following, ranked;
    lk_burst_list released; /* the latest few, for their digests */
    lk_unfinished_set unfinished;
    lk_senders senders;
    lk_leads leads;
    int64_t now_ns; /* as last told */
    int64_t keep_all_until_ns;
    size_t cards_bytes;
    lk_pipeline_stats stats;

    bool waiting; /* the latest offer ended in LK_WAIT */
    int64_t waiting_since_ns;
    lk_burst *superseded; /* closed by the waiting frame, whose burst is owed its repeats */
};

lk_pipeline *lk_pipeline_new(const lk_pipeline_options *options, const lk_rules *rules,
                             lk_error *error)
{
    lk_pipeline *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    lk_pipeline_set_rules(self, rules);
    self->senders_can_retry = options->senders_can_retry;
    self->keep_all_until_ns = INT64_MIN;
    const lk_memory_limit limit = {options->memory_bytes, options->threads, .has_socket = true};
    if (!(self->judge = lk_judge_new(&options->judge, error)) ||
        !lk_memory_open(&self->memory, limit, options->judge.backend, self->judge, error)) {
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
    while (self->released.first)
        lk_burst_free(lk_burst_list_pop(&self->released));
    lk_judge_free(self->judge);
    lk_memory_close(&self->memory);
    lk_calibration_drop(self->rules.recipe.calibration);
    lk_unfinished_set_clear(&self->unfinished);
    lk_senders_clear(&self->senders);
    free(self);
}

static bool find_cost(const lk_pipeline *self, const lk_frame *frame, int count,
                      lk_burst_cost *cost, lk_error *error)
{
    return lk_burst_cost_of(cost, frame, count, &self->rules, self->memory.limit, error);
}

bool lk_pipeline_prepare(lk_pipeline *self, lk_shape shape, lk_error *error)
{
    const lk_frame like = {.format = {shape, LK_UINT16}};
    lk_rules rules = self->rules;
    lk_burst_cost cost;
    /* A burst of narrower pixels may fit where this one does not. */
    while (!find_cost(self, &like, rules.frames, &cost, error) || cost.lacks == LK_LACKS_SCORING) {
        if (rules.frames == 1)
            return lk_fail(error, "frames of %d x %d need a memory_mib of %zu", shape.rows,
                           shape.cols, cost.wanted_mib);
        rules.frames /= 2;
    }
    void *pixels = lk_memory_take(&self->memory, &cost);
    const bool ok = lk_rehearsal_run(self->judge, &rules, &self->memory.arena, shape, error);
    lk_memory_give_back(&self->memory, pixels);
    return ok;
}

void lk_pipeline_set_peers(lk_pipeline *self, int peers)
{
    self->memory.peers = LK_MAX(peers, 1);
}

void lk_pipeline_set_rules(lk_pipeline *self, const lk_rules *rules)
{
    lk_calibration_hold(rules->recipe.calibration);
    lk_calibration_drop(self->rules.recipe.calibration);
    self->rules = *rules;
}

static void keep_whole(lk_burst *burst)
{
    burst->keep_all = true;
    burst->rules.keep = 1;
    burst->rules.keep_count = 0;
    burst->rules.min_quality = 0;
    burst->rules.discard_bad = false;
}

void lk_pipeline_keep_all(lk_pipeline *self, int64_t now_ns, int64_t until_ns)
{
    self->keep_all_until_ns = until_ns;
    for (lk_burst *burst = self->open.first; burst && now_ns < until_ns; burst = burst->next)
        keep_whole(burst);
}

static lk_unfinished *find_unfinished(const lk_pipeline *self, const lk_burst *burst)
{
    const lk_frame latest = lk_burst_latest(burst);
    return lk_unfinished_find(&self->unfinished, &latest);
}

static void rank(lk_pipeline *self, lk_burst *burst, bool may_follow)
{
    lk_judge_finish(self->judge, burst);
    if (burst->received == burst->count) /* any other may be reopened, and scored again */
        lk_memory_end_scoring(&self->memory, burst->pixels);
    if (burst->rules.follow[0])
        burst->not_followed = lk_burst_would_follow(burst) ? "the leader's burst never came"
                              : burst->keep_all            ? "every frame is being kept"
                                                           : "none of its own frames has a rank";
    const bool waits = may_follow && lk_burst_would_follow(burst) &&
                       !lk_leads_apply(&self->leads, burst, self->now_ns, false);
    burst->deadline_ns = self->now_ns + burst->rules.timeout_ms * LK_NS_PER_MS;
    lk_burst_list_append(waits ? &self->following : &self->ranked, burst);
}

/* The rest of a burst waits for no leader, since it will be ranked again with the other frames. */
static void close_burst(lk_pipeline *self, lk_burst *burst)
{
    const lk_unfinished *whole = find_unfinished(self, burst);
    const bool is_rest = whole && whole->received > burst->received;
    lk_unfinished_note_closing(&self->unfinished, burst, self->now_ns);
    lk_burst_list_remove(&self->open, burst);
    burst->paused = false;
    self->stats.closed_bursts++;
    rank(self, burst, !is_rest);
}

/* For a burst whose id is in use again, so that no more of it can come. */
static void close_for_good(lk_pipeline *self, lk_burst *burst)
{
    const lk_frame latest = lk_burst_latest(burst);
    close_burst(self, burst);
    lk_unfinished_forget(&self->unfinished, &latest);
}

static void end_following(lk_pipeline *self, lk_burst *burst)
{
    lk_burst_list_remove(&self->following, burst);
    lk_burst_list_append(&self->ranked, burst);
}

static void give_up_following(lk_pipeline *self, lk_burst *burst)
{
    lk_leads_apply(&self->leads, burst, self->now_ns, true);
    end_following(self, burst);
}

void lk_pipeline_lead(lk_pipeline *self, const lk_lead *lead, int64_t now_ns)
{
    lk_leads_add(&self->leads, lead, now_ns);
    for (lk_burst *burst = self->following.first, *next; burst; burst = next) {
        next = burst->next;
        if (lk_leads_apply(&self->leads, burst, now_ns, false))
            end_following(self, burst);
    }
}

static bool is_of_sender(const lk_burst *burst, const lk_frame *frame)
{
    return burst->stream == frame->stream && lk_text_equal(burst->run, frame->run);
}

/* The first of a list, from this burst on, that has the frame's id and sender. */
static lk_burst *find_namesake(lk_burst *burst, const lk_frame *frame)
{
    while (burst && !(lk_text_equal(burst->id, frame->burst) && is_of_sender(burst, frame)))
        burst = burst->next;
    return burst;
}

static bool has_index(const lk_burst *burst, int index)
{
    return index < burst->count && burst->slots[index].verdict != LK_MISSING;
}

static bool was_released(const lk_pipeline *self, const lk_frame *frame)
{
    for (lk_burst *old = self->released.first; (old = find_namesake(old, frame)); old = old->next)
        if (has_index(old, frame->index) &&
            lk_digest_equal(old->slots[frame->index].digest, frame->digest))
            return true;
    return false;
}

static bool belongs(const lk_burst *burst, const lk_frame *frame, lk_error *reason)
{
    const lk_format held = burst->format, given = frame->format;
    if (!lk_format_equal(held, given))
        return lk_fail(reason,
                       "shape [%d, %d] and type %s differ from its burst's, [%d, %d] and %s",
                       given.shape.rows, given.shape.cols, lk_pixel_type_names[given.type],
                       held.shape.rows, held.shape.cols, lk_pixel_type_names[held.type]);
    if (frame->count && frame->count != burst->count)
        return lk_fail(reason, "count %d differs from its burst's, %d", frame->count, burst->count);
    if (frame->kind != burst->kind)
        return lk_fail(reason, "kind %s differs from its burst's, %s", lk_kind_names[frame->kind],
                       lk_kind_names[burst->kind]);
    return true;
}

void *lk_pipeline_vacancy(const lk_pipeline *self, const lk_frame *frame)
{
    /* A running number, whose id is empty, finds none: its place depends on its digest. */
    lk_frame heard = *frame;
    heard.stream = lk_senders_stream(&self->senders, frame->sender.connection);
    const lk_burst *burst = find_namesake(self->open.first, &heard);
    const bool vacant = burst && !burst->paused && belongs(burst, frame, &(lk_error){""}) &&
                        frame->index < burst->count && !has_index(burst, frame->index);
    return vacant ? lk_burst_pixels(burst, frame->index) : NULL;
}

static bool holds_only_copies(const lk_pipeline *self, const lk_burst *burst)
{
    for (int i = 0; i < burst->count; i++) {
        const lk_frame frame = lk_burst_get(burst, i);
        if (has_index(burst, i) && !was_released(self, &frame))
            return false;
    }
    return true;
}

/* The oldest open burst, unless closing another would cut nothing short. */
static lk_burst *choose_victim(const lk_pipeline *self)
{
    for (lk_burst *burst = self->open.first; burst; burst = burst->next)
        if (holds_only_copies(self, burst))
            return burst;
    return self->open.first;
}

static lk_outcome make_room(lk_pipeline *self, const lk_frame *frame, lk_error *reason)
{
    if (self->stats.closed_bursts > 0)
        return LK_WAIT;
    for (lk_burst *burst = self->open.first; burst; burst = burst->next) {
        if (burst->paused) {
            close_burst(self, burst);
            return LK_WAIT;
        }
    }
    if (self->senders_can_retry) {
        lk_error_set(reason, "no room for another burst: %d open ones fill memory_mib",
                     self->open.count);
        return LK_RETRY;
    }
    if (was_released(self, frame)) /* a stray copy is not worth a live burst */
        return LK_TAKEN;
    self->stats.evictions++;
    close_burst(self, choose_victim(self));
    return LK_WAIT;
}

static bool put(lk_pipeline *self, lk_burst *burst, const lk_frame *frame)
{
    const size_t before = burst->cards_bytes;
    if (!lk_burst_put(burst, frame, lk_memory_cards_allowance(&self->memory, self->cards_bytes)))
        return false;
    self->cards_bytes += burst->cards_bytes - before;
    lk_judge_frame(self->judge, burst, frame->index);
    return true;
}

/*
 * Opens a burst in a block of the arena, or gives the block back. What looked like repeats of a
 * superseded burst, until a frame differed, was the start of this one.
 */
static lk_burst *open_in(lk_pipeline *self, void *pixels, const lk_frame *frame, int count)
{
    const lk_burst *old = self->superseded;
    lk_burst *burst = lk_burst_new(frame, count, &self->rules, pixels);
    self->superseded = NULL;
    if (!burst) {
        lk_memory_give_back(&self->memory, pixels);
        return NULL;
    }
    lk_burst_list_append(&self->open, burst);
    self->stats.shape = burst->format.shape;
    lk_burst_cost_apply(lk_memory_cost(&self->memory, pixels), burst);
    lk_judge_begin(self->judge, burst);
    for (int i = 0; old && i < count; i++) {
        if (!old->slots[i].repeated)
            continue;
        const lk_frame repeat = lk_burst_get(old, i);
        put(self, burst, &repeat); /* if this fails, the frame is reported missing */
    }
    return burst;
}

/*
 * Replaces a burst that has been judged by one that has not, in the same memory, with each frame
 * `moved_by` places earlier. If out of memory it gives NULL, and changes nothing.
 */
static lk_burst *reopen(lk_pipeline *self, lk_burst *old, int count, int moved_by)
{
    const lk_frame like = lk_burst_latest(old);
    lk_burst *burst = lk_burst_new(&like, count, &old->rules, old->pixels);
    if (!burst)
        return NULL;
    memcpy(burst->senders, old->senders, sizeof burst->senders);
    burst->arrival_s = old->arrival_s;
    burst->count_given = old->count_given;
    burst->keep_all = old->keep_all;
    burst->spool = old->spool;
    burst->deadline_ns = old->deadline_ns;
    self->cards_bytes -= old->cards_bytes;
    lk_judge_begin(self->judge, burst);
    for (int i = moved_by; i < LK_MIN(old->count, count); i++) {
        lk_frame frame = lk_burst_get(old, i);
        frame.index -= moved_by;
        if (has_index(old, i) && put(self, burst, &frame))
            burst->slots[frame.index].repeated = old->slots[i].repeated;
    }
    if (self->superseded == old)
        self->superseded = burst;
    lk_burst_free(old);
    return burst;
}

static void name_by_number(char id[LK_ID_SIZE], int64_t first_number)
{
    snprintf(id, LK_ID_SIZE, "%" PRId64, first_number);
}

/* Makes frames that were taken for the rest of a burst the start of their own; see numbering.h. */
static void realign(lk_pipeline *self, lk_frame frame, lk_position place)
{
    name_by_number(frame.burst, place.moved_from);
    lk_burst *old = find_namesake(self->open.first, &frame);
    bool movable = old && !old->spooled;
    for (int i = 0; movable && i < place.moved_by; i++)
        movable = !has_index(old, i);
    if (!movable)
        return;
    lk_unfinished_forget(&self->unfinished, &frame);
    lk_burst_list_remove(&self->open, old);
    lk_judge_finish(self->judge, old);
    lk_burst *burst = reopen(self, old, old->count, place.moved_by);
    if (burst) {
        burst->first_number = place.moved_from + place.moved_by;
        name_by_number(burst->id, burst->first_number);
    }
    self->stats.closed_bursts += !burst;
    lk_burst_list_append(burst ? &self->open : &self->ranked, burst ? burst : old);
}

/* Closes a sender's bursts of running numbers that no more frames can be expected for. */
static void close_numbered(lk_pipeline *self, const lk_frame *frame, lk_position place)
{
    /* A straggler may still come for the burst before this one, but hardly for any older. */
    const int64_t limit = place.restarted ? INT64_MAX : place.first_number - place.count;
    for (lk_burst *burst = self->open.first, *next; burst; burst = next) {
        next = burst->next;
        const bool goes_on = burst->first_number == place.first_number && place.index > 0;
        if (burst->first_number >= 0 && burst->first_number < limit && !goes_on &&
            is_of_sender(burst, frame))
            close_for_good(self, burst);
    }
}

/* Gives a frame with a running number its burst, index and count. */
static lk_outcome place_numbered(lk_pipeline *self, lk_frame *frame, lk_error *reason)
{
    lk_position place;
    /* Asked first, since a frame that is refused must not restart the count. */
    if (!lk_burst_can_be_held(frame, frame->count ? frame->count : self->rules.frames, &self->rules,
                              self->memory.limit, reason))
        return LK_REFUSED;
    if (!lk_senders_place(&self->senders, frame, &self->rules, self->now_ns, &place)) {
        lk_error_set(reason, "out of memory");
        return LK_RETRY;
    }
    self->stats.restarts += place.restarted;
    self->stats.skipped_bursts += place.skipped_bursts;
    if (place.moved_by)
        realign(self, *frame, place);
    close_numbered(self, frame, place);
    name_by_number(frame->burst, place.first_number);
    frame->index = place.index;
    frame->count = place.count;
    return LK_TAKEN;
}

/* Gives the frame a stream of its own if it contradicts what another connection has sent. */
static void separate_rival(lk_pipeline *self, lk_frame *frame)
{
    const lk_burst *burst = find_namesake(self->open.first, frame);
    if (!burst)
        return;
    const bool taken = has_index(burst, frame->index);
    const lk_slot *slot = &burst->slots[taken ? frame->index : burst->first_index];
    if (!belongs(burst, frame, &(lk_error){""}) ||
        (taken && !lk_digest_equal(slot->digest, frame->digest)))
        lk_senders_separate(&self->senders, frame, slot->connection);
}

/* Gives a frame the count and raster of the unfinished burst that it goes on with, if it does. */
static void match_unfinished(lk_pipeline *self, lk_frame *frame)
{
    const lk_unfinished *whole = lk_unfinished_find(&self->unfinished, frame);
    if (!whole)
        return;
    if (lk_unfinished_admits(whole, frame, self->now_ns)) {
        frame->count = whole->count;
        frame->raster = whole->raster;
        return;
    }
    /* Frames that came with no pause before this one may well be the start of the new burst. */
    lk_burst *rest = find_namesake(self->open.first, frame);
    if (rest && rest->paused)
        close_for_good(self, rest);
    lk_unfinished_forget(&self->unfinished, frame);
}

static lk_outcome open_burst(lk_pipeline *self, const lk_frame *frame, int count, lk_burst **burst,
                             lk_error *reason)
{
    if (!lk_burst_can_be_held(frame, count, &self->rules, self->memory.limit, reason))
        return LK_REFUSED;
    if (self->sealed) {
        lk_error_set(reason, "the daemon is stopping and opens no new burst");
        return LK_RETRY;
    }
    lk_frame first = *frame;
    lk_burst_cost cost;
    lk_mosaic_detect_within(&first, count, &self->rules, self->memory.limit);
    if (!find_cost(self, &first, count, &cost, reason))
        return LK_REFUSED;
    void *pixels = lk_memory_take(&self->memory, &cost);
    if (!pixels)
        return make_room(self, frame, reason);
    self->stats.shortages += !lk_burst_cost_check(&cost, &self->shortage) ||
                             !lk_memory_check_queue(&self->memory, &cost, &self->shortage);
    *burst = open_in(self, pixels, &first, count);
    if (*burst)
        return LK_TAKEN;
    lk_error_set(reason, "out of memory");
    return LK_RETRY;
}

/*
 * Finds or opens the burst that has a slot for this frame, empty or holding the same pixels. A
 * frame that is stored already may be taken without one.
 */
static lk_outcome find_burst(lk_pipeline *self, const lk_frame *frame, lk_burst **burst,
                             lk_error *reason)
{
    lk_burst *old = find_namesake(self->open.first, frame);
    if (old && !belongs(old, frame, reason)) {
        if (!has_index(old, frame->index))
            return LK_REFUSED;
        self->stats.restarts++; /* the id is in use again, for another kind of burst */
        close_for_good(self, old);
        old = NULL;
    }
    const lk_burst *like = old ? old : self->superseded;
    const int count = like ? like->count : frame->count ? frame->count : self->rules.frames;
    if (frame->index >= count) {
        lk_error_set(reason, "index %d is outside a burst of %d frames", frame->index, count);
        return LK_REFUSED;
    }

    if (old) {
        lk_slot *slot = &old->slots[frame->index];
        *burst = old;
        if (slot->verdict == LK_MISSING || lk_digest_equal(slot->digest, frame->digest))
            return LK_TAKEN;
        slot->repeated = false;
        self->stats.restarts++;
        self->superseded = old;
        close_for_good(self, old);
    }
    const lk_outcome outcome = open_burst(self, frame, count, burst, reason);
    if (outcome != LK_WAIT)
        self->superseded = NULL;
    return outcome;
}

static void put_off(const lk_burst_list *list, int64_t span_ns)
{
    for (lk_burst *burst = list->first; burst; burst = burst->next)
        burst->deadline_ns += span_ns;
}

void lk_pipeline_excuse(lk_pipeline *self, int64_t span_ns)
{
    put_off(&self->open, span_ns);
    put_off(&self->following, span_ns);
    lk_senders_put_off(&self->senders, span_ns);
}

static void resume(lk_pipeline *self, int64_t now_ns)
{
    if (self->waiting) {
        put_off(&self->open, now_ns - self->waiting_since_ns);
        lk_senders_put_off(&self->senders, now_ns - self->waiting_since_ns);
    }
    self->waiting = false;
}

/* Puts a frame into the burst that was found for it, and closes that if it is then whole. */
static lk_outcome fill(lk_pipeline *self, lk_burst *burst, const lk_frame *frame, lk_error *reason)
{
    if (self->now_ns < self->keep_all_until_ns)
        keep_whole(burst);
    lk_burst_add_sender(burst, &frame->sender);

    /* Once sealed or paused, only news holds a burst open, so a sender cannot put off the end. */
    const bool repeat = has_index(burst, frame->index);
    burst->paused &= repeat;
    if (!repeat || !(self->sealed || burst->paused))
        burst->deadline_ns = self->now_ns + burst->rules.timeout_ms * LK_NS_PER_MS;
    if (repeat) {
        burst->slots[frame->index].repeated = true;
        self->stats.repeats++;
    } else if (!put(self, burst, frame)) {
        lk_error_set(reason, "out of memory");
        return LK_RETRY;
    }
    self->stats.frames++;
    self->stats.bytes += (int64_t)lk_format_bytes(frame->format);
    lk_unfinished *whole = lk_unfinished_find(&self->unfinished, frame);
    if (whole)
        lk_unfinished_add(whole, frame, self->now_ns);
    if (burst->received == burst->count)
        close_burst(self, burst);
    return LK_TAKEN;
}

lk_outcome lk_pipeline_offer(lk_pipeline *self, const lk_frame *offered, int64_t now_ns,
                             lk_error *reason)
{
    self->now_ns = now_ns;
    resume(self, now_ns);
    lk_frame frame = *offered;
    lk_senders_hear(&self->senders, &frame);
    const bool numbered = frame.burst[0] == '\0';
    lk_outcome outcome = numbered ? place_numbered(self, &frame, reason) : LK_TAKEN;
    if (outcome != LK_TAKEN)
        return outcome;
    if (!numbered)
        separate_rival(self, &frame);
    match_unfinished(self, &frame);

    lk_burst *burst = NULL;
    outcome = find_burst(self, &frame, &burst, reason);
    self->waiting = outcome == LK_WAIT;
    self->waiting_since_ns = now_ns;
    self->stats.repeats += outcome == LK_TAKEN && !burst;
    if (!burst || outcome != LK_TAKEN)
        return outcome;
    if (numbered)
        burst->first_number = frame.number - frame.index;
    return fill(self, burst, &frame, reason);
}

static void time_out(lk_pipeline *self, lk_burst *burst)
{
    const lk_unfinished *whole = find_unfinished(self, burst);
    const int64_t extra_ns =
        whole && !burst->paused && !self->sealed ? lk_unfinished_extra_wait_ns(whole) : 0;
    if (extra_ns > 0) {
        burst->paused = true;
        burst->deadline_ns = self->now_ns + extra_ns;
        return;
    }
    self->stats.timeouts++;
    close_burst(self, burst);
}

/* Deals with the bursts of a list whose time is up. Returns the earliest deadline after that. */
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

int64_t lk_pipeline_tick(lk_pipeline *self, int64_t now_ns)
{
    self->now_ns = now_ns;
    const int64_t open_ns = self->waiting ? INT64_MAX : expire(self, &self->open, time_out);
    /* These run on while it waits for room, since they are what holds it. */
    const int64_t following_ns = expire(self, &self->following, give_up_following);
    return LK_MIN(open_ns, following_ns);
}

void lk_pipeline_flush(lk_pipeline *self)
{
    self->superseded = NULL;
    while (self->open.first)
        close_burst(self, self->open.first);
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

lk_burst *lk_pipeline_rejoin(lk_pipeline *self, lk_burst *rest, const lk_earlier_frames *earlier)
{
    memcpy(rest->setups, earlier->setups, earlier->burst_length * sizeof *rest->setups);
    lk_burst *burst = reopen(self, rest, earlier->burst_length, 0);
    if (!burst) {
        lk_burst_list_append(&self->ranked, rest);
        return rest;
    }
    if (earlier->keep_all)
        keep_whole(burst);
    lk_unfinished *whole = find_unfinished(self, burst);
    for (const lk_frame *frame = earlier->at; frame < earlier->at + earlier->count; frame++) {
        put(self, burst, frame);
        if (whole) /* which after a restart does not know them */
            lk_unfinished_add_earlier(whole, frame);
    }
    rank(self, burst, true);
    return burst;
}

lk_burst *lk_pipeline_take_unsaved(lk_pipeline *self, int *first)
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

void lk_pipeline_note_saving(lk_pipeline *self, lk_burst *burst, bool saved)
{
    burst->spooling = false;
    for (const lk_burst *open = self->open.first; open && !saved; open = open->next) {
        if (open == burst) {
            close_burst(self, burst);
            return;
        }
    }
}

int lk_pipeline_missing(const lk_pipeline *self, const lk_burst *burst)
{
    const lk_unfinished *whole = find_unfinished(self, burst);
    return burst->count - (whole ? whole->received : burst->received);
}

void lk_pipeline_release(lk_pipeline *self, lk_burst *burst)
{
    self->stats.closed_bursts--;
    self->cards_bytes -= burst->cards_bytes;
    if (burst == self->superseded) {
        const lk_frame like = lk_burst_get(burst, 0);
        open_in(self, burst->pixels, &like, burst->count); /* where the repeats lie already */
    } else {
        lk_memory_give_back(&self->memory, burst->pixels);
    }
    lk_burst_drop_texts(burst);
    lk_burst_list_append(&self->released, burst);
    if (self->released.count > RELEASED_KEPT)
        lk_burst_free(lk_burst_list_pop(&self->released));
}

lk_pipeline_stats lk_pipeline_get_stats(const lk_pipeline *self)
{
    lk_pipeline_stats stats = self->stats;
    stats.clashes = self->senders.clashes;
    stats.open_bursts = self->open.count;
    stats.used_bytes = self->memory.arena.lent_bytes;
    stats.shortage = &self->shortage;
    stats.fault = lk_judge_fault(self->judge);
    return stats;
}
