#include "daemon/pipeline/sender_streams.h"

#include <stdlib.h>

static const struct {
    /*
     * Two connections that take turns this often are sending at once. A sender that reconnects may
     * still have one last frame arrive on its old connection.
     */
    int clash_alternations;
    /* A camera that pauses after this many frames in a row is simply slower than `timeout_ms`. */
    int slow_camera_pauses;
    /*
     * Such a camera has ended its acquisition when a gap is both `idle_gap_ratio` times the gap
     * before and longer than `min_idle_s`, which rules out mere jitter.
     */
    double idle_gap_ratio, min_idle_s;
} thresholds = {
    .clash_alternations = 3,
    .slow_camera_pauses = 2,
    .idle_gap_ratio = 4,
    .min_idle_s = 1,
};

/* One sender's running numbers, and what its latest frame was like. */
typedef struct lk_sender_counter {
    char *run;
    int stream, connection;
    lk_format format;
    lk_kind kind;
    int64_t arrival_ns;
    double time_s; /* the frame's own `time`, or NaN */
    double gap_s;  /* between that frame and the one before it */
    int pauses_in_a_row;
    lk_frame_counter numbers;
} lk_sender_counter;

static void free_counter(lk_sender_counter **entry)
{
    if (*entry)
        free((*entry)->run);
    free(*entry);
    *entry = NULL;
}

void lk_sender_streams_clear(lk_sender_streams *self)
{
    for (int i = 0; i < LK_MAX_SENDER_COUNTERS; i++)
        free_counter(&self->counters[i]);
}

int lk_sender_streams_find(const lk_sender_streams *self, int connection)
{
    for (int i = 0; i < LK_MIN(self->separation_count, LK_MAX_SEPARATIONS); i++)
        if (self->separations[i].connection == connection)
            return connection;
    return 0;
}

void lk_sender_streams_assign(lk_sender_streams *self, lk_frame *frame)
{
    const int connection = frame->sender.connection;
    frame->stream = lk_sender_streams_find(self, connection);
    for (int i = 0; i < LK_MIN(self->separation_count, LK_MAX_SEPARATIONS); i++) {
        struct lk_separation *pair = &self->separations[i];
        if (connection != (pair->other_was_last ? pair->connection : pair->other))
            continue;
        pair->other_was_last = !pair->other_was_last;
        pair->alternations = LK_MIN(pair->alternations + 1, thresholds.clash_alternations);
        self->clashes += pair->alternations == thresholds.clash_alternations;
    }
}

bool lk_sender_streams_separate(lk_sender_streams *self, lk_frame *frame, int other)
{
    const int connection = frame->sender.connection;
    if (frame->stream || !connection || !other || connection == other)
        return false;
    self->separations[self->separation_count++ % LK_MAX_SEPARATIONS] =
        (struct lk_separation){.connection = connection, .other = other};
    frame->stream = connection;
    return true;
}

/* Finds or makes the counter of the frame's run and stream, replacing the least recently used. */
static lk_sender_counter *find_counter(lk_sender_streams *self, const lk_frame *frame)
{
    lk_sender_counter **oldest = self->counters;
    for (lk_sender_counter **each = self->counters; each < self->counters + LK_MAX_SENDER_COUNTERS;
         each++) {
        if (*each && (*each)->stream == frame->stream && lk_text_equal((*each)->run, frame->run))
            return *each;
        if (*oldest && (!*each || (*each)->arrival_ns < (*oldest)->arrival_ns))
            oldest = each;
    }
    free_counter(oldest);
    lk_sender_counter *counter = *oldest = calloc(1, sizeof *counter);
    if (!counter || (frame->run && !(counter->run = strdup(frame->run)))) {
        free_counter(oldest);
        return NULL;
    }
    counter->stream = frame->stream;
    return counter;
}

static bool has_same_format_and_kind(const lk_sender_counter *counter, const lk_frame *frame)
{
    return lk_format_equal(frame->format, counter->format) && frame->kind == counter->kind;
}

/* If frames have a `time`, it distinguishes a camera that paused from a network that stalled. */
static lk_gap classify_gap(lk_sender_counter *counter, const lk_frame *frame, int timeout_ms,
                           int64_t now_ns)
{
    const double silence_s = (double)(now_ns - counter->arrival_ns) / LK_NS_PER_S;
    const double apart_s = lk_time_seconds(frame->time) - counter->time_s;
    const double gap_s = apart_s > 0 ? fmin(apart_s, silence_s) : silence_s;
    const bool paused = gap_s * 1000 >= timeout_ms;
    const bool idled =
        counter->pauses_in_a_row >= thresholds.slow_camera_pauses &&
        gap_s > fmax(thresholds.idle_gap_ratio * counter->gap_s, thresholds.min_idle_s);
    counter->gap_s = gap_s;
    counter->pauses_in_a_row =
        paused ? LK_MIN(counter->pauses_in_a_row + 1, thresholds.slow_camera_pauses) : 0;
    if (!paused)
        return LK_NO_GAP;
    return idled || !lk_pause_is_within_burst(apart_s, silence_s, timeout_ms) ? LK_IDLE : LK_PAUSE;
}

static void resume_if_paused(const lk_sender_streams *self, lk_sender_counter *counter,
                             const lk_frame *frame, int length, int timeout_ms)
{
    const lk_paused_burst_finder *paused = &self->paused;
    const int index = paused->find && !frame->stream
                          ? paused->find(paused->context, frame, length, timeout_ms)
                          : 0;
    if (index > 0)
        lk_frame_counter_resume(&counter->numbers, frame->number, index, length);
}

bool lk_sender_streams_place(lk_sender_streams *self, lk_frame *frame,
                             const lk_channel_params *params, int64_t now_ns,
                             lk_burst_position *position)
{
    lk_sender_counter *counter = find_counter(self, frame);
    if (counter && counter->numbers.grid.length &&
        (!has_same_format_and_kind(counter, frame) ||
         lk_frame_counter_conflicts(&counter->numbers, frame->number, frame->digest)) &&
        lk_sender_streams_separate(self, frame, counter->connection))
        counter = find_counter(self, frame);
    if (!counter)
        return false;

    const bool counting = counter->numbers.grid.length != 0;
    const int length = frame->count ? frame->count : params->frames;
    if (!has_same_format_and_kind(counter, frame))
        lk_frame_counter_reset(&counter->numbers);
    if (counting)
        counter->numbers.gap = classify_gap(counter, frame, params->timeout_ms, now_ns);
    else
        resume_if_paused(self, counter, frame, length, params->timeout_ms);
    *position = lk_frame_counter_place(&counter->numbers, frame->number, frame->digest, length);
    position->restarted &= counting;
    counter->connection = frame->sender.connection;
    counter->format = frame->format;
    counter->kind = frame->kind;
    counter->arrival_ns = now_ns;
    counter->time_s = lk_time_seconds(frame->time);
    return true;
}

void lk_sender_streams_skip_time(lk_sender_streams *self, int64_t span_ns)
{
    for (int i = 0; i < LK_MAX_SENDER_COUNTERS; i++)
        if (self->counters[i])
            self->counters[i]->arrival_ns += span_ns;
}
