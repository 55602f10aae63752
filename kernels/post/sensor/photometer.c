/* Frames are compared by the means of square cells, which lie on the same part of the scene. */
#include "kernels/post/sensor/photometer.h"

#include <stdlib.h>
#include <string.h>

enum {
    CELL_SIDE = 16,       /* Seeing moves little light between cells of this many pixels a side. */
    MIN_CELLS_ACROSS = 8, /* A small frame has smaller cells, to get this many. */
    MIN_CELL_SIDE = 4,
    MAX_CELLS = 1024, /* A large frame has larger cells, to get about this many. */
    TRIMMING_ROUNDS = 4,
    MIN_SAMPLE_FRAMES = 4, /* So many give a line and the scatter about it. */
    MIN_SKY_CELLS = 3,
};

static const struct {
    double bright_share;    /* This share of the cells is bright: more than a flare covers. */
    double present_share;   /* A cell with a smaller share of its pixels present is missing. */
    double dark_share;      /* This share of the cells is dark, and may be sky. */
    double sky_sigmas;      /* Sky is flat to within this many sigmas of a cell's noise, */
    double sky_roughness;   /* or to within this share of the light of a frame-filling target. */
    double target_contrast; /* Sky needs a target of this many times its roughness. */
    double halo_share;      /* A cell with this share of the brightest cell's light is lit. */
    double outlier_ratio;   /* A cell with this many median residuals holds a flare or a limb. */
    double certain_errors;  /* A figure must differ from its default by this many errors. */
    double cloud_share;     /* Seeing changes the level by less than this share of the range. */
    double max_gain;        /* Gains are held between this and its inverse. */
} limits = {
    .bright_share = 0.25,
    .present_share = 0.75,
    .dark_share = 0.1,
    .sky_sigmas = 6,
    .sky_roughness = 0.02,
    .target_contrast = 20,
    .halo_share = 0.005,
    .outlier_ratio = 4,
    .certain_errors = 3,
    .cloud_share = 0.25,
    .max_gain = 20,
};

/* This bias is for frames that are not counts of light, such as velocities. Every gain stays 1. */
static const double no_bias = -1e100;

typedef struct cell {
    double reference, frame; /* These are the cell's two means, or NaN if it is missing. */
    double noise;            /* This is the standard error of the reference's mean. */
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
    const lk_sensor_colour *colour;
    lk_shape cell, grid;
    int count;             /* This is the number of cells. */
    double noise, darkest; /* These are the noise and the lowest mean of the reference's cells. */
    double dark, bright;   /* These levels bound `limits.dark_share` and `limits.bright_share`. */
    bool has_sky;
    /* This is the level of no light, for a frame that shares no sky with the reference. */
    double bias;
    line sample; /* It fits the sample's contrast against level, relative to the reference. */
    double sample_levels; /* This sums the reference's levels in those comparisons. */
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

/* Appends to the scratch list, which has `count` items, unless the value is missing. */
static void append_value(lk_photometer *self, int *count, double value, double weight)
{
    if (isfinite(value) && weight > 0)
        self->scratch[(*count)++] = (weighted){value, weight};
}

/* Moves the items above `pivot`, or those below it, to the front. Returns their number. */
static int partition(weighted *items, int count, double pivot, bool takes_above)
{
    int taken = 0;
    for (int i = 0; i < count; i++) {
        const weighted item = items[i];
        items[i] = items[taken];
        items[taken] = item;
        taken += takes_above ? item.value > pivot : item.value < pivot;
    }
    return taken;
}

/* Returns the value below which `share` of the scratch list's weight lies. NaN if it is empty. */
static double quantile(lk_photometer *self, int count, double share)
{
    weighted *items = self->scratch;
    double wanted = 0, pivot = NAN;
    for (int i = 0; i < count; i++)
        wanted += share * items[i].weight;
    while (count > 0) {
        double below = 0, up_to = 0;
        pivot = items[count / 2].value;
#pragma omp simd reduction(+ : below, up_to)
        for (int i = 0; i < count; i++) {
            const double weight = items[i].weight;
            below += items[i].value < pivot ? weight : 0;
            up_to += items[i].value <= pivot ? weight : 0;
        }
        if (wanted > below && wanted <= up_to)
            break;
        count = partition(items, count, pivot, wanted > up_to);
        wanted -= wanted > up_to ? up_to : 0;
    }
    return pivot;
}

/* Sums the cells of `count` frames into the queue's `host_sums`, frame after frame. */
static void sum_cells(const lk_photometer *self, const lk_aligned_frame *frames, int count,
                      bool of_steps)
{
    lk_sensor_queue *queue = self->colour->queue;
    const lk_shape columns = {count * self->grid.rows, self->grid.cols * self->cell.cols};
    lk_frame_batch batch = {0};
    memcpy(batch.at, frames, count * sizeof *frames);
    LK_SENSOR_RUN(queue, lk_sum_frame_columns, columns, self->colour->reader, batch,
                  self->grid.rows, self->cell.rows, columns.cols, of_steps, queue->column_sums);
    lk_sensor_sum_cells(queue, columns, self->cell.cols);
}

/* Sets each cell's `frame` from the sums of frame `number`. A cell must lie wholly inside it. */
static void take_means(lk_photometer *self, const lk_aligned_frame *frames, int number)
{
    const lk_weighted_sum *sums = self->colour->queue->host_sums + (size_t)number * self->count;
    const lk_shape size = self->cell, shape = self->colour->shape;
    const lk_shape corners = {shape.rows - size.rows + 1, shape.cols - size.cols + 1};
    const double min_pixels = limits.present_share * (double)lk_pixel_count(size);
    for (int row = 0, k = 0; row < self->grid.rows; row++) {
        for (int col = 0; col < self->grid.cols; col++, k++) {
            const bool is_inside = lk_is_inside(corners, row * size.rows + frames[number].rows,
                                                col * size.cols + frames[number].cols);
            self->cells[k].frame =
                is_inside && sums[k].weight >= min_pixels ? sums[k].sum / sums[k].weight : NAN;
        }
    }
}

static double reference_at(const lk_photometer *self, int row, int col)
{
    const bool is_inside = row >= 0 && row < self->grid.rows && col >= 0 && col < self->grid.cols;
    return is_inside ? self->cells[row * self->grid.cols + col].reference : NAN;
}

/* Returns the median detail of the cells up to `level`, ignoring slopes and stripes. */
static double roughness_up_to(lk_photometer *self, double level)
{
    int count = 0;
    for (int k = 0; k < self->count; k++) {
        const int row = k / self->grid.cols, col = k % self->grid.cols;
        const int other_row = row ? row - 1 : 1, other_col = col ? col - 1 : 1;
        const double mixed_difference =
            self->cells[k].reference - reference_at(self, row, other_col) -
            reference_at(self, other_row, col) + reference_at(self, other_row, other_col);
        append_value(self, &count, fabs(mixed_difference), self->cells[k].reference <= level);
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
static void find_sky(lk_photometer *self)
{
    int count = 0;
    for (int k = 0; k < self->count; k++)
        append_value(self, &count, self->cells[k].reference, 1);
    self->darkest = quantile(self, count, 0);
    const double dark = self->dark = quantile(self, count, limits.dark_share);
    self->bright = quantile(self, count, 1 - limits.bright_share);
    const double wide_light = self->bright - dark;
    const double peak_light = quantile(self, count, 1) - dark;

    count = 0;
    for (int k = 0; k < self->count; k++)
        append_value(self, &count, self->cells[k].noise, self->cells[k].reference <= dark);
    self->noise = quantile(self, count, 0.5);
    const double flat = limits.sky_sigmas * self->noise;
    const double roughness = roughness_up_to(self, dark);
    self->has_sky = roughness <= fmax(flat, limits.sky_roughness * wide_light) &&
                    peak_light > limits.target_contrast * fmax(roughness, self->noise);
    self->bias = self->has_sky ? dark : self->darkest > 0 ? 0 : no_bias;

    const double lit_level = dark + fmax(flat, limits.halo_share * peak_light);
    for (int k = 0; k < self->count; k++)
        self->cells[k].is_sky = self->has_sky && (self->cells[k].reference <= dark ||
                                                  !is_beside_light(self, k, lit_level));
}

static lk_shape cell_size(lk_shape shape)
{
    const int small = LK_MAX(LK_MIN(shape.rows, shape.cols) / MIN_CELLS_ACROSS, MIN_CELL_SIDE);
    const int large = (int)sqrt((double)shape.rows * shape.cols / MAX_CELLS);
    const int side = LK_MAX(LK_MIN(small, CELL_SIDE), large);
    return (lk_shape){LK_MIN(side, shape.rows), LK_MIN(side, shape.cols)};
}

lk_shape lk_photometer_grid(lk_shape shape)
{
    return (lk_shape){shape.rows / cell_size(shape).rows, shape.cols / cell_size(shape).cols};
}

lk_photometer *lk_photometer_new(const lk_sensor_colour *colour, lk_error *error)
{
    const lk_shape grid = lk_photometer_grid(colour->shape);
    const int count = grid.rows * grid.cols;
    lk_photometer *self =
        lk_alloc_zeroed(sizeof *self + count * (sizeof(cell) + sizeof(weighted)), error);
    if (self)
        *self = (lk_photometer){colour, cell_size(colour->shape), grid, count,
                                .scratch = (weighted *)&self->cells[count]};
    return self;
}

void lk_photometer_update_reference(lk_photometer *self, const void *pixels)
{
    const lk_aligned_frame reference = {pixels, .gain = 1};
    sum_cells(self, &reference, 1, false);
    take_means(self, &reference, 0);
    for (int k = 0; k < self->count; k++)
        self->cells[k].reference = self->cells[k].frame;
}

void lk_photometer_begin(lk_photometer *self, const void *reference)
{
    const lk_weighted_sum *steps = self->colour->queue->host_sums;
    self->sample = (line){0};
    self->sample_levels = 0;
    for (int k = 0; k < self->count; k++)
        self->cells[k] = (cell){NAN, NAN, .noise = NAN};
    if (reference) {
        lk_photometer_update_reference(self, reference);
        sum_cells(self, &(lk_aligned_frame){reference, .gain = 1}, 1, true);
    }
    /* The mean step between pixels with normal noise is 2 / sqrt(pi) of its deviation. */
    for (int k = 0; reference && k < self->count; k++)
        self->cells[k].noise = steps[k].sum / fmax(steps[k].weight, 1) / M_2_SQRTPI /
                               sqrt((double)lk_pixel_count(self->cell));
    find_sky(self);
}

void lk_photometer_free(lk_photometer *self)
{
    free(self);
}

/* The lit cells of a frame, compared with those of the reference. */
typedef struct comparison {
    bool shares_sky;
    /* These are the reference's level of no light, and the frame's less that. */
    double base, base_change;
    double count;         /* This is the number of cells that are used. */
    double level, change; /* These are their mean in the reference, and the frame's less that. */
    double gain;
} comparison;

static void compare_sky(lk_photometer *self, comparison *result)
{
    const cell *end = self->cells + self->count;
    int count = 0;
    for (const cell *at = self->cells; at < end; at++)
        append_value(self, &count, at->frame - at->reference, at->is_sky);
    result->shares_sky = count >= MIN_SKY_CELLS;
    if (!result->shares_sky)
        return;
    result->base_change = quantile(self, count, 0.5);
    count = 0;
    for (const cell *at = self->cells; at < end; at++)
        append_value(self, &count, at->reference, at->is_sky && isfinite(at->frame));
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
 * Leaves out the cells whose residuals are far above those of the cells that hold most of the
 * light, as at a flare or a limb. A star's core has the largest residual, so all of a star's flux
 * counts. Returns whether that changes which cells are used.
 */
static bool trim(lk_photometer *self, const comparison *result)
{
    cell *end = self->cells + self->count;
    const double ceiling = self->has_sky ? INFINITY : self->bright;
    int count = 0;
    for (const cell *at = self->cells; at < end; at++) {
        const double level = LK_MIN(at->reference, at->frame - result->base_change);
        append_value(self, &count, residual_of(at, result), LK_MIN(level, ceiling) - result->base);
    }
    const double max_residual = limits.outlier_ratio * quantile(self, count, 0.5);
    bool has_changed = false;
    for (cell *at = self->cells; count > 0 && at < end; at++) {
        const bool is_used = residual_of(at, result) <= max_residual;
        has_changed |= is_used != at->is_used;
        at->is_used = is_used;
    }
    return has_changed;
}

/* The arguments are those of take_means. */
static comparison compare(lk_photometer *self, const lk_aligned_frame *frames, int number)
{
    take_means(self, frames, number);
    for (cell *at = self->cells; at < self->cells + self->count; at++)
        at->is_used = !at->is_sky && isfinite(at->frame - at->reference);
    comparison result = {.base = self->bias};
    compare_sky(self, &result);
    compare_flux(self, &result);
    for (int round = 0; round < TRIMMING_ROUNDS && trim(self, &result); round++)
        compare_flux(self, &result);
    return result;
}

bool lk_photometer_wants_sample(const lk_photometer *self, int frames)
{
    return !self->has_sky && frames >= MIN_SAMPLE_FRAMES;
}

void lk_photometer_sample(lk_photometer *self, lk_aligned_frame frame)
{
    cell *end = self->cells + self->count;
    sum_cells(self, &frame, 1, false);
    comparison result = compare(self, &frame, 0);
    /* Dark cells hold no flare. Their residuals come from a wrong bias, which they show best. */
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
    /* This is the contrast at `level`. */
    const double contrast = (sample->y - slope * sample->x) / sample->count;
    const double margin = limits.certain_errors * line_slope_error(sample);
    const double spread = sqrt(sample->xx / sample->count - pow(sample->x / sample->count, 2));
    const bool is_certain = sample->count >= MIN_SAMPLE_FRAMES &&
                            spread > limits.cloud_share * (self->bright - self->dark) &&
                            slope > margin && contrast > 0 &&
                            fabs(slope - contrast / (level - self->bias)) > margin;
    if (!is_certain)
        return self->bias;
    /* The darkest cell bounds it, and may well be a scrap of sky. */
    return contrast / (level - self->darkest) < slope + margin ? self->darkest
                                                               : level - contrast / slope;
}

float lk_photometer_bias(const lk_photometer *self)
{
    return self->bias == no_bias ? NAN : (float)self->bias;
}

static lk_brightness brightness_of(const lk_photometer *self, comparison result)
{
    /* A change that noise could have made is none, and one far beyond that counts in full. */
    const double light = result.level - result.base;
    const double margin = limits.certain_errors * self->noise * sqrt(2 / result.count) / light;
    const double change = result.gain - 1;
    double gain = light > 0 && fabs(change) > margin ? 1 + change - margin * margin / change : 1;
    gain = fmin(fmax(gain, 1 / limits.max_gain), limits.max_gain);

    if (result.shares_sky)
        return (lk_brightness){gain, result.base_change + (1 - gain) * result.base};
    return (lk_brightness){gain, result.count > 0 ? result.change + (1 - gain) * result.level : 0};
}

void lk_photometer_measure(lk_photometer *self, const lk_aligned_frame *frames, int count,
                           lk_brightness *brightness)
{
    self->bias = bias_from_sample(self);
    self->sample = (line){0};
    sum_cells(self, frames, count, false);
    for (int k = 0; k < count; k++)
        brightness[k] = brightness_of(self, compare(self, frames, k));
}
