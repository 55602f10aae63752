#include "daemon/post/stack_preparation.h"

#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/post/registration.h"
#include "daemon/post/sensor_correction.h"
#include "daemon/protocol/event.h"
#include "daemon/util/text.h"

typedef enum phase { PLACE, CHOOSE, LEARN, READY } phase;

struct lk_stack_preparation {
    lk_stack_preparation_options options;
    phase phase;
    lk_registration *placing;
    /* The frames' places in the order of time. Once the reference is chosen, only those that go in.
     */
    int *by_index;

    lk_frame_list_item *reference;
    json_t *reference_cards;
    lk_sensor_correction *mending;

    /* What the low-priority thread is working on. */
    float *plane;
    const lk_frame_list_item *frame;
    lk_brightness *brightness;
};

static const json_t *entry_of(const lk_stack_preparation *self, const lk_frame_list_item *frame)
{
    return json_array_get(json_object_get(self->options.manifest, "frames"), frame->index);
}

static int earlier_first(const void *left, const void *right, void *frames)
{
    const lk_frame_list_item *items = frames;
    return items[*(const int *)left].index - items[*(const int *)right].index;
}

lk_stack_preparation *lk_stack_preparation_new(const lk_stack_preparation_options *options)
{
    lk_stack_preparation *self = malloc(sizeof *self);
    int *by_index = calloc(options->count, sizeof *by_index);
    if (!self || !by_index) {
        free(self);
        free(by_index);
        return NULL;
    }
    for (int i = 0; i < options->count; i++)
        by_index[i] = i;
    qsort_r(by_index, options->count, sizeof *by_index, earlier_first, options->frames);
    *self = (lk_stack_preparation){*options, .phase = CHOOSE, .by_index = by_index};
    for (lk_frame_list_item *frame = options->frames; frame < options->frames + options->count;
         frame++) {
        frame->placed = lk_entry_shift(entry_of(self, frame), &frame->shift);
        if (!json_object_get(entry_of(self, frame), "shift") && options->count > 1)
            self->phase = PLACE;
    }
    return self;
}

void lk_stack_preparation_free(lk_stack_preparation *self)
{
    if (!self)
        return;
    lk_registration_free(self->placing);
    free(self->by_index);
    json_decref(self->reference_cards);
    lk_sensor_correction_free(self->mending);
    free(self);
}

/* A frame that is gone or damaged is skipped from then on. `cards` may be NULL. */
static lk_source_result read_frame(const lk_stack_preparation *self, lk_frame_list_item *frame,
                                   void *raw, float *plane, json_t **cards, lk_error *error)
{
    if (frame->skipped)
        return LK_SPOILT;
    json_t *found = NULL;
    const lk_source_result result =
        self->options.read(self->options.context, frame, raw, plane, &found, error);
    if (result == LK_SPOILT)
        frame->skipped = lk_json_text(error->text);
    if (cards)
        *cards = found;
    else
        json_decref(found);
    return result;
}

static lk_source_result read_for_placing(void *context, int number, void *raw, lk_error *error)
{
    const lk_stack_preparation *self = context;
    return read_frame(self, &self->options.frames[self->by_index[number]], raw, self->plane, NULL,
                      error);
}

static bool begin_placing(lk_stack_preparation *self, lk_error *error)
{
    const lk_stack_preparation_options *options = &self->options;
    const lk_registration_options placing = {lk_engine_backend(options->devices->cpu, error),
                                             options->calibration,
                                             options->format,
                                             options->bayer,
                                             options->count,
                                             read_for_placing,
                                             self};
    return placing.backend && (self->placing = lk_registration_new(&placing, error));
}

static bool place(lk_stack_preparation *self, lk_error *error)
{
    if ((!self->placing && !begin_placing(self, error)) ||
        !lk_registration_step(self->placing, error))
        return false;
    if (!lk_registration_is_done(self->placing))
        return true;
    for (int i = 0; i < self->options.count; i++) {
        const lk_alignment found = lk_registration_result(self->placing, i);
        lk_frame_list_item *frame = &self->options.frames[self->by_index[i]];
        frame->placed = found.placed;
        frame->shift = (lk_shift){found.rows, found.cols};
    }
    lk_registration_free(self->placing);
    self->placing = NULL;
    self->phase = CHOOSE;
    return true;
}

/* In a following channel, the index of the leader's reference, from which the shifts count. */
static const json_t *leader_reference(const lk_stack_preparation *self,
                                      const lk_frame_list_item *frame)
{
    return json_object_get(entry_of(self, frame), "reference");
}

/* The leader's choice, or else the best frame that is placed, or else the best. Or NULL. */
static lk_frame_list_item *next_candidate(const lk_stack_preparation *self)
{
    lk_frame_list_item *frames = self->options.frames, *best = NULL;
    for (lk_frame_list_item *frame = frames; frame < frames + self->options.count; frame++) {
        const json_t *led = leader_reference(self, frame);
        if (frame->skipped)
            continue;
        if (frame->placed && led && json_integer_value(led) == frame->index)
            return frame;
        if (!best || (frame->placed && !best->placed))
            best = frame;
    }
    return best;
}

/* Why a frame that lies that far from the stack is left out of it, or NULL. */
static const char *fault_of_shift(const lk_stack_preparation *self, lk_shift shift)
{
    const lk_shape shape = self->options.format.shape;
    const int most = self->options.max_shift;
    if (!(fabs(shift.rows) < shape.rows && fabs(shift.cols) < shape.cols))
        return "it shows no part of the reference's scene";
    return most && fmax(fabs(shift.rows), fabs(shift.cols)) > most
               ? "it lies further from the reference than stack.max_shift"
               : NULL;
}

/* Makes the shifts count from the stack, and leaves out the frames that have none to use. */
static void settle_shifts(lk_stack_preparation *self)
{
    lk_frame_list_item *frames = self->options.frames, *reference = self->reference;
    const bool is_led = reference->placed && leader_reference(self, reference) &&
                        !fault_of_shift(self, reference->shift);
    const lk_shift origin = is_led ? (lk_shift){0} : reference->shift;
    int left_out = 0;
    const char *first_fault = NULL;
    for (lk_frame_list_item *frame = frames; frame < frames + self->options.count; frame++) {
        frame->shift = (lk_shift){frame->shift.rows - origin.rows, frame->shift.cols - origin.cols};
        const char *fault =
            frame->placed ? fault_of_shift(self, frame->shift) : "registration could not place it";
        if (fault && frame != reference && !frame->skipped) {
            frame->skipped = json_string(fault);
            frame->is_intact = true;
            first_fault = left_out++ ? first_fault : fault;
        }
    }
    if (left_out > 0)
        lk_warn(self->options.warnings, "the stack leaves out %d of %d good frames: %s", left_out,
                self->options.count, first_fault);
}

static bool begin_mending(lk_stack_preparation *self, lk_error *error)
{
    const lk_stack_preparation_options *options = &self->options;
    lk_shift *shifts = calloc(options->count, sizeof *shifts);
    if (!shifts)
        return lk_fail_memory(error);
    int count = 0, reference = 0;
    for (int i = 0; i < options->count; i++) {
        const lk_frame_list_item *frame = &options->frames[self->by_index[i]];
        if (frame == self->reference)
            reference = count;
        if (!frame->skipped) {
            shifts[count] = frame->shift;
            self->by_index[count++] = self->by_index[i];
        }
    }
    self->mending =
        lk_sensor_correction_new(options->format.shape, options->bayer, shifts, count, reference);
    free(shifts);
    return self->mending || lk_fail_memory(error);
}

/* Work on pixels is left to the low-priority thread. */
static bool run(lk_stack_preparation *self, lk_task_fn *work, const lk_frame_list_item *frame,
                float *plane, lk_error *error)
{
    self->frame = frame;
    self->plane = plane;
    return lk_worker_run(self->options.devices->hand, work, self, (lk_deadline){0}, error);
}

static bool learn_from_plane(void *context, lk_error *error)
{
    const lk_stack_preparation *self = context;
    return lk_sensor_correction_learn(self->mending, self->plane, error);
}

/* `plane` holds the frame that mending wants, or is NULL if that is spoilt. */
static bool teach(lk_stack_preparation *self, float *plane, lk_error *error)
{
    if (!run(self, learn_from_plane, NULL, plane, error))
        return false;
    self->phase = lk_sensor_correction_wanted(self->mending) < 0 ? READY : LEARN;
    return true;
}

static bool choose_reference(lk_stack_preparation *self, lk_error *error)
{
    lk_frame_list_item *frame = next_candidate(self);
    if (!frame) {
        self->phase = READY;
        return true;
    }
    const lk_source_result result =
        read_frame(self, frame, self->options.raw, self->plane, &self->reference_cards, error);
    if (result != LK_READ)
        return result == LK_SPOILT && (frame->skipped || lk_fail_memory(error));
    self->reference = frame;
    settle_shifts(self);
    return begin_mending(self, error) && teach(self, self->plane, error);
}

static bool learn(lk_stack_preparation *self, lk_error *error)
{
    lk_frame_list_item *frame =
        &self->options.frames[self->by_index[lk_sensor_correction_wanted(self->mending)]];
    const lk_source_result result =
        read_frame(self, frame, self->options.raw, self->plane, NULL, error);
    return result != LK_UNREADABLE && teach(self, result == LK_READ ? self->plane : NULL, error);
}

bool lk_stack_preparation_prepare(lk_stack_preparation *self, float *plane, lk_error *error)
{
    static bool (*const steps[READY])(lk_stack_preparation *, lk_error *) = {
        [PLACE] = place,
        [CHOOSE] = choose_reference,
        [LEARN] = learn,
    };
    self->plane = plane;
    return steps[self->phase](self, error);
}

bool lk_stack_preparation_is_ready(const lk_stack_preparation *self)
{
    return self->phase == READY;
}

static bool mend_and_measure(void *context, lk_error *error)
{
    (void)error;
    const lk_stack_preparation *self = context;
    lk_sensor_correction_apply(self->mending, self->plane, self->frame->shift, self->brightness);
    return true;
}

bool lk_stack_preparation_fit(lk_stack_preparation *self, const lk_frame_list_item *frame,
                              float *plane, lk_brightness brightness[LK_COLOURS], lk_error *error)
{
    self->brightness = brightness;
    return run(self, mend_and_measure, frame, plane, error);
}

static bool restore_areas(void *context, lk_error *error)
{
    (void)error;
    const lk_stack_preparation *self = context;
    lk_sensor_correction_restore(self->mending, self->plane);
    return true;
}

bool lk_stack_preparation_restore_areas(lk_stack_preparation *self, float *stack, lk_error *error)
{
    return run(self, restore_areas, NULL, stack, error);
}

lk_frame_list_item *lk_stack_preparation_reference(const lk_stack_preparation *self,
                                                   const json_t **cards)
{
    *cards = self->reference_cards;
    return self->reference;
}
