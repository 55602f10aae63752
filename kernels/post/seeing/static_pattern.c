/*
 * One round estimates the pattern as the mean, at each pixel of the sensor, of what the cutouts
 * have beyond their own mean. That finds all of a pattern that is finer than the motion, but only a
 * share of a wider one, so the rounds are repeated. A clean sensor needs none.
 */
#include "kernels/post/seeing/static_pattern.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/simd.h"

enum {
    MAX_MOTION = 96, /* pixels from the middle cutout; one that is further away is left alone */
    ROUNDS = 4,
    MIN_COVER = 4, /* The mean of fewer cutouts would be mostly their own seeing. */
};

/* A pattern counts if it has this many times the power that chance would give its estimate. */
static const double min_significance = 3;

/* A running mean of each pixel of a plane. */
typedef struct means {
    float *values, *counts;
    lk_shape shape;
} means;

typedef struct pattern_job {
    float *cutouts;
    const lk_corner *corners;
    int count;
    lk_corner origin; /* of `sensor` */
    means scene, sensor;
} pattern_job;

/* Leaves out the pixels that are missing. `less` may be NULL. Returns the sum of squares. */
LK_INLINE float add_row(const means *to, size_t at, const float *row, const float *less, int cols)
{
    float *restrict sums = to->values + at, *restrict counts = to->counts + at, squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int x = 0; x < cols; x++) {
        const float value = less ? row[x] - less[x] : row[x];
        const float present = lk_is_finite(value) ? value : 0;
        sums[x] += present;
        squares += present * present;
        counts[x] += lk_is_finite(value) ? 1.0F : 0.0F;
    }
    return squares;
}

LK_INLINE void clear(const means *self)
{
    memset(self->values, 0, lk_pixel_count(self->shape) * sizeof *self->values);
    memset(self->counts, 0, lk_pixel_count(self->shape) * sizeof *self->counts);
}

LK_INLINE void divide(const means *self, float min_count)
{
    for (size_t i = 0; i < lk_pixel_count(self->shape); i++)
        self->values[i] = self->counts[i] >= min_count ? self->values[i] / self->counts[i] : 0;
}

/* Returns the index in `sensor` of the cutout's first pixel, or -1 if it does not lie within. */
static ptrdiff_t place_of(const pattern_job *self, int index)
{
    const int row = self->corners[index].row - self->origin.row;
    const int col = self->corners[index].col - self->origin.col;
    const bool is_within = row >= 0 && row + self->scene.shape.rows <= self->sensor.shape.rows &&
                           col >= 0 && col + self->scene.shape.cols <= self->sensor.shape.cols;
    return is_within ? (ptrdiff_t)row * self->sensor.shape.cols + col : -1;
}

/* `squares` is the sum over everything that the pattern is a mean of. */
LK_INLINE bool is_significant(const means *pattern, double squares)
{
    double explained = 0, samples = 0, pixels = 0;
#pragma omp simd reduction(+ : explained, samples, pixels)
    for (size_t i = 0; i < lk_pixel_count(pattern->shape); i++) {
        explained += (double)pattern->counts[i] * pattern->values[i] * pattern->values[i];
        samples += pattern->counts[i];
        pixels += pattern->counts[i] >= MIN_COVER ? 1.0 : 0.0;
    }
    return explained * samples > min_significance * (squares - explained) * pixels;
}

/* Leaves the pattern in `sensor`, and returns whether it is more than chance. */
LK_INLINE bool estimate(const pattern_job *self)
{
    const int rows = self->scene.shape.rows, cols = self->scene.shape.cols;
    const ptrdiff_t pixels = (ptrdiff_t)rows * cols, pitch = self->sensor.shape.cols;
    double squares = 0;
    clear(&self->scene);
    clear(&self->sensor);
    for (int i = 0; i < self->count; i++)
        add_row(&self->scene, 0, self->cutouts + i * pixels, NULL, (int)pixels);
    divide(&self->scene, 1);
    for (int i = 0; i < self->count; i++) {
        const ptrdiff_t place = place_of(self, i);
        for (ptrdiff_t row = 0; place >= 0 && row < rows; row++)
            squares +=
                add_row(&self->sensor, place + row * pitch, self->cutouts + i * pixels + row * cols,
                        self->scene.values + row * cols, cols);
    }
    divide(&self->sensor, MIN_COVER);
    return is_significant(&self->sensor, squares);
}

LK_INLINE void subtract(const pattern_job *self)
{
    const int rows = self->scene.shape.rows, cols = self->scene.shape.cols;
    for (ptrdiff_t i = 0; i < self->count; i++) {
        const ptrdiff_t place = place_of(self, (int)i);
        for (ptrdiff_t row = 0; place >= 0 && row < rows; row++) {
            float *cutout = self->cutouts + (i * rows + row) * cols;
            const float *pattern = self->sensor.values + place + row * self->sensor.shape.cols;
#pragma omp simd
            for (int x = 0; x < cols; x++)
                cutout[x] -= pattern[x];
        }
    }
}

LK_INLINE void remove_pattern(const pattern_job *self)
{
    for (int round = 0; round < ROUNDS && (estimate(self) || round > 0); round++)
        subtract(self);
}

static void remove_pattern_baseline(const pattern_job *self)
{
    remove_pattern(self);
}

LK_TARGET_AVX2 static void remove_pattern_avx2(const pattern_job *self)
{
    remove_pattern(self);
}

/* Returns the rectangle of the corners that are near the middle one. */
static lk_rect range_of(const lk_corner *corners, int count)
{
    const lk_corner middle = corners[count / 2];
    lk_corner low = middle, high = middle;
    for (const lk_corner *each = corners; each < corners + count; each++) {
        low = (lk_corner){LK_MIN(low.row, each->row), LK_MIN(low.col, each->col)};
        high = (lk_corner){LK_MAX(high.row, each->row), LK_MAX(high.col, each->col)};
    }
    return lk_rect_overlap(
        (lk_rect){low.row, low.col, high.row - low.row + 1, high.col - low.col + 1},
        (lk_rect){middle.row - MAX_MOTION, middle.col - MAX_MOTION, 2 * MAX_MOTION,
                  2 * MAX_MOTION});
}

bool lk_remove_static_pattern(float *cutouts, lk_shape shape, const lk_corner *corners, int count,
                              lk_error *error)
{
    const lk_rect range = range_of(corners, count);
    const lk_shape covered = {shape.rows + range.rows - 1, shape.cols + range.cols - 1};
    const size_t scene = lk_pixel_count(shape), sensor = lk_pixel_count(covered);
    float *planes = lk_alloc_zeroed(2 * (scene + sensor) * sizeof *planes, error);
    if (!planes)
        return false;
    const pattern_job job = {cutouts,
                             corners,
                             count,
                             {range.row, range.col},
                             {planes, planes + scene, shape},
                             {planes + 2 * scene, planes + 2 * scene + sensor, covered}};
    (lk_simd_best() == LK_SIMD_AVX2 ? remove_pattern_avx2 : remove_pattern_baseline)(&job);
    free(planes);
    return true;
}
