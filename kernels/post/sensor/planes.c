#include "kernels/post/sensor/planes.h"

#include <stdlib.h>
#include <string.h>

/* A whole plane is summed in a grid of at most this many cells a side. */
enum { SUM_GRID_SIDE = 32 };

bool lk_sensor_queue_open(lk_sensor_queue *self, lk_buffers *buffers, lk_shape shape, lk_shape grid,
                          lk_error *error)
{
    const size_t bands = LK_MAX(SUM_GRID_SIDE, LK_MEASURED_FRAMES * grid.rows);
    const size_t cells = bands * LK_MAX(SUM_GRID_SIDE, grid.cols);
    const size_t runs = (size_t)shape.rows * LK_CEIL_DIV(shape.cols, 2);
    self->backend = buffers->backend;
    return LK_ADD_BUFFER(buffers, self->column_sums, bands * shape.cols, error) &&
           LK_ADD_BUFFER(buffers, self->cell_sums, cells, error) &&
           (self->host_sums = lk_alloc_zeroed(cells * sizeof *self->host_sums, error)) &&
           (self->host_marks = lk_alloc_zeroed(lk_pixel_count(shape), error)) &&
           (self->runs = lk_alloc_zeroed(runs * sizeof *self->runs, error));
}

void lk_sensor_queue_close(lk_sensor_queue *self)
{
    free(self->host_sums);
    free(self->host_marks);
    free(self->runs);
}

bool lk_sensor_copy(lk_sensor_queue *self, void *to, const void *from, size_t bytes)
{
    return self->ok =
               self->ok && self->backend->ops->copy(self->backend, to, from, bytes, &self->error);
}

void lk_sensor_clear(lk_sensor_queue *self, float *plane, size_t count)
{
    self->ok = self->ok &&
               self->backend->ops->clear(self->backend, plane, count * sizeof *plane, &self->error);
}

bool lk_sensor_sum_cells(lk_sensor_queue *self, lk_shape columns, int cell_cols)
{
    const lk_shape cells = {columns.rows, LK_CEIL_DIV(columns.cols, cell_cols)};
    LK_SENSOR_RUN(self, lk_sum_cells, cells, self->column_sums, columns.cols, cell_cols, cells.cols,
                  self->cell_sums);
    return lk_sensor_copy(self, self->host_sums, self->cell_sums,
                          lk_pixel_count(cells) * sizeof *self->host_sums);
}

/* The arguments are those of lk_sum_product_columns. */
static double mean_product(const lk_sensor_colour *colour, const float *plane, const float *other,
                           float black)
{
    lk_sensor_queue *queue = colour->queue;
    const lk_shape shape = colour->shape;
    const lk_shape cell = {LK_CEIL_DIV(shape.rows, SUM_GRID_SIDE),
                           LK_CEIL_DIV(shape.cols, SUM_GRID_SIDE)};
    const lk_shape columns = {LK_CEIL_DIV(shape.rows, cell.rows), shape.cols};
    LK_SENSOR_RUN(queue, lk_sum_product_columns, columns, plane, other, black, shape, cell.rows,
                  queue->column_sums);
    if (!lk_sensor_sum_cells(queue, columns, cell.cols))
        return NAN;
    double sum = 0, weight = 0;
    for (int i = 0; i < columns.rows * LK_CEIL_DIV(shape.cols, cell.cols); i++) {
        sum += queue->host_sums[i].sum;
        weight += queue->host_sums[i].weight;
    }
    return sum / weight;
}

double lk_regression_slope(const lk_sensor_colour *colour, const float *plane, const float *other)
{
    return mean_product(colour, plane, other, 0);
}

float lk_lit_level(const lk_sensor_colour *colour, const float *plane, float black)
{
    return lk_finite_or_zero((float)mean_product(colour, plane, NULL, black));
}

/* An area that is being traced. Its pixels lose LK_MARK_MEMBER as they are listed in `runs`. */
typedef struct area {
    uint8_t *marks;
    int cols;
    lk_pixel_run *runs;
    int run_count;
    lk_area_totals totals;
} area;

/* Lists the run of members around the member `pixel`, and returns its end. */
static int add_run(area *self, int pixel)
{
    uint8_t *marks = self->marks;
    const int row_start = pixel - pixel % self->cols, row_end = row_start + self->cols;
    int first = pixel, end = pixel + 1, evidence = 0, other = 0;
    while (first > row_start && marks[first - 1] & LK_MARK_MEMBER)
        first--;
    while (end < row_end && marks[end] & LK_MARK_MEMBER)
        end++;
    for (int i = first; i < end; i++) {
        evidence += marks[i] & LK_MARK_TALLY;
        other += marks[i] >> LK_MARK_OTHER_SHIFT & LK_MARK_TALLY;
        marks[i] &= ~LK_MARK_MEMBER;
    }
    self->totals = (lk_area_totals){self->totals.pixels + end - first,
                                    self->totals.evidence + evidence, self->totals.other + other};
    self->runs[self->run_count++] = (lk_pixel_run){first, end};
    return end;
}

/* Returns the first pixel from `first` to `end` - 1 whose mark has any of `bits`, or else `end`. */
static int find_mark(const uint8_t *marks, int first, int end, uint8_t bits)
{
    for (uint64_t word; first + (int)sizeof word <= end; first += sizeof word) {
        memcpy(&word, marks + first, sizeof word);
        if (word & bits * (UINT64_MAX / UINT8_MAX))
            break;
    }
    while (first < end && !(marks[first] & bits))
        first++;
    return first;
}

static void add_runs_between(area *self, int first, int end)
{
    while ((first = find_mark(self->marks, first, end, LK_MARK_MEMBER)) < end)
        first = add_run(self, first);
}

static void trace_area(area *self, int start, int pixels)
{
    add_run(self, start);
    for (const lk_pixel_run *run = self->runs; run < self->runs + self->run_count; run++) {
        if (run->first >= self->cols)
            add_runs_between(self, run->first - self->cols, run->end - self->cols);
        if (run->first + self->cols < pixels)
            add_runs_between(self, run->first + self->cols, run->end + self->cols);
    }
}

bool lk_keep_areas(const lk_sensor_colour *colour, uint8_t *marks, bool (*accept)(lk_area_totals))
{
    lk_sensor_queue *queue = colour->queue;
    uint8_t *own = queue->host_marks;
    const int pixels = (int)lk_pixel_count(colour->shape);
    bool any = false;
    if (!lk_sensor_copy(queue, own, marks, pixels))
        return false;
    for (int start = 0; (start = find_mark(own, start, pixels, LK_MARK_TALLY)) < pixels; start++) {
        if (!(own[start] & LK_MARK_MEMBER))
            continue;
        area found = {own, colour->shape.cols, .runs = queue->runs};
        trace_area(&found, start, pixels);
        if (!accept(found.totals))
            continue;
        any = true;
        for (const lk_pixel_run *run = found.runs; run < found.runs + found.run_count; run++)
            for (int i = run->first, end = run->end; i < end; i++)
                own[i] |= LK_MARK_KEPT;
    }
    return any && lk_sensor_copy(queue, marks, own, pixels);
}
