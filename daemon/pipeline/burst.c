#include "daemon/pipeline/burst.h"

#include <stdlib.h>

#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/bayer.h"

const char *const lk_verdict_names[LK_VERDICTS] = {
    [LK_MISSING] = "missing", [LK_GOOD] = "good",         [LK_BAD] = "bad",
    [LK_INVALID] = "invalid", [LK_UNRANKED] = "unranked",
};

/* Copies text that may be NULL. */
static bool copy_text(char **to, const char *text)
{
    free(*to);
    *to = text ? strdup(text) : NULL;
    return *to || !text;
}

size_t lk_burst_bytes(const lk_frame *frame, int count)
{
    const size_t cells =
        frame->pixel_layout.bayer ? lk_arena_stride(lk_bayer_cells_format(frame->format)) : 0;
    return (lk_arena_stride(frame->format) + cells) * count;
}

lk_burst *lk_burst_new(const lk_frame *frame, int count, const lk_channel_params *params,
                       void *pixels)
{
    lk_burst *self =
        calloc(1, sizeof *self + count * (sizeof(lk_slot) + sizeof(lk_setup) + sizeof(int)));
    if (!self || !copy_text(&self->run, frame->run)) {
        free(self);
        return NULL;
    }
    self->references = 1;
    memcpy(self->id, frame->burst, sizeof self->id);
    self->format = frame->format;
    self->pixel_layout = frame->pixel_layout;
    self->kind = frame->kind;
    self->params = *params;
    lk_calibration_ref(params->scoring.calibration);
    self->quality = self->spread_to_noise = NAN;
    self->arrival_s = frame->arrival_s;
    self->pixels = pixels;
    self->setups = (lk_setup *)&self->slots[count];
    self->arrivals = (int *)&self->setups[count];
    self->stream = frame->stream;
    self->group_count = 1;
    self->first_number = -1;
    self->count_given = frame->count != 0;
    self->count = self->capacity = count;
    return self;
}

void lk_burst_drop_texts(lk_burst *self)
{
    for (int i = 0; i < self->count; i++) {
        copy_text(&self->slots[i].cards, NULL);
        copy_text(&self->slots[i].source, NULL);
    }
    self->cards_bytes = 0;
}

lk_burst *lk_burst_ref(lk_burst *self)
{
    self->references++;
    return self;
}

void lk_burst_unref(lk_burst *self)
{
    if (!self || --self->references > 0)
        return;
    lk_burst_drop_texts(self);
    lk_device_frames_release(self->device_frames);
    lk_calibration_unref(self->params.scoring.calibration);
    for (int i = 0; self->groups && i < self->group_count; i++) {
        free(self->groups[i].error);
        lk_calibration_unref(self->groups[i].calibration);
    }
    free(self->groups);
    free(self->run);
    free(self);
}

lk_calibration *lk_burst_calibration(const lk_burst *self, int group)
{
    return self->groups ? self->groups[group].calibration : self->params.scoring.calibration;
}

void lk_burst_set_calibration(lk_burst *self, lk_calibration *calibration)
{
    lk_calibration_unref(self->params.scoring.calibration);
    self->params.scoring.calibration = calibration;
}

/* Returns the position of frame `index` within `pixels`, in frames. */
static int place_of(const lk_burst *self, int index)
{
    return lk_burst_whole_index(self, index) % self->capacity;
}

void *lk_burst_pixels(const lk_burst *self, int index)
{
    return self->pixels + place_of(self, index) * lk_arena_stride(self->format);
}

lk_format lk_burst_scored_format(const lk_burst *self)
{
    return self->pixel_layout.bayer ? lk_bayer_cells_format(self->format) : self->format;
}

void *lk_burst_scored_pixels(const lk_burst *self, int index)
{
    const size_t frames_bytes =
        self->pixel_layout.bayer ? self->capacity * lk_arena_stride(self->format) : 0;
    return self->pixels + frames_bytes +
           place_of(self, index) * lk_arena_stride(lk_burst_scored_format(self));
}

void lk_burst_make_cells(lk_burst *self, int index)
{
    if (self->pixel_layout.bayer)
        lk_bayer_make_cells(lk_burst_scored_pixels(self, index), lk_burst_pixels(self, index),
                            self->format, self->params.scoring.saturation);
}

static void read_setup(lk_burst *self, const lk_frame *frame)
{
    const lk_card_names *names = &self->params.group_by;
    lk_setup *setup = &self->setups[frame->index];
    if (frame->setup.read)
        *setup = frame->setup.read(frame->setup.source, names);
    if (self->received == 0)
        self->first_index = frame->index;
    self->has_mixed_setups |=
        lk_setups_differ_clearly(setup, &self->setups[self->first_index], names);
}

bool lk_burst_put(lk_burst *self, const lk_frame *frame, size_t cards_allowance_bytes)
{
    lk_slot *slot = &self->slots[frame->index];
    const size_t cards_bytes = frame->cards ? strlen(frame->cards) : 0;
    slot->cards_dropped = cards_bytes > cards_allowance_bytes;
    if (!copy_text(&slot->cards, slot->cards_dropped ? NULL : frame->cards) ||
        !copy_text(&slot->source, frame->source))
        return false;

    void *pixels = lk_burst_pixels(self, frame->index);
    if (pixels != frame->pixels)
        memmove(pixels, frame->pixels, lk_format_bytes(self->format));
    lk_burst_make_cells(self, frame->index);
    memcpy(slot->time, frame->time, sizeof slot->time);
    read_setup(self, frame);
    slot->digest = frame->digest;
    slot->verdict = LK_UNRANKED;
    self->cards_bytes += slot->cards ? cards_bytes : 0;
    slot->connection = frame->sender.connection;
    self->latest_arrival_s = LK_MAX(self->latest_arrival_s, frame->arrival_s);
    self->arrivals[self->received++] = frame->index;
    return true;
}

bool lk_burst_load_frame(const lk_burst *self, int index, lk_error *error)
{
    return !self->loader.load || self->loader.load(self->loader.context, index, error);
}

lk_frame lk_burst_get(const lk_burst *self, int index)
{
    const lk_slot *slot = &self->slots[index];
    lk_frame frame = {
        .format = self->format,
        .pixel_layout = self->pixel_layout,
        .kind = self->kind,
        .pixels = lk_burst_pixels(self, index),
        .digest = slot->digest,
        .index = index,
        .count = self->count,
        .run = self->run,
        .arrival_s = self->latest_arrival_s,
        .sender.connection = slot->connection,
        .stream = self->stream,
        .cards = slot->cards,
        .source = slot->source,
        .setup = lk_setup_reader_of(&self->setups[index]),
    };
    memcpy(frame.burst, self->id, sizeof frame.burst);
    memcpy(frame.time, slot->time, sizeof frame.time);
    return frame;
}

lk_frame lk_burst_latest(const lk_burst *self)
{
    return lk_burst_get(self, self->received ? self->arrivals[self->received - 1] : 0);
}

/* Returns the latest of the frames' times if `latest`, and otherwise the earliest. */
static const char *extreme_time(const lk_burst *self, bool latest)
{
    const char *found = NULL;
    for (int i = 0; i < self->count; i++) {
        const char *time = self->slots[i].time;
        if (time[0] && (!found || (strcmp(time, found) > 0) == latest))
            found = time;
    }
    return found;
}

const char *lk_burst_time(const lk_burst *self)
{
    return extreme_time(self, false);
}

const char *lk_burst_end_time(const lk_burst *self)
{
    return extreme_time(self, true);
}

static bool same_sender(const lk_sender *a, const lk_sender *b)
{
    return a->size == b->size && memcmp(a->id, b->id, a->size) == 0;
}

void lk_burst_add_sender(lk_burst *self, const lk_sender *sender)
{
    if (sender->size == 0)
        return;
    int at = 0;
    while (at < LK_MAX_SENDERS - 1 && !same_sender(&self->senders[at], sender))
        at++;
    memmove(&self->senders[1], &self->senders[0], at * sizeof *sender);
    self->senders[0] = *sender;
}

void lk_burst_list_append(lk_burst_list *self, lk_burst *burst)
{
    burst->next = NULL;
    *(self->last ? &self->last->next : &self->first) = burst;
    self->last = burst;
    self->count++;
}

void lk_burst_list_remove(lk_burst_list *self, lk_burst *burst)
{
    lk_burst *before = NULL;
    for (lk_burst *each = self->first; each != burst; each = each->next)
        before = each;
    *(before ? &before->next : &self->first) = burst->next;
    if (self->last == burst)
        self->last = before;
    self->count--;
}

lk_burst *lk_burst_list_pop(lk_burst_list *self)
{
    lk_burst *first = self->first;
    if (first)
        lk_burst_list_remove(self, first);
    return first;
}
