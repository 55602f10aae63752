#include "daemon/pipeline/sender_streams.h"

#include <stdlib.h>

/* A sender that connects again may be heard on its old connection once more, but not in turns. */
enum { TURNS_OF_A_CLASH = 3 };

/*
 * A camera that is slower than `timeout_ms` pauses after every frame. After so many pauses in a
 * row, one that is so much longer than the last, and no mere jitter, ends its acquisition.
 */
enum { PAUSES_OF_A_SLOW_CAMERA = 2, IDLE_TO_PAUSE_RATIO = 4, LEAST_IDLE_S = 1 };

/* One sender's running numbers, and what its latest frame was like. */
typedef struct lk_running_count {
    char *run;
    int stream, connection;
    lk_format format;
    lk_kind kind;
    int64_t heard_ns;
    double time_s, gap_s; /* the gap was before that frame */
    int pauses_in_a_row;
    lk_numbering numbering;
} lk_running_count;

static void discard(lk_running_count **place)
{
    if (*place)
        free((*place)->run);
    free(*place);
    *place = NULL;
}

void lk_senders_clear(lk_senders *self)
{
    for (int i = 0; i < LK_COUNTS_KEPT; i++)
        discard(&self->counts[i]);
}

int lk_senders_stream(const lk_senders *self, int connection)
{
    for (int i = 0; i < LK_MIN(self->separation_count, LK_SEPARATIONS_KEPT); i++)
        if (self->separations[i].connection == connection)
            return connection;
    return 0;
}

void lk_senders_hear(lk_senders *self, lk_frame *frame)
{
    const int connection = frame->sender.connection;
    frame->stream = lk_senders_stream(self, connection);
    for (int i = 0; i < LK_MIN(self->separation_count, LK_SEPARATIONS_KEPT); i++) {
        struct lk_separation *pair = &self->separations[i];
        if (connection != (pair->other_was_last ? pair->connection : pair->other))
            continue;
        pair->other_was_last = !pair->other_was_last;
        pair->turns = LK_MIN(pair->turns + 1, TURNS_OF_A_CLASH);
        self->clashes += pair->turns == TURNS_OF_A_CLASH;
    }
}

bool lk_senders_separate(lk_senders *self, lk_frame *frame, int other)
{
    const int connection = frame->sender.connection;
    if (frame->stream || !connection || !other || connection == other)
        return false;
    self->separations[self->separation_count++ % LK_SEPARATIONS_KEPT] =
        (struct lk_separation){.connection = connection, .other = other};
    frame->stream = connection;
    return true;
}

/* The count of the frame's run and stream. A new one replaces the one heard longest ago. */
static lk_running_count *find_count(lk_senders *self, const lk_frame *frame)
{
    lk_running_count **spare = self->counts;
    for (lk_running_count **each = self->counts; each < self->counts + LK_COUNTS_KEPT; each++) {
        if (*each && (*each)->stream == frame->stream && lk_text_equal((*each)->run, frame->run))
            return *each;
        if (*spare && (!*each || (*each)->heard_ns < (*spare)->heard_ns))
            spare = each;
    }
    discard(spare);
    lk_running_count *count = *spare = calloc(1, sizeof *count);
    if (!count || (frame->run && !(count->run = strdup(frame->run)))) {
        discard(spare);
        return NULL;
    }
    count->stream = frame->stream;
    return count;
}

static bool is_alike(const lk_running_count *count, const lk_frame *frame)
{
    return lk_format_equal(frame->format, count->format) && frame->kind == count->kind;
}

/* Where frames have times, those tell a camera that paused from a link that stalled. */
static lk_gap measure_gap(lk_running_count *count, const lk_frame *frame, int timeout_ms,
                          int64_t now_ns)
{
    const double silence_s = (double)(now_ns - count->heard_ns) / LK_NS_PER_S;
    const double apart_s = lk_time_seconds(frame->time) - count->time_s;
    const double gap_s = apart_s > 0 ? fmin(apart_s, silence_s) : silence_s;
    const bool paused = gap_s * 1000 >= timeout_ms;
    const bool idled = count->pauses_in_a_row >= PAUSES_OF_A_SLOW_CAMERA &&
                       gap_s > fmax(IDLE_TO_PAUSE_RATIO * count->gap_s, LEAST_IDLE_S);
    count->gap_s = gap_s;
    count->pauses_in_a_row =
        paused ? LK_MIN(count->pauses_in_a_row + 1, PAUSES_OF_A_SLOW_CAMERA) : 0;
    if (!paused)
        return LK_NO_GAP;
    return idled || !lk_pause_is_bridged(apart_s, silence_s, timeout_ms) ? LK_IDLE : LK_PAUSE;
}

static void resume_if_paused(const lk_senders *self, lk_running_count *count, const lk_frame *frame,
                             int length, int timeout_ms)
{
    const lk_paused_finder *paused = &self->paused;
    const int index = paused->find && !frame->stream
                          ? paused->find(paused->context, frame, length, timeout_ms)
                          : 0;
    if (index > 0)
        lk_numbering_resume(&count->numbering, frame->number, index, length);
}

bool lk_senders_place(lk_senders *self, lk_frame *frame, const lk_channel_params *params,
                      int64_t now_ns, lk_position *place)
{
    lk_running_count *count = find_count(self, frame);
    if (count && count->numbering.cadence.length &&
        (!is_alike(count, frame) ||
         lk_numbering_contradicts(&count->numbering, frame->number, frame->digest)) &&
        lk_senders_separate(self, frame, count->connection))
        count = find_count(self, frame);
    if (!count)
        return false;

    const bool counting = count->numbering.cadence.length != 0;
    const int length = frame->count ? frame->count : params->frames;
    if (!is_alike(count, frame))
        lk_numbering_reset(&count->numbering);
    if (counting)
        lk_numbering_note_gap(&count->numbering,
                              measure_gap(count, frame, params->timeout_ms, now_ns));
    else
        resume_if_paused(self, count, frame, length, params->timeout_ms);
    *place = lk_numbering_place(&count->numbering, frame->number, frame->digest, length);
    place->restarted &= counting;
    count->connection = frame->sender.connection;
    count->format = frame->format;
    count->kind = frame->kind;
    count->heard_ns = now_ns;
    count->time_s = lk_time_seconds(frame->time);
    return true;
}

void lk_senders_put_off(lk_senders *self, int64_t span_ns)
{
    for (int i = 0; i < LK_COUNTS_KEPT; i++)
        if (self->counts[i])
            self->counts[i]->heard_ns += span_ns;
}
