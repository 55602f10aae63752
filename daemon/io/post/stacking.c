#include "daemon/io/post/stacking.h"

#include <stdlib.h>

#include "daemon/io/event.h"
#include "daemon/io/fits/cards.h"
#include "daemon/io/post/placing.h"
#include "daemon/io/text.h"
#include "kernels/post/brightness.h"
#include "kernels/post/defects.h"

/* Besides the reference. More would find fainter defects, but each is read once or twice more. */
enum { MOST_SAMPLE_FRAMES = 8 };

typedef enum phase { PLACE, CHOOSE, LEARN_DEFECTS, LEARN_BRIGHTNESS, READY } phase;

struct lk_stacking {
    lk_stacking_options options;
    phase phase;
    lk_placing *placing;
    int *by_index; /* the frames' places in the order of time, in which registration follows them */

    lk_roll_item *reference;
    json_t *reference_cards;
    float *reference_plane; /* until the photometers have it */
    lk_roll_item *sample[MOST_SAMPLE_FRAMES];
    int sample_count, sampled;

    lk_defects *defects;
    lk_photometer *photometers[LK_COLOURS]; /* the first alone, unless it is a mosaic */
    float *colour;                          /* room for one of a mosaic's */

    /* What the low-priority thread is working on. */
    float *plane;
    const lk_roll_item *frame;
    lk_brightness *brightness;
};

static const json_t *entry_of(const lk_stacking *self, const lk_roll_item *frame)
{
    return json_array_get(json_object_get(self->options.manifest, "frames"), frame->index);
}

lk_stacking *lk_stacking_new(const lk_stacking_options *options)
{
    lk_stacking *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (lk_stacking){*options, .phase = CHOOSE};
    for (lk_roll_item *frame = options->frames; frame < options->frames + options->count; frame++) {
        frame->placed = lk_entry_shift(entry_of(self, frame), &frame->shift);
        if (!json_object_get(entry_of(self, frame), "shift") && options->count > 1)
            self->phase = PLACE;
    }
    const lk_shape shape = options->format.shape;
    self->reference_plane = malloc(lk_format_bytes((lk_format){shape, LK_FLOAT32}));
    self->defects = lk_defects_new(shape, options->mosaic);
    if (self->reference_plane && self->defects &&
        (!options->mosaic ||
         (self->colour = malloc(lk_format_bytes((lk_format){lk_colour_shape(shape), LK_FLOAT32})))))
        return self;
    lk_stacking_free(self);
    return NULL;
}

void lk_stacking_free(lk_stacking *self)
{
    if (!self)
        return;
    lk_placing_free(self->placing);
    free(self->by_index);
    json_decref(self->reference_cards);
    free(self->reference_plane);
    lk_defects_free(self->defects);
    for (int i = 0; i < LK_COLOURS; i++)
        lk_photometer_free(self->photometers[i]);
    free(self->colour);
    free(self);
}

/* A frame that is gone or damaged is skipped from then on. `cards` may be NULL. */
static lk_source_result read_frame(const lk_stacking *self, lk_roll_item *frame, void *raw,
                                   float *plane, json_t **cards, lk_error *error)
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
    const lk_stacking *self = context;
    return read_frame(self, &self->options.frames[self->by_index[number]], raw, self->plane, NULL,
                      error);
}

static int earlier_first(const void *left, const void *right, void *frames)
{
    const lk_roll_item *items = frames;
    return items[*(const int *)left].index - items[*(const int *)right].index;
}

static bool begin_placing(lk_stacking *self, lk_error *error)
{
    const lk_stacking_options *options = &self->options;
    if (!(self->by_index = calloc(options->count, sizeof *self->by_index)))
        return lk_fail_memory(error);
    for (int i = 0; i < options->count; i++)
        self->by_index[i] = i;
    qsort_r(self->by_index, options->count, sizeof *self->by_index, earlier_first, options->frames);
    const lk_placing_options placing = {lk_engine_backend(options->workshop->cpu, error),
                                        options->calibration,
                                        options->format,
                                        options->mosaic,
                                        options->count,
                                        read_for_placing,
                                        self};
    return placing.backend && (self->placing = lk_placing_new(&placing, error));
}

static bool place(lk_stacking *self, lk_error *error)
{
    if ((!self->placing && !begin_placing(self, error)) || !lk_placing_step(self->placing, error))
        return false;
    if (!lk_placing_is_done(self->placing))
        return true;
    for (int i = 0; i < self->options.count; i++) {
        const lk_alignment found = lk_placing_result(self->placing, i);
        lk_roll_item *frame = &self->options.frames[self->by_index[i]];
        frame->placed = found.placed;
        frame->shift = (lk_shift){found.rows, found.cols};
    }
    lk_placing_free(self->placing);
    self->placing = NULL;
    self->phase = CHOOSE;
    return true;
}

/* In a following channel, the index of the leader's reference, from which the shifts count. */
static const json_t *leader_reference(const lk_stacking *self, const lk_roll_item *frame)
{
    return json_object_get(entry_of(self, frame), "reference");
}

/* The leader's choice, or else the best frame that is placed, or else the best. Or NULL. */
static lk_roll_item *next_candidate(const lk_stacking *self)
{
    lk_roll_item *frames = self->options.frames, *best = NULL;
    for (lk_roll_item *frame = frames; frame < frames + self->options.count; frame++) {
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
static const char *fault_of_shift(const lk_stacking *self, lk_shift shift)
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
static void settle_shifts(lk_stacking *self)
{
    lk_roll_item *frames = self->options.frames, *reference = self->reference;
    const bool is_led = reference->placed && leader_reference(self, reference) &&
                        !fault_of_shift(self, reference->shift);
    const lk_shift origin = is_led ? (lk_shift){0} : reference->shift;
    int left_out = 0;
    const char *first_fault = NULL;
    for (lk_roll_item *frame = frames; frame < frames + self->options.count; frame++) {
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

/* Spreads the sample evenly over the frames that go into the stack. */
static void choose_sample(lk_stacking *self)
{
    lk_roll_item *frames = self->options.frames, *end = frames + self->options.count;
    int others = 0, passed = 0;
    for (const lk_roll_item *frame = frames; frame < end; frame++)
        others += !frame->skipped && frame != self->reference;
    const int wanted = LK_MIN(others, MOST_SAMPLE_FRAMES);
    for (lk_roll_item *frame = frames; frame < end; frame++)
        if (!frame->skipped && frame != self->reference &&
            passed++ * wanted >= self->sample_count * others)
            self->sample[self->sample_count++] = frame;
}

/* Work on pixels is left to the low-priority thread. */
static bool run(lk_stacking *self, lk_errand *work, const lk_roll_item *frame, float *plane,
                lk_error *error)
{
    self->frame = frame;
    self->plane = plane;
    return lk_deputy_run(self->options.workshop->hand, work, self, (lk_patience){0}, error);
}

static int colours_of(const lk_stacking *self)
{
    return self->options.mosaic ? LK_COLOURS : 1;
}

/* A colour of the plane in hand, or the plane itself. */
static const float *take_colour(const lk_stacking *self, int colour)
{
    if (!self->options.mosaic)
        return self->plane;
    lk_colour_take(self->colour, self->plane, self->options.format.shape, colour);
    return self->colour;
}

/* Of the frame in hand from the reference, in the pixels of one colour. */
static lk_shift colour_shift(const lk_stacking *self)
{
    const lk_shift own = self->frame->shift, origin = self->reference->shift;
    const double step = self->options.mosaic ? 2 : 1;
    return (lk_shift){(own.rows - origin.rows) / step, (own.cols - origin.cols) / step};
}

static bool sample_defects(void *context, lk_error *error)
{
    (void)error;
    const lk_stacking *self = context;
    lk_defects_sample(self->defects, self->plane, self->frame->shift);
    return true;
}

/* The reference is in hand. */
static bool find_defects_and_make_photometers(void *context, lk_error *error)
{
    lk_stacking *self = context;
    const lk_shape shape = self->options.format.shape;
    if (!lk_defects_find(self->defects, error))
        return false;
    lk_defects_mend(self->defects, self->plane);
    for (int i = 0; i < colours_of(self); i++)
        if (!(self->photometers[i] = lk_photometer_new(
                  take_colour(self, i), self->options.mosaic ? lk_colour_shape(shape) : shape)))
            return lk_fail_memory(error);
    return true;
}

static bool sample_brightness(void *context, lk_error *error)
{
    (void)error;
    const lk_stacking *self = context;
    lk_defects_mend(self->defects, self->plane);
    for (int i = 0; i < colours_of(self); i++)
        if (lk_photometer_wants_sample(self->photometers[i], self->sample_count))
            lk_photometer_sample(self->photometers[i], take_colour(self, i), colour_shift(self));
    return true;
}

static bool choose_reference(lk_stacking *self, lk_error *error)
{
    lk_roll_item *frame = next_candidate(self);
    if (!frame) {
        self->phase = READY;
        return true;
    }
    const lk_source_result result = read_frame(
        self, frame, self->options.raw, self->reference_plane, &self->reference_cards, error);
    if (result != LK_READ)
        return result == LK_SPOILT && (frame->skipped || lk_fail_memory(error));
    self->reference = frame;
    settle_shifts(self);
    choose_sample(self);
    self->phase = LEARN_DEFECTS;
    return run(self, sample_defects, frame, self->reference_plane, error);
}

static bool sample_next(lk_stacking *self, lk_errand *work, lk_error *error)
{
    lk_roll_item *frame = self->sample[self->sampled++];
    const lk_source_result result =
        read_frame(self, frame, self->options.raw, self->plane, NULL, error);
    return result == LK_READ ? run(self, work, frame, self->plane, error) : result == LK_SPOILT;
}

static bool learn_defects(lk_stacking *self, lk_error *error)
{
    if (self->sampled < self->sample_count)
        return sample_next(self, sample_defects, error);
    if (!run(self, find_defects_and_make_photometers, self->reference, self->reference_plane,
             error))
        return false;
    free(self->reference_plane);
    self->reference_plane = NULL;
    self->sampled = 0;
    self->phase = READY;
    for (int i = 0; i < colours_of(self); i++)
        if (lk_photometer_wants_sample(self->photometers[i], self->sample_count))
            self->phase = LEARN_BRIGHTNESS;
    return true;
}

static bool learn_brightness(lk_stacking *self, lk_error *error)
{
    if (self->sampled + 1 == self->sample_count)
        self->phase = READY;
    return sample_next(self, sample_brightness, error);
}

bool lk_stacking_prepare(lk_stacking *self, float *plane, lk_error *error)
{
    static bool (*const steps[READY])(lk_stacking *, lk_error *) = {
        [PLACE] = place,
        [CHOOSE] = choose_reference,
        [LEARN_DEFECTS] = learn_defects,
        [LEARN_BRIGHTNESS] = learn_brightness,
    };
    self->plane = plane;
    return steps[self->phase](self, error);
}

bool lk_stacking_is_ready(const lk_stacking *self)
{
    return self->phase == READY;
}

static bool mend_and_measure(void *context, lk_error *error)
{
    (void)error;
    const lk_stacking *self = context;
    lk_defects_mend(self->defects, self->plane);
    for (int i = 0; i < colours_of(self); i++)
        self->brightness[i] =
            lk_photometer_measure(self->photometers[i], take_colour(self, i), colour_shift(self));
    return true;
}

bool lk_stacking_fit(lk_stacking *self, const lk_roll_item *frame, float *plane,
                     lk_brightness brightness[LK_COLOURS], lk_error *error)
{
    self->brightness = brightness;
    return run(self, mend_and_measure, frame, plane, error);
}

static bool restore_areas(void *context, lk_error *error)
{
    (void)error;
    const lk_stacking *self = context;
    lk_defects_restore_areas(self->defects, self->plane);
    return true;
}

bool lk_stacking_restore_areas(lk_stacking *self, float *stack, lk_error *error)
{
    return run(self, restore_areas, NULL, stack, error);
}

lk_roll_item *lk_stacking_reference(const lk_stacking *self, const json_t **cards)
{
    *cards = self->reference_cards;
    return self->reference;
}
