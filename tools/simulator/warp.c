#include "tools/simulator/warp.h"

#include <pthread.h>
#include <stdlib.h>

/* The Lanczos kernel is long, as a cubic one would add blur that the true Strehl ratio omits. */
enum { TAPS = 8, TAPS_BEFORE = TAPS / 2 - 1, FRACTION_BITS = 7, FRACTIONS = 1 << FRACTION_BITS };

static float kernels[FRACTIONS][TAPS];
static pthread_once_t kernels_once = PTHREAD_ONCE_INIT;

static double sinc(double x)
{
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static void make_kernels(void)
{
    for (int fraction = 0; fraction < FRACTIONS; fraction++) {
        float *kernel = kernels[fraction], sum = 0;
        for (int i = 0; i < TAPS; i++) {
            const double x = i - TAPS_BEFORE - (double)fraction / FRACTIONS;
            sum += kernel[i] = (float)(sinc(x) * sinc(2 * x / TAPS));
        }
        for (int i = 0; i < TAPS; i++)
            kernel[i] /= sum;
    }
}

bool lk_warp_open(lk_warp *self, int rows, int cols, lk_error *error)
{
    pthread_once(&kernels_once, make_kernels);
    *self = (lk_warp){calloc((size_t)rows * cols, sizeof(lk_offset)), rows, cols};
    return self->displacements || lk_fail_memory(error);
}

void lk_warp_close(lk_warp *self)
{
    free(self->displacements);
}

LK_INLINE float convolve(const float *cells, size_t pitch, const float *down, const float *across)
{
    float columns[TAPS] = {0};
    for (int y = 0; y < TAPS; y++)
#pragma omp simd
        for (int x = 0; x < TAPS; x++)
            columns[x] += down[y] * cells[y * pitch + x];
    float sum = 0;
    for (int x = 0; x < TAPS; x++)
        sum += across[x] * columns[x];
    return sum;
}

static float sample(const lk_plane *plane, lk_offset at)
{
    const long y = lrint(at.y * FRACTIONS), x = lrint(at.x * FRACTIONS);
    const int top = (int)(y >> FRACTION_BITS) - TAPS_BEFORE;
    const int left = (int)(x >> FRACTION_BITS) - TAPS_BEFORE;
    const float *down = kernels[y & (FRACTIONS - 1)], *across = kernels[x & (FRACTIONS - 1)];
    if (top >= 0 && left >= 0 && top + TAPS <= plane->rows && left + TAPS <= plane->cols)
        return convolve(lk_plane_row(plane, top) + left, plane->cols, down, across);

    float cells[TAPS * TAPS];
    lk_plane_crop(plane, top, left, &(lk_plane){cells, TAPS, TAPS});
    return convolve(cells, TAPS, down, across);
}

static lk_offset lerp(lk_offset a, lk_offset b, double share)
{
    return (lk_offset){a.y + share * (b.y - a.y), a.x + share * (b.x - a.x)};
}

/* Returns the displacement in a column of nodes, at a `row` that may lie between nodes. */
static lk_offset displacement_at(const lk_warp *self, double row, int col)
{
    const lk_offset *column = self->displacements + col % self->cols;
    const int above = (int)row, below = (above + 1) % self->rows;
    return lerp(column[above * self->cols], column[below * self->cols], lk_smoothstep(row - above));
}

void lk_warp_apply(const lk_warp *self, const lk_plane *from, lk_plane *to)
{
    const double nodes_per_cell = (double)self->cols / to->cols;
    for (int y = 0; y < to->rows; y++) {
        const double row = (double)y * self->rows / to->rows;
        float *cells = lk_plane_row(to, y);
        for (int col = 0, x = 0; col < self->cols; col++) {
            const lk_offset left = displacement_at(self, row, col),
                            right = displacement_at(self, row, col + 1);
            for (; x * self->cols < (col + 1) * to->cols; x++) {
                const lk_offset move = lerp(left, right, lk_smoothstep(x * nodes_per_cell - col));
                cells[x] = sample(from, (lk_offset){y - move.y, x - move.x});
            }
        }
    }
}
