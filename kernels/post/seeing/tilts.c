#include "kernels/post/seeing/tilts.h"

#include <math.h>
#include <string.h>

#include "kernels/base/parabola.h"

static const struct {
    double first_band;         /* the width of the Gaussian band at first, in cycles per window */
    double band_share;         /* Later it is this share of the radius in which the frames agree, */
    double min_band, max_band; /* from this many cycles per window to this share of the reach. */
    double band_extent;        /* Bins beyond this many widths have no weight to speak of. */
    double damping; /* the share of the curvature that keeps a step along a straight edge finite */
    double min_power; /* over the noise, in the bins that lk_moving_share compares */
} limits = {
    .first_band = 3.2,
    .band_share = 0.33,
    .min_band = 1.25,
    .max_band = 0.25,
    .band_extent = 2.2,
    .damping = 1e-3,
    .min_power = 4,
};

enum { SEARCHES = 2, REFINEMENTS = 2, MAX_REACH = LK_SEEING_MAX_FFT_SIDE / 4 };

/* A symmetric matrix over the two axes. */
typedef struct matrix {
    double rows, cols, both;
} matrix;

typedef struct aligner {
    const lk_band_stack *stack;
    int extent; /* Only the frequencies below this, along each axis, are used. */
    float weights[LK_BAND_MAX_BINS];
    lk_complex sum[LK_BAND_MAX_BINS]; /* of the frames without their tilts */
    lk_tilt *tilts;
} aligner;

static int bin_at(const lk_band_stack *stack, int row, int col)
{
    return (row + stack->reach) * stack->reach + col;
}

/* Each bin stands for its conjugate too, except in column 0, which holds both. */
static float multiplicity(int col)
{
    return col ? 2 : 1;
}

static void fill_ramp(lk_complex *ramp, double slope, int count)
{
    const lk_complex step = {cosf((float)slope), sinf((float)slope)};
    ramp[0] = (lk_complex){1, 0};
    for (int i = 1; i < count; i++)
        ramp[i] = lk_complex_times(ramp[i - 1], step);
}

/* Writes the bins of frame `index` below `extent`, without its tilt, to `out`. */
static void untilt(const aligner *self, int index, int extent, lk_complex *restrict out)
{
    lk_complex down[MAX_REACH], across[MAX_REACH];
    fill_ramp(down, self->tilts[index].rows, extent);
    fill_ramp(across, self->tilts[index].cols, extent);
    for (int row = 1 - extent; row < extent; row++) {
        const int first = bin_at(self->stack, row, 0);
        const lk_complex *frame = self->stack->frames[index] + first;
        const lk_complex turn = row < 0 ? (lk_complex){down[-row].re, -down[-row].im} : down[row];
#pragma omp simd
        for (int col = 0; col < extent; col++)
            out[first + col] = lk_complex_times(frame[col], lk_complex_times(turn, across[col]));
    }
}

static void sum_frames(aligner *self, int extent)
{
    lk_complex frame[LK_BAND_MAX_BINS];
    memset(self->sum, 0, sizeof self->sum);
    for (int index = 0; index < self->stack->count; index++) {
        untilt(self, index, extent, frame);
        for (int row = 1 - extent; row < extent; row++) {
            const int first = bin_at(self->stack, row, 0);
#pragma omp simd
            for (int i = first; i < first + extent; i++)
                self->sum[i] = lk_complex_add(self->sum[i], 1, frame[i]);
        }
    }
}

/* `band` is in bins. */
static void set_band(aligner *self, double band)
{
    const lk_band_stack *stack = self->stack;
    band = fmin(band, limits.max_band * stack->reach);
    band = fmax(band, limits.min_band * 4 * stack->reach / stack->window);
    self->extent = LK_MIN((int)(limits.band_extent * band) + 1, stack->reach / 2);
    for (int row = 1 - self->extent; row < self->extent; row++)
        for (int col = 0; col < self->extent; col++) {
            const int i = bin_at(stack, row, col);
            const float taper = expf((float)(-(row * row + col * col) / (band * band)));
            self->weights[i] = row || col ? taper / stack->smooth_power[i] : 0;
        }
}

/* The radius, in bins, of a disk with as many bins as the frames agree in. */
static double coherent_radius(const aligner *self)
{
    const lk_band_stack *stack = self->stack;
    const float count = (float)stack->count, threshold = count * (count + 1) / 2;
    double area = 0;
    for (int row = 1 - stack->reach / 2; row < stack->reach / 2; row++)
        for (int col = 0; col < stack->reach / 2; col++) {
            const int i = bin_at(stack, row, col);
            if (lk_complex_power(self->sum[i]) > threshold * stack->power[i])
                area += multiplicity(col);
        }
    return sqrt(area / M_PI);
}

/* The weighted cross spectrum of an untilted frame with the sum of the others. */
static lk_complex cross_power(const aligner *self, const lk_complex *frame, int i)
{
    const lk_complex others = lk_complex_add(self->sum[i], -1, frame[i]);
    return lk_complex_scale(lk_complex_times_conjugate(frame[i], others), self->weights[i]);
}

/* Returns the tilt that is left in an untilted frame, from the peak of its correlation. */
static lk_tilt search(const aligner *self, const lk_complex *frame, fftwf_plan inverse,
                      lk_complex *scratch)
{
    const int side = self->stack->reach, cols = side / 2 + 1, pitch = 2 * cols, mask = side - 1;
    memset(scratch, 0, (size_t)side * cols * sizeof *scratch);
    for (int row = 1 - self->extent; row < self->extent; row++)
        for (int col = 0; col < self->extent; col++)
            scratch[(row & mask) * cols + col] =
                cross_power(self, frame, bin_at(self->stack, row, col));
    float *plane = (float *)scratch;
    fftwf_execute_dft_c2r(inverse, (fftwf_complex *)scratch, plane);

    int y = 0, x = 0;
    float peak = plane[0];
    for (int row = -side / 4; row <= side / 4; row++)
        for (int col = -side / 4; col <= side / 4; col++)
            if (plane[(row & mask) * pitch + (col & mask)] > peak) {
                peak = plane[(row & mask) * pitch + (col & mask)];
                y = row;
                x = col;
            }
    const float *along = plane + (y & mask) * pitch, *down = plane + (x & mask);
    const double rows =
        lk_parabola_top(down[((y - 1) & mask) * pitch], peak, down[((y + 1) & mask) * pitch]);
    const double cols_part = lk_parabola_top(along[(x - 1) & mask], peak, along[(x + 1) & mask]);
    return (lk_tilt){2 * M_PI * (y + rows) / side, 2 * M_PI * (x + cols_part) / side};
}

static void add_outer_product(matrix *self, double weight, int row, int col)
{
    self->rows += weight * row * row;
    self->cols += weight * col * col;
    self->both += weight * row * col;
}

/* Returns zeros if `m` is not positive definite. */
static matrix damped_inverse(matrix m)
{
    const double damping = limits.damping * (m.rows + m.cols);
    m.rows += damping;
    m.cols += damping;
    const double determinant = m.rows * m.cols - m.both * m.both;
    if (!(determinant > 0 && m.rows > 0))
        return (matrix){0};
    return (matrix){m.cols / determinant, m.rows / determinant, -m.both / determinant};
}

static lk_tilt apply(matrix m, lk_tilt t)
{
    return (lk_tilt){m.rows * t.rows + m.both * t.cols, m.both * t.rows + m.cols * t.cols};
}

/* Like `search`, by a step of Newton's method. It is exact, but only near the peak. */
static lk_tilt refine(const aligner *self, const lk_complex *frame)
{
    matrix curvature = {0};
    lk_tilt slope = {0};
    for (int row = 1 - self->extent; row < self->extent; row++)
        for (int col = 0; col < self->extent; col++) {
            const lk_complex cross = lk_complex_scale(
                cross_power(self, frame, bin_at(self->stack, row, col)), multiplicity(col));
            add_outer_product(&curvature, cross.re, row, col);
            slope.rows -= (double)cross.im * row;
            slope.cols -= (double)cross.im * col;
        }
    const lk_tilt step = apply(damped_inverse(curvature), slope);
    return hypot(step.rows, step.cols) * self->extent < M_PI ? step : (lk_tilt){0};
}

/* The power of the frames' mean in bin `i`, without the part that their scatter adds. */
static double coherent_power(const aligner *self, int i)
{
    const double count = self->stack->count;
    return (lk_complex_power(self->sum[i]) / count - self->stack->power[i]) / (count - 1);
}

/* Propagates the noise through `refine`. */
static void estimate_tilt_errors(const aligner *self, lk_tilt_free_mean *result)
{
    const lk_band_stack *stack = self->stack;
    matrix curvature = {0}, scatter = {0};
    for (int row = 1 - self->extent; row < self->extent; row++)
        for (int col = 0; col < self->extent; col++) {
            const int i = bin_at(stack, row, col);
            const double weight = self->weights[i] * multiplicity(col);
            const double mean = lk_complex_power(self->sum[i]) / pow(stack->count, 2);
            add_outer_product(&curvature, weight * coherent_power(self, i), row, col);
            add_outer_product(
                &scatter, weight * self->weights[i] * mean * stack->noise[i] * stack->oversampling,
                row, col);
        }
    const matrix inverse = damped_inverse(curvature);
    const lk_tilt first = apply(inverse, apply(scatter, (lk_tilt){inverse.rows, inverse.both}));
    const lk_tilt second = apply(inverse, apply(scatter, (lk_tilt){inverse.both, inverse.cols}));
    result->row_variance = first.rows;
    result->covariance = first.cols;
    result->col_variance = second.cols;
}

/* A frame's gain is its projection on the others. The variance that noise adds is left out. */
static double gain_variance(const aligner *self)
{
    const lk_band_stack *stack = self->stack;
    lk_complex frame[LK_BAND_MAX_BINS];
    double sum = 0, squares = 0, noise = 0;
    for (int index = 0; index < stack->count; index++) {
        untilt(self, index, self->extent, frame);
        double gain = 0;
        for (int row = 1 - self->extent; row < self->extent; row++)
            for (int col = 0; col < self->extent; col++) {
                const int i = bin_at(stack, row, col);
                const double weight = self->weights[i] * multiplicity(col);
                gain += weight * lk_complex_dot(frame[i], self->sum[i]);
                if (index == 0)
                    noise += weight * self->weights[i] * lk_complex_power(self->sum[i]) *
                             stack->noise[i] * stack->oversampling;
            }
        sum += gain;
        squares += gain * gain;
    }
    const double mean = sum / stack->count;
    return fmax((squares / stack->count - noise) / (mean * mean) - 1, 0);
}

static void measure_amplitude_excess(const aligner *self, lk_tilt_free_mean *result)
{
    const lk_band_stack *stack = self->stack;
    const int extent = stack->reach / 2;
    lk_complex frame[LK_BAND_MAX_BINS];
    memset(result->amplitude_excess, 0, sizeof result->amplitude_excess);
    for (int index = 0; index < stack->count; index++) {
        untilt(self, index, extent, frame);
        for (int row = 1 - extent; row < extent; row++)
            for (int i = bin_at(stack, row, 0); i < bin_at(stack, row, extent); i++) {
                const lk_complex mean = result->mean[i];
                const lk_complex turned =
                    lk_complex_times_conjugate(lk_complex_add(frame[i], -1, mean), mean);
                const float power = lk_complex_power(mean) * (float)(stack->count - 1);
                result->amplitude_excess[i] +=
                    power > 0 ? (turned.re * turned.re - turned.im * turned.im) / power : 0;
            }
    }
}

/* Moves the tilts' origin to their mean, and finds their variances. */
static void centre_tilts(lk_tilt_free_mean *self, int count)
{
    lk_tilt mean = {0};
    for (const lk_tilt *each = self->tilts; each < self->tilts + count; each++)
        mean = (lk_tilt){mean.rows + each->rows / count, mean.cols + each->cols / count};
    self->row_motion = self->col_motion = 0;
    for (lk_tilt *each = self->tilts; each < self->tilts + count; each++) {
        *each = (lk_tilt){each->rows - mean.rows, each->cols - mean.cols};
        self->row_motion += each->rows * each->rows / count;
        self->col_motion += each->cols * each->cols / count;
    }
}

void lk_remove_tilts(const lk_band_stack *stack, fftwf_plan inverse, lk_complex *scratch,
                     lk_tilt_free_mean *result)
{
    aligner self = {.stack = stack, .tilts = result->tilts};
    memset(result->tilts, 0, sizeof result->tilts);
    lk_complex frame[LK_BAND_MAX_BINS];
    /* Each frame moves to the others' mean, which moves too. This step lets them meet. */
    const double step = (stack->count - 1.0) / stack->count;
    set_band(&self, limits.first_band * 4 * stack->reach / stack->window);
    sum_frames(&self, self.extent);
    for (int pass = 0; pass < SEARCHES + REFINEMENTS; pass++) {
        for (int index = 0; index < stack->count; index++) {
            untilt(&self, index, self.extent, frame);
            const lk_tilt left =
                pass < SEARCHES ? search(&self, frame, inverse, scratch) : refine(&self, frame);
            self.tilts[index].rows += step * left.rows;
            self.tilts[index].cols += step * left.cols;
        }
        const bool is_last = pass + 1 == SEARCHES + REFINEMENTS;
        sum_frames(&self, is_last ? stack->reach : stack->reach / 2);
        if (!is_last)
            set_band(&self, limits.band_share * coherent_radius(&self));
    }
    estimate_tilt_errors(&self, result);
    set_band(&self, 0); /* In a wider band, a change of the seeing would pass for one of light. */
    result->gain_variance = gain_variance(&self);
    for (int i = 0; i < 2 * stack->reach * stack->reach; i++)
        result->mean[i] = lk_complex_scale(self.sum[i], 1 / (float)stack->count);
    measure_amplitude_excess(&self, result);
    centre_tilts(result, stack->count);
}

double lk_coherence_kept(const lk_tilt_free_mean *self, int row, int col)
{
    const double variance = self->row_variance * row * row + self->col_variance * col * col +
                            2 * self->covariance * row * col;
    return exp(-variance) / (1 + self->gain_variance);
}

double lk_pattern_kept(const lk_tilt_free_mean *self, int row, int col)
{
    return exp(-self->row_motion * row * row - self->col_motion * col * col);
}

/* The frames' mean in one bin, and their regression on the phase that the tilts give that bin. */
typedef struct response {
    lk_complex mean, slope;
    double phase_squares;
} response;

static response response_at(const lk_band_stack *stack, const lk_tilt *tilts, int row, int col)
{
    const int i = bin_at(stack, row, col);
    response sums = {0};
    for (int index = 0; index < stack->count; index++) {
        const double phase = tilts[index].rows * row + tilts[index].cols * col;
        sums.mean = lk_complex_add(sums.mean, 1 / (float)stack->count, stack->frames[index][i]);
        sums.slope = lk_complex_add(sums.slope, (float)phase, stack->frames[index][i]);
        sums.phase_squares += phase * phase;
    }
    sums.slope = lk_complex_scale(sums.slope, (float)(1 / sums.phase_squares));
    return sums;
}

/*
 * Even a slight motion turns the phase of a scene's bins, and not that of the sensor's pattern. So
 * the slopes show the scene alone, and this is their squared correlation with the means.
 */
double lk_moving_share(const lk_band_stack *stack, const lk_tilt_free_mean *aligned)
{
    const int extent = stack->reach / 2;
    double both = 0, slopes = 0, means = 0;
    for (int row = 1 - extent; row < extent; row++)
        for (int col = row > 0 ? 0 : 1; col < extent; col++) {
            const int i = bin_at(stack, row, col);
            if (stack->smooth_power[i] < limits.min_power * stack->noise[i])
                continue;
            const response at = response_at(stack, aligned->tilts, row, col);
            const double mean = lk_complex_power(at.mean), slope = lk_complex_power(at.slope);
            const double scatter =
                (stack->count * (stack->power[i] - mean) - at.phase_squares * slope) /
                (stack->count - 2);
            const double weight =
                at.phase_squares / (row * row + col * col) / stack->smooth_power[i];
            both += weight * lk_complex_times_conjugate(at.mean, at.slope).im;
            slopes += weight * (slope - scatter / at.phase_squares);
            means += weight * mean;
        }
    return slopes > 0 && means > 0 ? both * both / (slopes * means) : 1;
}
