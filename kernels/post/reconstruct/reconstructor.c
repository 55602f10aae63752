/*
 * Each colour goes through three phases: the aligned mean, the mosaic of tiles, and a filter that
 * finds from both the detail that the mean lacks. The filter works on Laplacians, which can be 0
 * at holes and beyond the frame without making a step.
 */
#include "kernels/post/reconstruct/reconstructor.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/post/buffers.h"
#include "kernels/post/reconstruct/filters.h"
#include "kernels/post/row_kernels/list.h"
#include "kernels/post/sensor/sensor_correction.h"

_Static_assert((int)LK_MAX_SUBSET_FRAMES <= LK_MAX_SEEING_FRAMES, "the meter takes whole subsets");

enum {
    COLOURS = 4,          /* of a Bayer frame */
    FILTER_PADDING = 128, /* pixels; the final filter does not reach this far round the transform */
    BATCHES_PER_STEP = 8, /* at most; about 30 ms on a GPU, and 100 ms on two cores */
    SENSOR_FRAMES_PER_STEP = 16,
    UNIT_SAMPLES = 65536, /* pixels of the mean from which its range is taken */
};

/* Shares of the frames. Where fewer cover a pixel, the image fades to their mean. */
static const struct {
    float min_coverage, full_coverage;
} limits = {.min_coverage = 0.1F, .full_coverage = 0.4F};

typedef enum phase { SENSOR, MEAN, TILES, FILTER, DONE } phase;

struct lk_reconstructor {
    lk_backend *backend;
    lk_shape shape;
    int step; /* between the pixels of one colour */
    lk_sensor_correction *sensor;
    lk_tiles *tiles;
    lk_seeing_meter *meter;
    void *fft;
    lk_shape padded; /* the shape of that transform */

    /* These are in the back end's memory. */
    lk_buffers buffers;
    float *scale, *offset, *image; /* of whole frames */
    float *mean, *coverage;        /* of one colour */
    lk_complex *laplacians;        /* two padded planes: the mean's, and the mosaic */
    lk_aligned_frame *frames;
    lk_phase_ramp *ramps;
    lk_detail_filters *filters;

    /* The current reconstruction. Its arrays are below. */
    lk_frame_set set;
    lk_reconstruct_options options;
    lk_reconstruct_report report;
    phase phase;
    int sensor_frames; /* how many frames' brightness is known, or -1 before the first step */

    /* The current colour. */
    int colour;
    lk_tiles_job job;
    int batches, steps, steps_done;
    lk_rect seeing_tiles[LK_MAX_SEEING_TILES];
    int seeing_parts; /* each of those tiles, with each subset of the frames */

    float *host_plane; /* It holds a colour, a subset's cutouts or a subset's ramps. */
    const void *pixels[LK_MAX_FRAMES];
    lk_shift shifts[LK_MAX_FRAMES];
    lk_brightness brightness[LK_MAX_FRAMES][COLOURS];
};

/* Returns the first even length from `pixels` on that has only small factors, for a fast FFT. */
static int fft_length(int pixels)
{
    for (int length = LK_ROUND_UP(pixels, 2);; length += 2) {
        int rest = length;
        for (int factor = 2; factor <= 5; factor++)
            while (rest % factor == 0)
                rest /= factor;
        if (rest == 1)
            return length;
    }
}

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
    if (!(self->sensor =
              lk_sensor_correction_new(self->backend, self->shape, self->step > 1, error)))
        return false;
    self->scale = lk_sensor_correction_maps(self->sensor).scale;
    self->offset = lk_sensor_correction_maps(self->sensor).offset;
    return (self->host_plane = lk_alloc_zeroed(LK_MAX(pixels, cutouts) * sizeof(float), error)) &&
           LK_ADD_BUFFER(buffers, self->image, pixels, error) &&
           LK_ADD_BUFFER(buffers, self->mean, colour, error) &&
           LK_ADD_BUFFER(buffers, self->coverage, colour, error) &&
           LK_ADD_BUFFER(buffers, self->laplacians, 2 * lk_fft_bins(self->padded), error) &&
           LK_ADD_BUFFER(buffers, self->frames, LK_MAX_FRAMES, error) &&
           LK_ADD_BUFFER(buffers, self->ramps, LK_MAX_FRAMES, error) &&
           LK_ADD_BUFFER(buffers, self->filters, 1, error);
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
    self->padded = (lk_shape){fft_length(colour.rows + FILTER_PADDING),
                              fft_length(colour.cols + FILTER_PADDING)};
    if (allocate(self, error) && (self->tiles = lk_tiles_new(backend, colour, error)) &&
        (self->meter = lk_seeing_meter_new(error)) &&
        (self->fft = backend->ops->post->fft->open(backend, self->padded, 1, error)))
        return self;
    lk_reconstructor_free(self);
    return NULL;
}

void lk_reconstructor_free(lk_reconstructor *self)
{
    if (!self)
        return;
    if (self->fft)
        self->backend->ops->post->fft->close(self->fft);
    lk_seeing_meter_free(self->meter);
    lk_tiles_free(self->tiles);
    lk_sensor_correction_free(self->sensor);
    lk_buffers_free(&self->buffers);
    free(self->host_plane);
    free(self);
}

size_t lk_reconstructor_bytes(lk_shape shape)
{
    const lk_shape padded = {fft_length(shape.rows + FILTER_PADDING),
                             fft_length(shape.cols + FILTER_PADDING)};
    return (4 * sizeof(float) + LK_SENSOR_CORRECTION_PIXEL_BYTES) * lk_pixel_count(shape) +
           2 * sizeof(lk_complex) * lk_fft_bins(padded) + 128 * LK_MIB;
}

bool lk_reconstructor_begin(lk_reconstructor *self, const lk_frame_set *frames,
                            const lk_reconstruct_options *options, lk_error *error)
{
    (void)error;
    self->set = *frames;
    self->set.pixels = memcpy(self->pixels, frames->pixels, frames->count * sizeof *self->pixels);
    self->set.shifts = memcpy(self->shifts, frames->shifts, frames->count * sizeof *self->shifts);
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

/* Fills `scale` and `offset`, and then `brightness`, from a few frames at a time. */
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

static void fill_ramp(lk_complex *ramp, int count, double fraction)
{
    for (int i = 0; i < count; i++) {
        const float angle =
            (float)(2 * M_PI * fraction * (i < LK_TILE / 2 ? i : i - LK_TILE) / LK_TILE);
        /* The wave at the Nyquist frequency has no direction. */
        ramp[i] = (lk_complex){cosf(angle), i == LK_TILE / 2 ? 0 : sinf(angle)};
    }
}

/*
 * Splits a shift into whole pixels and a phase ramp. The rounding error is carried over to the next
 * frame, so that the mean, which has only the whole pixels, lies where the tiles do.
 */
static int split_shift(double shift, double *carried, lk_complex *ramp, int ramp_count)
{
    const int whole = (int)lround(shift + *carried);
    *carried += shift - whole;
    fill_ramp(ramp, ramp_count, shift - whole);
    return whole;
}

/* Lists the frames for the current colour, subset after subset. */
static bool upload_frames(lk_reconstructor *self, lk_error *error)
{
    const int count = self->set.count, subsets = lk_subset_count(count);
    lk_aligned_frame frames[LK_MAX_SUBSET_FRAMES];
    lk_phase_ramp *ramps = (lk_phase_ramp *)self->host_plane;
    lk_shift carried = {0};
    for (int subset = 0; subset < subsets; subset++) {
        int listed = 0;
        for (int k = subset; k < count; k += subsets, listed++) {
            const lk_brightness brightness = self->brightness[k][self->colour];
            lk_phase_ramp *ramp = &ramps[listed];
            frames[listed] = (lk_aligned_frame){
                self->pixels[k],
                split_shift(self->shifts[k].rows / self->step, &carried.rows, ramp->down, LK_TILE),
                split_shift(self->shifts[k].cols / self->step, &carried.cols, ramp->across,
                            LK_TILE_BIN_COLS),
                (float)brightness.gain, (float)brightness.offset};
        }
        const int first = lk_subset_start(count, subset);
        if (!copy(self, self->frames + first, frames, listed * sizeof *frames, error) ||
            !copy(self, self->ramps + first, ramps, listed * sizeof *ramps, error))
            return false;
    }
    return true;
}

/* Returns a factor that brings the range of the mean's values to about 1. */
static float unit_of(const float *mean, size_t pixels)
{
    float lowest = INFINITY, highest = -INFINITY;
    for (size_t i = 0; i < pixels; i += pixels / UNIT_SAMPLES | 1) {
        if (lk_is_finite(mean[i])) {
            lowest = LK_MIN(lowest, mean[i]);
            highest = LK_MAX(highest, mean[i]);
        }
    }
    const float unit = (float)(1 / ((double)highest - lowest));
    return unit > 0 && lk_is_finite(unit) ? unit : 1;
}

/* Returns the part of the product that nearly all the frames show. */
static lk_rect common_area(const lk_reconstructor *self, lk_shape shape)
{
    lk_shift mean = {0}, square = {0};
    for (int k = 0; k < self->set.count; k++) {
        const lk_shift shift = {self->shifts[k].rows / self->step,
                                self->shifts[k].cols / self->step};
        mean = (lk_shift){mean.rows + shift.rows / self->set.count,
                          mean.cols + shift.cols / self->set.count};
        square = (lk_shift){square.rows + shift.rows * shift.rows / self->set.count,
                            square.cols + shift.cols * shift.cols / self->set.count};
    }
    const int rows =
        (int)fmin(2 * sqrt(fmax(square.rows - mean.rows * mean.rows, 0)), shape.rows / 4.0);
    const int cols =
        (int)fmin(2 * sqrt(fmax(square.cols - mean.cols * mean.cols, 0)), shape.cols / 4.0);
    const lk_rect seen = {rows - (int)lround(mean.rows), cols - (int)lround(mean.cols),
                          shape.rows - 2 * rows, shape.cols - 2 * cols};
    return lk_rect_overlap(seen, (lk_rect){0, 0, shape.rows, shape.cols});
}

static float *padded_plane(const lk_reconstructor *self, int number)
{
    return (float *)(self->laplacians + number * lk_fft_bins(self->padded));
}

static void plan_tiles(lk_reconstructor *self)
{
    const lk_shape shape = self->job.reader.shape;
    const lk_view mean = lk_view_of(self->host_plane, (lk_format){shape, LK_FLOAT32});
    const int count = self->set.count;
    self->job.unit = unit_of(self->host_plane, lk_pixel_count(shape));
    self->batches = lk_tiles_begin(self->tiles, &self->job);
    self->seeing_parts =
        lk_seeing_choose_tiles(mean, common_area(self, shape), count, self->seeing_tiles) *
        lk_subset_count(count);
    self->steps = LK_MAX(self->seeing_parts, LK_CEIL_DIV(self->batches, BATCHES_PER_STEP));
    self->steps_done = 0;
    self->phase = count > 1 ? TILES : FILTER;
    lk_seeing_meter_reset(self->meter);
}

static bool make_mean(lk_reconstructor *self, lk_error *error)
{
    lk_backend *backend = self->backend;
    const lk_shape shape = colour_shape(self, self->colour);
    const lk_shape inner = {LK_MAX(shape.rows - 2, 0), LK_MAX(shape.cols - 2, 0)};
    lk_tiles_job *job = &self->job;
    *job = (lk_tiles_job){
        .reader = {self->frames, self->set.count, shape, self->set.format.type,
                   self->set.pitch_bytes, self->step, self->colour / 2, self->colour % 2,
                   self->scale, self->offset, self->shape.cols},
        .ramps = self->ramps,
        .mean_laplacian = padded_plane(self, 0),
        .mosaic = padded_plane(self, 1),
        .pitch = self->padded.cols + 2,
    };
    if (!upload_frames(self, error) ||
        !LK_RUN_KERNEL(backend, lk_aligned_mean, shape, error, job->reader, self->mean,
                       self->coverage) ||
        !copy(self, self->host_plane, self->mean, lk_pixel_count(shape) * sizeof(float), error))
        return false;
    plan_tiles(self);
    return backend->ops->clear(backend, self->laplacians,
                               2 * lk_fft_bins(self->padded) * sizeof(lk_complex), error) &&
           LK_RUN_KERNEL(backend, lk_mean_laplacian, inner, error, self->mean, shape, job->unit,
                         padded_plane(self, 0), job->pitch);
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
        lk_seeing_meter_add(self->meter, self->host_plane, (lk_shape){tile.rows, tile.cols},
                            lk_subset_start(count, subset + 1) - lk_subset_start(count, subset));
    self->phase = self->steps_done < self->steps ? TILES : FILTER;
    return ok;
}

static bool design_filters(lk_reconstructor *self, lk_error *error)
{
    lk_ring_sums rings = {0};
    lk_detail_filters filters = {0};
    lk_optics optics = self->options.optics;
    optics.cutoff *= self->step;
    if (self->set.count > 1 && !lk_tiles_sum_rings(self->tiles, &rings, error))
        return false;
    optics = lk_complete_optics(optics, &rings);
    lk_seeing_fit seeing = lk_seeing_meter_fit(self->meter, optics);
    if (self->set.count > 1)
        lk_design_filters(&filters, &rings, optics, seeing, self->options.remove_telescope);
    seeing.cutoff /= self->step;
    if (self->colour <= 1) /* The second colour of most Bayer patterns is green. */
        self->report = (lk_reconstruct_report){seeing.cutoff, seeing};
    return copy(self, self->filters, &filters, sizeof filters, error);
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
    lk_backend *backend = self->backend;
    const lk_fft_ops *fft = backend->ops->post->fft;
    const lk_tiles_job *job = &self->job;
    const lk_shape shape = job->reader.shape, bins = {self->padded.rows, self->padded.cols / 2 + 1};
    const lk_brightness brightness = mean_brightness(self);
    const bool ok = design_filters(self, error) &&
                    LK_RUN_KERNEL(backend, lk_fade_uncovered, shape, error, self->coverage, shape,
                                  limits.min_coverage, limits.full_coverage, padded_plane(self, 0),
                                  job->mosaic, job->pitch) &&
                    fft->run(self->fft, LK_FFT_FORWARD, self->laplacians, 2, error) &&
                    LK_RUN_KERNEL(backend, lk_filter_spectra, bins, error, self->filters,
                                  self->padded, self->laplacians, (lk_complex *)job->mosaic) &&
                    fft->run(self->fft, LK_FFT_INVERSE, self->laplacians, 1, error) &&
                    LK_RUN_KERNEL(backend, lk_add_detail, shape, error, job->reader, self->mean,
                                  padded_plane(self, 0), job->pitch, 1 / job->unit,
                                  (float)brightness.gain, (float)brightness.offset, self->image);
    self->phase = ++self->colour < self->step * self->step ? MEAN : DONE;
    return ok;
}

bool lk_reconstructor_step(lk_reconstructor *self, lk_error *error)
{
    static bool (*const phases[DONE])(lk_reconstructor *, lk_error *) = {
        [SENSOR] = learn_sensor, [MEAN] = make_mean, [TILES] = run_tiles, [FILTER] = filter};
    return phases[self->phase](self, error) && self->backend->ops->wait(self->backend, error);
}

bool lk_reconstructor_is_done(const lk_reconstructor *self)
{
    return self->phase == DONE;
}

bool lk_reconstructor_finish(lk_reconstructor *self, float *image, lk_reconstruct_report *report,
                             lk_error *error)
{
    *report = self->report;
    return copy(self, image, self->image, lk_pixel_count(self->shape) * sizeof *image, error);
}
