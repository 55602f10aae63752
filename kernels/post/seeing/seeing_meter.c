/* Transforms the frames of a tile, and sums their powers over rings for ring_fit.c. */
#include "kernels/post/seeing/seeing_meter.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/simd.h"
#include "kernels/post/seeing/tilts.h"

static const struct {
    double max_missing; /* A frame that lacks a larger share of the tile is left out. */
    double noise_above; /* Beyond this frequency, in cycles per pixel, there is only noise. */
    float min_power;    /* keeps the weights of a blank tile finite; pixels are scaled to about 1 */
    double window_bins; /* The sine window makes this many bins share their noise. */
    double min_moving_share; /* An unmoved tile with less shows mostly dust or a field stop. */
} limits = {
    .max_missing = 0.1,
    .noise_above = 0.5,
    .min_power = 1e-20F,
    .window_bins = 2.25,
    .min_moving_share = 0.2,
};

enum {
    MAX_SIDE = LK_SEEING_MAX_FFT_SIDE,
    MAX_BINS = MAX_SIDE * (MAX_SIDE / 2 + 1),
    SIZES = 3, /* of transforms, each half the one before */
    SMOOTHING_RADIUS = 3,
    MIN_RUN_FRAMES = LK_MIN_SEEING_FRAMES + 4, /* A few may be left out. */
};

/* The second difference's response along one axis, and its square, as the window mixes them. */
typedef struct curvature {
    float mean[MAX_SIDE / 2 + 1], square[MAX_SIDE / 2 + 1]; /* by frequency */
} curvature;

struct lk_seeing_meter {
    fftwf_plan forward[SIZES], inverse[SIZES]; /* of a tile, and of a quarter of its side */
    float *plane;
    lk_complex *spectrum;
    lk_seeing_rings rings;

    /* The current tile. */
    lk_shape shape;
    int side; /* of its transform */
    float row_window[MAX_SIDE], col_window[MAX_SIDE];
    float filled[LK_SEEING_TILE_SIDE * LK_SEEING_TILE_SIDE];
    float power[MAX_BINS];    /* summed over the frames */
    lk_complex sum[MAX_BINS]; /* of the frames, as they were cut out */
    curvature down, across;
    double noise;   /* the mean power of a frame's noise, before the Laplacian */
    double pattern; /* the part of `noise` that is the same in every frame */
    lk_band_stack stack;
    lk_tilt_free_mean aligned;
};

lk_seeing_meter *lk_seeing_meter_new(lk_error *error)
{
    lk_seeing_meter *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->plane = fftwf_alloc_real(MAX_SIDE * MAX_SIDE);
    fftwf_complex *spectrum = fftwf_alloc_complex(MAX_BINS);
    self->spectrum = (lk_complex *)spectrum;
    bool ok = self->plane && spectrum;
    for (int i = 0, side = MAX_SIDE; ok && i < SIZES; i++, side /= 2) {
        self->forward[i] =
            fftwf_plan_dft_r2c_2d(side, side, self->plane, spectrum, LK_PLANNER_FLAGS);
        self->inverse[i] =
            fftwf_plan_dft_c2r_2d(side / 4, side / 4, spectrum, *spectrum, LK_PLANNER_FLAGS);
        ok = self->forward[i] && self->inverse[i];
    }
    if (ok)
        return self;
    lk_seeing_meter_free(self);
    lk_error_set(error, "out of memory");
    return NULL;
}

void lk_seeing_meter_free(lk_seeing_meter *self)
{
    if (!self)
        return;
    for (int i = 0; i < SIZES; i++) {
        if (self->forward[i])
            fftwf_destroy_plan(self->forward[i]);
        if (self->inverse[i])
            fftwf_destroy_plan(self->inverse[i]);
    }
    fftwf_free(self->plane);
    fftwf_free(self->spectrum);
    free(self);
}

void lk_seeing_meter_reset(lk_seeing_meter *self)
{
    self->rings = (lk_seeing_rings){0};
}

/* Missing pixels */

/* Interpolates each gap in `count` values that lie `stride` apart, unless all are missing. */
static void bridge_gaps(float *values, int count, int stride)
{
    for (int i = 0, last = -1; i <= count; i++) {
        if (i < count && !lk_is_finite(values[i * stride]))
            continue;
        if (last < 0 && i == count)
            return;
        const float from = values[(last < 0 ? i : last) * stride];
        const float to = values[(i == count ? last : i) * stride];
        for (int gap = last + 1; gap < i; gap++)
            values[gap * stride] = from + (to - from) * (float)(gap - last) / (float)(i - last);
        last = i;
    }
}

/* Returns the cutout, or a copy with its gaps filled, or NULL if too much of it is missing. */
static const float *without_gaps(lk_seeing_meter *self, const float *cutout)
{
    const lk_shape shape = self->shape;
    const int pixels = shape.rows * shape.cols;
    int present = 0;
#pragma omp simd reduction(+ : present)
    for (int i = 0; i < pixels; i++)
        present += lk_is_finite(cutout[i]);
    if (present == pixels)
        return cutout;
    if (pixels - present > limits.max_missing * pixels)
        return NULL;
    memcpy(self->filled, cutout, pixels * sizeof *cutout);
    for (int row = 0; row < shape.rows; row++)
        bridge_gaps(self->filled + row * shape.cols, shape.cols, 1);
    for (int col = 0; col < shape.cols; col++)
        bridge_gaps(self->filled + col, shape.rows, shape.cols);
    return self->filled;
}

/* Spectra */

static void fill_window(float *window, int length, double scale)
{
    for (int i = 0; i < length; i++)
        window[i] = (float)(scale * sin(M_PI * (i + 0.5) / length));
}

static double autocorrelation(const float *window, int length, int lag)
{
    double products = 0, squares = 0;
    for (int i = 0; i < length; i++) {
        products += i + lag < length ? (double)window[i] * window[i + lag] : 0;
        squares += (double)window[i] * window[i];
    }
    return products / squares;
}

static void fill_curvature(curvature *self, const float *window, int length, int side)
{
    const double next = autocorrelation(window, length, 1),
                 after = autocorrelation(window, length, 2);
    for (int i = 0; i <= side / 2; i++) {
        const double angle = 2 * M_PI * i / side;
        self->mean[i] = (float)(2 - 2 * next * cos(angle));
        self->square[i] = (float)(6 - 8 * next * cos(angle) + 2 * after * cos(2 * angle));
    }
}

/* Returns a factor that brings the values to about 1, so that their powers fit in a float. */
static double unit_of(const float *cutouts, size_t pixels)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < pixels; i += pixels / 1024 | 1) {
        sum += lk_is_finite(cutouts[i]) ? fabsf(cutouts[i]) : 0;
        count++;
    }
    return sum > 0 ? count / sum : 1;
}

/* Returns the index of the transform that holds the tile. */
static int begin_tile(lk_seeing_meter *self, lk_shape shape, double unit)
{
    const int rows = shape.rows - 2, cols = shape.cols - 2;
    int size = 0;
    while (size + 1 < SIZES && MAX_SIDE >> (size + 1) >= LK_MAX(rows, cols))
        size++;
    const int side = self->side = MAX_SIDE >> size;
    self->shape = shape;
    self->stack.reach = side / 4;
    self->stack.window = LK_MIN(rows, cols);
    self->stack.oversampling = limits.window_bins * side * side / (rows * cols);
    self->stack.count = 0;
    fill_window(self->row_window, rows, unit);
    fill_window(self->col_window, cols, 1);
    fill_curvature(&self->down, self->row_window, rows, side);
    fill_curvature(&self->across, self->col_window, cols, side);
    memset(self->power, 0, (size_t)side * (side / 2 + 1) * sizeof *self->power);
    memset(self->sum, 0, (size_t)side * (side / 2 + 1) * sizeof *self->sum);
    return size;
}

/* The Laplacian flattens the spectrum, so that the window does not leak low frequencies upward. */
LK_INLINE void add_frame(lk_seeing_meter *self, const float *cutout, fftwf_plan forward)
{
    const int side = self->side, pitch = self->shape.cols, bins = side / 2 + 1;
    const float *across = self->col_window;
    if (self->stack.window < side)
        memset(self->plane, 0, (size_t)side * side * sizeof *self->plane);
    for (int row = 0; row < self->shape.rows - 2; row++) {
        const float *in = cutout + (row + 1) * pitch + 1, weight = self->row_window[row];
        float *out = self->plane + row * side;
#pragma omp simd
        for (int x = 0; x < pitch - 2; x++)
            out[x] = (4 * in[x] - (in[x - 1] + in[x + 1]) - (in[x - pitch] + in[x + pitch])) *
                     weight * across[x];
    }
    const lk_complex *spectrum = self->spectrum;
    fftwf_execute(forward);
    float *power = self->power;
    lk_complex *sum = self->sum;
#pragma omp simd
    for (int i = 0; i < side * bins; i++) {
        power[i] += lk_complex_power(spectrum[i]);
        sum[i].re += spectrum[i].re;
        sum[i].im += spectrum[i].im;
    }

    const int reach = self->stack.reach;
    lk_complex *band = self->stack.frames[self->stack.count++];
    for (int row = -reach; row < reach; row++)
        memcpy(band + (row + reach) * reach, spectrum + (row & (side - 1)) * bins,
               reach * sizeof *band);
}

static void add_frame_baseline(lk_seeing_meter *self, const float *cutout, fftwf_plan forward)
{
    add_frame(self, cutout, forward);
}

LK_TARGET_AVX2 static void add_frame_avx2(lk_seeing_meter *self, const float *cutout,
                                          fftwf_plan forward)
{
    add_frame(self, cutout, forward);
}

/* The frames' mean power at a frequency in bins, of either sign. */
static float power_at(const lk_seeing_meter *self, int row, int col)
{
    const int wrapped = (col < 0 ? -row : row) & (self->side - 1);
    return self->power[wrapped * (self->side / 2 + 1) + abs(col)] / (float)self->stack.count;
}

/* The power that white noise has in a bin. The window nearly doubles it in the lowest rings. */
static float noise_gain(const lk_seeing_meter *self, int row, int col)
{
    return self->down.square[abs(row)] + self->across.square[col] +
           2 * self->down.mean[abs(row)] * self->across.mean[col];
}

/* Hot pixels and a flat's grain are as white as noise, but do not average out over the frames. */
static void measure_noise(lk_seeing_meter *self)
{
    const int half = self->side / 2;
    const double radius = limits.noise_above * self->side, frames = self->stack.count;
    double power = 0, power_of_sum = 0, count = 0;
    for (int row = -half; row < half; row++)
        for (int col = 0; col <= half; col++)
            if (row * row + col * col > radius * radius) {
                const int i = (row & (self->side - 1)) * (half + 1) + col;
                const double weight = 1 / noise_gain(self, row, col);
                power += weight * self->power[i];
                power_of_sum += weight * lk_complex_power(self->sum[i]);
                count++;
            }
    self->noise = power / count / frames;
    self->pattern = fmax(power_of_sum - power, 0) / count / (frames * (frames - 1));
}

/* Fills in the stack's powers. The smoothing is a Gaussian of 1.5 bins. */
static void summarise_band(lk_seeing_meter *self)
{
    static const float taps[SMOOTHING_RADIUS + 1] = {0.271F, 0.217F, 0.111F, 0.0365F};
    lk_band_stack *stack = &self->stack;
    const int reach = stack->reach;
    for (int row = -reach; row < reach; row++) {
        float padded[MAX_SIDE / 4 + 2 * SMOOTHING_RADIUS] = {0}, *down = padded + SMOOTHING_RADIUS;
        for (int col = -SMOOTHING_RADIUS; col < reach + SMOOTHING_RADIUS; col++)
            for (int tap = -SMOOTHING_RADIUS; tap <= SMOOTHING_RADIUS; tap++)
                down[col] += taps[abs(tap)] * power_at(self, row + tap, col);
        for (int col = 0, i = (row + reach) * reach; col < reach; col++, i++) {
            stack->power[i] = power_at(self, row, col);
            stack->noise[i] = (float)self->noise * noise_gain(self, row, col);
            stack->smooth_power[i] = limits.min_power;
            for (int tap = -SMOOTHING_RADIUS; tap <= SMOOTHING_RADIUS; tap++)
                stack->smooth_power[i] += taps[abs(tap)] * down[col + tap];
        }
    }
}

/* Rings */

static void add_band_to_rings(const lk_seeing_meter *self, lk_seeing_rings *rings)
{
    const lk_band_stack *stack = &self->stack;
    const double count = stack->count;
    for (int row = 1 - stack->reach; row < stack->reach; row++)
        for (int col = row > 0 ? 0 : 1; col < stack->reach; col++) {
            const double radius = sqrt(row * row + col * col);
            const int number = (int)(radius + 0.5), i = (row + stack->reach) * stack->reach + col;
            if (number >= stack->reach)
                break;
            const double weight = count / stack->smooth_power[i];
            const double signal = weight * (stack->power[i] - stack->noise[i]);
            const double mean = lk_complex_power(self->aligned.mean[i]);
            const double pattern = self->pattern * noise_gain(self, row, col) *
                                   lk_pattern_kept(&self->aligned, row, col);
            lk_seeing_ring *ring = &rings->at[number];
            ring->signal += signal;
            ring->noise += weight * stack->noise[i];
            ring->coherent += weight * ((count * mean - stack->power[i]) / (count - 1) - pattern);
            ring->ideal += signal * lk_coherence_kept(&self->aligned, row, col);
            ring->frequency += signal * radius / self->side;
            ring->amplitude_excess +=
                weight * (self->aligned.amplitude_excess[i] - self->aligned.gain_variance * mean);
            ring->samples += (count - 1) / stack->oversampling;
        }
}

/* The rings beyond the band serve only to guess the cutoff. */
static void add_rest_to_rings(const lk_seeing_meter *self, lk_seeing_rings *rings)
{
    const int half = self->side / 2;
    for (int row = 1 - half; row < half; row++)
        for (int col = 0; col < half; col++) {
            const int number = (int)(sqrtf((float)(row * row + col * col)) + 0.5F);
            if (number < self->stack.reach || number >= half)
                continue;
            const double noise = self->noise * noise_gain(self, row, col);
            rings->at[number].signal +=
                self->stack.count * (power_at(self, row, col) - noise) / (noise + limits.min_power);
            rings->at[number].noise += self->stack.count;
        }
}

/* Returns false if the tile is of no use. */
static bool analyse_tile(lk_seeing_meter *self, const float *cutouts, lk_shape shape, int count)
{
    const size_t pixels = lk_pixel_count(shape);
    const int size = begin_tile(self, shape, unit_of(cutouts, count * pixels));
    const bool has_avx2 = lk_simd_best() == LK_SIMD_AVX2;
    for (int i = 0; i < count; i++) {
        const float *cutout = without_gaps(self, cutouts + i * pixels);
        if (cutout)
            (has_avx2 ? add_frame_avx2 : add_frame_baseline)(self, cutout, self->forward[size]);
    }
    if (self->stack.count < 2)
        return false;
    measure_noise(self);
    if (!isfinite(self->noise + self->pattern)) /* A wild pixel has overflowed. */
        return false;
    summarise_band(self);
    lk_remove_tilts(&self->stack, self->inverse[size], self->spectrum, &self->aligned);
    return true;
}

/* The current frames are one of so many `runs` of their tile. */
static void add_to_rings(lk_seeing_meter *self, int runs)
{
    lk_seeing_rings *rings = &self->rings;
    add_band_to_rings(self, rings);
    add_rest_to_rings(self, rings);
    rings->fft_side = self->side;
    rings->window = self->stack.window;
    rings->frames = LK_MAX(rings->frames, runs * self->stack.count);
}

int lk_seeing_run_count(int count)
{
    return LK_MIN(LK_MAX(count / MIN_RUN_FRAMES, 1), LK_MAX_SEEING_RUNS);
}

void lk_seeing_meter_add_run(lk_seeing_meter *self, const float *cutouts, lk_shape shape, int count,
                             int run)
{
    const int runs = lk_seeing_run_count(count), first = count * run / runs;
    const int length = count * (run + 1) / runs - first;
    if (analyse_tile(self, cutouts + first * lk_pixel_count(shape), shape, length))
        add_to_rings(self, runs);
}

void lk_seeing_meter_add_unmoved(lk_seeing_meter *self, const float *cutouts, lk_shape shape,
                                 int count)
{
    if (analyse_tile(self, cutouts, shape, count) &&
        lk_moving_share(&self->stack, &self->aligned) >= limits.min_moving_share)
        add_to_rings(self, 1);
}

void lk_seeing_meter_merge(lk_seeing_meter *self, const lk_seeing_meter *other)
{
    lk_seeing_rings *rings = &self->rings;
    rings->fft_side = LK_MAX(rings->fft_side, other->rings.fft_side);
    rings->window = LK_MAX(rings->window, other->rings.window);
    rings->frames = LK_MAX(rings->frames, other->rings.frames);
    for (int i = 0; i < LK_SEEING_MAX_RINGS; i++) {
        const lk_seeing_ring a = rings->at[i], b = other->rings.at[i];
        rings->at[i] = (lk_seeing_ring){a.signal + b.signal,
                                        a.noise + b.noise,
                                        a.coherent + b.coherent,
                                        a.ideal + b.ideal,
                                        a.frequency + b.frequency,
                                        a.samples + b.samples,
                                        a.amplitude_excess + b.amplitude_excess};
    }
}

lk_seeing_fit lk_seeing_meter_fit(const lk_seeing_meter *self, lk_optics optics)
{
    return lk_seeing_fit_rings(&self->rings, optics);
}
