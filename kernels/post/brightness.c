/* Frames are compared by the means of square cells, which lie on the same part of the scene. */
#include "kernels/post/brightness.h"

#include <stdlib.h>

enum {
    USUAL_CELL_PIXELS = 16, /* a side; seeing moves little light from one such cell to the next */
    LEAST_CELLS_ACROSS = 8, /* of a small frame, whose cells are smaller */
    LEAST_CELL_PIXELS = 4,
    MOST_CELLS = 4096, /* or so; a large frame has larger ones */
    TRIMMING_ROUNDS = 4,
    LEAST_SAMPLE_FRAMES = 4, /* for a line and the scatter about it */
    LEAST_SKY_CELLS = 3,
};

static const struct {
    double bright_share;    /* of the cells: the brightest, more than a flare covers */
    double present_share;   /* of a cell's pixels, or it is missing */
    double dark_share;      /* of the cells: the darkest, which may be sky */
    double sky_deviations;  /* of a cell's noise, within which sky is flat */
    double sky_roughness;   /* or else, as a share of the light of a target that fills the frame */
    double target_contrast; /* over the sky's roughness; without a target there is no sky */
    double halo_share;      /* of the brightest cell's light, down to which a cell is lit */
    double outlier_ratio;   /* to the usual residual, beyond which a cell holds a flare or a limb */
    double sure_deviations; /* of its error, by which a figure must differ from the default */
    double cloud_share; /* of the scene's range, beyond which a change of level is not seeing's */
    double most_gain;   /* and its inverse is the least */
} limits = {0.25, 0.75, 0.1, 6, 0.02, 20, 0.005, 4, 3, 0.25, 20};

/* For frames that are not counts of light, such as velocities: it leaves every gain at 1. */
static const double no_bias = -1e100;

typedef struct cell {
    double reference, frame; /* NaN if missing */
    bool is_sky, is_used;
} cell;

typedef struct weighted {
    double value, weight;
} weighted;

/* The sums for a straight line through points. */
typedef struct line {
    double count, x, y, xx, xy, yy;
} line;

struct lk_photometer {
    lk_shape shape, cell, grid;
    int count;             /* of cells */
    double noise, darkest; /* of a cell of the reference */
    double dark, bright;   /* the levels beyond which those shares of the cells lie */
    bool has_sky;
    double bias; /* the level of no light, for a frame that shares no sky with the reference */
    line sample; /* its frames' contrast against their level, each beside the reference's */
    double sample_levels; /* the sum of the reference's levels in those comparisons */
    weighted *scratch;
    cell cells[];
};

static void line_add(line *self, double x, double y)
{
    *self = (line){self->count + 1,  self->x + x,      self->y + y,
                   self->xx + x * x, self->xy + x * y, self->yy + y * y};
}

static double line_slope(const line *self)
{
    return (self->xy - self->x * self->y / self->count) /
           (self->xx - self->x * self->x / self->count);
}

static double line_slope_error(const line *self)
{
    const double xx = self->xx - self->x * self->x / self->count;
    const double yy = self->yy - self->y * self->y / self->count;
    return sqrt(fmax(yy / xx - pow(line_slope(self), 2), 0) / (self->count - 2));
}

static int by_value(const void *left, const void *right)
{
    const double a = ((const weighted *)left)->value, b = ((const weighted *)right)->value;
    return (a > b) - (a < b);
}

/* Appends to the scratch list, which has `count` items, unless the value is missing. */
static void list_value(lk_photometer *self, int *count, double value, double weight)
{
    if (isfinite(value) && weight > 0)
        self->scratch[(*count)++] = (weighted){value, weight};
}

/* The value of the scratch list below which that share of the weight lies. NaN if it is empty. */
static double quantile(lk_photometer *self, int count, double share)
{
    weighted *items = self->scratch;
    double left = 0;
    qsort(items, count, sizeof *items, by_value);
    for (int i = 0; i < count; i++)
        left += share * items[i].weight;
    for (int i = 0; i < count; i++)
        if ((left -= items[i].weight) <= 0 || i == count - 1)
            return items[i].value;
    return NAN;
}

/* The first pixel of a cell that is moved by `shift`, or NULL if it then leaves the frame. */
static const float *cell_start(const lk_photometer *self, const float *frame, int k, lk_shift shift)
{
    const int top = k / self->grid.cols * self->cell.rows + (int)lround(shift.rows);
    const int left = k % self->grid.cols * self->cell.cols + (int)lround(shift.cols);
    const bool is_inside = top >= 0 && top + self->cell.rows <= self->shape.rows && left >= 0 &&
                           left + self->cell.cols <= self->shape.cols;
    return is_inside ? frame + (size_t)top * self->shape.cols + left : NULL;
}

static double cell_mean(const lk_photometer *self, const float *start)
{
    double sum = 0;
    int count = 0;
    for (int y = 0; start && y < self->cell.rows; y++) {
        const float *row = start + (size_t)y * self->shape.cols;
#pragma omp simd reduction(+ : sum, count)
        for (int x = 0; x < self->cell.cols; x++) {
            const float present = lk_is_finite(row[x]) ? row[x] : 0;
            sum += present;
            count += lk_is_finite(row[x]);
        }
    }
    return count >= limits.present_share * self->cell.rows * self->cell.cols ? sum / count : NAN;
}

/* The deviation of a cell's mean, from the differences between its neighbouring pixels. */
static double cell_noise(const lk_photometer *self, const float *start)
{
    double squares = 0, count = 0;
    for (int y = 0; y < self->cell.rows; y++) {
        const float *row = start + (size_t)y * self->shape.cols;
        for (int x = 1; x < self->cell.cols; x++) {
            const double step = (double)row[x] - row[x - 1];
            squares += isfinite(step) ? step * step / 2 : 0;
            count += isfinite(step);
        }
    }
    return sqrt(squares / fmax(count, 1) / (self->cell.rows * self->cell.cols));
}

static double reference_at(const lk_photometer *self, int row, int col)
{
    const bool is_inside = row >= 0 && row < self->grid.rows && col >= 0 && col < self->grid.cols;
    return is_inside ? self->cells[row * self->grid.cols + col].reference : NAN;
}

/* The usual detail among the cells up to that level, in a figure that gradients and stripes lack.
 */
static double roughness_up_to(lk_photometer *self, double level)
{
    int count = 0;
    for (int k = 0; k < self->count; k++) {
        const int row = k / self->grid.cols, col = k % self->grid.cols;
        const int other_row = row ? row - 1 : 1, other_col = col ? col - 1 : 1;
        const double twist = self->cells[k].reference - reference_at(self, row, other_col) -
                             reference_at(self, other_row, col) +
                             reference_at(self, other_row, other_col);
        list_value(self, &count, fabs(twist), self->cells[k].reference <= level);
    }
    return quantile(self, count, 0.5);
}

static bool is_beside_light(const lk_photometer *self, int k, double lit_level)
{
    for (int i = 0; i < 9; i++)
        if (reference_at(self, k / self->grid.cols + i / 3 - 1, k % self->grid.cols + i % 3 - 1) >
            lit_level)
            return true;
    return false;
}

/* Sky is dark and has no detail. That is what tells a star on it from a flare in a lit field. */
static void find_sky(lk_photometer *self, const float *reference)
{
    int count = 0;
    for (int k = 0; k < self->count; k++)
        list_value(self, &count, self->cells[k].reference, 1);
    self->darkest = quantile(self, count, 0);
    const double dark = self->dark = quantile(self, count, limits.dark_share);
    self->bright = quantile(self, count, 1 - limits.bright_share);
    const double wide_light = self->bright - dark;
    const double peak_light = quantile(self, count, 1) - dark;

    count = 0;
    for (int k = 0; k < self->count; k++)
        if (self->cells[k].reference <= dark)
            list_value(self, &count,
                       cell_noise(self, cell_start(self, reference, k, (lk_shift){0})), 1);
    self->noise = quantile(self, count, 0.5);
    const double flat = limits.sky_deviations * self->noise;
    const double roughness = roughness_up_to(self, dark);
    self->has_sky = roughness <= fmax(flat, limits.sky_roughness * wide_light) &&
                    peak_light > limits.target_contrast * fmax(roughness, self->noise);
    self->bias = self->has_sky ? dark : self->darkest > 0 ? 0 : no_bias;

    const double lit_level = dark + fmax(flat, limits.halo_share * peak_light);
    for (int k = 0; self->has_sky && k < self->count; k++)
        self->cells[k].is_sky =
            self->cells[k].reference <= dark || !is_beside_light(self, k, lit_level);
}

lk_photometer *lk_photometer_new(const float *reference, lk_shape shape)
{
    const int small =
        LK_MAX(LK_MIN(shape.rows, shape.cols) / LEAST_CELLS_ACROSS, LEAST_CELL_PIXELS);
    const int large = (int)sqrt((double)shape.rows * shape.cols / MOST_CELLS);
    const int side = LK_MAX(LK_MIN(small, USUAL_CELL_PIXELS), large);
    const lk_shape size = {LK_MIN(side, shape.rows), LK_MIN(side, shape.cols)};
    const lk_shape grid = {shape.rows / size.rows, shape.cols / size.cols};
    const int count = grid.rows * grid.cols;
    lk_photometer *self = calloc(1, sizeof *self + count * (sizeof(cell) + sizeof(weighted)));
    if (!self)
        return NULL;
    *self = (lk_photometer){shape, size, grid, count, .scratch = (weighted *)&self->cells[count]};
    for (int k = 0; k < count; k++)
        self->cells[k].reference = cell_mean(self, cell_start(self, reference, k, (lk_shift){0}));
    find_sky(self, reference);
    return self;
}

void lk_photometer_free(lk_photometer *self)
{
    free(self);
}

/* The lit cells of a frame beside those of the reference. */
typedef struct comparison {
    bool shares_sky;
    double base, base_change; /* the reference's level of no light; the frame's less that */
    double count, level,
        change; /* of the cells used: the reference's mean; the frame's less that */
    double gain;
} comparison;

static void compare_sky(lk_photometer *self, comparison *result)
{
    const cell *end = self->cells + self->count;
    int count = 0;
    for (const cell *at = self->cells; at < end; at++)
        list_value(self, &count, at->frame - at->reference, at->is_sky);
    result->shares_sky = count >= LEAST_SKY_CELLS;
    if (!result->shares_sky)
        return;
    result->base_change = quantile(self, count, 0.5);
    count = 0;
    for (const cell *at = self->cells; at < end; at++)
        list_value(self, &count, at->reference, at->is_sky && isfinite(at->frame));
    result->base = quantile(self, count, 0.5);
}

static void compare_flux(const lk_photometer *self, comparison *result)
{
    double count = 0, levels = 0, changes = 0;
    for (const cell *at = self->cells; at < self->cells + self->count; at++) {
        if (at->is_used) {
            count++;
            levels += at->reference;
            changes += at->frame - at->reference;
        }
    }
    result->count = count;
    result->level = levels / count;
    result->change = changes / count;
    result->gain = 1 + (result->change - result->base_change) / (result->level - result->base);
}

static double residual_of(const cell *self, const comparison *result)
{
    const double expected = result->change + (result->gain - 1) * (self->reference - result->level);
    return self->is_sky ? NAN : fabs(self->frame - self->reference - expected);
}

/*
 * Leaves out the cells that stray far more than those which hold most of the light: a flare, or a
 * limb. Of a star none is left out, since its core strays the most, and so its whole flux counts.
 */
static void trim(lk_photometer *self, const comparison *result)
{
    cell *end = self->cells + self->count;
    const double ceiling = self->has_sky ? INFINITY : self->bright;
    int count = 0;
    for (const cell *at = self->cells; at < end; at++) {
        const double level = fmin(at->reference, at->frame - result->base_change);
        list_value(self, &count, residual_of(at, result), fmin(level, ceiling) - result->base);
    }
    const double most = limits.outlier_ratio * quantile(self, count, 0.5);
    for (cell *at = self->cells; count > 0 && at < end; at++)
        at->is_used = residual_of(at, result) <= most;
}

static comparison compare(lk_photometer *self, const float *frame, lk_shift shift)
{
    for (int k = 0; k < self->count; k++) {
        cell *at = &self->cells[k];
        at->frame = cell_mean(self, cell_start(self, frame, k, shift));
        at->is_used = !at->is_sky && isfinite(at->frame - at->reference);
    }
    comparison result = {.base = self->bias};
    compare_sky(self, &result);
    compare_flux(self, &result);
    for (int round = 0; round < TRIMMING_ROUNDS; round++) {
        trim(self, &result);
        compare_flux(self, &result);
    }
    return result;
}

bool lk_photometer_wants_sample(const lk_photometer *self, int frames)
{
    return !self->has_sky && frames >= LEAST_SAMPLE_FRAMES;
}

void lk_photometer_sample(lk_photometer *self, const float *frame, lk_shift shift)
{
    cell *end = self->cells + self->count;
    comparison result = compare(self, frame, shift);
    /* Dark cells hold no flare. If they stray it is for a wrong bias, which they show best. */
    for (cell *at = self->cells; at < end; at++)
        at->is_used |= at->reference < result.level && at->frame < result.level + result.change;
    compare_flux(self, &result);

    line cells = {0};
    for (const cell *at = self->cells; at < end; at++)
        if (at->is_used)
            line_add(&cells, at->reference - result.level, at->frame - result.level);
    if (isfinite(line_slope(&cells))) {
        line_add(&self->sample, result.change, line_slope(&cells));
        self->sample_levels += result.level;
    }
}

/*
 * Cloud dims the contrast with the light, so the bias is the level at which none would be left.
 * Seeing changes the contrast too, but in no relation to the level: it only makes this less sure.
 */
static double bias_from_sample(const lk_photometer *self)
{
    const line *sample = &self->sample;
    const double slope = line_slope(sample), level = self->sample_levels / sample->count;
    const double contrast = (sample->y - slope * sample->x) / sample->count; /* at that level */
    const double doubt = limits.sure_deviations * line_slope_error(sample);
    const double spread = sqrt(sample->xx / sample->count - pow(sample->x / sample->count, 2));
    const bool is_sure = sample->count >= LEAST_SAMPLE_FRAMES &&
                         spread > limits.cloud_share * (self->bright - self->dark) &&
                         slope > doubt && contrast > 0 &&
                         fabs(slope - contrast / (level - self->bias)) > doubt;
    if (!is_sure)
        return self->bias;
    /* The darkest cell bounds it, and may well be a scrap of sky. */
    return contrast / (level - self->darkest) < slope + doubt ? self->darkest
                                                              : level - contrast / slope;
}

float lk_photometer_black(const lk_photometer *self)
{
    return self->bias == no_bias ? NAN : (float)self->bias;
}

lk_brightness lk_photometer_measure(lk_photometer *self, const float *frame, lk_shift shift)
{
    self->bias = bias_from_sample(self);
    self->sample = (line){0};
    const comparison result = compare(self, frame, shift);

    /* A change that noise could have made is none, and one far beyond that counts in full. */
    const double light = result.level - result.base;
    const double doubt = limits.sure_deviations * self->noise * sqrt(2 / result.count) / light;
    const double change = result.gain - 1;
    double gain = light > 0 && fabs(change) > doubt ? 1 + change - doubt * doubt / change : 1;
    gain = fmin(fmax(gain, 1 / limits.most_gain), limits.most_gain);

    if (result.shares_sky)
        return (lk_brightness){gain, result.base_change + (1 - gain) * result.base};
    return (lk_brightness){gain, result.count > 0 ? result.change + (1 - gain) * result.level : 0};
}
