/* Lists the frequencies in the spectral ratio's ring, on the host, when a back end makes a plan. */
#include <complex.h>
#include <stdlib.h>

#include "kernels/metric/spectral_ratio/spectral_ratio.h"

/* A frequency that lies on an edge of the ring belongs above it, however its radius rounds. */
static const double edge_tolerance = 1e-12;

/* Returns the sum of exp(-i angle j) for j from 0 to n - 1, with |angle| < 2 pi. */
static double complex geometric_sum(double angle, int n)
{
    if (angle == 0)
        return n;
    return cexp(-I * angle * (n - 1) / 2) * sin(n * angle / 2) / sin(angle / 2);
}

/* Returns the transform of a symmetric Hann window of length n >= 3, at frequency |k| <= n / 2. */
static double complex hann_spectrum(int k, int n)
{
    const double angle = 2 * M_PI * k / n, step = 2 * M_PI / (n - 1);
    return 0.5 * geometric_sum(angle, n) -
           0.25 * (geometric_sum(angle - step, n) + geometric_sum(angle + step, n));
}

static void fill_hann(float *window, int n)
{
    for (int i = 0; i < n; i++)
        window[i] = (float)(0.5 - 0.5 * cos(2 * M_PI * i / (n - 1)));
}

static int signed_frequency(int row, int rows)
{
    return row <= rows / 2 ? row : row - rows;
}

static lk_ring_bin make_bin(lk_rect area, int row, int col, double weight)
{
    const double complex window =
        hann_spectrum(signed_frequency(row, area.rows), area.rows) * hann_spectrum(col, area.cols);
    return (lk_ring_bin){row, col, creal(window), cimag(window), weight};
}

/* Counts the ring's bins, and writes them to `bins` unless that is NULL. */
static int list_bins(const lk_plan *plan, lk_ring_bin *bins)
{
    const lk_rect area = plan->area;
    const double *ring = plan->params.ring;
    int count = 0;
    for (int row = 0; row < area.rows; row++) {
        const double fy = (double)signed_frequency(row, area.rows) / area.rows;
        for (int col = 0; col <= area.cols / 2; col++) {
            const double radius = 2 * hypot(fy, (double)col / area.cols) + edge_tolerance;
            if (radius >= ring[1])
                break;
            if (radius < ring[0])
                continue;
            /* Any other column also stands for its mirror image in the full plane. */
            const bool own_mirror = col == 0 || 2 * col == area.cols;
            if (bins)
                bins[count] = make_bin(area, row, col, own_mirror ? 1 : 2);
            count++;
        }
    }
    return count;
}

bool lk_ring_check(const lk_plan *plan, lk_error *error)
{
    return list_bins(plan, NULL) > 0 ||
           lk_fail(error,
                   "too small for spectral_ratio: %d x %d measured pixels have no frequency "
                   "in the ring from %g to %g",
                   plan->area.rows, plan->area.cols, plan->params.ring[0], plan->params.ring[1]);
}

bool lk_ring_init(lk_ring *self, const lk_plan *plan, lk_error *error)
{
    const lk_rect area = plan->area;
    *self = (lk_ring){.count = 1 + list_bins(plan, NULL)};
    if (!lk_ring_check(plan, error))
        return false;

    self->bins = calloc(self->count, sizeof *self->bins);
    self->window = calloc(area.rows + area.cols, sizeof *self->window);
    if (!self->bins || !self->window)
        return lk_fail_memory(error);
    fill_hann(self->window, area.rows);
    fill_hann(self->window + area.rows, area.cols);
    self->bins[0] = make_bin(area, 0, 0, 0);
    list_bins(plan, self->bins + 1);

    double total = 0;
    for (int i = 0; i < self->count; i++) {
        total += self->bins[i].weight;
        self->cols = LK_MAX(self->cols, self->bins[i].col + 1);
    }
    for (int i = 0; i < self->count; i++)
        self->bins[i].weight /= total;
    return true;
}

void lk_ring_free(lk_ring *self)
{
    free(self->bins);
    free(self->window);
}
