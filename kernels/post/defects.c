#include "kernels/post/defects.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/median.h"

enum {
    TILE_SIDE = 48,        /* pixels that share one figure for the scatter */
    TILE_STRIDE = 3,       /* between those that it is taken from; odd, to meet every colour */
    LEAST_AREA_PIXELS = 3, /* fewer are mended as hot or dead ones */
    NEAREST = 4,
    RING = 8,
    LEAST_NEIGHBOURS = 5, /* as at a frame's edge; in a corner, any slope would pass for a defect */
};

static const struct {
    float deviations_per_median; /* of the magnitude of normal noise */
    float spike_deviations;      /* of a defect beyond its neighbours, which noise does not reach */
    float even_share;     /* of its usual excess, which it has on every side, unlike a slope */
    float lasting_share;  /* of that excess, which every frame must show, even under cloud */
    double moving_pixels; /* of motion, after which no narrow star stays on one pixel */
    float moving_skirt, still_skirt; /* see skirt_of; as shares of the excess */
    float skirt_deviations;          /* that noise may add to a skirt, or take from it */
    float edge_deviations;           /* of the step at a hard edge */
    double hard_share;               /* of an area's edge; that of a clipped sky has next to none */
} limits = {1.4826F, 5, 0.5F, 0.4F, 2, 0.1F, 0.03F, 2, 6, 1.0 / 3};

/* The nearest four first. */
static const struct {
    int rows, cols;
} around[RING] = {{-1, 0}, {1, 0}, {0, -1}, {0, 1}, {-1, -1}, {-1, 1}, {1, -1}, {1, 1}};

struct lk_defects {
    lk_shape shape;
    int step; /* between pixels of one colour */

    /* Of the sample, until the defects are found. */
    int frames;
    lk_shift least, most;
    float *mean, *lowest, *highest; /* at first, the mean is a sum */
    float *scatter; /* by tile: the deviation of a pixel of the mean from its neighbours */

    int *spikes; /* the hot and dead pixels */
    int spike_count;
    float *constants; /* the constant areas' values, and NaN elsewhere; NULL if there are none */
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
        self->least = self->most = shift;
        memcpy(lowest, frame, pixels * sizeof *frame);
        memcpy(highest, frame, pixels * sizeof *frame);
    }
    self->least =
        (lk_shift){fmin(self->least.rows, shift.rows), fmin(self->least.cols, shift.cols)};
    self->most = (lk_shift){fmax(self->most.rows, shift.rows), fmax(self->most.cols, shift.cols)};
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

/* Neighbour `k` of the same colour. */
static float neighbour(const lk_defects *self, const float *plane, int row, int col, int k)
{
    return pixel_at(self, plane, row + self->step * around[k].rows,
                    col + self->step * around[k].cols);
}

/* NaN if all four are missing. */
static float mean_of_nearest(const lk_defects *self, const float *plane, int row, int col)
{
    float sum = 0, count = 0;
    for (int k = 0; k < NEAREST; k++) {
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
        count ? limits.deviations_per_median * lk_median_magnitude(residuals, count) : 0;
}

/*
 * Lists the constant pixels that are joined to `area[0]`, and marks them `seen`. Returns how many
 * they are if their edge is hard: the pixels beyond it keep well away from their value in every
 * frame. Around a sky that is clipped at black, or a saturated star, they come and go. Then, 0.
 */
static int trace_hard_area(const lk_defects *self, int *area, bool *seen)
{
    int count = 1, edges = 0, hard_edges = 0;
    seen[area[0]] = true;
    for (int next = 0; next < count; next++) {
        const float value = self->lowest[area[next]];
        for (int k = 0; k < NEAREST; k++) {
            const int row = area[next] / self->shape.cols + self->step * around[k].rows;
            const int col = area[next] % self->shape.cols + self->step * around[k].cols;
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
            hard_edges += gap > limits.edge_deviations * self->scatter[tile_of(self, row, col)];
        }
    }
    return count >= LEAST_AREA_PIXELS && hard_edges > limits.hard_share * edges ? count : 0;
}

/* Also takes the area out of the sample, so that its edge is not taken for hot pixels. */
static bool keep_area(lk_defects *self, const int *area, int count)
{
    if (!self->constants) {
        if (!(self->constants = malloc(pixels_of(self) * sizeof *self->constants)))
            return false;
        for (int i = 0; i < pixels_of(self); i++)
            self->constants[i] = NAN;
    }
    for (const int *i = area; i < area + count; i++) {
        self->constants[*i] = self->lowest[*i];
        self->mean[*i] = self->lowest[*i] = self->highest[*i] = NAN;
    }
    return true;
}

/* `area` has room for every pixel. */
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
    float values[RING];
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

/* How far a pixel lies above each of its neighbours; with a `sign` of -1, below. */
static sorted excesses_of(const lk_defects *self, const float *plane, int row, int col, float sign)
{
    sorted excesses = {0};
    const float own = pixel_at(self, plane, row, col);
    for (int k = 0; k < RING; k++)
        insert(&excesses, sign * (own - neighbour(self, plane, row, col, k)));
    return excesses;
}

/*
 * How far the four pixels that touch this one stand above those of their own colour that flank
 * them: without a mosaic, its diagonal neighbours. Even an undersampled star spills light there.
 */
static float skirt_of(const lk_defects *self, int row, int col)
{
    sorted heights = {0};
    for (int k = 0; k < NEAREST; k++) {
        const int y = row + around[k].rows, x = col + around[k].cols;
        const int down = self->step * around[k].cols, across = self->step * around[k].rows;
        const float flanks = pixel_at(self, self->mean, y + down, x + across) +
                             pixel_at(self, self->mean, y - down, x - across);
        insert(&heights, pixel_at(self, self->mean, y, x) - flanks / 2);
    }
    return heights.count ? median_of(&heights) : 0;
}

static bool stands_out(const lk_defects *self, int row, int col, float scatter, float sign)
{
    const sorted excesses = excesses_of(self, self->mean, row, col, sign);
    /* Two defects may lie side by side, so in a whole ring the least excess is passed over. */
    const float least = excesses.values[excesses.count == RING], excess = median_of(&excesses);
    if (excesses.count < LEAST_NEIGHBOURS || least <= limits.spike_deviations * scatter ||
        least < limits.even_share * excess)
        return false;
    const sorted lasting =
        excesses_of(self, sign > 0 ? self->lowest : self->highest, row, col, sign);
    const float doubt = limits.skirt_deviations * scatter;
    /* In a still scene a defect leaves no trail, so there a star has the benefit of the doubt. */
    const bool moves = fmax(self->most.rows - self->least.rows,
                            self->most.cols - self->least.cols) >= limits.moving_pixels;
    return median_of(&lasting) > limits.lasting_share * excess &&
           sign * skirt_of(self, row, col) <
               (moves ? limits.moving_skirt * excess + doubt : limits.still_skirt * excess - doubt);
}

/* The pixel beside a star's peak stands out too, so a neighbour that outdoes it must be a defect.
 */
static bool is_spike(const lk_defects *self, int row, int col, float scatter, float sign)
{
    if (!stands_out(self, row, col, scatter, sign))
        return false;
    const float own = pixel_at(self, self->mean, row, col);
    for (int k = 0; k < RING; k++)
        if (sign * (neighbour(self, self->mean, row, col, k) - own) > 0)
            return stands_out(self, row + self->step * around[k].rows,
                              col + self->step * around[k].cols, scatter, sign);
    return true;
}

/* `spikes` has room for every pixel. */
static void find_spikes(lk_defects *self)
{
    const int cols = self->shape.cols, step = self->step;
    for (int row = 0; row < self->shape.rows; row++) {
        const float *line = self->mean + (size_t)row * cols;
        for (int col = 0; col < cols; col++) {
            /* A quick way out for most: a spike stands out from one side or the other. */
            const float left = col >= step ? line[col] - line[col - step] : NAN;
            const float right = col + step < cols ? line[col] - line[col + step] : NAN;
            const float scatter = self->scatter[tile_of(self, row, col)];
            const float least = limits.spike_deviations * scatter;
            if (fabsf(left) <= least && fabsf(right) <= least)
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
    for (int i = 0; i < pixels; i++) /* a frame outside the sample may have light there */
        frame[i] = frame[i] == constants[i] ? NAN : frame[i];

    for (int k = 0; k < self->spike_count; k++) /* so that none is mended with another's value */
        frame[self->spikes[k]] = NAN;
    for (int k = 0; k < self->spike_count; k++) {
        const int i = self->spikes[k];
        frame[i] = mean_of_nearest(self, frame, i / cols, i % cols);
    }
}

void lk_defects_restore_areas(const lk_defects *self, float *image)
{
    for (int i = 0; self->constants && i < pixels_of(self); i++)
        if (!lk_is_finite(image[i]))
            image[i] = self->constants[i];
}
