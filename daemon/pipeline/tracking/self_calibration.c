#include "daemon/pipeline/tracking/self_calibration.h"

#include <stdlib.h>

#include "daemon/pipeline/statistics.h"
#include "daemon/pipeline/tracking/calibrated_row.h"
#include "kernels/cpu/backend.h"

enum {
    /* Each of this many frames leaves little of its own speckle and noise in the flat. */
    SAMPLED_FRAMES = 32,
    SPOT_REACH = 3, /* A hot spot stands above the pixels this far away. */
    SKY_REACH = 8,  /* The pixels this far from a star are sky. */
};

static const struct {
    int flicker_frames; /* This many frames are enough to show that a star flickers. */
    int climb_pixels;   /* The search for the top of a spot moves this far in a step. */
    /* A star falls by less than this share of its height within a pixel of its top. */
    float max_star_fall;
    /* A star's diffraction rings and halo have this share of its height at `SPOT_REACH`. */
    float min_star_halo;
    float steadiness; /* A steady spot is this many times as high as the range of its values. */
    /* This quantile of the pixels' ranges is the sky's, even with a target in the frame. */
    float sky_quantile;
    float min_spot_height; /* A spot lower than this many times the sky's range is noise. */
    /* A spot higher than this many times the sky's range has over ten times the sky's noise. */
    float masked_height;
    /* A pixel that has read under this many frames' worth of the mean light keeps a flat near 1. */
    float prior_light;
} limits = {
    .flicker_frames = 6,
    .climb_pixels = 2,
    .max_star_fall = 0.97F,
    .min_star_halo = 0.003F,
    .steadiness = 4,
    .sky_quantile = 0.25F,
    .min_spot_height = 0.5F,
    .masked_height = 50,
    .prior_light = 2,
};

/* Writes the indices of up to `max_count` unranked frames, and returns how many. */
static int pick_frames(const lk_burst *burst, int max_count, int *indices)
{
    int valid[LK_MAX_FRAMES], count = 0;
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].verdict == LK_UNRANKED)
            valid[count++] = i;
    return lk_sample_from(valid, count, max_count, indices);
}

lk_calibration *lk_self_calibration_new(const lk_calibration *given, lk_shape shape,
                                        lk_error *error)
{
    const size_t bytes = lk_format_bytes((lk_format){shape, LK_FLOAT32});
    lk_calibration *copy = lk_calibration_new(shape);
    if (!copy) {
        lk_error_set(error, "out of memory");
    } else if (given) {
        memcpy(copy->dark, given->dark, bytes);
        memcpy(copy->gain, given->gain, bytes);
    }
    return copy;
}

lk_calibration *lk_self_calibrate_mask(const lk_burst *burst, const lk_calibration *given,
                                       const lk_cell_mask *mask, lk_error *error)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    const lk_grid grid = lk_grid_of(shape.rows, shape.cols);
    lk_calibration *calibration = lk_self_calibration_new(given, shape, error);
    if (!calibration)
        return NULL;
    for (int y = 0; y < shape.rows; y++)
        for (int x = 0; x < shape.cols; x += LK_RUN_PIXELS)
            if (lk_cell_mask_has(mask, grid, y, x))
                for (int i = x; i < LK_MIN(x + LK_RUN_PIXELS, shape.cols); i++)
                    calibration->gain[(size_t)y * shape.cols + i] = NAN;
    return calibration;
}

/*
 * The sums for a flat. The mean of the frames' cutouts is the scene, in which the sensor's pattern
 * has averaged out. A pixel's flat is the sum of what it read, over the sum of the scene's light on
 * it.
 */
typedef struct flat_sums {
    const lk_burst *burst;
    const lk_calibration *given;
    lk_shape shape;
    float *cutout;              /* The calibrated cutout of the current frame. */
    float *scene, *count;       /* These have an element for each pixel of the tracked rectangle. */
    float *observed, *expected; /* These have an element for each pixel of the sensor. */
} flat_sums;

/* Returns the part of a frame's cutout that is on the sensor. */
static lk_rect part_of(const flat_sums *self, int index)
{
    const lk_cutout at = self->burst->slots[index].cutout;
    const lk_rect tracked = self->burst->tracked;
    return lk_rect_overlap((lk_rect){at.row, at.col, tracked.rows, tracked.cols},
                           (lk_rect){0, 0, self->shape.rows, self->shape.cols});
}

/* Returns the number of the sensor's pixel at which row `y` of `part` begins. */
static size_t on_sensor(const flat_sums *self, lk_rect part, int y)
{
    return (size_t)(part.row + y) * self->shape.cols + part.col;
}

/* Returns the number of the tracked rectangle's pixel at which row `y` of `part` begins. */
static size_t in_scene(const flat_sums *self, int index, lk_rect part, int y)
{
    const lk_cutout at = self->burst->slots[index].cutout;
    return (size_t)(part.row + y - at.row) * self->burst->tracked.cols + part.col - at.col;
}

/* Fills `cutout`, with NaN for missing pixels, and returns its mean magnitude. */
LK_INLINE double load_cutout(lk_pixel_type type, const flat_sums *self, const void *frame,
                             lk_rect part)
{
    double magnitudes = 0, count = 0;
    for (int y = 0; y < part.rows; y++) {
        float *row = self->cutout + (size_t)y * part.cols, sum = 0, present = 0;
        lk_read_calibrated_row(type, frame, self->given, on_sensor(self, part, y), part.cols, row);
#pragma omp simd reduction(+ : sum, present)
        for (int x = 0; x < part.cols; x++) {
            sum += lk_is_finite(row[x]) ? fabsf(row[x]) : 0;
            present += lk_is_finite(row[x]) ? 1.0F : 0.0F;
        }
        magnitudes += sum;
        count += present;
    }
    return magnitudes / count;
}

/* Each frame is divided by its level. A missing pixel is taken to have read that level. */
static bool add_frame(const flat_sums *self, int index, lk_error *error)
{
    const lk_burst *burst = self->burst;
    if (!lk_burst_load_frame(burst, index, error))
        return false;
    const lk_rect part = part_of(self, index);
    const float scale =
        (float)(1 / LK_CALL_TYPED(load_cutout, lk_burst_scored_format(burst).type, self,
                                  lk_burst_scored_pixels(burst, index), part));
    for (int y = 0; y < part.rows; y++) {
        const float *row = self->cutout + (size_t)y * part.cols;
        const size_t at = in_scene(self, index, part, y);
        float *observed = self->observed + on_sensor(self, part, y);
#pragma omp simd
        for (int x = 0; x < part.cols; x++) {
            const float value = row[x] * scale;
            const bool present = lk_is_finite(value);
            self->scene[at + x] += present ? value : 0;
            self->count[at + x] += present ? 1.0F : 0.0F;
            observed[x] += present ? value : 1;
        }
    }
    return true;
}

static void add_expected(const flat_sums *self, int index)
{
    const lk_rect part = part_of(self, index);
    for (int y = 0; y < part.rows; y++) {
        const float *scene = self->scene + in_scene(self, index, part, y);
        float *expected = self->expected + on_sensor(self, part, y);
#pragma omp simd
        for (int x = 0; x < part.cols; x++)
            expected[x] += scene[x];
    }
}

static bool accumulate(const flat_sums *self, lk_error *error)
{
    const lk_burst *burst = self->burst;
    int indices[SAMPLED_FRAMES];
    const int count = pick_frames(burst, SAMPLED_FRAMES, indices);
    for (int i = 0; i < count; i++)
        if (!add_frame(self, indices[i], error))
            return false;
    for (size_t i = 0; i < (size_t)burst->tracked.rows * burst->tracked.cols; i++)
        self->scene[i] = self->count[i] > 0 ? self->scene[i] / self->count[i] : 1;
    for (int i = 0; i < count; i++)
        add_expected(self, indices[i]);
    return true;
}

lk_calibration *lk_self_calibrate_flat(const lk_burst *burst, const lk_calibration *given,
                                       lk_error *error)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    const size_t pixels = lk_pixel_count(shape);
    const size_t tracked = (size_t)burst->tracked.rows * burst->tracked.cols;
    float *memory = calloc(3 * tracked + 2 * pixels, sizeof *memory);
    lk_calibration *flat = lk_self_calibration_new(given, shape, error);
    bool ok = (memory && flat) || lk_fail_memory(error);
    if (ok) {
        float *sensor = memory + 3 * tracked;
        const flat_sums self = {
            burst,  given,          shape, memory, memory + tracked, memory + 2 * tracked,
            sensor, sensor + pixels};
        ok = accumulate(&self, error);
        for (size_t i = 0; i < pixels; i++)
            flat->gain[i] *= (fabsf(self.expected[i]) + limits.prior_light) /
                             (fabsf(self.observed[i]) + limits.prior_light);
    }
    free(memory);
    if (ok)
        return flat;
    lk_calibration_unref(flat);
    return NULL;
}

/* Each pixel's minimum and maximum over some frames, less the dark. */
typedef struct extremes {
    lk_shape shape;
    float *minimum, *maximum; /* `maximum` lies in the allocation of `minimum`. */
} extremes;

/* A missing pixel changes nothing. */
LK_INLINE void widen_extremes(lk_pixel_type type, const void *frame, const lk_calibration *given,
                              const extremes *self)
{
    float *restrict minimum = self->minimum, *restrict maximum = self->maximum;
    const size_t pixels = lk_pixel_count(self->shape);
    for (size_t i = 0; i < pixels; i++) {
        const float value = (float)lk_pixel(frame, i, type) - (given ? given->dark[i] : 0);
        minimum[i] = LK_MIN(value, minimum[i]);
        maximum[i] = LK_MAX(value, maximum[i]);
    }
}

/* The caller frees `minimum`, also after a failure. */
static bool measure_extremes(extremes *self, const lk_burst *burst, const lk_calibration *given,
                             int max_frames, lk_error *error)
{
    const lk_format format = lk_burst_scored_format(burst);
    const size_t pixels = lk_pixel_count(format.shape);
    self->shape = format.shape;
    if (!(self->minimum = malloc(2 * pixels * sizeof *self->minimum)))
        return lk_fail_memory(error);
    self->maximum = self->minimum + pixels;
    for (size_t i = 0; i < pixels; i++) {
        self->minimum[i] = INFINITY;
        self->maximum[i] = -INFINITY;
    }
    int indices[SAMPLED_FRAMES];
    const int count = pick_frames(burst, max_frames, indices);
    for (int i = 0; i < count; i++) {
        if (!lk_burst_load_frame(burst, indices[i], error))
            return false;
        LK_CALL_TYPED(widen_extremes, format.type, lk_burst_scored_pixels(burst, indices[i]), given,
                      self);
    }
    return true;
}

/* Returns how far a pixel exceeds all four pixels that are `SPOT_REACH` away, or 0. */
static float spot_height(const float *at, int cols)
{
    const ptrdiff_t down = (ptrdiff_t)SPOT_REACH * cols;
    const float across = LK_MAX(at[-SPOT_REACH], at[SPOT_REACH]),
                along = LK_MAX(at[-down], at[down]);
    const float excess = *at - LK_MAX(across, along);
    return lk_is_finite(excess) ? LK_MAX(excess, 0) : 0;
}

static float range_at(const extremes *self, size_t pixel)
{
    return self->maximum[pixel] - self->minimum[pixel];
}

/* Returns the median of `maximum` on the outline of the square `reach` pixels from a pixel. */
static float level_around(const extremes *self, int row, int col, int reach)
{
    float values[8 * SKY_REACH];
    int count = 0;
    for (int y = row - reach; y <= row + reach; y++)
        for (int x = col - reach; x <= col + reach; x += abs(y - row) == reach ? 1 : 2 * reach)
            if (y >= 0 && y < self->shape.rows && x >= 0 && x < self->shape.cols)
                values[count++] = self->maximum[(size_t)y * self->shape.cols + x];
    return count > 0 ? lk_quantile(values, count, 0.5F) : NAN;
}

/* Returns the pixel with the highest `maximum` near `pixel`, `SPOT_REACH` inside the frame. */
static size_t highest_nearby(const extremes *self, size_t pixel)
{
    const int rows = self->shape.rows, cols = self->shape.cols;
    const int row = (int)(pixel / cols), col = (int)(pixel % cols);
    size_t top = pixel;
    for (int y = LK_MAX(row - limits.climb_pixels, SPOT_REACH);
         y < LK_MIN(row + limits.climb_pixels + 1, rows - SPOT_REACH); y++)
        for (int x = LK_MAX(col - limits.climb_pixels, SPOT_REACH);
             x < LK_MIN(col + limits.climb_pixels + 1, cols - SPOT_REACH); x++)
            if (self->maximum[(size_t)y * cols + x] > self->maximum[top])
                top = (size_t)y * cols + x;
    return top;
}

/*
 * Returns whether `maximum` rises from `pixel` to a spot with the rounded top and the halo that a
 * telescope gives a star.
 */
static bool is_in_star(const extremes *self, size_t pixel)
{
    size_t top = pixel;
    while ((pixel = highest_nearby(self, top)) != top)
        top = pixel;
    const int cols = self->shape.cols, row = (int)(top / cols), col = (int)(top % cols);
    const float *at = &self->maximum[top], height = spot_height(at, cols);
    const float fall = *at - fminf(fminf(at[-1], at[1]), fminf(at[-cols], at[cols]));
    return fall < limits.max_star_fall * height &&
           level_around(self, row, col, SPOT_REACH) - level_around(self, row, col, SKY_REACH) >
               limits.min_star_halo * height;
}

/*
 * A hot pixel is steady. A star flickers, or is clipped and has no range at all, unless adaptive
 * optics steady it; `is_in_star` recognises that case.
 */
static bool is_surely_hot(const extremes *self, size_t pixel)
{
    const float range = range_at(self, pixel);
    return range > 0 &&
           spot_height(&self->minimum[pixel], self->shape.cols) > limits.steadiness * range &&
           !is_in_star(self, pixel);
}

static bool has_wide_spot(const extremes *self)
{
    const size_t cols = self->shape.cols;
    for (int y = SPOT_REACH; y < self->shape.rows - SPOT_REACH - 1; y++)
        for (size_t at = y * cols + SPOT_REACH; at + SPOT_REACH + 1 < (y + 1) * cols; at++)
            if (is_surely_hot(self, at) && is_surely_hot(self, at + 1) &&
                is_surely_hot(self, at + cols))
                return true;
    return false;
}

bool lk_find_wide_hot_spots(const lk_burst *burst, const lk_calibration *given, bool *found,
                            lk_error *error)
{
    extremes pixels;
    const bool ok = measure_extremes(&pixels, burst, given, limits.flicker_frames, error);
    *found = ok && has_wide_spot(&pixels);
    free(pixels.minimum);
    return ok;
}

/* Returns the range that noise alone gives a pixel, in frames that are mostly sky. */
static float sky_range(const extremes *self)
{
    int rows[LK_MAX_SAMPLE];
    float ranges[LK_MAX_SAMPLE];
    const int count = lk_sample_range(self->shape.rows, LK_MAX_SAMPLE, rows),
              cols = self->shape.cols;
    for (int i = 0; i < count; i++)
        ranges[i] = range_at(self, (size_t)rows[i] * cols + i * cols / count);
    return lk_quantile(ranges, count, limits.sky_quantile);
}

/*
 * A small bright spot in the pixels' minima is the sensor's, unless it is a star. A spot that is
 * far noisier than the sky is masked, since subtracting it would leave its noise.
 */
lk_calibration *lk_self_calibrate_dark(const lk_burst *burst, const lk_calibration *given,
                                       lk_error *error)
{
    extremes pixels;
    const bool measured = measure_extremes(&pixels, burst, given, SAMPLED_FRAMES, error);
    lk_calibration *calibration =
        measured ? lk_self_calibration_new(given, pixels.shape, error) : NULL;
    const size_t cols = pixels.shape.cols;
    const float noise = calibration ? sky_range(&pixels) : 0;
    for (int y = SPOT_REACH; calibration && y < pixels.shape.rows - SPOT_REACH; y++)
        for (size_t at = y * cols + SPOT_REACH; at + SPOT_REACH < (y + 1) * cols; at++) {
            const float height = spot_height(&pixels.minimum[at], pixels.shape.cols);
            if (height == 0 || height < limits.min_spot_height * noise || is_in_star(&pixels, at))
                continue;
            calibration->dark[at] += height;
            if (height > limits.masked_height * noise)
                calibration->gain[at] = NAN;
        }
    free(pixels.minimum);
    return calibration;
}
