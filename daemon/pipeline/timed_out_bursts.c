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

static void free_record(lk_unfinished **entry)
{
    if (*entry)
        free((*entry)->run);
    free(*entry);
    *entry = NULL;
}

void lk_unfinished_set_clear(lk_unfinished_set *self)
{
    for (int i = 0; i < LK_MAX_TIMED_OUT_BURSTS; i++)
        free_record(&self->at[i]);
}

static int index_of(const lk_unfinished_set *self, const lk_frame *frame)
{
    for (int i = 0; i < LK_MAX_TIMED_OUT_BURSTS; i++) {
        const lk_unfinished *each = self->at[i];
        if (each && each->stream == frame->stream && strcmp(each->id, frame->burst) == 0 &&
            lk_text_equal(each->run, frame->run))
            return i;
    }
    return -1;
}

lk_unfinished *lk_unfinished_find(const lk_unfinished_set *self, const lk_frame *frame)
{
    const int index = index_of(self, frame);
    return index < 0 ? NULL : self->at[index];
}

void lk_unfinished_forget(lk_unfinished_set *self, const lk_frame *frame)
{
    const int index = index_of(self, frame);
    if (index >= 0)
        free_record(&self->at[index]);
}

/* Returns an empty entry, if need be by forgetting the burst that has been quiet for longest. */
static lk_unfinished **empty_entry(lk_unfinished_set *self)
{
    lk_unfinished **chosen = self->at;
    for (lk_unfinished **each = self->at; *chosen && each < self->at + LK_MAX_TIMED_OUT_BURSTS;
         each++)
        if (!*each || (*each)->quiet_since_ns < (*chosen)->quiet_since_ns)
            chosen = each;
    free_record(chosen);
    return chosen;
}

static lk_unfinished *add_record(lk_unfinished_set *set, const lk_burst *burst)
{
    lk_unfinished *self = calloc(1, sizeof *self + burst->count * sizeof *self->frames);
    if (!self || (burst->run && !(self->run = strdup(burst->run)))) {
        free(self);
        return NULL;
    }
    memcpy(self->id, burst->id, sizeof self->id);
    self->stream = burst->stream;
    self->format = burst->format;
    self->raster = burst->raster;
    self->kind = burst->kind;
    self->timeout_ms = burst->params.timeout_ms;
    self->count = burst->count;
    return *empty_entry(set) = self;
}

static void mark_received(lk_unfinished *self, const lk_frame *frame)
{
    const int index = frame->index;
    self->received += !self->frames[index].received;
    self->frames[index].received = true;
    self->frames[index].connection = frame->sender.connection;
    self->frames[index].digest = frame->digest;
}

void lk_unfinished_note_closing(lk_unfinished_set *set, const lk_burst *burst, int64_t now_ns)
{
    const lk_frame latest = lk_burst_latest(burst);
    lk_unfinished *self = lk_unfinished_find(set, &latest);
    if (burst->received == burst->count || (self && self->count != burst->count)) {
        lk_unfinished_forget(set, &latest);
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
        lk_unfinished_forget(set, &latest);
}

int lk_unfinished_contradicted(const lk_unfinished *self, const lk_frame *frame)
{
    const int index = frame->index;
    const bool differs = index < self->count && self->frames[index].received &&
                         !lk_digest_equal(self->frames[index].digest, frame->digest);
    return differs ? self->frames[index].connection : 0;
}

bool lk_unfinished_admits(const lk_unfinished *self, const lk_frame *frame, int64_t now_ns)
{
    if (!lk_format_equal(self->format, frame->format) || self->kind != frame->kind ||
        (frame->count && frame->count != self->count) || frame->index >= self->count)
        return false;
    if (self->frames[frame->index].received)
        return lk_digest_equal(self->frames[frame->index].digest, frame->digest);
    return lk_pause_is_bridged(lk_time_seconds(frame->time) - self->latest_time_s,
                               (double)(now_ns - self->quiet_since_ns) / LK_NS_PER_S,
                               self->timeout_ms);
}

void lk_unfinished_add(lk_unfinished *self, const lk_frame *frame, int64_t now_ns)
{
    if (self->frames[frame->index].received)
        return;
    mark_received(self, frame);
    self->longest_pause_ns = LK_MAX(self->longest_pause_ns, now_ns - self->quiet_since_ns);
    self->quiet_since_ns = now_ns;
    self->latest_time_s = lk_time_seconds(frame->time);
}

void lk_unfinished_add_earlier(lk_unfinished *self, const lk_frame *frame)
{
    if (frame->index < self->count && !self->frames[frame->index].received)
        mark_received(self, frame);
}

/*
 * `longest_pause_ns` leaves out the time before the burst was closed. Otherwise a sender that waits
 * for each reply would make every wait `wait_to_pause_ratio` times as long as the one before.
 */
int64_t lk_unfinished_extra_wait_ns(const lk_unfinished *self)
{
    if (self->times_closed % thresholds.max_prompt_closes != 0 || self->received == self->count)
        return 0;
    return LK_MIN(thresholds.wait_to_pause_ratio * self->longest_pause_ns +
                      self->timeout_ms * LK_NS_PER_MS,
                  LK_LONGEST_PAUSE_S * LK_NS_PER_S);
}
