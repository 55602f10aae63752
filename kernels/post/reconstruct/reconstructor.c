/*
 * The sensor is learnt first. Each colour then goes through four phases: the frames' mean, the
 * correction of their shifts, the mosaic of tiles, and the filter that makes the image. If frames
 * lack a shift, the first mean serves only to place them, and the work then starts again.
 */
#include "kernels/post/reconstruct/reconstructor.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/base/image_motion.h"
#include "kernels/post/buffers.h"
#include "kernels/post/reconstruct/aligner.h"
#include "kernels/post/reconstruct/filters.h"
#include "kernels/post/reconstruct/sharpener.h"
#include "kernels/post/reconstruct/tiles.h"
#include "kernels/post/row_kernels/list.h"
#include "kernels/post/seeing/parallel_meter.h"
#include "kernels/post/seeing/tile_choice.h"
#include "kernels/post/sensor/sensor_correction.h"

_Static_assert((int)LK_MAX_SUBSET_FRAMES <= LK_MAX_SEEING_FRAMES, "the meter takes whole subsets");

enum {
    SENSOR_FRAMES_PER_STEP = 16,
    BATCHES_PER_STEP = 8,  /* at most; about 20 ms on a GPU, and 50 ms on two cores */
    MAX_SEEING_TILES = 4,  /* More would take the host longer than all the tiles take a GPU. */
    RANGE_SAMPLES = 65536, /* pixels of the mean from which its range is taken */
    FIXED_MIB = 128,       /* bounds the memory that does not grow with the frames' size */
};

typedef enum phase { SENSOR, MEAN, PLACE, ALIGN, TILES, FILTER, DONE } phase;

struct lk_reconstructor {
    lk_backend *backend;
    lk_shape shape;
    int step; /* between the pixels of one colour */
    lk_sensor_correction *sensor;
    lk_aligner *aligner;
    lk_tiles *tiles;
    lk_parallel_meter *meter;
    lk_sharpener *sharpener;

    /* These are in the back end's memory. */
    lk_buffers buffers;
    float *image;
    float *mean, *coverage, *ceiling; /* of one colour */

    /* The current reconstruction. Its arrays are below. */
    lk_frame_set set;
    lk_reconstruct_options options;
    lk_reconstruct_report report;
    phase phase;
    bool has_guesses;  /* Some of `shifts` are guesses, since frames are still to be placed. */
    int sensor_frames; /* how many frames' brightness is known, or -1 before the first step */

    /* The current colour. */
    int colour;
    lk_tiles_job job;
    int batches, steps, steps_done;
    lk_rect seeing_tiles[LK_MAX_SEEING_TILES];
    int seeing_tile_count;
    int seeing_parts; /* each of those tiles, with each subset of the frames */

    float *host_plane; /* It holds a colour, or a subset's cutouts. */
    const void *pixels[LK_MAX_FRAMES];
    lk_shift shifts[LK_MAX_FRAMES];
    lk_shift found_shifts[LK_MAX_FRAMES]; /* by position in the caller's set; NaN if unknown */
    lk_brightness brightness[LK_MAX_FRAMES][LK_BAYER_COLOURS];
};

static lk_shape colour_shape(const lk_reconstructor *self, int colour)
{
    return (lk_shape){LK_CEIL_DIV(self->shape.rows - colour / 2, self->step),
                      LK_CEIL_DIV(self->shape.cols - colour % 2, self->step)};
}

static bool allocate(lk_reconstructor *self, lk_error *error)
{
    const size_t pixels = lk_pixel_count(self->shape),
                 colour = lk_pixel_count(colour_shape(self, 0));
    const size_t cutouts = (size_t)LK_MAX_SUBSET_FRAMES * LK_SEEING_TILE_SIDE * LK_SEEING_TILE_SIDE;
    lk_buffers *buffers = &self->buffers;
    return (self->host_plane = lk_alloc_zeroed(LK_MAX(pixels, cutouts) * sizeof(float), error)) &&
           LK_ADD_BUFFER(buffers, self->image, pixels, error) &&
           LK_ADD_BUFFER(buffers, self->mean, colour, error) &&
           LK_ADD_BUFFER(buffers, self->coverage, colour, error) &&
           LK_ADD_BUFFER(buffers, self->ceiling, colour, error);
}

lk_reconstructor *lk_reconstructor_new(lk_backend *backend, lk_shape shape, bool bayer,
                                       lk_error *error)
{
    lk_reconstructor *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->backend = self->buffers.backend = backend;
    self->shape = shape;
    self->step = bayer ? 2 : 1;
    const lk_shape colour = colour_shape(self, 0);
    if (allocate(self, error) &&
        (self->sensor = lk_sensor_correction_new(backend, shape, bayer, error)) &&
        (self->aligner = lk_aligner_new(backend, error)) &&
        (self->tiles = lk_tiles_new(backend, colour, error)) &&
        (self->meter = lk_parallel_meter_new(error)) &&
        (self->sharpener = lk_sharpener_new(backend, colour, error)))
        return self;
    lk_reconstructor_free(self);
    return NULL;
}

void lk_reconstructor_free(lk_reconstructor *self)
{
    if (!self)
        return;
    lk_sharpener_free(self->sharpener);
    lk_parallel_meter_free(self->meter);
    lk_tiles_free(self->tiles);
    lk_aligner_free(self->aligner);
    lk_sensor_correction_free(self->sensor);
    lk_buffers_free(&self->buffers);
    free(self->host_plane);
    free(self);
}

size_t lk_reconstructor_bytes(lk_shape shape)
{
    return (5 * sizeof(float) + LK_SENSOR_CORRECTION_PIXEL_BYTES) * lk_pixel_count(shape) +
           lk_sharpener_bytes(shape) + FIXED_MIB * LK_MIB;
}

bool lk_reconstructor_begin(lk_reconstructor *self, const lk_frame_set *frames,
                            const lk_reconstruct_options *options, lk_error *error)
{
    (void)error;
    self->set = *frames;
    self->set.pixels = memcpy(self->pixels, frames->pixels, frames->count * sizeof *self->pixels);
    self->set.shifts = self->shifts;
    memcpy(self->found_shifts, frames->shifts, frames->count * sizeof *self->shifts);
    self->has_guesses = lk_guess_shifts(frames->shifts, frames->count, self->shifts) > 0;
    self->options = *options;
    self->phase = SENSOR;
    self->sensor_frames = -1;
    self->colour = 0;
    return true;
}

static bool copy(const lk_reconstructor *self, void *to, const void *from, size_t bytes,
                 lk_error *error)
{
    return self->backend->ops->copy(self->backend, to, from, bytes, error);
}

/* Learns the sensor's maps, and then `brightness`, from a few frames at a time. */
static bool learn_sensor(lk_reconstructor *self, lk_error *error)
{
    lk_sensor_correction *sensor = self->sensor;
    const int first = self->sensor_frames,
              count = LK_MIN(self->set.count - first, SENSOR_FRAMES_PER_STEP);
    if (first < 0) {
        self->sensor_frames = 0;
        return lk_sensor_correction_begin(sensor, &self->set, error);
    }
    for (int i = 0; lk_sensor_correction_wanted(sensor) >= 0; i++) {
        if (i == SENSOR_FRAMES_PER_STEP)
            return true;
        if (!lk_sensor_correction_learn(sensor, self->pixels[lk_sensor_correction_wanted(sensor)],
                                        error))
            return false;
    }
    self->sensor_frames += count;
    self->phase = self->sensor_frames < self->set.count ? SENSOR : MEAN;
    return lk_sensor_correction_measure(sensor, self->pixels + first, self->shifts + first, count,
                                        self->brightness + first, error);
}

/* Describes the mean of a colour of `shape`, of which `host_plane` has a copy. */
static lk_mean_image mean_image(const lk_reconstructor *self, lk_shape shape)
{
    const size_t pixels = lk_pixel_count(shape);
    float lowest = INFINITY, highest = -INFINITY;
    for (size_t i = 0; i < pixels; i += pixels / RANGE_SAMPLES | 1) {
        if (lk_is_finite(self->host_plane[i])) {
            lowest = LK_MIN(lowest, self->host_plane[i]);
            highest = LK_MAX(highest, self->host_plane[i]);
        }
    }
    const float unit = (float)(1 / ((double)highest - lowest));
    return (lk_mean_image){self->mean, self->coverage, self->ceiling,
                           shape,      lowest,         unit > 0 && lk_is_finite(unit) ? unit : 1};
}

/* Chooses `seeing_tiles`, in the mean that `host_plane` has. */
static void choose_seeing_tiles(lk_reconstructor *self, lk_shape shape)
{
    lk_image_motion motion = {0};
    for (int k = 0; k < self->set.count; k++)
        lk_image_motion_add(&motion, (lk_shift){self->shifts[k].rows / self->step,
                                                self->shifts[k].cols / self->step});
    const lk_view mean = lk_view_of(self->host_plane, (lk_format){shape, LK_FLOAT32});
    const int tiles = lk_seeing_choose_tiles(mean, motion, self->seeing_tiles);
    self->seeing_tile_count = LK_MIN(tiles, MAX_SEEING_TILES);
}

static void plan_tiles(lk_reconstructor *self)
{
    const int count = self->set.count;
    choose_seeing_tiles(self, self->job.reader.shape);
    self->seeing_parts = self->seeing_tile_count * lk_subset_count(count);
    self->batches = lk_tiles_begin(self->tiles, &self->job);
    self->steps = LK_MAX(self->seeing_parts, LK_CEIL_DIV(self->batches, BATCHES_PER_STEP));
    self->steps_done = 0;
}

static bool average_frames(const lk_reconstructor *self, lk_frame_reader reader, lk_error *error)
{
    return LK_RUN_KERNEL(self->backend, lk_aligned_mean, reader.shape, error, reader, self->mean,
                         self->coverage, self->ceiling);
}

static bool make_mean(lk_reconstructor *self, lk_error *error)
{
    const lk_shape shape = colour_shape(self, self->colour);
    const lk_sensor_maps maps = lk_sensor_correction_maps(self->sensor);
    const lk_frame_reader reader = {
        .frames = lk_aligner_frames(self->aligner),
        .count = self->set.count,
        .shape = shape,
        .type = self->set.format.type,
        .pitch_bytes = self->set.pitch_bytes,
        .step = self->step,
        .first_row = self->colour / 2,
        .first_col = self->colour % 2,
        .scale = maps.scale,
        .offset = maps.offset,
        .map_cols = self->shape.cols,
        .stray_level = self->set.stray_level,
        .map_rows = self->shape.rows,
    };
    if (!lk_aligner_begin(self->aligner, &self->set, self->brightness, self->colour, self->step,
                          error) ||
        !average_frames(self, reader, error) ||
        !copy(self, self->host_plane, self->mean, lk_pixel_count(shape) * sizeof(float), error))
        return false;
    self->job =
        (lk_tiles_job){reader, mean_image(self, shape), lk_sharpener_mosaic(self->sharpener)};
    plan_tiles(self);
    self->phase = self->has_guesses ? PLACE : ALIGN;
    return lk_parallel_meter_begin(self->meter, error);
}

static lk_aligned_places aligned_places(const lk_reconstructor *self)
{
    return (lk_aligned_places){self->job.reader.shape, self->seeing_tiles, self->seeing_tile_count};
}

/* Keeps only the frames whose shift was found, and starts again. */
static void restart_with_found_shifts(lk_reconstructor *self)
{
    const lk_frame_set given = self->set;
    self->set.count = 0;
    for (int k = 0; k < given.count; k++) {
        lk_shift *shift = &self->found_shifts[k];
        if (!(fabs(shift->rows) < self->shape.rows && fabs(shift->cols) < self->shape.cols)) {
            *shift = (lk_shift){NAN, NAN};
            continue;
        }
        if (k == given.reference)
            self->set.reference = self->set.count;
        self->pixels[self->set.count] = self->pixels[k];
        self->shifts[self->set.count++] = *shift;
    }
    self->has_guesses = false;
    self->phase = SENSOR;
    self->sensor_frames = -1;
}

/* Places the frames of one subset that lack a shift. */
static bool place(lk_reconstructor *self, lk_error *error)
{
    if (!lk_aligner_place(self->aligner, self->tiles, aligned_places(self), self->steps_done++,
                          self->found_shifts, error))
        return false;
    if (self->steps_done == lk_subset_count(self->set.count))
        restart_with_found_shifts(self);
    return true;
}

/* Corrects the shifts of one subset. After the last, it makes the mean again. */
static bool align(lk_reconstructor *self, lk_error *error)
{
    if (!lk_aligner_correct(self->aligner, self->tiles, aligned_places(self), self->steps_done++,
                            error))
        return false;
    if (self->steps_done < lk_subset_count(self->set.count))
        return true;
    self->steps_done = 0;
    self->phase = self->set.count > 1 ? TILES : FILTER;
    return average_frames(self, self->job.reader, error) &&
           lk_sharpener_begin(self->sharpener, self->job.mean, error);
}

/* The host measures one part of the seeing while a GPU works on the step's batches. */
static bool run_tiles(lk_reconstructor *self, lk_error *error)
{
    const int step = self->steps_done++, count = self->set.count, subsets = lk_subset_count(count);
    const bool has_part = step < self->seeing_parts;
    const lk_rect tile = self->seeing_tiles[has_part ? step / subsets : 0];
    const int subset = step % subsets;
    bool ok =
        !has_part || lk_tiles_copy_cutouts(self->tiles, tile, subset, self->host_plane, error);
    const int end = (int)((int64_t)self->batches * (step + 1) / self->steps);
    for (int batch = (int)((int64_t)self->batches * step / self->steps); ok && batch < end; batch++)
        ok = lk_tiles_run_batch(self->tiles, batch, error);
    if (ok && has_part)
        lk_parallel_meter_add(self->meter, self->host_plane, (lk_shape){tile.rows, tile.cols},
                              lk_subset_start(count, subset + 1) - lk_subset_start(count, subset));
    self->phase = self->steps_done < self->steps ? TILES : FILTER;
    return ok;
}

static bool design_filters(lk_reconstructor *self, lk_detail_filters *filters, lk_error *error)
{
    lk_burst_rings rings = {.frames = self->set.count};
    lk_optics optics = self->options.optics;
    optics.cutoff *= self->step;
    if (self->set.count > 1 && !lk_tiles_sum_rings(self->tiles, &rings.sums, error))
        return false;
    optics = lk_complete_optics(optics, &rings);
    lk_seeing_fit seeing = lk_parallel_meter_fit(self->meter, optics);
    if (self->set.count > 1)
        lk_design_filters(filters, &rings, optics, seeing, self->options.remove_telescope);
    seeing.cutoff /= self->step;
    if (self->colour <= 1) /* The second colour of most Bayer patterns is green. */
        self->report = (lk_reconstruct_report){seeing.cutoff, seeing};
    return true;
}

static lk_brightness mean_brightness(const lk_reconstructor *self)
{
    lk_brightness mean = {0};
    for (int k = 0; k < self->set.count; k++) {
        mean.gain += self->brightness[k][self->colour].gain / self->set.count;
        mean.offset += self->brightness[k][self->colour].offset / self->set.count;
    }
    return mean;
}

static bool filter(lk_reconstructor *self, lk_error *error)
{
    const lk_brightness brightness = mean_brightness(self);
    const lk_colour_target target = {
        self->image + (size_t)(self->colour / 2) * self->shape.cols + self->colour % 2, self->step,
        self->shape.cols, (float)brightness.gain, (float)brightness.offset};
    lk_detail_filters filters = {0}; /* A single frame stays as it is. */
    if (!design_filters(self, &filters, error) ||
        !lk_sharpener_finish(self->sharpener, &filters, target, error))
        return false;
    self->phase = ++self->colour < self->step * self->step ? MEAN : DONE;
    return self->phase != DONE || lk_sensor_correction_restore(self->sensor, self->image, error);
}

bool lk_reconstructor_step(lk_reconstructor *self, lk_error *error)
{
    static bool (*const phases[DONE])(lk_reconstructor *, lk_error *) = {
        [SENSOR] = learn_sensor, [MEAN] = make_mean,  [PLACE] = place,
        [ALIGN] = align,         [TILES] = run_tiles, [FILTER] = filter,
    };
    return phases[self->phase](self, error) && self->backend->ops->wait(self->backend, error);
}

bool lk_reconstructor_is_done(const lk_reconstructor *self)
{
    return self->phase == DONE;
}

lk_shift lk_reconstructor_shift(const lk_reconstructor *self, int position)
{
    return self->found_shifts[position];
}

bool lk_reconstructor_finish(lk_reconstructor *self, float *image, lk_reconstruct_report *report,
                             lk_error *error)
{
    *report = self->report;
    return copy(self, image, self->image, lk_pixel_count(self->shape) * sizeof *image, error);
}
