#include "daemon/post/sensor_correction.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/post/sensor/blind_pixels.h"
#include "kernels/post/sensor/defects.h"
#include "kernels/post/sensor/fixed_pattern.h"
#include "kernels/post/stack/photometer.h"

/*
 * The frames that are sampled besides the reference. More would find fainter defects, but each
 * sampled frame is read once or twice more.
 */
enum { MAX_SAMPLE_FRAMES = LK_MAX_BLIND_FRAMES - 1 };

/* Each phase of learning goes over a sample of frames, and needs the earlier phases' results. */
typedef enum phase { DEFECTS, BRIGHTNESS, PATTERN, READY } phase;

/* What is learnt about one colour of a Bayer frame, or about the whole of any other frame. */
typedef struct colour {
    lk_blind_pixels *blind;
    lk_photometer *photometer;
    lk_fixed_pattern *pattern; /* NULL if the frames cannot show one */
} colour;

struct lk_sensor_correction {
    lk_shape shape, colour_shape;
    bool bayer;
    int count, reference;

    phase phase;
    int sample[LK_MAX_PATTERN_FRAMES]; /* the numbers of the frames that `phase` learns from */
    int sample_count, sampled;         /* how many it has, and how many of them are done */
    float *reference_frame;            /* a copy, kept until the photometers are made */

    lk_defects *defects;
    int colour_count;
    colour colours[LK_BAYER_COLOURS];
    float *colour_plane; /* a buffer for one colour of a Bayer frame */
    lk_shift shifts[];
};

static size_t float_bytes(lk_shape shape)
{
    return lk_format_bytes((lk_format){shape, LK_FLOAT32});
}

/* Converts a shift to the pixels of one colour, which in a Bayer frame are twice as far apart. */
static lk_shift colour_shift(const lk_sensor_correction *self, lk_shift shift)
{
    return self->bayer ? (lk_shift){shift.rows / 2, shift.cols / 2} : shift;
}

/* Returns one colour of a Bayer frame, valid until the next call. Any other frame is returned. */
static float *take_colour(const lk_sensor_correction *self, float *frame, int number)
{
    if (!self->bayer)
        return frame;
    lk_bayer_extract_plane(self->colour_plane, frame, self->shape, number);
    return self->colour_plane;
}

static void put_colour(const lk_sensor_correction *self, float *frame, int number)
{
    if (self->bayer)
        lk_bayer_insert_plane(self->colour_plane, frame, self->shape, number);
}

/* Adds up to `max_count` evenly spaced frames to the sample, but not `left_out` (-1 for none). */
static void extend_sample(lk_sensor_correction *self, int max_count, int left_out)
{
    const int choices = self->count - (left_out >= 0), wanted = LK_MIN(choices, max_count);
    for (int i = 0; i < wanted; i++) {
        const int number = (2 * i + 1) * choices / (2 * wanted);
        self->sample[self->sample_count++] = number + (left_out >= 0 && number >= left_out);
    }
}

static bool make_blind_pixels(lk_sensor_correction *self)
{
    lk_shift *shifts = calloc(self->count, sizeof *shifts);
    bool ok = shifts != NULL;
    for (int k = 0; ok && k < self->count; k++)
        shifts[k] = colour_shift(self, self->shifts[k]);
    for (colour *at = self->colours; ok && at < self->colours + self->colour_count; at++)
        ok = (at->blind = lk_blind_pixels_new(self->colour_shape, shifts, self->count)) != NULL;
    free(shifts);
    return ok;
}

lk_sensor_correction *lk_sensor_correction_new(lk_shape shape, bool bayer, const lk_shift *shifts,
                                               int count, int reference)
{
    lk_sensor_correction *self = malloc(sizeof *self + count * sizeof *shifts);
    if (!self)
        return NULL;
    *self = (lk_sensor_correction){shape,
                                   bayer ? lk_bayer_plane_shape(shape) : shape,
                                   bayer,
                                   count,
                                   reference,
                                   .sample = {reference},
                                   .sample_count = 1,
                                   .colour_count = bayer ? LK_BAYER_COLOURS : 1};
    extend_sample(self, MAX_SAMPLE_FRAMES, reference);
    memcpy(self->shifts, shifts, count * sizeof *shifts);
    if (make_blind_pixels(self) && (self->reference_frame = malloc(float_bytes(shape))) &&
        (self->defects = lk_defects_new(shape, bayer)) &&
        (!bayer || (self->colour_plane = malloc(float_bytes(self->colour_shape)))))
        return self;
    lk_sensor_correction_free(self);
    return NULL;
}

void lk_sensor_correction_free(lk_sensor_correction *self)
{
    if (!self)
        return;
    for (int i = 0; i < self->colour_count; i++) {
        lk_blind_pixels_free(self->colours[i].blind);
        lk_photometer_free(self->colours[i].photometer);
        lk_fixed_pattern_free(self->colours[i].pattern);
    }
    lk_defects_free(self->defects);
    free(self->reference_frame);
    free(self->colour_plane);
    free(self);
}

/* Blind pixels are masked first, so that a hot pixel among them is not filled in from them. */
static void repair_defects(const lk_sensor_correction *self, float *frame)
{
    for (int i = 0; i < self->colour_count; i++) {
        lk_blind_pixels_mask(self->colours[i].blind, take_colour(self, frame, i));
        put_colour(self, frame, i);
    }
    lk_defects_repair(self->defects, frame);
}

/* Converts a shift from the stack to what a photometer takes: a colour's, from the reference. */
static lk_shift from_reference(const lk_sensor_correction *self, lk_shift shift)
{
    const lk_shift origin = self->shifts[self->reference];
    return colour_shift(self, (lk_shift){shift.rows - origin.rows, shift.cols - origin.cols});
}

static void sample_defects(lk_sensor_correction *self, float *frame, lk_shift shift)
{
    if (self->sampled == 0)
        memcpy(self->reference_frame, frame, float_bytes(self->shape));
    lk_defects_sample(self->defects, frame, shift);
    for (int i = 0; i < self->colour_count; i++)
        lk_blind_pixels_sample(self->colours[i].blind, take_colour(self, frame, i),
                               colour_shift(self, shift));
}

static bool wants_brightness_sample(const lk_sensor_correction *self, int number)
{
    return lk_photometer_wants_sample(self->colours[number].photometer,
                                      LK_MIN(self->count - 1, MAX_SAMPLE_FRAMES));
}

static bool end_defects(lk_sensor_correction *self, lk_error *error)
{
    if (!lk_defects_find(self->defects, error))
        return false;
    for (int i = 0; i < self->colour_count; i++)
        if (!lk_blind_pixels_find(self->colours[i].blind, error))
            return false;
    repair_defects(self, self->reference_frame);
    bool wants_sample = false;
    for (int i = 0; i < self->colour_count; i++) {
        const float *reference = take_colour(self, self->reference_frame, i);
        if (!(self->colours[i].photometer = lk_photometer_new(reference, self->colour_shape)))
            return lk_fail_memory(error);
        wants_sample |= wants_brightness_sample(self, i);
    }
    free(self->reference_frame);
    self->reference_frame = NULL;
    if (wants_sample)
        extend_sample(self, MAX_SAMPLE_FRAMES, self->reference);
    return true;
}

static void sample_brightness(lk_sensor_correction *self, float *frame, lk_shift shift)
{
    repair_defects(self, frame);
    for (int i = 0; i < self->colour_count; i++)
        if (wants_brightness_sample(self, i))
            lk_photometer_sample(self->colours[i].photometer, take_colour(self, frame, i),
                                 from_reference(self, shift));
}

static bool end_brightness(lk_sensor_correction *self, lk_error *error)
{
    lk_shift shifts[LK_MAX_PATTERN_FRAMES];
    extend_sample(self, LK_MAX_PATTERN_FRAMES, -1);
    for (int k = 0; k < self->sample_count; k++)
        shifts[k] = colour_shift(self, self->shifts[self->sample[k]]);
    if (!lk_fixed_pattern_can_show(shifts, self->sample_count))
        self->sample_count = 0;
    for (int i = 0; self->sample_count > 0 && i < self->colour_count; i++)
        if (!(self->colours[i].pattern =
                  lk_fixed_pattern_new(self->colour_shape, shifts, self->sample_count)))
            return lk_fail_memory(error);
    return true;
}

static void sample_pattern(lk_sensor_correction *self, float *frame, lk_shift shift)
{
    repair_defects(self, frame);
    for (int i = 0; i < self->colour_count; i++) {
        const colour *learnt = &self->colours[i];
        const float *plane = take_colour(self, frame, i);
        lk_fixed_pattern_sample(
            learnt->pattern, self->sampled, plane,
            lk_photometer_measure(learnt->photometer, plane, from_reference(self, shift)));
    }
}

static bool end_pattern(lk_sensor_correction *self, lk_error *error)
{
    for (const colour *at = self->colours; at < self->colours + self->colour_count; at++)
        if (at->pattern &&
            !lk_fixed_pattern_find(at->pattern, lk_photometer_bias(at->photometer), error))
            return false;
    return true;
}

int lk_sensor_correction_wanted(const lk_sensor_correction *self)
{
    return self->phase == READY ? -1 : self->sample[self->sampled];
}

bool lk_sensor_correction_learn(lk_sensor_correction *self, float *frame, lk_error *error)
{
    static const struct {
        void (*sample)(lk_sensor_correction *self, float *frame, lk_shift shift);
        /* Evaluates the sample, and picks the next phase's. */
        bool (*end)(lk_sensor_correction *self, lk_error *error);
    } phases[READY] = {
        [DEFECTS] = {sample_defects, end_defects},
        [BRIGHTNESS] = {sample_brightness, end_brightness},
        [PATTERN] = {sample_pattern, end_pattern},
    };
    if (frame)
        phases[self->phase].sample(self, frame, self->shifts[lk_sensor_correction_wanted(self)]);
    self->sampled++;
    while (self->phase < READY && self->sampled == self->sample_count) {
        self->sampled = self->sample_count = 0;
        if (!phases[self->phase++].end(self, error))
            return false;
    }
    return true;
}

/* Brightness is measured with the pattern still in the frame, as it is in the reference. */
void lk_sensor_correction_apply(lk_sensor_correction *self, float *frame, lk_shift shift,
                                lk_brightness brightness[LK_BAYER_COLOURS])
{
    repair_defects(self, frame);
    for (int i = 0; i < self->colour_count; i++) {
        const colour *learnt = &self->colours[i];
        float *plane = take_colour(self, frame, i);
        brightness[i] =
            lk_photometer_measure(learnt->photometer, plane, from_reference(self, shift));
        if (learnt->pattern) {
            lk_fixed_pattern_remove(learnt->pattern, plane);
            put_colour(self, frame, i);
        }
    }
}

void lk_sensor_correction_restore(lk_sensor_correction *self, float *stack)
{
    lk_defects_restore_areas(self->defects, stack);
    for (int i = 0; i < self->colour_count; i++) {
        lk_blind_pixels_restore(self->colours[i].blind, take_colour(self, stack, i));
        put_colour(self, stack, i);
    }
}
