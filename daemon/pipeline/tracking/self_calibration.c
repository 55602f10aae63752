#include "daemon/pipeline/tracking/self_calibration.h"

#include <stdlib.h>

#include "daemon/pipeline/screening/frame_summary.h"
#include "kernels/cpu/backend.h"

/* Each leaves this small a share of its own speckle and noise in the flat. */
enum { FRAMES = 32 };

/* Enough for a star to show that it flickers. */
enum { STEADY_FRAMES = 6 };

/* Pixels. A hot spot stands above the pixels at the first distance. The sky is at the second. */
enum { SPOT_REACH = 3, SKY_REACH = 8 };

/*
 * As shares of a star's height: the most that it falls within a pixel of its top, and the least
 * light that its diffraction rings and halo have at SPOT_REACH.
 */
static const float steepest_star = 0.97F, least_halo = 0.003F;

/* A steady spot stands this many times as high as the range of its values. */
static const float steadiness = 4;

/* In ranges of the sky's noise. A higher spot has over ten times that noise. */
static const float masked_height = 50;

/* In frames' worth of the mean light. A pixel that has read less than this keeps a flat near 1. */
static const float least_light = 2;

/* Picks up to `most` of the unranked frames. Returns how many. */
static int pick_frames(const lk_burst *burst, int most, int *indices)
{
    int valid[LK_MAX_FRAMES], count = 0;
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].verdict == LK_UNRANKED)
            valid[count++] = i;
    count = lk_sample(count, most, indices);
    for (int i = 0; i < count; i++)
        indices[i] = valid[indices[i]];
    return count;
}

/* NULL if out of memory. */
static lk_calibration *copy_of(const lk_calibration *given, lk_shape shape)
{
    const size_t bytes = lk_format_bytes((lk_format){shape, LK_FLOAT32});
    lk_calibration *copy = lk_calibration_new(shape);
    if (copy && given) {
        memcpy(copy->dark, given->dark, bytes);
        memcpy(copy->gain, given->gain, bytes);
    }
    return copy;
}

lk_calibration *lk_self_mask(const lk_burst *burst, const lk_calibration *given,
                             const lk_cell_mask *mask, lk_error *error)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    const lk_grid grid = lk_grid_of(shape.rows, shape.cols);
    lk_calibration *maps = copy_of(given, shape);
    if (!maps) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    for (int y = 0; y < shape.rows; y++)
        for (int x = 0; x < shape.cols; x += LK_RUN_PIXELS)
            for (int i = x;
                 lk_cell_mask_has(mask, grid, y, x) && i < LK_MIN(x + LK_RUN_PIXELS, shape.cols);
                 i++)
                maps->gain[(size_t)y * shape.cols + i] = NAN;
    return maps;
}

/*
 * The mean of the frames' cutouts is the scene, in which the moving pattern has averaged out. A
 * pixel's flat is then the sum of what it read, over the sum of what that scene sent it.
 */
typedef struct sums {
    const lk_burst *burst;
    const lk_calibration *given;
    lk_shape shape;
    float *cutout;        /* one frame's, calibrated */
    float *scene, *count; /* by pixel of the tracked rectangle */
    float *read, *sent;   /* by pixel of the sensor */
} sums;

/* The part of a frame's cutout that is on the sensor. */
static lk_rect part_of(const sums *self, int index)
{
    const lk_cutout at = self->burst->slots[index].cutout;
    const lk_rect tracked = self->burst->tracked;
    return lk_rect_overlap((lk_rect){at.row, at.col, tracked.rows, tracked.cols},
                           (lk_rect){0, 0, self->shape.rows, self->shape.cols});
}

/* Where row `y` of `part` begins: on the sensor, and in the tracked rectangle. */
static size_t on_sensor(const sums *self, lk_rect part, int y)
{
    return (size_t)(part.row + y) * self->shape.cols + part.col;
}

static size_t in_scene(const sums *self, int index, lk_rect part, int y)
{
    const lk_cutout at = self->burst->slots[index].cutout;
    return (size_t)(part.row + y - at.row) * self->burst->tracked.cols + part.col - at.col;
}

/* Fills `cutout`, with NaN for what is missing, and gives its mean magnitude. */
LK_INLINE double load(lk_pixel_type type, const sums *self, const void *frame, lk_rect part)
{
    const lk_calibration *maps = self->given;
    double magnitudes = 0, count = 0;
    for (int y = 0; y < part.rows; y++) {
        const size_t first = on_sensor(self, part, y);
        float *row = self->cutout + (size_t)y * part.cols, sum = 0, present = 0;
        for (int x = 0; x < part.cols; x++)
            row[x] = (float)lk_pixel(frame, first + x, type);
        for (int x = 0; maps && x < part.cols; x++)
            row[x] = (row[x] - maps->dark[first + x]) * maps->gain[first + x];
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
static bool add_frame(const sums *self, int index, lk_error *error)
{
    const lk_burst *burst = self->burst;
    if (!lk_burst_bring(burst, index, error))
        return false;
    const lk_rect part = part_of(self, index);
    const float scale = (float)(1 / LK_CALL_TYPED(load, lk_burst_scored_format(burst).type, self,
                                                  lk_burst_scored_pixels(burst, index), part));
    for (int y = 0; y < part.rows; y++) {
        const float *row = self->cutout + (size_t)y * part.cols;
        const size_t at = in_scene(self, index, part, y);
        float *read = self->read + on_sensor(self, part, y);
#pragma omp simd
        for (int x = 0; x < part.cols; x++) {
            const float value = row[x] * scale;
            const bool present = lk_is_finite(value);
            self->scene[at + x] += present ? value : 0;
            self->count[at + x] += present ? 1.0F : 0.0F;
            read[x] += present ? value : 1;
        }
    }
    return true;
}

static void send_scene(const sums *self, int index)
{
    const lk_rect part = part_of(self, index);
    for (int y = 0; y < part.rows; y++) {
        const float *scene = self->scene + in_scene(self, index, part, y);
        float *sent = self->sent + on_sensor(self, part, y);
#pragma omp simd
        for (int x = 0; x < part.cols; x++)
            sent[x] += scene[x];
    }
}

static bool take_sums(const sums *self, lk_error *error)
{
    const lk_burst *burst = self->burst;
    int indices[FRAMES];
    const int count = pick_frames(burst, FRAMES, indices);
    for (int i = 0; i < count; i++)
        if (!add_frame(self, indices[i], error))
            return false;
    for (size_t i = 0; i < (size_t)burst->tracked.rows * burst->tracked.cols; i++)
        self->scene[i] = self->count[i] > 0 ? self->scene[i] / self->count[i] : 1;
    for (int i = 0; i < count; i++)
        send_scene(self, indices[i]);
    return true;
}

lk_calibration *lk_self_flat(const lk_burst *burst, const lk_calibration *given, lk_error *error)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    const size_t pixels = (size_t)shape.rows * shape.cols;
    const size_t tracked = (size_t)burst->tracked.rows * burst->tracked.cols;
    float *memory = calloc(3 * tracked + 2 * pixels, sizeof *memory);
    lk_calibration *flat = copy_of(given, shape);
    bool ok = (memory && flat) || lk_fail_memory(error);
    if (ok) {
        float *sensor = memory + 3 * tracked;
        const sums self = {
            burst,  given,          shape, memory, memory + tracked, memory + 2 * tracked,
            sensor, sensor + pixels};
        ok = take_sums(&self, error);
        for (size_t i = 0; i < pixels; i++)
            flat->gain[i] *=
                (fabsf(self.sent[i]) + least_light) / (fabsf(self.read[i]) + least_light);
    }
    free(memory);
    if (ok)
        return flat;
    lk_calibration_drop(flat);
    return NULL;
}

/* Of each pixel over some frames, less the dark. */
typedef struct extremes {
    lk_shape shape;
    float *least, *greatest; /* one allocation */
} extremes;

/* A missing pixel changes nothing. */
LK_INLINE void widen_extremes(lk_pixel_type type, const void *frame, const lk_calibration *given,
                              const extremes *self)
{
    float *restrict least = self->least, *restrict greatest = self->greatest;
    const size_t pixels = (size_t)self->shape.rows * self->shape.cols;
    for (size_t i = 0; i < pixels; i++) {
        const float value = (float)lk_pixel(frame, i, type) - (given ? given->dark[i] : 0);
        least[i] = LK_MIN(value, least[i]);
        greatest[i] = LK_MAX(value, greatest[i]);
    }
}

/* The caller frees `least`, whatever this returns. */
static bool take_extremes(extremes *self, const lk_burst *burst, const lk_calibration *given,
                          int most_frames, lk_error *error)
{
    const lk_format format = lk_burst_scored_format(burst);
    const size_t pixels = (size_t)format.shape.rows * format.shape.cols;
    self->shape = format.shape;
    if (!(self->least = malloc(2 * pixels * sizeof *self->least)))
        return lk_fail_memory(error);
    self->greatest = self->least + pixels;
    for (size_t i = 0; i < pixels; i++) {
        self->least[i] = INFINITY;
        self->greatest[i] = -INFINITY;
    }
    int indices[FRAMES];
    const int count = pick_frames(burst, most_frames, indices);
    for (int i = 0; i < count; i++) {
        if (!lk_burst_bring(burst, indices[i], error))
            return false;
        LK_CALL_TYPED(widen_extremes, format.type, lk_burst_scored_pixels(burst, indices[i]), given,
                      self);
    }
    return true;
}

/* How far a pixel is above those at SPOT_REACH to either side, above and below. */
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
    return self->greatest[pixel] - self->least[pixel];
}

/* The median of the greatest values on the square at `reach` around a pixel, within the frame. */
static float level_around(const extremes *self, int row, int col, int reach)
{
    float values[8 * SKY_REACH];
    int count = 0;
    for (int y = row - reach; y <= row + reach; y++)
        for (int x = col - reach; x <= col + reach; x += abs(y - row) == reach ? 1 : 2 * reach)
            if (y >= 0 && y < self->shape.rows && x >= 0 && x < self->shape.cols)
                values[count++] = self->greatest[(size_t)y * self->shape.cols + x];
    return count > 0 ? lk_quantile(values, count, 0.5F) : NAN;
}

/* The pixel within 2 of another that has the greatest value, SPOT_REACH inside the frame. */
static size_t highest_nearby(const extremes *self, size_t pixel)
{
    const int rows = self->shape.rows, cols = self->shape.cols;
    const int row = (int)(pixel / cols), col = (int)(pixel % cols);
    size_t top = pixel;
    for (int y = LK_MAX(row - 2, SPOT_REACH); y < LK_MIN(row + 3, rows - SPOT_REACH); y++)
        for (int x = LK_MAX(col - 2, SPOT_REACH); x < LK_MIN(col + 3, cols - SPOT_REACH); x++)
            if (self->greatest[(size_t)y * cols + x] > self->greatest[top])
                top = (size_t)y * cols + x;
    return top;
}

/*
 * Whether the greatest values rise from a pixel to a spot with the rounded top and the halo that a
 * telescope gives a star.
 */
static bool is_in_star(const extremes *self, size_t pixel)
{
    size_t top = pixel;
    while ((pixel = highest_nearby(self, top)) != top)
        top = pixel;
    const int cols = self->shape.cols, row = (int)(top / cols), col = (int)(top % cols);
    const float *at = &self->greatest[top], height = spot_height(at, cols);
    const float fall = *at - fminf(fminf(at[-1], at[1]), fminf(at[-cols], at[cols]));
    return fall < steepest_star * height &&
           level_around(self, row, col, SPOT_REACH) - level_around(self, row, col, SKY_REACH) >
               least_halo * height;
}

/* A star mostly flickers, or is clipped and has no range. Adaptive optics can steady it. */
static bool is_surely_hot(const extremes *self, size_t pixel)
{
    const float range = range_at(self, pixel);
    return range > 0 && spot_height(&self->least[pixel], self->shape.cols) > steadiness * range &&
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
    extremes seen;
    const bool ok = take_extremes(&seen, burst, given, STEADY_FRAMES, error);
    *found = ok && has_wide_spot(&seen);
    free(seen.least);
    return ok;
}

/* The range that noise alone gives a pixel, in a frame that is mostly sky. */
static float sky_range(const extremes *self)
{
    int rows[LK_SAMPLE];
    float ranges[LK_SAMPLE];
    const int count = lk_sample(self->shape.rows, LK_SAMPLE, rows), cols = self->shape.cols;
    for (int i = 0; i < count; i++)
        ranges[i] = range_at(self, (size_t)rows[i] * cols + i * cols / count);
    return lk_quantile(ranges, count, 0.25F);
}

/*
 * What is bright and small in the frames' least values is the sensor's, unless it is a star. A spot
 * that is far noisier than the sky is masked, since subtracting it would leave that noise.
 */
lk_calibration *lk_self_dark(const lk_burst *burst, const lk_calibration *given, lk_error *error)
{
    extremes seen;
    lk_calibration *maps = NULL;
    if (take_extremes(&seen, burst, given, FRAMES, error) && !(maps = copy_of(given, seen.shape)))
        lk_error_set(error, "out of memory");
    const size_t cols = seen.shape.cols;
    const float noise = maps ? sky_range(&seen) : 0;
    for (int y = SPOT_REACH; maps && y < seen.shape.rows - SPOT_REACH; y++)
        for (size_t at = y * cols + SPOT_REACH; at + SPOT_REACH < (y + 1) * cols; at++) {
            const float height = spot_height(&seen.least[at], seen.shape.cols);
            if (height == 0 || height < noise / 2 || is_in_star(&seen, at))
                continue;
            maps->dark[at] += height;
            if (height > masked_height * noise)
                maps->gain[at] = NAN;
        }
    free(seen.least);
    return maps;
}
