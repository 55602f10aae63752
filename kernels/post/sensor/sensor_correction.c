#include "kernels/post/sensor/sensor_correction.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/base/image_motion.h"
#include "kernels/post/sensor/defects.h"
#include "kernels/post/sensor/fixed_pattern.h"
#include "kernels/post/sensor/photometer.h"

enum {
    /* The frames that show defects or the bias, besides the reference. Each costs a read. */
    MAX_SAMPLE_FRAMES = 8,
    PLANE_ALIGNMENT = LK_DEVICE_ROW_ALIGNMENT / sizeof(float),
};

/* Each phase of learning goes over a sample of frames, and needs the earlier phases' results. */
typedef enum phase { DEFECTS, REFERENCE, BIAS, PATTERN, CORRECTED_REFERENCE, READY } phase;

struct lk_sensor_correction {
    lk_shape shape;
    int step, colour_count; /* `step` is the distance between the pixels of one colour. */
    lk_buffers buffers;
    lk_sensor_queue queue;
    lk_sensor_maps maps;
    lk_sensor_colour colours[LK_BAYER_COLOURS];
    lk_photometer *photometers[LK_BAYER_COLOURS];
    lk_moves defect_samples[LK_BAYER_COLOURS];
    lk_fixed_pattern patterns[LK_BAYER_COLOURS];

    phase phase;
    int sample[LK_MAX_MOVES];  /* the positions of the frames that `phase` learns from */
    int sample_count, sampled; /* how many it has, and how many of them are done */

    int count, reference;
    lk_shift shifts[LK_MAX_FRAMES];
    lk_move moves[LK_MAX_FRAMES]; /* the shifts in whole pixels of one colour */
};

static bool open_colour(lk_sensor_correction *self, int number, lk_error *error)
{
    const int step = self->step, row = number / 2, col = number % 2, cols = self->shape.cols;
    const lk_shape shape = {LK_CEIL_DIV(self->shape.rows - row, step),
                            LK_CEIL_DIV(cols - col, step)};
    const size_t floats = LK_ROUND_UP(lk_defects_plane_floats(shape), PLANE_ALIGNMENT);
    const int first = row * cols + col;
    lk_sensor_colour *colour = &self->colours[number];
    *colour = (lk_sensor_colour){
        &self->queue,
        shape,
        {.shape = shape,
         .step = step,
         .first_row = row,
         .first_col = col,
         .scale = self->maps.scale,
         .offset = self->maps.offset,
         .map_cols = cols,
         .map_rows = self->shape.rows},
        .maps = {self->maps.scale + first, self->maps.offset + first, step * cols, step},
    };
    if (!LK_ADD_BUFFER(&self->buffers, colour->planes[0], LK_SENSOR_PLANES * floats, error))
        return false;
    for (int i = 1; i < LK_SENSOR_PLANES; i++)
        colour->planes[i] = colour->planes[i - 1] + floats;
    return (self->photometers[number] = lk_photometer_new(colour, error)) != NULL;
}

static bool allocate(lk_sensor_correction *self, lk_error *error)
{
    if (!LK_ADD_BUFFER(&self->buffers, self->maps.scale, lk_pixel_count(self->shape), error) ||
        !LK_ADD_BUFFER(&self->buffers, self->maps.offset, lk_pixel_count(self->shape), error))
        return false;
    lk_shape largest = {0};
    for (int i = 0; i < self->colour_count; i++) {
        if (!open_colour(self, i, error))
            return false;
        const lk_shape grid = lk_photometer_grid(self->colours[i].shape);
        largest = (lk_shape){LK_MAX(largest.rows, grid.rows), LK_MAX(largest.cols, grid.cols)};
    }
    return lk_sensor_queue_open(&self->queue, &self->buffers, self->colours[0].shape, largest,
                                error);
}

lk_sensor_correction *lk_sensor_correction_new(lk_backend *backend, lk_shape shape, bool bayer,
                                               lk_error *error)
{
    lk_sensor_correction *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->shape = shape;
    self->step = bayer ? 2 : 1;
    self->colour_count = bayer ? LK_BAYER_COLOURS : 1;
    self->buffers.backend = backend;
    if (allocate(self, error))
        return self;
    lk_sensor_correction_free(self);
    return NULL;
}

void lk_sensor_correction_free(lk_sensor_correction *self)
{
    if (!self)
        return;
    for (int i = 0; i < self->colour_count; i++)
        lk_photometer_free(self->photometers[i]);
    lk_sensor_queue_close(&self->queue);
    lk_buffers_free(&self->buffers);
    free(self);
}

/* Returns whether the back end has done all that it was given, and otherwise sets `error`. */
static bool report(const lk_sensor_correction *self, lk_error *error)
{
    return self->queue.ok || lk_fail(error, "%s", self->queue.error.text);
}

/* Converts a shift to the pixels of one colour. */
static lk_shift colour_shift(const lk_sensor_correction *self, lk_shift shift)
{
    return (lk_shift){shift.rows / self->step, shift.cols / self->step};
}

/* Describes a frame as a photometer takes it: in a colour's pixels, and from the reference. */
static lk_aligned_frame from_reference(const lk_sensor_correction *self, const void *pixels,
                                       lk_shift shift)
{
    const lk_shift origin = self->shifts[self->reference];
    shift = colour_shift(self, (lk_shift){shift.rows - origin.rows, shift.cols - origin.cols});
    return (lk_aligned_frame){pixels, (int)lround(shift.rows), (int)lround(shift.cols), 1, 0};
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

static double distance_from(lk_shift a, lk_shift b)
{
    return hypot(a.rows - b.rows, a.cols - b.cols);
}

/*
 * Replaces each frame of an evenly spaced sample by the one around it that has moved furthest. A
 * flaw shows only as far as the scene moves across it.
 */
static void prefer_moved_frames(lk_sensor_correction *self)
{
    lk_image_motion motion = {0};
    for (int k = 0; k < self->count; k++)
        lk_image_motion_add(&motion, self->shifts[k]);
    for (int i = 0; i < self->sample_count; i++)
        for (int k = i * self->count / self->sample_count;
             k < (i + 1) * self->count / self->sample_count; k++)
            if (distance_from(self->shifts[k], motion.mean) >
                distance_from(self->shifts[self->sample[i]], motion.mean))
                self->sample[i] = k;
}

static void start_maps(lk_sensor_correction *self, const lk_calibration *calibration)
{
    const size_t bytes = lk_pixel_count(self->shape) * sizeof(float);
    if (calibration) {
        lk_sensor_copy(&self->queue, self->maps.scale, calibration->gain, bytes);
        lk_sensor_copy(&self->queue, self->maps.offset, calibration->dark, bytes);
    }
    LK_SENSOR_RUN(&self->queue, lk_start_maps, self->shape, self->maps.scale, self->maps.offset,
                  self->shape.cols, calibration != NULL);
}

bool lk_sensor_correction_begin(lk_sensor_correction *self, const lk_frame_set *frames,
                                lk_error *error)
{
    self->queue.ok = true;
    self->count = frames->count;
    self->reference = frames->reference;
    for (int k = 0; k < frames->count; k++) {
        const lk_shift shift = colour_shift(self, self->shifts[k] = frames->shifts[k]);
        self->moves[k] = (lk_move){(int)lround(shift.rows), (int)lround(shift.cols), 1};
    }
    for (int i = 0; i < self->colour_count; i++) {
        self->colours[i].reader.type = frames->format.type;
        self->colours[i].reader.pitch_bytes = frames->pitch_bytes;
        self->colours[i].reader.stray_level = frames->stray_level;
        self->defect_samples[i].count = 0;
    }
    self->phase = DEFECTS;
    self->sample[0] = frames->reference;
    self->sample_count = 1;
    self->sampled = 0;
    extend_sample(self, MAX_SAMPLE_FRAMES, frames->reference);
    start_maps(self, frames->calibration);
    return report(self, error);
}

int lk_sensor_correction_wanted(const lk_sensor_correction *self)
{
    return self->phase == READY ? -1 : self->sample[self->sampled];
}

static bool wants_bias_sample(const lk_sensor_correction *self, int colour)
{
    return lk_photometer_wants_sample(self->photometers[colour],
                                      LK_MIN(self->count - 1, MAX_SAMPLE_FRAMES));
}

static void sample_colour(lk_sensor_correction *self, int i, const void *pixels)
{
    const int number = lk_sensor_correction_wanted(self);
    const lk_aligned_frame frame = from_reference(self, pixels, self->shifts[number]);
    lk_brightness brightness;
    if (self->phase == REFERENCE)
        lk_photometer_begin(self->photometers[i], pixels);
    if (!pixels)
        return;
    if (self->phase == DEFECTS) {
        lk_defects_sample(&self->colours[i], &self->defect_samples[i], pixels, self->moves[number]);
    } else if (self->phase == BIAS && wants_bias_sample(self, i)) {
        lk_photometer_sample(self->photometers[i], frame);
    } else if (self->phase == PATTERN) {
        lk_photometer_measure(self->photometers[i], &frame, 1, &brightness);
        lk_fixed_pattern_sample(&self->patterns[i], self->sampled, pixels, brightness);
    } else if (self->phase == CORRECTED_REFERENCE) {
        lk_photometer_update_reference(self->photometers[i], pixels);
    }
}

/* Returns the widest range along either axis of the first `count` sampled frames' shifts. */
static double sample_motion(const lk_sensor_correction *self, int count)
{
    double motion = 0;
    for (const int *a = self->sample; a < self->sample + count; a++)
        for (const int *b = self->sample; b < self->sample + count; b++)
            motion = fmax(motion, fmax(self->shifts[*a].rows - self->shifts[*b].rows,
                                       self->shifts[*a].cols - self->shifts[*b].cols));
    return motion;
}

static void end_defects(lk_sensor_correction *self)
{
    for (int i = 0; i < self->colour_count; i++)
        lk_defects_mask_areas(&self->colours[i], &self->defect_samples[i], self->moves,
                              self->count);
    lk_defects_mask_spikes(self->colours, self->colour_count, self->defect_samples,
                           sample_motion(self, self->sampled));
    self->sample[self->sample_count++] = self->reference;
}

static void end_reference(lk_sensor_correction *self)
{
    for (int i = 0; i < self->colour_count && self->sample_count == 0; i++)
        if (wants_bias_sample(self, i))
            extend_sample(self, MAX_SAMPLE_FRAMES, self->reference);
}

static void end_bias(lk_sensor_correction *self)
{
    lk_shift shifts[LK_MAX_MOVES];
    extend_sample(self, LK_MAX_MOVES, -1);
    prefer_moved_frames(self);
    for (int k = 0; k < self->sample_count; k++)
        shifts[k] = colour_shift(self, self->shifts[self->sample[k]]);
    if (!lk_fixed_pattern_can_show(self->colours[self->colour_count - 1].shape, shifts,
                                   self->sample_count))
        self->sample_count = 0;
    for (int i = 0; self->sample_count > 0 && i < self->colour_count; i++)
        lk_fixed_pattern_begin(&self->patterns[i], &self->colours[i], shifts, self->sample_count);
}

static void end_pattern(lk_sensor_correction *self)
{
    bool found = false;
    for (int i = 0; self->sampled > 0 && i < self->colour_count; i++)
        found |=
            lk_fixed_pattern_find(&self->patterns[i], lk_photometer_bias(self->photometers[i]));
    if (found)
        self->sample[self->sample_count++] = self->reference;
}

bool lk_sensor_correction_learn(lk_sensor_correction *self, const void *pixels, lk_error *error)
{
    /* Each evaluates the `sampled` frames of its phase, and picks the next phase's sample. */
    static void (*const ends[READY])(lk_sensor_correction * self) = {[DEFECTS] = end_defects,
                                                                     [REFERENCE] = end_reference,
                                                                     [BIAS] = end_bias,
                                                                     [PATTERN] = end_pattern};
    for (int i = 0; i < self->colour_count; i++)
        sample_colour(self, i, pixels);
    for (self->sampled++; self->phase < READY && self->sampled == self->sample_count;
         self->phase++) {
        self->sample_count = 0;
        if (ends[self->phase])
            ends[self->phase](self);
        self->sampled = 0;
    }
    return report(self, error);
}

lk_sensor_maps lk_sensor_correction_maps(const lk_sensor_correction *self)
{
    return self->maps;
}

bool lk_sensor_correction_measure(lk_sensor_correction *self, const void *const *pixels,
                                  const lk_shift *shifts, int count,
                                  lk_brightness (*brightness)[LK_BAYER_COLOURS], lk_error *error)
{
    for (int first = 0; first < count; first += LK_MEASURED_FRAMES) {
        const int batch = LK_MIN(count - first, LK_MEASURED_FRAMES);
        lk_aligned_frame frames[LK_MEASURED_FRAMES];
        lk_brightness measured[LK_MEASURED_FRAMES];
        for (int k = 0; k < batch; k++)
            frames[k] = from_reference(self, pixels[first + k], shifts[first + k]);
        for (int i = 0; i < self->colour_count; i++) {
            lk_photometer_measure(self->photometers[i], frames, batch, measured);
            for (int k = 0; k < batch; k++)
                brightness[first + k][i] = measured[k];
        }
    }
    return report(self, error);
}

static bool fill_masked(lk_sensor_correction *self, float *frame, bool fills_areas, lk_error *error)
{
    LK_SENSOR_RUN(&self->queue, lk_fill_masked, self->shape, self->maps.scale, self->maps.offset,
                  self->shape, frame, self->step, fills_areas);
    return report(self, error);
}

bool lk_sensor_correction_apply(lk_sensor_correction *self, const float *raw, float *corrected,
                                lk_error *error)
{
    lk_frame_reader all_colours = self->colours[0].reader;
    all_colours.shape = self->shape;
    all_colours.pitch_bytes = self->shape.cols * sizeof *raw;
    LK_SENSOR_RUN(&self->queue, lk_correct_frame, self->shape, all_colours, raw, corrected);
    return fill_masked(self, corrected, false, error);
}

bool lk_sensor_correction_restore(lk_sensor_correction *self, float *product, lk_error *error)
{
    return fill_masked(self, product, true, error);
}
