#include "daemon/pipeline/timed_out_bursts.h"

#include <stdlib.h>

static const struct {
    /*
     * Each time a burst is closed, all its frames so far are ranked and written. It is closed this
     * many times as soon as `timeout_ms` passes. After that it is kept open through its camera's
     * pauses, which keeps the cost linear. If that longer wait runs out too, the count starts
     * again, because the sender may itself be waiting for `stored`.
     */
    int max_prompt_closes;
    /* The longer wait is this multiple of the longest pause, so a camera may slow down a lot. */
    int wait_to_pause_ratio;
} thresholds = {.max_prompt_closes = 8, .wait_to_pause_ratio = 4};

static void free_record(lk_timed_out_burst **entry)
{
    if (*entry)
        free((*entry)->run);
    free(*entry);
    *entry = NULL;
}

void lk_timed_out_bursts_clear(lk_timed_out_bursts *self)
{
    for (int i = 0; i < LK_MAX_TIMED_OUT_BURSTS; i++)
        free_record(&self->at[i]);
}

static int index_of(const lk_timed_out_bursts *self, const lk_frame *frame)
{
    for (int i = 0; i < LK_MAX_TIMED_OUT_BURSTS; i++) {
        const lk_timed_out_burst *each = self->at[i];
        if (each && each->stream == frame->stream && strcmp(each->id, frame->burst) == 0 &&
            lk_text_equal(each->run, frame->run))
            return i;
    }
    return -1;
}

lk_timed_out_burst *lk_timed_out_bursts_find(const lk_timed_out_bursts *self, const lk_frame *frame)
{
    const int index = index_of(self, frame);
    return index < 0 ? NULL : self->at[index];
}

void lk_timed_out_bursts_remove(lk_timed_out_bursts *self, const lk_frame *frame)
{
    const int index = index_of(self, frame);
    if (index >= 0)
        free_record(&self->at[index]);
}

/* Returns an empty entry, if need be by forgetting the burst that has been quiet for longest. */
static lk_timed_out_burst **empty_entry(lk_timed_out_bursts *self)
{
    lk_timed_out_burst **chosen = self->at;
    for (lk_timed_out_burst **each = self->at; *chosen && each < self->at + LK_MAX_TIMED_OUT_BURSTS;
         each++)
        if (!*each || (*each)->quiet_since_ns < (*chosen)->quiet_since_ns)
            chosen = each;
    free_record(chosen);
    return chosen;
}

static lk_timed_out_burst *add_record(lk_timed_out_bursts *set, const lk_burst *burst)
{
    lk_timed_out_burst *self = calloc(1, sizeof *self + burst->count * sizeof *self->frames);
    if (!self || (burst->run && !(self->run = strdup(burst->run)))) {
        free(self);
        return NULL;
    }
    memcpy(self->id, burst->id, sizeof self->id);
    self->stream = burst->stream;
    self->format = burst->format;
    self->pixel_layout = burst->pixel_layout;
    self->kind = burst->kind;
    self->timeout_ms = burst->params.timeout_ms;
    self->count = burst->count;
    return *empty_entry(set) = self;
}

static void mark_received(lk_timed_out_burst *self, const lk_frame *frame)
{
    const int index = frame->index;
    self->received += !self->frames[index].received;
    self->frames[index].received = true;
    self->frames[index].connection = frame->sender.connection;
    self->frames[index].digest = frame->digest;
}

void lk_timed_out_bursts_record_close(lk_timed_out_bursts *set, const lk_burst *burst,
                                      int64_t now_ns)
{
    const lk_frame latest = lk_burst_latest(burst);
    lk_timed_out_burst *self = lk_timed_out_bursts_find(set, &latest);
    if (burst->received == burst->count || (self && self->count != burst->count)) {
        lk_timed_out_bursts_remove(set, &latest);
        return;
    }
    if (!self && !(self = add_record(set, burst)))
        return;
    for (int i = 0; i < burst->received; i++) {
        const lk_frame frame = lk_burst_get(burst, burst->arrivals[i]);
        mark_received(self, &frame);
    }
    self->times_closed++;
    self->quiet_since_ns = now_ns;
    self->latest_time_s = lk_time_seconds(latest.time);
    if (self->received == self->count)
        lk_timed_out_bursts_remove(set, &latest);
}

int lk_timed_out_burst_conflicting_connection(const lk_timed_out_burst *self, const lk_frame *frame)
{
    const int index = frame->index;
    const bool differs = index < self->count && self->frames[index].received &&
                         !lk_digest_equal(self->frames[index].digest, frame->digest);
    return differs ? self->frames[index].connection : 0;
}

bool lk_timed_out_burst_accepts(const lk_timed_out_burst *self, const lk_frame *frame,
                                int64_t now_ns)
{
    if (!lk_format_equal(self->format, frame->format) || self->kind != frame->kind ||
        (frame->count && frame->count != self->count) || frame->index >= self->count)
        return false;
    if (self->frames[frame->index].received)
        return lk_digest_equal(self->frames[frame->index].digest, frame->digest);
    return lk_pause_is_within_burst(lk_time_seconds(frame->time) - self->latest_time_s,
                                    (double)(now_ns - self->quiet_since_ns) / LK_NS_PER_S,
                                    self->timeout_ms);
}

void lk_timed_out_burst_add(lk_timed_out_burst *self, const lk_frame *frame, int64_t now_ns)
{
    if (self->frames[frame->index].received)
        return;
    mark_received(self, frame);
    self->longest_pause_ns = LK_MAX(self->longest_pause_ns, now_ns - self->quiet_since_ns);
    self->quiet_since_ns = now_ns;
    self->latest_time_s = lk_time_seconds(frame->time);
}

void lk_timed_out_burst_add_stored(lk_timed_out_burst *self, const lk_frame *frame)
{
    if (frame->index < self->count && !self->frames[frame->index].received)
        mark_received(self, frame);
}

/*
 * `longest_pause_ns` leaves out the time before the burst was closed. Otherwise a sender that waits
 * for each reply would make every wait `wait_to_pause_ratio` times as long as the one before.
 */
int64_t lk_timed_out_burst_extra_wait_ns(const lk_timed_out_burst *self)
{
    if (self->times_closed % thresholds.max_prompt_closes != 0 || self->received == self->count)
        return 0;
    return LK_MIN(thresholds.wait_to_pause_ratio * self->longest_pause_ns +
                      self->timeout_ms * LK_NS_PER_MS,
                  LK_MAX_PAUSE_S * LK_NS_PER_S);
}
