/*
 * Assembles frames into bursts: implements lk_pipeline_offer, which finds or opens the burst for
 * each frame, by its sender and its burst id or running number.
 */
#include "daemon/pipeline/bayer_detection.h"
#include "daemon/pipeline/pipeline_internal.h"

static lk_offer_result retry_for_memory(lk_error *reason)
{
    lk_error_set(reason, "out of memory");
    return LK_RETRY;
}

/* Closes a burst whose id has been reused, so that no late frames of it can come. */
static void close_and_forget(lk_pipeline *self, lk_burst *burst)
{
    const lk_frame latest = lk_burst_latest(burst);
    lk_pipeline_close_burst(self, burst);
    lk_timed_out_bursts_remove(&self->timed_out, &latest);
}

static bool is_of_sender(const lk_burst *burst, const lk_frame *frame)
{
    return burst->stream == frame->stream && lk_text_equal(burst->run, frame->run);
}

/* Searches a list from `burst` on for the frame's burst id and sender. */
static lk_burst *find_same_id(lk_burst *burst, const lk_frame *frame)
{
    while (burst && !(lk_text_equal(burst->id, frame->burst) && is_of_sender(burst, frame)))
        burst = burst->next;
    return burst;
}

static bool was_released(const lk_pipeline *self, const lk_frame *frame)
{
    for (lk_burst *old = self->released.first; (old = find_same_id(old, frame)); old = old->next)
        if (has_index(old, frame->index) &&
            lk_digest_equal(old->slots[frame->index].digest, frame->digest))
            return true;
    return false;
}

static bool check_matches_burst(const lk_burst *burst, const lk_frame *frame, lk_error *reason)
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

void *lk_pipeline_frame_buffer(const lk_pipeline *self, const lk_frame *frame)
{
    /* A frame with a running number has no id, so finds no burst: its digest decides its place. */
    lk_frame identified = *frame;
    identified.stream = lk_sender_streams_find(&self->senders, frame->sender.connection);
    const lk_burst *burst = find_same_id(self->open.first, &identified);
    const bool is_empty = burst && !burst->paused &&
                          check_matches_burst(burst, frame, &(lk_error){""}) &&
                          frame->index < burst->count && !has_index(burst, frame->index);
    return is_empty ? lk_burst_pixels(burst, frame->index) : NULL;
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

/* Prefers a burst of stray copies, whose closing loses nothing, and otherwise takes the oldest. */
static lk_burst *choose_burst_to_evict(const lk_pipeline *self)
{
    for (lk_burst *burst = self->open.first; burst; burst = burst->next)
        if (holds_only_copies(self, burst))
            return burst;
    return self->open.first;
}

static lk_offer_result handle_full_memory(lk_pipeline *self, const lk_frame *frame,
                                          lk_error *reason)
{
    if (self->stats.closed_bursts > 0 || self->memory.retained_bytes > 0)
        return LK_WAIT;
    for (lk_burst *burst = self->open.first; burst; burst = burst->next) {
        if (burst->paused) {
            lk_pipeline_close_burst(self, burst);
            return LK_WAIT;
        }
    }
    if (self->senders_can_retry) {
        lk_error_set(reason, "no room for another burst: %d open ones fill memory_mib",
                     self->open.count);
        return LK_RETRY;
    }
    if (was_released(self, frame)) /* a stray copy is not worth evicting a burst for */
        return LK_ACCEPTED;
    self->stats.evictions++;
    lk_pipeline_close_burst(self, choose_burst_to_evict(self));
    return LK_WAIT;
}

/* Keeps only an open burst's frames from `first` up to `end`, in a burst that replaces it. */
static lk_burst *cut_to(lk_pipeline *self, lk_burst *old, int first, int end)
{
    lk_burst_list_remove(&self->open, old);
    lk_ranker_finish(self->ranker, old);
    lk_burst *burst = lk_pipeline_reopen(self, old, old->count, first, end);
    self->stats.closed_bursts += !burst;
    lk_burst_list_append(burst ? &self->open : &self->ranked, burst ? burst : old);
    return burst;
}

/* Moves the frames from `first` on to a new burst, and closes `old`. NULL if memory is full. */
static lk_burst *split_at(lk_pipeline *self, lk_burst *old, int first)
{
    const lk_burst_cost cost = *lk_memory_budget_cost(&self->memory, old->pixels);
    const lk_frame like = lk_burst_latest(old);
    void *pixels = old->spooling ? NULL : lk_pipeline_take_memory(self, &cost);
    lk_burst *burst = pixels ? lk_pipeline_open_in(self, pixels, &like, old->count) : NULL;
    if (!burst)
        return NULL;
    memcpy(burst->senders, old->senders, sizeof burst->senders);
    burst->deadline_ns = old->deadline_ns;
    if (old->keep_all)
        lk_pipeline_keep_all_frames(burst);
    lk_pipeline_copy_frames(self, burst, old, first, old->count);
    if ((old = cut_to(self, old, 0, first)))
        close_and_forget(self, old);
    return burst;
}

/* Moves frames mistaken for a burst's end to the start of a new one (frame_counter.h). */
static void move_frames_to_new_burst(lk_pipeline *self, lk_frame frame, lk_burst_position place)
{
    lk_burst_id_from_number(frame.burst, place.moved_from);
    lk_burst *old = find_same_id(self->open.first, &frame);
    if (!old)
        return;
    bool has_earlier = false;
    for (int i = 0; i < old->received; i++) {
        if (old->arrivals[i] < place.moved_by)
            has_earlier = true;
        else if (i < old->spooled)
            return; /* its sender has been told that it is on disk as part of this burst */
    }
    lk_burst *burst = has_earlier ? split_at(self, old, place.moved_by)
                                  : cut_to(self, old, place.moved_by, old->count);
    if (!burst)
        return;
    lk_timed_out_bursts_remove(&self->timed_out, &frame);
    burst->first_number = place.moved_from + place.moved_by;
    lk_burst_id_from_number(burst->id, burst->first_number);
}

/* Closes a sender's bursts of running numbers that no more frames can be expected for. */
static void close_numbered(lk_pipeline *self, const lk_frame *frame, lk_burst_position place)
{
    /* A straggler may still come for the burst before this one, but hardly for any older. */
    const int64_t limit = place.restarted ? INT64_MAX : place.first_number - place.count;
    for (lk_burst *burst = self->open.first, *next; burst; burst = next) {
        next = burst->next;
        const bool continues = burst->first_number == place.first_number && place.index > 0;
        if (burst->first_number >= 0 && burst->first_number < limit && !continues &&
            is_of_sender(burst, frame))
            close_and_forget(self, burst);
    }
}

/* Gives a frame with a running number its burst, index and count. */
static lk_offer_result place_numbered(lk_pipeline *self, lk_frame *frame, lk_error *reason)
{
    lk_burst_position place;
    /* Checked first, since a frame that is refused must not restart the count. */
    if (!lk_burst_can_be_held(frame, frame->count ? frame->count : self->params.frames,
                              &self->params, self->memory.limit, reason))
        return LK_REFUSED;
    if (!lk_sender_streams_place(&self->senders, frame, &self->params, self->now_ns, &place))
        return retry_for_memory(reason);
    self->stats.restarts += place.restarted;
    self->stats.skipped_bursts += place.skipped_bursts;
    if (place.moved_by)
        move_frames_to_new_burst(self, *frame, place);
    close_numbered(self, frame, place);
    lk_burst_id_from_number(frame->burst, place.first_number);
    frame->index = place.index;
    frame->count = place.count;
    return LK_ACCEPTED;
}

/* Gives the frame a stream of its own if it contradicts what another connection has sent. */
static void separate_if_contradicting(lk_pipeline *self, lk_frame *frame)
{
    const lk_timed_out_burst *whole = lk_timed_out_bursts_find(&self->timed_out, frame);
    if (whole &&
        lk_sender_streams_separate(&self->senders, frame,
                                   lk_timed_out_burst_conflicting_connection(whole, frame)))
        return;
    const lk_burst *burst = find_same_id(self->open.first, frame);
    if (!burst)
        return;
    const bool taken = has_index(burst, frame->index);
    const lk_slot *slot = &burst->slots[taken ? frame->index : burst->first_index];
    if (!check_matches_burst(burst, frame, &(lk_error){""}) ||
        (taken && !lk_digest_equal(slot->digest, frame->digest)))
        lk_sender_streams_separate(&self->senders, frame, slot->connection);
}

/* If the frame continues a burst that timed out, gives it that burst's count and pixel layout. */
static void match_timed_out(lk_pipeline *self, lk_frame *frame)
{
    const lk_timed_out_burst *whole = lk_timed_out_bursts_find(&self->timed_out, frame);
    if (!whole)
        return;
    if (lk_timed_out_burst_accepts(whole, frame, self->now_ns)) {
        frame->count = whole->count;
        frame->pixel_layout = whole->pixel_layout;
        return;
    }
    /* Frames that came with no pause before this one may well be the start of the new burst. */
    lk_burst *rest = find_same_id(self->open.first, frame);
    if (rest && rest->paused)
        close_and_forget(self, rest);
    lk_timed_out_bursts_remove(&self->timed_out, frame);
}

static lk_offer_result open_burst(lk_pipeline *self, const lk_frame *frame, int count,
                                  lk_burst **burst, lk_error *reason)
{
    if (!lk_burst_can_be_held(frame, count, &self->params, self->memory.limit, reason))
        return LK_REFUSED;
    if (self->sealed) {
        lk_error_set(reason, "the daemon is stopping and opens no new burst");
        return LK_RETRY;
    }
    lk_frame first = *frame;
    lk_burst_cost cost;
    lk_bayer_detect_within(&first, count, &self->params, self->memory.limit);
    if (!lk_burst_cost_of(&cost, &first, count, &self->params, self->memory.limit, reason))
        return LK_REFUSED;
    void *pixels = lk_pipeline_take_memory(self, &cost);
    if (!pixels)
        return handle_full_memory(self, frame, reason);
    self->stats.shortages += !lk_memory_budget_check_total(&self->memory, &cost, &self->shortage) ||
                             !lk_burst_cost_check(&cost, &self->shortage);
    *burst = lk_pipeline_open_in(self, pixels, &first, count);
    return *burst ? LK_ACCEPTED : retry_for_memory(reason);
}

/*
 * Finds or opens the burst that has a slot for this frame, empty or holding the same pixels. A
 * frame that is stored already may be taken without one.
 */
static lk_offer_result find_burst(lk_pipeline *self, const lk_frame *frame, lk_burst **burst,
                                  lk_error *reason)
{
    lk_burst *old = find_same_id(self->open.first, frame);
    if (old && !check_matches_burst(old, frame, reason)) {
        if (!has_index(old, frame->index))
            return LK_REFUSED;
        self->stats.restarts++; /* the id is in use again, for another kind of burst */
        close_and_forget(self, old);
        old = NULL;
    }
    const lk_burst *like = old ? old : self->superseded;
    const int count = like ? like->count : frame->count ? frame->count : self->params.frames;
    if (frame->index >= count) {
        lk_error_set(reason, "index %d is outside a burst of %d frames", frame->index, count);
        return LK_REFUSED;
    }

    if (old) {
        lk_slot *slot = &old->slots[frame->index];
        *burst = old;
        if (slot->verdict == LK_MISSING || lk_digest_equal(slot->digest, frame->digest))
            return LK_ACCEPTED;
        slot->repeated = false;
        self->stats.restarts++;
        self->superseded = old;
        close_and_forget(self, old);
    }
    const lk_offer_result outcome = open_burst(self, frame, count, burst, reason);
    if (outcome != LK_WAIT)
        self->superseded = NULL;
    return outcome;
}

/* Puts a frame into the burst that was found for it, and closes that if it is then whole. */
static lk_offer_result fill(lk_pipeline *self, lk_burst *burst, const lk_frame *frame,
                            lk_error *reason)
{
    if (self->now_ns < self->keep_all_until_ns)
        lk_pipeline_keep_all_frames(burst);
    lk_burst_add_sender(burst, &frame->sender);

    /* Once sealed or paused, repeats do not delay the time-out, or they could do so for ever. */
    const bool repeat = has_index(burst, frame->index);
    burst->paused &= repeat;
    if (!repeat || !(self->sealed || burst->paused))
        burst->deadline_ns = self->now_ns + burst->params.timeout_ms * LK_NS_PER_MS;
    if (repeat) {
        burst->slots[frame->index].repeated = true;
        self->stats.repeats++;
    } else if (!lk_pipeline_put(self, burst, frame)) {
        return retry_for_memory(reason);
    }
    self->stats.frames++;
    self->stats.bytes += (int64_t)lk_format_bytes(frame->format);
    lk_timed_out_burst *whole = lk_timed_out_bursts_find(&self->timed_out, frame);
    if (whole)
        lk_timed_out_burst_add(whole, frame, self->now_ns);
    if (burst->received == burst->count)
        lk_pipeline_close_burst(self, burst);
    return LK_ACCEPTED;
}

lk_offer_result lk_pipeline_offer(lk_pipeline *self, const lk_frame *offered, int64_t now_ns,
                                  lk_error *reason)
{
    self->now_ns = now_ns;
    lk_pipeline_end_wait(self, now_ns);
    lk_frame frame = *offered;
    lk_sender_streams_assign(&self->senders, &frame);
    const bool numbered = frame.burst[0] == '\0';
    lk_offer_result outcome = numbered ? place_numbered(self, &frame, reason) : LK_ACCEPTED;
    if (outcome != LK_ACCEPTED)
        return outcome;
    if (!numbered)
        separate_if_contradicting(self, &frame);
    match_timed_out(self, &frame);

    lk_burst *burst = NULL;
    outcome = find_burst(self, &frame, &burst, reason);
    self->waiting = outcome == LK_WAIT;
    self->waiting_since_ns = now_ns;
    self->stats.repeats += outcome == LK_ACCEPTED && !burst;
    if (!burst || outcome != LK_ACCEPTED)
        return outcome;
    if (numbered)
        burst->first_number = frame.number - frame.index;
    return fill(self, burst, &frame, reason);
}
