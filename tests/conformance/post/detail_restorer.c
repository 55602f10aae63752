/*
 * The suite of kernels/post/detail_restorer, against its definition in doubles. Its input comes
 * from a fake filter that is often wrong.
 */
#include <stdlib.h>

#include "tests/conformance/post/fixtures.h"

enum { SIDE = 4 };

typedef struct detail_restorer_case {
    lk_shape shape, grid;
    float *noisy, *filtered;
    double *expected;
} detail_restorer_case;

typedef struct cell {
    double level, mean, energy, covariance, divergence, blurred, peak, share, flux;
} cell;

static int clamp(int index, int count)
{
    return index < 0 ? 0 : index < count ? index : count - 1;
}

static cell *cell_at(const detail_restorer_case *self, cell *cells, int row, int col)
{
    return &cells[clamp(row, self->grid.rows) * self->grid.cols + clamp(col, self->grid.cols)];
}

/* Projects a cell onto the polynomial of degree two or three along each axis. */
static double detail_of(const double *values, int which)
{
    const double taps[2][SIDE] = {{1, -1, -1, 1}, {1, -3, 3, -1}}, norms[2] = {2, sqrt(20)};
    double sum = 0;
    for (int i = 0; i < SIDE * SIDE; i++)
        sum += taps[which / 2][i / SIDE] * taps[which % 2][i % SIDE] * values[i];
    return sum / (norms[which / 2] * norms[which % 2]);
}

static cell measure(const detail_restorer_case *self, int row, int col)
{
    double values[SIDE * SIDE], removed[SIDE * SIDE], level = 0;
    for (int i = 0; i < SIDE * SIDE; i++) {
        const int at = clamp(row * SIDE + i / SIDE, self->shape.rows) * self->shape.cols +
                       clamp(col * SIDE + i % SIDE, self->shape.cols);
        values[i] = self->noisy[at];
        removed[i] = values[i] - self->filtered[at];
        level += values[i] / (SIDE * SIDE);
    }
    cell sums = {.level = level};
    for (int i = 0; i < SIDE * SIDE; i++) {
        sums.mean += removed[i] / (SIDE * SIDE);
        sums.energy += removed[i] * removed[i] / (SIDE * SIDE);
        sums.covariance += removed[i] * (values[i] - level) / (SIDE * SIDE);
    }
    double products = 0.01, squares = 0.01;
    for (int i = 0; i < 4; i++) {
        products += detail_of(values, i) * detail_of(removed, i);
        squares += pow(detail_of(values, i), 2);
    }
    sums.divergence = products / squares;
    return sums;
}

static void blur(const detail_restorer_case *self, cell *cells, int row, int col)
{
    for (int y = -1; y <= 1; y++)
        for (int x = -1; x <= 1; x++)
            cell_at(self, cells, row, col)->blurred +=
                (y ? 0.08 : 0.84) * (x ? 0.08 : 0.84) *
                cell_at(self, cells, row + y, col + x)->level;
}

static void find_peak(const detail_restorer_case *self, cell *cells, int row, int col)
{
    cell *own = cell_at(self, cells, row, col);
    double height = INFINITY;
    for (int i = 0; i < 4; i++) {
        const int y = 2 * (i / 3 - 1), x = 2 * (i % 3 - 1);
        const double beside = cell_at(self, cells, row + y, col + x)->blurred +
                              cell_at(self, cells, row - y, col - x)->blurred;
        height = fmin(height, own->blurred - beside / 2);
    }
    own->peak = fmax(0, fmin((height / 0.22 - 1) / 0.75, 1));
}

static void pool(const detail_restorer_case *self, cell *cells, int row, int col)
{
    double peak = 0, energy = 0, covariance = 0, divergence = 0;
    for (int i = 0; i < 25; i++) {
        const int y = i / 5 - 2, x = i % 5 - 2;
        const cell *each = cell_at(self, cells, row + y, col + x);
        peak = abs(y) < 2 && abs(x) < 2 ? fmax(peak, each->peak) : peak;
        energy += each->energy / 25;
        covariance += each->covariance / 25;
        divergence += each->divergence / 25;
    }
    cell *own = cell_at(self, cells, row, col);
    own->flux = peak * own->mean;
    own->share =
        fmin(pow(fmax(1, fmax(energy, covariance) / 1.1), -3), 1.1 * fmax(divergence, 0) / energy);
}

/* The quadratic B-spline, from a pixel to the middle of a cell. */
static double weight_between(int pixel, int cell_number)
{
    const double far = fabs((pixel + 0.5) / SIDE - (cell_number + 0.5));
    return far < 0.5 ? 0.75 - far * far : pow(fmax(1.5 - far, 0), 2) / 2;
}

static double *reference(const detail_restorer_case *self)
{
    const int count = (int)area_of(self->grid), cols = self->shape.cols;
    cell *cells = calloc_or_abort(count, sizeof *cells);
    double *result = calloc_or_abort(area_of(self->shape), sizeof *result);
    for (int i = 0; i < count; i++)
        cells[i] = measure(self, i / self->grid.cols, i % self->grid.cols);
    void (*const steps[])(const detail_restorer_case *, cell *, int, int) = {blur, find_peak, pool};
    for (int pass = 0; pass < LK_LENGTH(steps); pass++)
        for (int i = 0; i < count; i++)
            steps[pass](self, cells, i / self->grid.cols, i % self->grid.cols);
    for (int i = 0; i < (int)area_of(self->shape); i++) {
        double share = 0, flux = 0;
        for (int k = 0; k < 9; k++) {
            const int row = i / cols / SIDE + k / 3 - 1, col = i % cols / SIDE + k % 3 - 1;
            const double weight = weight_between(i / cols, row) * weight_between(i % cols, col);
            share += weight * cell_at(self, cells, row, col)->share;
            flux += weight * cell_at(self, cells, row, col)->flux;
        }
        result[i] = self->noisy[i] - share * ((double)self->noisy[i] - self->filtered[i] - flux);
    }
    free(cells);
    return result;
}

static bool check_case(lk_backend *backend, const void *context, double *max_error, lk_error *error)
{
    const detail_restorer_case *self = context;
    const lk_detail_restorer_ops *ops = backend->ops->post->detail_restorer;
    void *detail_restorer = ops->open(backend, &(lk_post_params){0}, self->shape, error);
    if (!detail_restorer)
        return false;
    float *result = calloc_or_abort(area_of(self->shape), sizeof *result);
    guarded_plane noisy = {0}, clean = {0};
    const bool ok = guarded_open(&noisy, backend, self->shape, self->noisy, error) &&
                    guarded_open(&clean, backend, self->shape, self->filtered, error) &&
                    ops->apply(detail_restorer, noisy.plane, clean.plane, error) &&
                    guarded_read(&clean, result, error) &&
                    planes_agree(result, self->expected, self->shape, 1e-5, max_error, error);
    guarded_close(&clean);
    guarded_close(&noisy);
    free(result);
    ops->close(detail_restorer);
    return ok;
}

/*
 * From area to area it removes only the noise, scene as well, the noise and an offset that is not
 * in the plane, or only that offset.
 */
static float *fake_filter(const float *noisy, lk_shape shape)
{
    float *plane = calloc_or_abort(area_of(shape), sizeof *plane);
    for (int i = 0; i < (int)area_of(shape); i++) {
        const int row = i / shape.cols, col = i % shape.cols, behaviour = (row / 23 + col / 29) % 4;
        const double kept = behaviour == 3 ? noisy[i] : scene_at(row, col);
        plane[i] = (float)(kept * (behaviour == 1 ? 0.8 : 1) - (behaviour >= 2 ? 0.7 : 0));
    }
    return plane;
}

void detail_restorer_suite(bool quick)
{
    const lk_shape shapes[] = {{1, 1},   {1, 70},   {70, 1},   {5, 7},      {16, 20},
                               {64, 64}, {131, 97}, {9, 1030}, {1080, 1283}};
    for (int i = 0; i < LK_LENGTH(shapes) - quick; i++) {
        const lk_shape shape = shapes[i];
        detail_restorer_case self = {shape,
                                     {LK_CEIL_DIV(shape.rows, SIDE), LK_CEIL_DIV(shape.cols, SIDE)},
                                     .noisy = noisy_scene(shape, i)};
        self.filtered = fake_filter(self.noisy, shape);
        self.expected = reference(&self);
        backends_run_case("detail_restorer", check_case, &self, "%d x %d", shape.rows, shape.cols);
        free(self.expected);
        free(self.filtered);
        free(self.noisy);
    }
}
