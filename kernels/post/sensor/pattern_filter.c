/*
 * The estimate is taken apart into components, each of the shape of one kind of flaw. Seeing makes
 * the errors differ with both scale and place, so each component has its own map of their variance.
 */
#include "kernels/post/sensor/pattern_filter.h"

enum {
    LINE_PIXELS = 65,    /* Rows and columns are judged in runs this long. */
    VARIANCE_CELLS = 5,  /* A cell's variance is at least the mean over a square of this side. */
    MAX_DIRECT_SIDE = 3, /* A larger square is quicker to average down and then across. */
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

/* The grids in `cells`. Each component has one of variances, which then become precisions. */
enum { COMPONENTS = LK_LENGTH(components), POWERS = COMPONENTS, POOLED, SPARE_GRID, GRIDS };

_Static_assert(GRIDS <= LK_FILTER_CELL * LK_FILTER_CELL, "the grids fit into one plane");

static lk_shape grid_shape(const lk_pattern_filter *self)
{
    return (lk_shape){self->shape.rows / LK_FILTER_CELL, self->shape.cols / LK_FILTER_CELL};
}

static float *grid_at(const lk_pattern_filter *self, int number)
{
    return self->cells + number * lk_pixel_count(grid_shape(self));
}

static void box_mean(lk_sensor_queue *queue, const float *plane, lk_shape shape, lk_shape box,
                     float *means, float *spare)
{
    if (LK_MIN(box.rows, box.cols) <= MAX_DIRECT_SIDE) {
        LK_SENSOR_RUN(queue, lk_box_mean, shape, plane, shape, box, means);
        return;
    }
    LK_SENSOR_RUN(queue, lk_box_mean, shape, plane, shape, {box.rows, 1}, spare);
    LK_SENSOR_RUN(queue, lk_box_mean, shape, spare, shape, {1, box.cols}, means);
}

static void pool_cells(const lk_pattern_filter *self, int number, int side)
{
    box_mean(self->queue, grid_at(self, number), grid_shape(self), (lk_shape){side, side},
             grid_at(self, POOLED), grid_at(self, SPARE_GRID));
}

/* A plane that is being taken apart. */
typedef struct decomposition {
    float *rest, *smooth, *spare;
} decomposition;

/* Returns a component of `rest`, valid until the next call. A dense one is removed from `rest`. */
static lk_component extract(const lk_pattern_filter *self, const component *kind,
                            decomposition *from)
{
    lk_component part = {from->rest, NULL, self->shape.cols, grid_shape(self)};
    if (lk_pixel_count(kind->box) == 1)
        return part;
    box_mean(self->queue, from->rest, self->shape, kind->box, from->smooth, from->spare);
    if (kind->is_dense) {
        part.smooth = from->smooth;
        *from = (decomposition){from->smooth, from->rest, from->spare};
    } else {
        part.plane = from->smooth;
    }
    return part;
}

void lk_pattern_filter_begin_errors(const lk_pattern_filter *self)
{
    lk_sensor_clear(self->queue, self->pixel_variances, lk_pixel_count(self->shape));
    lk_sensor_clear(self->queue, self->cells, COMPONENTS * lk_pixel_count(grid_shape(self)));
}

void lk_pattern_filter_add_error(const lk_pattern_filter *self, float *errors, float share,
                                 float *spare)
{
    decomposition parts = {errors, self->smooth, spare};
    LK_SENSOR_RUN(self->queue, lk_add_pixel_variances, self->shape, errors, self->shape.cols,
                  share * share, self->pixel_variances);
    for (int k = 0; k < COMPONENTS; k++) {
        const lk_component part = extract(self, &components[k], &parts);
        LK_SENSOR_RUN(self->queue, lk_add_cell_powers, part.grid, part, NULL, share * share,
                      grid_at(self, k));
    }
}

void lk_pattern_filter_end_errors(const lk_pattern_filter *self)
{
    const lk_shape grid = grid_shape(self);
    for (int k = 0; k < COMPONENTS; k++) {
        pool_cells(self, k, VARIANCE_CELLS);
        LK_SENSOR_RUN(self->queue, lk_cell_precisions, grid, grid_at(self, POOLED), grid.cols,
                      grid_at(self, k));
    }
}

void lk_pattern_filter_apply(const lk_pattern_filter *self, float *estimate, float *kept,
                             float *spare)
{
    decomposition parts = {estimate, self->smooth, spare};
    lk_sensor_clear(self->queue, kept, lk_pixel_count(self->shape));
    for (int k = 0; k < COMPONENTS; k++) {
        const component *kind = &components[k];
        const lk_component part = extract(self, kind, &parts);
        LK_SENSOR_RUN(self->queue, lk_add_cell_powers, part.grid, part, grid_at(self, k), 0,
                      grid_at(self, POWERS));
        pool_cells(self, POWERS, kind->pool_cells);
        LK_SENSOR_RUN(self->queue, lk_keep_component, self->shape, part, grid_at(self, k),
                      grid_at(self, POOLED), self->pixel_variances, kind->min_power,
                      (float)lk_pixel_count(kind->box), parts.rest, kept);
    }
}
