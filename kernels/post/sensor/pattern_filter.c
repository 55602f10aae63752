/*
 * The estimate is taken apart into components, each of the shape of one kind of flaw. Seeing makes
 * the errors differ with both scale and place, so each component has its own map of their variance.
 */
#include "kernels/post/sensor/pattern_filter.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/post/sensor/planes.h"

enum {
    CELL_PIXELS = 4,  /* A square of this side shares one variance. */
    LINE_PIXELS = 65, /* Rows and columns are judged in runs this long. No box is longer. */
};

typedef struct component {
    lk_shape box;
    /*
     * A sparse component is the mean over the box, and is judged pixel by pixel. A dense one is
     * what that mean removes. It is too faint for that, and is judged by its mean power.
     */
    bool is_dense;
    float min_power; /* Less power than this many variances of the error is not kept. */
    int pool_cells;  /* The mean power is taken over a square of this many cells a side. */
} component;

/* Each is taken from what those before it left. */
static const component components[] = {
    {{1, 1}, false, 16, 9},           /* anything strong */
    {{LINE_PIXELS, 1}, false, 12, 9}, /* columns */
    {{1, LINE_PIXELS}, false, 12, 9}, /* rows */
    {{5, 5}, false, 14, 9},           /* dust */
    {{3, 3}, true, 1.5F, 9},          /* the pixels' own gains */
    {{7, 7}, true, 1.5F, 9},          /* mottle and fringes */
    {{13, 13}, true, 1.5F, 17},       /* coarser mottle and fringes */
};

enum { COMPONENTS = LK_LENGTH(components) };

static const struct {
    int variance_cells; /* A cell's variance is at least the mean over a square of this side. */
    float max_power;    /* A pixel adds at most this to a mean power, so a speck is not mottle. */
    float steepness;    /* The share kept rises this fast, so a certain flaw is kept whole. */
} limits = {.variance_cells = 5, .max_power = 9, .steepness = 1.75F};

struct lk_pattern_filter {
    lk_shape shape, grid;
    float *part; /* It holds the current component, by pixel. */
    /* These are the estimate's. A cosmic ray's is far above its cell's. */
    float *pixel_variances;
    float *variances;                  /* These are indexed by component, and then by cell. */
    float *precisions, *powers, *pool; /* These are the current component's, by cell. */
    float lines[2 * LK_MAX_SIDE];      /* It holds two rows, padded to whole cells. */
    lk_box_scratch scratch;
    double box_sums[LK_MAX_SIDE];
    float box_line[LK_MAX_SIDE + LINE_PIXELS];
    _Alignas(16) float planes[]; /* It holds everything that is indexed by pixel or cell. */
};

static size_t line_length(const lk_pattern_filter *self)
{
    return (size_t)self->grid.cols * CELL_PIXELS;
}

lk_pattern_filter *lk_pattern_filter_new(lk_shape shape)
{
    const lk_shape grid = {LK_CEIL_DIV(shape.rows, CELL_PIXELS),
                           LK_CEIL_DIV(shape.cols, CELL_PIXELS)};
    const size_t pixels = lk_pixel_count(shape), cells = lk_pixel_count(grid);
    lk_pattern_filter *self =
        calloc(1, sizeof *self + (2 * pixels + (COMPONENTS + 3) * cells) * sizeof(float));
    if (!self)
        return NULL;

    self->shape = shape;
    self->grid = grid;
    self->scratch = (lk_box_scratch){self->box_sums, self->box_line};
    self->part = self->planes;
    self->pixel_variances = self->part + pixels;
    self->variances = self->pixel_variances + pixels;
    self->precisions = self->variances + COMPONENTS * cells;
    self->powers = self->precisions + cells;
    self->pool = self->powers + cells;
    return self;
}

/* Writes a component of `plane` to `part`. A dense component is also removed from `plane`. */
static void extract_component(lk_pattern_filter *self, const component *kind, float *plane)
{
    float *part = self->part;
    const size_t pixels = lk_pixel_count(self->shape);
    if (lk_pixel_count(kind->box) == 1)
        memcpy(part, plane, pixels * sizeof *part);
    else
        lk_box_mean(part, plane, self->shape, kind->box, self->scratch);
    if (!kind->is_dense)
        return;
#pragma omp simd
    for (size_t i = 0; i < pixels; i++) {
        const float smooth = part[i];
        part[i] = plane[i] - smooth;
        plane[i] = smooth;
    }
}

/* Gives each pixel of a line the value of its cell, in that row of the grid. */
static void spread_cells(const lk_pattern_filter *self, const float *cells, int row, float *line)
{
    cells += (size_t)row * self->grid.cols;
    for (int cell = 0; cell < self->grid.cols; cell++)
        for (int x = 0; x < CELL_PIXELS; x++)
            line[cell * CELL_PIXELS + x] = cells[cell];
}

/* Adds to each cell the mean square of `part`, each square scaled and capped at `max_square`. */
static void add_squares(lk_pattern_filter *self, float *cells, const float *scales,
                        float max_square)
{
    const lk_shape shape = self->shape;
    float *scale = self->lines, *sums = scale + line_length(self);
    for (int row = 0; row < self->grid.rows; row++) {
        const int top = row * CELL_PIXELS, rows = LK_MIN(CELL_PIXELS, shape.rows - top);
        spread_cells(self, scales, row, scale);
        memset(sums, 0, line_length(self) * sizeof *sums);
        for (int y = top; y < top + rows; y++) {
            const float *part = self->part + (size_t)y * shape.cols;
#pragma omp simd
            for (int x = 0; x < shape.cols; x++) {
                const float square = part[x] * part[x] * scale[x];
                sums[x] += LK_MIN(square, max_square);
            }
        }
        for (int left = 0; left < shape.cols; left += CELL_PIXELS) {
            float sum = 0;
            for (int x = 0; x < CELL_PIXELS; x++)
                sum += sums[left + x];
            *cells++ += sum / (float)(rows * LK_MIN(CELL_PIXELS, shape.cols - left));
        }
    }
}

void lk_pattern_filter_clear_errors(lk_pattern_filter *self)
{
    memset(self->pixel_variances, 0, lk_pixel_count(self->shape) * sizeof *self->pixel_variances);
    memset(self->variances, 0, COMPONENTS * lk_pixel_count(self->grid) * sizeof *self->variances);
}

void lk_pattern_filter_add_error(lk_pattern_filter *self, float *error_sample)
{
    const size_t pixels = lk_pixel_count(self->shape), cells = lk_pixel_count(self->grid);
#pragma omp simd
    for (size_t i = 0; i < pixels; i++)
        self->pixel_variances[i] += error_sample[i] * error_sample[i];
    float *ones = self->precisions;
    for (size_t i = 0; i < cells; i++)
        ones[i] = 1;
    for (int k = 0; k < COMPONENTS; k++) {
        extract_component(self, &components[k], error_sample);
        add_squares(self, self->variances + k * cells, ones, INFINITY);
    }
}

static void pool_cells(lk_pattern_filter *self, const float *cells, int side)
{
    lk_box_mean(self->pool, cells, self->grid, (lk_shape){side, side}, self->scratch);
}

/* Sets each cell's precision, which is 1 over its variance, and leaves its mean power in `pool`. */
static void measure_power(lk_pattern_filter *self, const component *kind, const float *variances)
{
    pool_cells(self, variances, limits.variance_cells);
    for (size_t i = 0; i < lk_pixel_count(self->grid); i++) {
        const float precision = 1 / LK_MAX(variances[i], self->pool[i]);
        self->precisions[i] = lk_is_finite(precision) ? precision : 0;
        self->powers[i] = 0;
    }
    add_squares(self, self->powers, self->precisions, limits.max_power);
    pool_cells(self, self->powers, kind->pool_cells);
}

LK_INLINE float share_kept(float power, float min_power)
{
    const float share = limits.steepness * (1 - min_power / power);
    return power > min_power ? LK_MIN(share, 1) : 0;
}

/* What is not kept of a sparse component stays in the estimate, for the components after it. */
static void keep_component(lk_pattern_filter *self, const component *kind, float *estimate,
                           float *kept)
{
    const int cols = self->shape.cols;
    const float min_power = kind->min_power, box_pixels = (float)lk_pixel_count(kind->box);
    float *precisions = self->lines, *means = precisions + line_length(self);
    const float *part = self->part;
    for (int y = 0; y < self->shape.rows; y++, part += cols, estimate += cols, kept += cols) {
        if (y % CELL_PIXELS == 0) {
            spread_cells(self, self->precisions, y / CELL_PIXELS, precisions);
            spread_cells(self, self->pool, y / CELL_PIXELS, means);
        }
        if (kind->is_dense) {
#pragma omp simd
            for (int x = 0; x < cols; x++)
                kept[x] += part[x] * share_kept(means[x], min_power);
            continue;
        }
        const float *variances = self->pixel_variances + (size_t)y * cols;
#pragma omp simd
        for (int x = 0; x < cols; x++) { /* A flaw must stand out from any dense pattern too. */
            const float own = box_pixels / variances[x], cell = precisions[x], mean = means[x];
            const float power = part[x] * part[x] * LK_MIN(own, cell);
            const float flaw = part[x] * share_kept(power, min_power * LK_MAX(mean, 1));
            kept[x] += flaw;
            estimate[x] -= flaw;
        }
    }
}

bool lk_pattern_filter_apply(lk_pattern_filter *self, float *estimate, float *kept)
{
    const size_t pixels = lk_pixel_count(self->shape);
    memset(kept, 0, pixels * sizeof *kept);
    for (int k = 0; k < COMPONENTS; k++) {
        extract_component(self, &components[k], estimate);
        measure_power(self, &components[k], self->variances + k * lk_pixel_count(self->grid));
        keep_component(self, &components[k], estimate, kept);
    }
    bool any = false;
    for (size_t i = 0; i < pixels; i++) {
        kept[i] = lk_is_finite(kept[i]) ? kept[i] : 0; /* The sums of huge pixels overflow. */
        any |= kept[i] != 0;
    }
    return any;
}
