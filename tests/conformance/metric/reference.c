#include "tests/conformance/metric/reference.h"

#include <complex.h>
#include <stdlib.h>

#include "tests/conformance/alloc.h"

typedef struct region {
    const double *first;
    int pitch, rows, cols;
} region;

static double at(region area, int y, int x)
{
    return area.first[y * area.pitch + x];
}

static region region_of(const lk_score_params *params, lk_shape shape, const double *frames,
                        int index)
{
    lk_rect rect = params->region.rect;
    if (rect.rows == 0 && params->metric != LK_SPECTRAL_RATIO)
        rect = (lk_rect){0, 0, shape.rows, shape.cols};
    else if (rect.rows == 0)
        rect = (lk_rect){shape.rows / 4, shape.cols / 4, shape.rows / 2, shape.cols / 2};
    return (region){frames + ((size_t)index * shape.rows + rect.row) * shape.cols + rect.col,
                    shape.cols, rect.rows, rect.cols};
}

static double gradient(region area)
{
    double sum = 0, terms = 0;
    for (int y = 0; y + 1 < area.rows; y++) {
        for (int x = 0; x + 1 < area.cols; x++) {
            const double f = at(area, y, x), below = at(area, y + 1, x), right = at(area, y, x + 1);
            if (isfinite(f) && isfinite(below) && isfinite(right)) {
                sum += sqrt((pow(below - f, 2) + pow(right - f, 2)) / 2);
                terms++;
            }
        }
    }
    return terms ? sum / terms : NAN;
}

static double median_around(region area, int y, int x)
{
    double near[9];
    for (int i = 0; i < 9; i++) {
        near[i] = at(area, LK_MIN(LK_MAX(y + i / 3 - 1, 0), area.rows - 1),
                     LK_MIN(LK_MAX(x + i % 3 - 1, 0), area.cols - 1));
        if (!isfinite(near[i]))
            return NAN;
    }
    reference_sort(near, 9);
    return near[4];
}

static double mfgs(region area)
{
    double a = 0, b = 0;
    for (int y = 0; y < area.rows; y++) {
        double median = median_around(area, y, 0);
        for (int x = 1; x < area.cols; x++) {
            const double before = median;
            median = median_around(area, y, x);
            if (!isnan(before) && !isnan(median)) {
                a += fabs(at(area, y, x) - at(area, y, x - 1));
                b += fabs(median - before);
            }
        }
    }
    return a > 0 ? 2 * a * b / (a * a + b * b) : NAN;
}

static double mean_of(region area)
{
    double sum = 0, pixels = 0;
    for (int y = 0; y < area.rows; y++) {
        for (int x = 0; x < area.cols; x++) {
            sum += isfinite(at(area, y, x)) ? at(area, y, x) : 0;
            pixels += isfinite(at(area, y, x)) ? 1 : 0;
        }
    }
    return sum / pixels;
}

static double frequency(int k, int n)
{
    return (double)(2 * k <= n ? k : k - n) / n;
}

/* Row k of the Fourier matrix, times the Hann window. */
static void fill_wave(double complex *wave, int k, int n)
{
    for (int i = 0; i < n; i++)
        wave[i] = (0.5 - 0.5 * cos(2 * M_PI * i / (n - 1))) * cexp(-2 * M_PI * I * (k * i % n) / n);
}

/* Computes the power by the transform's definition, at every frequency below `max_radius`. */
static void fill_power(region area, double max_radius, double *power)
{
    const double mean = mean_of(area);
    double complex *across = calloc_or_abort(area.cols, sizeof *across),
                   *column = calloc_or_abort(area.rows, sizeof *column);
    double complex *down = calloc_or_abort((size_t)area.rows * area.rows, sizeof *down);
    for (int ky = 0; ky < area.rows; ky++)
        if (2 * fabs(frequency(ky, area.rows)) < max_radius)
            fill_wave(down + (size_t)ky * area.rows, ky, area.rows);

    for (int kx = 0; kx < area.cols; kx++) {
        if (2 * fabs(frequency(kx, area.cols)) >= max_radius)
            continue;
        fill_wave(across, kx, area.cols);
        for (int y = 0; y < area.rows; y++) {
            column[y] = 0;
            for (int x = 0; x < area.cols; x++)
                column[y] += (isfinite(at(area, y, x)) ? at(area, y, x) : mean) * across[x];
        }
        for (int ky = 0; ky < area.rows; ky++) {
            double complex value = 0;
            for (int y = 0; y < area.rows && 2 * fabs(frequency(ky, area.rows)) < max_radius; y++)
                value += column[y] * down[ky * area.rows + y];
            power[ky * area.cols + kx] = pow(cabs(value), 2);
        }
    }
    free(across);
    free(column);
    free(down);
}

static bool in_ring(region area, size_t k, const double ring[2])
{
    const double r = 2 * hypot(frequency((int)(k / area.cols), area.rows),
                               frequency((int)(k % area.cols), area.cols));
    return r > ring[0] - 1e-12 && r < ring[1] - 1e-12;
}

static void spectral_ratio(const lk_score_params *params, lk_shape shape, const double *frames,
                           int count, const bool *use, double *scores)
{
    const region area = region_of(params, shape, frames, 0);
    const size_t size = (size_t)area.rows * area.cols;
    double *powers = calloc_or_abort(size * count, sizeof *powers), valid = 0, bins = 0;
    for (int i = 0; i < count; i++) {
        if (use[i])
            fill_power(region_of(params, shape, frames, i), params->ring[1], powers + i * size);
        scores[i] = powers[i * size] > 0 ? 0 : NAN;
        valid += scores[i] == 0;
    }
    for (size_t k = 0; k < size; k++) {
        if (!in_ring(area, k, params->ring))
            continue;
        double mean = 0;
        for (int i = 0; i < count; i++)
            mean += isnan(scores[i]) ? 0 : powers[i * size + k] / powers[i * size] / valid;
        for (int i = 0; i < count; i++)
            scores[i] += powers[i * size + k] / powers[i * size] / mean;
        bins++;
    }
    for (int i = 0; i < count; i++)
        scores[i] /= bins;
    free(powers);
}

void reference_score(const lk_score_params *params, lk_shape shape, const double *frames, int count,
                     const bool *use, double *scores)
{
    if (params->metric == LK_SPECTRAL_RATIO)
        spectral_ratio(params, shape, frames, count, use, scores);
    else
        for (int i = 0; i < count; i++)
            scores[i] = use[i] ? (params->metric == LK_MFGS ? mfgs : gradient)(
                                     region_of(params, shape, frames, i))
                               : NAN;
}
