#include "kernels/post/sensor/defects.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/median.h"
#include "kernels/post/sensor/planes.h"

enum {
    TILE_SIDE = 48,      /* The scatter is measured in tiles of this many pixels a side. */
    TILE_STRIDE = 3,     /* It samples pixels this far apart, which is odd to meet every colour. */
    MIN_AREA_PIXELS = 3, /* Smaller areas are repaired as hot or dead pixels. */
    MIN_NEIGHBOURS = 5,  /* An edge has so many. In a corner, any slope would pass for a defect. */
};

/*
 * A spike is a hot or dead pixel, and its excess is its median difference from its neighbours.
 * Sigmas are multiples of `lk_defects.scatter`.
 */
static const struct {
    float sigmas_per_median; /* This converts the median magnitude of normal noise. */
    float spike_sigmas;      /* A spike lies this far beyond its neighbours, unlike noise. */
    float even_share;     /* A spike has this share of its excess on every side, unlike a slope. */
    float lasting_share;  /* Every frame shows this share of the excess, even under cloud. */
    double moving_pixels; /* With this much motion, no narrow star stays on one pixel. */
    float moving_halo;    /* In a moving scene, halo_of is under this share of the excess. */
    float still_halo;     /* In a still scene, halo_of is under this share of the excess. */
    float halo_sigmas;    /* Noise may change halo_of by this much. */
    float edge_sigmas;    /* A hard edge has a step of this much. */
    double hard_share;    /* This share of an area's edge is hard. A clipped sky's is not. */
} limits = {
    .sigmas_per_median = 1.4826F,
    .spike_sigmas = 5,
    .even_share = 0.5F,
    .lasting_share = 0.4F,
    .moving_pixels = 2,
    .moving_halo = 0.1F,
    .still_halo = 0.03F,
    .halo_sigmas = 2,
    .edge_sigmas = 6,
    .hard_share = 1.0 / 3,
};

struct lk_defects {
    lk_shape shape;
    int step; /* Pixels of one colour lie this far apart. */

    /* The next members describe the sample. Its planes are freed once the defects are found. */
    int frames;
    lk_shift min_shift, max_shift;
    float *mean, *lowest, *highest; /* `mean` is a sum until the sample ends. */
    /* In each tile, a pixel of `mean` differs from its neighbours by this sigma. */
    float *scatter;

    int *spikes; /* These are the indices of the hot and dead pixels. */
    int spike_count;
    float *constants; /* It has the constant areas' values and NaN elsewhere, or is NULL. */
};

static int pixels_of(const lk_defects *self)
{
    return self->shape.rows * self->shape.cols;
}

static int tile_of(const lk_defects *self, int row, int col)
{
    return row / TILE_SIDE * LK_CEIL_DIV(self->shape.cols, TILE_SIDE) + col / TILE_SIDE;
}

lk_defects *lk_defects_new(lk_shape shape, bool bayer)
{
    lk_defects *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (lk_defects){shape, .step = bayer ? 2 : 1};
    const size_t pixels = pixels_of(self),
                 tiles = tile_of(self, shape.rows - 1, shape.cols - 1) + 1;
    if (!(self->mean = calloc(3 * pixels + tiles, sizeof(float)))) {
        free(self);
        return NULL;
    }
    self->lowest = self->mean + pixels;
    self->highest = self->lowest + pixels;
    self->scatter = self->highest + pixels;
    return self;
}

void lk_defects_free(lk_defects *self)
{
    if (!self)
        return;
    free(self->mean);
    free(self->spikes);
    free(self->constants);
    free(self);
}

void lk_defects_sample(lk_defects *self, const float *frame, lk_shift shift)
{
    const int pixels = pixels_of(self);
    float *sums = self->mean, *lowest = self->lowest, *highest = self->highest;
    if (self->frames++ == 0) {
        self->min_shift = self->max_shift = shift;
        memcpy(lowest, frame, pixels * sizeof *frame);
        memcpy(highest, frame, pixels * sizeof *frame);
    }
    self->min_shift =
        (lk_shift){fmin(self->min_shift.rows, shift.rows), fmin(self->min_shift.cols, shift.cols)};
    self->max_shift =
        (lk_shift){fmax(self->max_shift.rows, shift.rows), fmax(self->max_shift.cols, shift.cols)};
#pragma omp simd
    for (int i = 0; i < pixels; i++) {
        const float value = frame[i], low = lowest[i], high = highest[i];
        sums[i] += value;
        lowest[i] = LK_MIN(low, value);
        highest[i] = LK_MAX(high, value);
    }
}

static bool is_inside(const lk_defects *self, int row, int col)
{
    return row >= 0 && row < self->shape.rows && col >= 0 && col < self->shape.cols;
}

static float pixel_at(const lk_defects *self, const float *plane, int row, int col)
{
    return is_inside(self, row, col) ? plane[row * self->shape.cols + col] : NAN;
}

/* Returns neighbour `k` among the pixels of the same colour. */
static float neighbour(const lk_defects *self, const float *plane, int row, int col, int k)
{
    return pixel_at(self, plane, row + self->step * lk_neighbours[k].rows,
                    col + self->step * lk_neighbours[k].cols);
}

/* Returns NaN if all four are missing. */
static float mean_of_nearest(const lk_defects *self, const float *plane, int row, int col)
{
    float sum = 0, count = 0;
    for (int k = 0; k < LK_NEAREST_NEIGHBOURS; k++) {
        const float value = neighbour(self, plane, row, col, k);
        sum += lk_is_finite(value) ? value : 0;
        count += (float)lk_is_finite(value);
    }
    return sum / count;
}

static bool is_constant(const lk_defects *self, int i)
{
    return self->lowest[i] == self->highest[i] && lk_is_finite(self->mean[i]);
}

static void measure_scatter(lk_defects *self, int top, int left)
{
    float residuals[TILE_SIDE / TILE_STRIDE * (TILE_SIDE / TILE_STRIDE)];
    const lk_shape shape = self->shape;
    int count = 0;
    for (int row = top; row < LK_MIN(top + TILE_SIDE, shape.rows); row += TILE_STRIDE) {
        for (int col = left; col < LK_MIN(left + TILE_SIDE, shape.cols); col += TILE_STRIDE) {
            const int i = row * shape.cols + col;
            if (!is_constant(self, i))
                residuals[count++] = self->mean[i] - mean_of_nearest(self, self->mean, row, col);
        }
    }
    self->scatter[tile_of(self, top, left)] =
        count ? limits.sigmas_per_median * lk_median_magnitude(residuals, count) : 0;
}

/*
 * Lists in `area` the constant pixels that are connected to `area[0]`, and marks them `seen`.
 * Returns their number if their edge is hard, and otherwise 0. At a hard edge, the pixels outside
 * stay far from the constant in every frame. Around a clipped sky or a saturated star they
 * sometimes reach it.
 */
static int trace_hard_area(const lk_defects *self, int *area, bool *seen)
{
    int count = 1, edges = 0, hard_edges = 0;
    seen[area[0]] = true;
    for (int next = 0; next < count; next++) {
        const float value = self->lowest[area[next]];
        for (int k = 0; k < LK_NEAREST_NEIGHBOURS; k++) {
            const int row = area[next] / self->shape.cols + self->step * lk_neighbours[k].rows;
            const int col = area[next] % self->shape.cols + self->step * lk_neighbours[k].cols;
            const int i = row * self->shape.cols + col;
            if (!is_inside(self, row, col) || seen[i] || !lk_is_finite(self->mean[i]))
                continue;
            if (is_constant(self, i)) {
                seen[i] = true;
                area[count++] = i;
                continue;
            }
            const float gap = fmaxf(self->lowest[i] - value, value - self->highest[i]);
            edges++;
            hard_edges += gap > limits.edge_sigmas * self->scatter[tile_of(self, row, col)];
        }
    }
    return count >= MIN_AREA_PIXELS && hard_edges > limits.hard_share * edges ? count : 0;
}

/* Records the area, and removes it from the sample so that its edge is not taken for hot pixels. */
static bool keep_area(lk_defects *self, const int *area, int count)
{
    if (!self->constants && !(self->constants = lk_missing_plane_new(self->shape)))
        return false;
    for (const int *i = area; i < area + count; i++) {
        self->constants[*i] = self->lowest[*i];
        self->mean[*i] = self->lowest[*i] = self->highest[*i] = NAN;
    }
    return true;
}

/* `area` must be able to hold every pixel's index. */
static bool find_areas(lk_defects *self, int *area)
{
    bool *seen = calloc(pixels_of(self), sizeof *seen), ok = seen != NULL;
    for (int i = 0; ok && i < pixels_of(self); i++) {
        if (!is_constant(self, i) || seen[i])
            continue;
        area[0] = i;
        const int count = trace_hard_area(self, area, seen);
        ok = count == 0 || keep_area(self, area, count);
    }
    free(seen);
    return ok;
}

/* A few finite values, in rising order. */
typedef struct sorted {
    int count;
    float values[LK_NEIGHBOURS];
} sorted;

static void insert(sorted *self, float value)
{
    if (!lk_is_finite(value))
        return;
    int at = self->count++;
    for (; at > 0 && self->values[at - 1] > value; at--)
        self->values[at] = self->values[at - 1];
    self->values[at] = value;
}

static float median_of(const sorted *self)
{
    const int count = self->count;
    return count ? (self->values[(count - 1) / 2] + self->values[count / 2]) / 2 : NAN;
}

/* Returns how far a pixel lies above each of its neighbours, or below if `sign` is -1. */
static sorted excesses_of(const lk_defects *self, const float *plane, int row, int col, float sign)
{
    sorted excesses = {0};
    const float own = pixel_at(self, plane, row, col);
    for (int k = 0; k < LK_NEIGHBOURS; k++)
        insert(&excesses, sign * (own - neighbour(self, plane, row, col, k)));
    return excesses;
}

/*
 * Returns how far the four adjacent pixels lie above the pixels of their own colour that flank
 * them. Without a Bayer pattern, those are the diagonal neighbours. Even an undersampled star has
 * this halo.
 */
static float halo_of(const lk_defects *self, int row, int col)
{
    sorted heights = {0};
    for (int k = 0; k < LK_NEAREST_NEIGHBOURS; k++) {
        const int y = row + lk_neighbours[k].rows, x = col + lk_neighbours[k].cols;
        const int down = self->step * lk_neighbours[k].cols,
                  across = self->step * lk_neighbours[k].rows;
        const float flanks = pixel_at(self, self->mean, y + down, x + across) +
                             pixel_at(self, self->mean, y - down, x - across);
        insert(&heights, pixel_at(self, self->mean, y, x) - flanks / 2);
    }
    return heights.count ? median_of(&heights) : 0;
}

static bool differs_from_neighbours(const lk_defects *self, int row, int col, float scatter,
                                    float sign)
{
    const sorted excesses = excesses_of(self, self->mean, row, col, sign);
    /* Two defects may be adjacent, so with all neighbours present the lowest excess is ignored. */
    const float min_excess = excesses.values[excesses.count == LK_NEIGHBOURS],
                excess = median_of(&excesses);
    if (excesses.count < MIN_NEIGHBOURS || min_excess <= limits.spike_sigmas * scatter ||
        min_excess < limits.even_share * excess)
        return false;
    const sorted lasting =
        excesses_of(self, sign > 0 ? self->lowest : self->highest, row, col, sign);
    const float margin = limits.halo_sigmas * scatter;
    /* In a still scene a defect leaves no trail, so an uncertain case is taken for a star. */
    const bool moves = fmax(self->max_shift.rows - self->min_shift.rows,
                            self->max_shift.cols - self->min_shift.cols) >= limits.moving_pixels;
    return median_of(&lasting) > limits.lasting_share * excess &&
           sign * halo_of(self, row, col) <
               (moves ? limits.moving_halo * excess + margin : limits.still_halo * excess - margin);
}

/* The pixel beside a star's peak stands out too, so any more extreme neighbour must be a defect. */
static bool is_spike(const lk_defects *self, int row, int col, float scatter, float sign)
{
    if (!differs_from_neighbours(self, row, col, scatter, sign))
        return false;
    const float own = pixel_at(self, self->mean, row, col);
    for (int k = 0; k < LK_NEIGHBOURS; k++)
        if (sign * (neighbour(self, self->mean, row, col, k) - own) > 0)
            return differs_from_neighbours(self, row + self->step * lk_neighbours[k].rows,
                                           col + self->step * lk_neighbours[k].cols, scatter, sign);
    return true;
}

/* `spikes` must be able to hold every pixel's index. */
static void find_spikes(lk_defects *self)
{
    const int cols = self->shape.cols, step = self->step;
    for (int row = 0; row < self->shape.rows; row++) {
        const float *line = self->mean + (size_t)row * cols;
        for (int col = 0; col < cols; col++) {
            /* This rejects most pixels quickly: a spike stands out from the left or the right. */
            const float left = col >= step ? line[col] - line[col - step] : NAN;
            const float right = col + step < cols ? line[col] - line[col + step] : NAN;
            const float scatter = self->scatter[tile_of(self, row, col)];
            const float min_excess = limits.spike_sigmas * scatter;
            if (fabsf(left) <= min_excess && fabsf(right) <= min_excess)
                continue;
            if (is_spike(self, row, col, scatter, 1) || is_spike(self, row, col, scatter, -1))
                self->spikes[self->spike_count++] = row * cols + col;
        }
    }
}

bool lk_defects_find(lk_defects *self, lk_error *error)
{
    const int pixels = pixels_of(self);
    if (self->frames > 1) {
        for (int i = 0; i < pixels; i++)
            self->mean[i] /= (float)self->frames;
        for (int top = 0; top < self->shape.rows; top += TILE_SIDE)
            for (int left = 0; left < self->shape.cols; left += TILE_SIDE)
                measure_scatter(self, top, left);
        self->spikes = malloc(pixels * sizeof *self->spikes);
        if (!self->spikes || !find_areas(self, self->spikes))
            return lk_fail_memory(error);
        find_spikes(self);
        int *fitted = realloc(self->spikes, (self->spike_count + 1) * sizeof *fitted);
        self->spikes = fitted ? fitted : self->spikes;
    }
    free(self->mean);
    self->mean = self->lowest = self->highest = self->scatter = NULL;
    return true;
}

void lk_defects_repair(const lk_defects *self, float *frame)
{
    const int pixels = self->constants ? pixels_of(self) : 0, cols = self->shape.cols;
    const float *constants = self->constants;
#pragma omp simd
    for (int i = 0; i < pixels; i++) /* A frame outside the sample may have light there. */
        frame[i] = frame[i] == constants[i] ? NAN : frame[i];

    /* No spike may be repaired with another's value. */
    for (int k = 0; k < self->spike_count; k++)
        frame[self->spikes[k]] = NAN;
    for (int k = 0; k < self->spike_count; k++) {
        const int i = self->spikes[k];
        frame[i] = mean_of_nearest(self, frame, i / cols, i % cols);
    }
}

void lk_defects_restore_areas(const lk_defects *self, float *image)
{
    lk_fill_missing(image, self->constants, self->shape);
}
