#include "daemon/post/sensor_correction.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/post/brightness.h"
#include "kernels/post/defects.h"
#include "kernels/post/sensor/blind_pixels.h"
#include "kernels/post/sensor/fixed_pattern.h"

/* Besides the reference. More would find fainter defects, but each is read once or twice more. */
enum { MOST_SAMPLE_FRAMES = LK_MOST_BLIND_FRAMES - 1 };

/* What is being learnt. Each goes over a sample of frames, and needs those before it. */
typedef enum phase { DEFECTS, BRIGHTNESS, PATTERN, READY } phase;

/* What is learnt of one colour of a mosaic, or of the whole frame. */
typedef struct colour {
    lk_blind_pixels *blind;
    lk_photometer *photometer;
    lk_fixed_pattern *pattern; /* NULL if the frames cannot show one */
} colour;

struct lk_sensor_correction {
    lk_shape shape, colour_shape;
    bool bayer;
    int count, reference;
    lk_shift *shifts;

    phase phase;
    int sample[LK_MOST_PATTERN_FRAMES], sample_count, sampled; /* of that phase, by number */
    float *reference_frame;                                    /* until the photometers have it */

    lk_defects *defects;
    int colour_count;
    colour colours[LK_COLOURS];
    float *part; /* room for one colour of a mosaic */
};

static size_t bytes_of(lk_shape shape)
{
    return lk_format_bytes((lk_format){shape, LK_FLOAT32});
}

/* In the pixels of one colour. */
static lk_shift colour_shift(const lk_sensor_correction *self, lk_shift shift)
{
    return self->bayer ? (lk_shift){shift.rows / 2, shift.cols / 2} : shift;
}

/* A colour of a frame, until the next call; or the frame itself. */
static float *take_colour(const lk_sensor_correction *self, float *frame, int number)
{
    if (!self->bayer)
        return frame;
    lk_colour_take(self->part, frame, self->shape, number);
    return self->part;
}

static void put_colour(const lk_sensor_correction *self, float *frame, int number)
{
    if (self->bayer)
        lk_colour_put(self->part, frame, self->shape, number);
}

/* Adds up to `most` frames to the sample, spread evenly over all but the one `left_out`, if any. */
static void extend_sample(lk_sensor_correction *self, int most, int left_out)
{
    const int choices = self->count - (left_out >= 0), wanted = LK_MIN(choices, most);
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
    lk_sensor_correction *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (lk_sensor_correction){shape,
                                   bayer ? lk_colour_shape(shape) : shape,
                                   bayer,
                                   count,
                                   reference,
                                   .sample = {reference},
                                   .sample_count = 1,
                                   .colour_count = bayer ? LK_COLOURS : 1};
    extend_sample(self, MOST_SAMPLE_FRAMES, reference);
    if ((self->shifts = calloc(count, sizeof *shifts)) &&
        memcpy(self->shifts, shifts, count * sizeof *shifts) && make_blind_pixels(self) &&
        (self->reference_frame = malloc(bytes_of(shape))) &&
        (self->defects = lk_defects_new(shape, bayer)) &&
        (!bayer || (self->part = malloc(bytes_of(self->colour_shape)))))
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
    free(self->shifts);
    free(self->reference_frame);
    free(self->part);
    free(self);
}

/* Blind pixels go first, so that a hot one among them is not mended with their darkness. */
static void mend_defects(const lk_sensor_correction *self, float *frame)
{
    for (int i = 0; i < self->colour_count; i++) {
        lk_blind_pixels_mask(self->colours[i].blind, take_colour(self, frame, i));
        put_colour(self, frame, i);
    }
    lk_defects_repair(self->defects, frame);
}

/* As a photometer takes it. */
static lk_shift from_reference(const lk_sensor_correction *self, lk_shift shift)
{
    const lk_shift origin = self->shifts[self->reference];
    return colour_shift(self, (lk_shift){shift.rows - origin.rows, shift.cols - origin.cols});
}

static void sample_defects(lk_sensor_correction *self, float *frame, lk_shift shift)
{
    if (self->sampled == 0)
        memcpy(self->reference_frame, frame, bytes_of(self->shape));
    lk_defects_sample(self->defects, frame, shift);
    for (int i = 0; i < self->colour_count; i++)
        lk_blind_pixels_sample(self->colours[i].blind, take_colour(self, frame, i),
                               colour_shift(self, shift));
}

static bool wants_brightness_sample(const lk_sensor_correction *self, int number)
{
    return lk_photometer_wants_sample(self->colours[number].photometer,
                                      LK_MIN(self->count - 1, MOST_SAMPLE_FRAMES));
}

static bool end_defects(lk_sensor_correction *self, lk_error *error)
{
    if (!lk_defects_find(self->defects, error))
        return false;
    for (int i = 0; i < self->colour_count; i++)
        if (!lk_blind_pixels_find(self->colours[i].blind, error))
            return false;
    mend_defects(self, self->reference_frame);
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
        extend_sample(self, MOST_SAMPLE_FRAMES, self->reference);
    return true;
}

static void sample_brightness(lk_sensor_correction *self, float *frame, lk_shift shift)
{
    mend_defects(self, frame);
    for (int i = 0; i < self->colour_count; i++)
        if (wants_brightness_sample(self, i))
            lk_photometer_sample(self->colours[i].photometer, take_colour(self, frame, i),
                                 from_reference(self, shift));
}

static bool end_brightness(lk_sensor_correction *self, lk_error *error)
{
    lk_shift shifts[LK_MOST_PATTERN_FRAMES];
    extend_sample(self, LK_MOST_PATTERN_FRAMES, -1);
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
    mend_defects(self, frame);
    for (int i = 0; i < self->colour_count; i++) {
        const colour *own = &self->colours[i];
        const float *part = take_colour(self, frame, i);
        lk_fixed_pattern_sample(
            own->pattern, self->sampled, part,
            lk_photometer_measure(own->photometer, part, from_reference(self, shift)));
    }
}

static bool end_pattern(lk_sensor_correction *self, lk_error *error)
{
    for (const colour *at = self->colours; at < self->colours + self->colour_count; at++)
        if (at->pattern &&
            !lk_fixed_pattern_find(at->pattern, lk_photometer_black(at->photometer), error))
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
        bool (*end)(lk_sensor_correction *self,
                    lk_error *error); /* also picks the next phase's sample */
    } steps[READY] = {
        [DEFECTS] = {sample_defects, end_defects},
        [BRIGHTNESS] = {sample_brightness, end_brightness},
        [PATTERN] = {sample_pattern, end_pattern},
    };
    if (frame)
        steps[self->phase].sample(self, frame, self->shifts[lk_sensor_correction_wanted(self)]);
    self->sampled++;
    while (self->phase < READY && self->sampled == self->sample_count) {
        self->sampled = self->sample_count = 0;
        if (!steps[self->phase++].end(self, error))
            return false;
    }
    return true;
}

/* Brightness is measured with the pattern still in the frame, as it is in the reference. */
void lk_sensor_correction_apply(lk_sensor_correction *self, float *frame, lk_shift shift,
                                lk_brightness brightness[LK_COLOURS])
{
    mend_defects(self, frame);
    for (int i = 0; i < self->colour_count; i++) {
        const colour *own = &self->colours[i];
        float *part = take_colour(self, frame, i);
        brightness[i] = lk_photometer_measure(own->photometer, part, from_reference(self, shift));
        if (own->pattern) {
            lk_fixed_pattern_remove(own->pattern, part);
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
