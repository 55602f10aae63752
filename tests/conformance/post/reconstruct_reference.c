#include "tests/conformance/post/reconstruct_reference.h"

#include <complex.h>
#include <stdlib.h>
#include <string.h>

#include "tests/conformance/post/fixtures.h"

enum { SIDE = 128, BINS = SIDE * SIDE, COARSE = 64, RINGS = 65, MARGIN = 32, SUBSET = 128 };
enum { SIGNAL, NOISE, MEAN_POWER, GAIN, SUMS };

typedef double complex spectrum[BINS]; /* A coarse one uses the first COARSE * COARSE bins. */
typedef double power[BINS];

typedef struct tile {
    spectrum mean;
    power frame_power, variance;
} tile;

static double squared(double complex z)
{
    return creal(z) * creal(z) + cimag(z) * cimag(z);
}

/* The signed frequency of an index, in bins. */
static int wave(int index, int side)
{
    return index < side / 2 ? index : index - side;
}

static int bin_at(int y, int x, int side)
{
    return (y + side) % side * side + (x + side) % side;
}

static double laplacian_response(double down, double across)
{
    return 4 - 2 * cos(2 * M_PI * down) - 2 * cos(2 * M_PI * across);
}

/* Transforms `count` values that lie `stride` apart, by splitting off their smallest factor. */
/* NOLINTNEXTLINE(misc-no-recursion): one level for each factor */
static void transform_line(double complex *out, const double complex *in, int count, size_t stride,
                           const double complex *roots, int root_count)
{
    int factor = 2;
    while (count > 1 && count % factor)
        factor++;
    const int part = count / factor;
    *out = *in;
    for (int i = 0; count > 1 && i < factor; i++)
        transform_line(out + i * part, in + i * stride, part, stride * factor, roots, root_count);
    for (int k = 0; k < part; k++) {
        double complex sums[5] = {0};
        for (int j = 0; j < factor; j++)
            for (int i = 0; i < factor; i++)
                sums[j] +=
                    out[i * part + k] * roots[i * (j * part + k) % count * (root_count / count)];
        for (int j = 0; j < factor; j++)
            out[j * part + k] = sums[j];
    }
}

/* `sign` is -1 for the forward transform. Neither direction is normalised. */
static void transform(double complex *plane, lk_shape shape, int sign)
{
    for (int axis = 0; axis < 2; axis++) {
        const int count = axis ? shape.rows : shape.cols, lines = axis ? shape.cols : shape.rows;
        const size_t stride = axis ? shape.cols : 1, next = axis ? 1 : shape.cols;
        double complex *line = calloc_or_abort(2 * count, sizeof *line), *roots = line + count;
        for (int i = 0; i < count; i++)
            roots[i] = cexp(sign * 2 * M_PI * I * i / count);
        for (int k = 0; k < lines; k++) {
            transform_line(line, plane + k * next, count, stride, roots, count);
            for (int i = 0; i < count; i++)
                plane[k * next + i * stride] = line[i];
        }
        free(line);
    }
}

static void smooth(double *plane, int side)
{
    static power half;
    double taps[9], total = 0;
    for (int k = -4; k <= 4; k++)
        total += taps[k + 4] = exp(-k * k / (2 * 1.5 * 1.5));
    for (int axis = 0; axis < 2; axis++) {
        for (int i = 0; i < side * side; i++) {
            half[i] = 0;
            for (int k = -4; k <= 4; k++)
                half[i] += taps[k + 4] / total *
                           plane[bin_at(i / side + k * axis, i % side + k * !axis, side)];
        }
        memcpy(plane, half, sizeof *plane * side * side);
    }
}

static double pixel_at(const double *plane, lk_shape shape, int row, int col)
{
    const bool is_inside = row >= 0 && row < shape.rows && col >= 0 && col < shape.cols;
    return is_inside ? plane[(size_t)row * shape.cols + col] : NAN;
}

static double laplacian(const double *frame, const double *mean, lk_shape shape, int row, int col)
{
    static const int sides[][2] = {{-1, 0}, {1, 0}, {0, -1}, {0, 1}};
    double sum = 0;
    for (int i = 0; i < LK_LENGTH(sides); i++) {
        const int y = row + sides[i][0], x = col + sides[i][1];
        double step = pixel_at(frame, shape, row, col) - pixel_at(frame, shape, y, x);
        if (isnan(step))
            step = pixel_at(mean, shape, row, col) - pixel_at(mean, shape, y, x);
        sum += isnan(step) ? 0 : step;
    }
    return sum;
}

static double window(int index)
{
    return sin(M_PI * (index + 0.5) / SIDE);
}

/* Replaces each frame's `terms` of the coarse mean by the coarse spectrum of its PSF. */
static void measure_psfs(spectrum *terms, spectrum *coarse, int count, double band)
{
    static power frame_power, mean_power;
    static spectrum mean;
    const double own_share = count <= 6 ? 0.75 : 1 - 9.0 / (count * count);
    for (int i = 0; i < COARSE * COARSE; i++) {
        mean[i] = frame_power[i] = 0;
        for (int k = 0; k < count; k++) {
            mean[i] += terms[k][i];
            frame_power[i] += squared(coarse[k][i]) / count;
        }
        mean_power[i] = squared(mean[i]);
    }
    smooth(frame_power, COARSE);
    smooth(mean_power, COARSE);
    for (int i = 0; i < COARSE * COARSE; i++) {
        const int y = wave(i / COARSE, COARSE), x = wave(i % COARSE, COARSE);
        const int own = x < 0 ? bin_at(-y, -x, COARSE) : i; /* The edges are not symmetric. */
        const double filter = exp(-pow(hypot(y, x) / SIDE / band, 2)) /
                              sqrt(frame_power[own] * mean_power[own] + 1e-60);
        for (int k = 0; k < count; k++)
            terms[k][i] = LK_MIN(y, x) == -COARSE / 2
                              ? 0
                              : coarse[k][i] * conj(mean[i] - own_share * terms[k][i]) * filter;
    }
}

/* Replaces each PSF's spectrum by its frame's term of the mean, and writes its weight. */
static void weight_frames(spectrum *psfs, power *weights, spectrum *frames, int count, int side)
{
    for (int k = 0; k < count; k++) {
        transform(psfs[k], (lk_shape){side, side}, 1);
        for (int i = 0; i < side * side; i++)
            psfs[k][i] = pow(fmax(creal(psfs[k][i]), 0), 3);
        transform(psfs[k], (lk_shape){side, side}, -1);
    }
    for (int i = 0; i < side * side; i++) {
        double total = 1e-30;
        for (int k = 0; k < count; k++)
            total += sqrt(squared(psfs[k][i]));
        for (int k = 0; k < count; k++) {
            weights[k][i] = sqrt(squared(psfs[k][i])) / total;
            psfs[k][i] = conj(psfs[k][i]) * frames[k][i] / total;
        }
    }
}

/* Moves the subset's mean toward the plain mean of its `frames`. */
static void recentre(tile *subset, spectrum *frames, int count)
{
    double yy = 1, xy = 0, xx = 1, by = 0, bx = 0;
    for (int y = -11; y <= 11; y++)
        for (int x = -11; x <= 11; x++) {
            const int i = bin_at(y, x, SIDE);
            double complex plain = 0;
            for (int k = 0; k < count; k++)
                plain += frames[k][i] / count;
            const double ratio = squared(plain) / (subset->frame_power[i] + 1e-30);
            const double weight = ratio / (1.05 - ratio) * exp(-(y * y + x * x) / 49.0) / 2;
            const double phase = sin(carg(plain * conj(subset->mean[i])));
            yy += weight * y * y;
            xy += weight * x * y;
            xx += weight * x * x;
            by += weight * phase * y;
            bx += weight * phase * x;
        }
    const double scale = 0.3 / (yy * xx - xy * xy);
    for (int i = 0; i < BINS; i++) {
        const int y = wave(i / SIDE, SIDE), x = wave(i % SIDE, SIDE);
        const double angle = scale * (y * (xx * by - xy * bx) + x * (yy * bx - xy * by));
        subset->mean[i] *= LK_MIN(y, x) == -SIDE / 2 ? 0 : cexp(I * angle);
    }
}

static void shift_and_add(tile *subset, spectrum *frames, int count)
{
    spectrum *coarse = calloc_or_abort(3 * count, sizeof *coarse);
    spectrum *terms = coarse + count, *padded = terms + count;
    power *weights = calloc_or_abort(count, sizeof *weights);
    for (int k = 0; k < count; k++)
        for (int y = -COARSE / 2; y < COARSE / 2; y++)
            for (int x = COARSE / 2; x >= 0; x--) {
                const double complex bin = frames[k][bin_at(y, x, SIDE)];
                coarse[k][bin_at(y, x, COARSE)] = bin;
                if (x % (COARSE / 2))
                    coarse[k][bin_at(-y, -x, COARSE)] = conj(bin);
            }
    for (int k = 0; k < count; k++)
        for (int i = 0; i < COARSE * COARSE; i++)
            terms[k][i] = coarse[k][i] / count;
    measure_psfs(terms, coarse, count, 0.12);
    weight_frames(terms, weights, coarse, count, COARSE);
    measure_psfs(terms, coarse, count, 0.18);
    for (int k = 0; k < count; k++)
        for (int i = 0; i < COARSE * COARSE; i++)
            padded[k][bin_at(wave(i / COARSE, COARSE), wave(i % COARSE, COARSE), SIDE)] =
                terms[k][i];
    weight_frames(padded, weights, frames, count, SIDE);
    memset(subset, 0, sizeof *subset);
    for (int i = 0; i < BINS; i++) {
        double freedom = 1;
        for (int k = 0; k < count; k++) {
            freedom -= weights[k][i] * weights[k][i];
            subset->mean[i] += padded[k][i];
            subset->frame_power[i] += squared(frames[k][i]) / count;
        }
        for (int k = 0; k < count; k++)
            subset->variance[i] +=
                squared(padded[k][i] - weights[k][i] * subset->mean[i]) / fmax(freedom, 0.05);
    }
    recentre(subset, frames, count);
    free(weights);
    free(coarse);
}

static void combine_frames(tile *total, const reference_burst *burst, const double *mean, int row,
                           int col)
{
    static tile subset;
    const int subsets = (burst->count + SUBSET - 1) / SUBSET;
    spectrum *frames = calloc_or_abort(LK_MIN(burst->count, SUBSET), sizeof *frames);
    memset(total, 0, sizeof *total);
    for (int first = 0; first < subsets; first++) {
        int count = 0;
        for (int k = first; k < burst->count; k += subsets, count++) {
            const double *frame = burst->frames + k * area_of(burst->shape);
            for (int i = 0; i < BINS; i++)
                frames[count][i] =
                    window(i / SIDE) * window(i % SIDE) *
                    laplacian(frame, mean, burst->shape, row + i / SIDE, col + i % SIDE);
            transform(frames[count], (lk_shape){SIDE, SIDE}, -1);
        }
        shift_and_add(&subset, frames, count);
        const double share = (double)count / burst->count;
        for (int i = 0; i < BINS; i++) {
            total->mean[i] += share * subset.mean[i];
            total->frame_power[i] += share * subset.frame_power[i];
            total->variance[i] += share * share * subset.variance[i];
        }
    }
    free(frames);
}

static int ring_of(int bin)
{
    return (int)lround(hypot(wave(bin / SIDE, SIDE), wave(bin % SIDE, SIDE)));
}

/* Sums count each pair of opposite bins once, except in the first and the middle column. */
static bool is_counted(int bin)
{
    return bin % SIDE <= SIDE / 2;
}

static void measure_noise(double *noise, const tile *self)
{
    double sum = 0, count = 0;
    for (int i = 0; i < BINS; i++) {
        const int y = i / SIDE, x = i % SIDE;
        noise[i] = pow(laplacian_response((double)y / SIDE, (double)x / SIDE), 2);
        if (is_counted(i) && ring_of(i) >= RINGS) {
            sum += (self->frame_power[i] - squared(self->mean[i]) + self->variance[i]) / noise[i];
            count++;
        }
    }
    for (int i = 0; i < BINS; i++)
        noise[i] *= fmax(sum / count, 0);
}

static void equalise(tile *self, int count)
{
    static power noise, excess, mean_power, gains;
    double rings[SUMS][RINGS] = {{0}};
    measure_noise(noise, self);
    for (int i = 0; i < BINS; i++) {
        excess[i] = self->frame_power[i] - noise[i];
        mean_power[i] = squared(self->mean[i]);
    }
    smooth(excess, SIDE);
    smooth(mean_power, SIDE);
    smooth(self->variance, SIDE);
    for (int i = 0; i < BINS; i++) {
        const double above = fmax(excess[i], 0), signal = fmin(above, 2 * mean_power[i]);
        gains[i] = sqrt(signal * fmax(mean_power[i] - self->variance[i], 0)) / mean_power[i] *
                   signal / (signal + 2.0 / count * (noise[i] + above - signal));
        const double own = squared(self->mean[i]);
        const double terms[SUMS] = {self->frame_power[i] - noise[i], noise[i], own, own * gains[i]};
        for (int sum = 0; is_counted(i) && ring_of(i) < RINGS && sum < SUMS; sum++)
            rings[sum][ring_of(i)] += terms[sum] / (above + noise[i]);
    }
    for (int i = 0; i < BINS; i++) {
        const int ring = LK_MIN(ring_of(i), RINGS - 1);
        double near[SUMS];
        for (int sum = 0; sum < SUMS; sum++)
            near[sum] = rings[sum][LK_MAX(ring - 1, 0)] + 2 * rings[sum][ring] +
                        rings[sum][LK_MIN(ring + 1, RINGS - 1)];
        const double signal = fmax(near[SIGNAL], 0), share = signal / (signal + near[NOISE]);
        const double own = share * share / (share * share + 6.0 / count);
        self->mean[i] *= (own * gains[i] + (1 - own) * near[GAIN] / near[MEAN_POWER]) /
                         pow(fmin(fmax(signal / near[MEAN_POWER], 0.5), 2), 0.2);
    }
}

/* The sum of the tiles' squared windows at the pixel nearest to `place`, in a side of `pixels`. */
static double window_sum(int place, int pixels)
{
    const int pixel = LK_MIN(LK_MAX(place, 0), pixels - 1);
    double sum = 0;
    for (int start = -MARGIN; start + MARGIN < pixels; start += SIDE / 2)
        sum += pixel >= start && pixel < start + SIDE ? pow(window(pixel - start), 2) : 0;
    return sum;
}

static void make_mosaic(double complex *mosaic, lk_shape padded, const reference_burst *burst,
                        const double *mean)
{
    static tile self;
    for (int row = -MARGIN; row + MARGIN < burst->shape.rows; row += SIDE / 2)
        for (int col = -MARGIN; col + MARGIN < burst->shape.cols; col += SIDE / 2) {
            combine_frames(&self, burst, mean, row, col);
            equalise(&self, burst->count);
            transform(self.mean, (lk_shape){SIDE, SIDE}, 1);
            for (int y = 0; y < SIDE; y++)
                for (int x = 0; x < SIDE; x++)
                    mosaic[(row + y + MARGIN) * padded.cols + col + x + MARGIN] +=
                        creal(self.mean[y * SIDE + x]) / BINS * window(y) * window(x) /
                        window_sum(row + y, burst->shape.rows) /
                        window_sum(col + x, burst->shape.cols);
        }
}

static int padded_length(int pixels)
{
    const int64_t multiple = 1024LL * 729 * 625; /* of each length with no factor above 5 */
    int length = pixels + SIDE + pixels % 2;
    while (multiple % length)
        length += 2;
    return length;
}

static double interpolate(const float *filter, double frequency)
{
    const double position = frequency * LK_FILTER_SAMPLES_PER_CYCLE, part = fmod(position, 1);
    return filter[(int)position] * (1 - part) + filter[(int)position + 1] * part;
}

static void find_detail(double *detail, const reference_burst *burst, const double *mean)
{
    const lk_shape shape = burst->shape;
    const lk_shape padded = {padded_length(shape.rows), padded_length(shape.cols)};
    const int bins = (int)area_of(padded), first = MARGIN * padded.cols + MARGIN;
    double complex *own = calloc_or_abort(2 * bins, sizeof *own), *mosaic = own + bins;
    for (int y = 0; y < shape.rows; y++)
        for (int x = 0; x < shape.cols; x++)
            own[first + y * padded.cols + x] = laplacian(mean, mean, shape, y, x);
    make_mosaic(mosaic, padded, burst, mean);
    transform(own, padded, -1);
    transform(mosaic, padded, -1);
    own[0] = 0;
    for (int i = 1; i < bins; i++) {
        const double down = (double)wave(i / padded.cols, padded.rows) / padded.rows;
        const double across = (double)wave(i % padded.cols, padded.cols) / padded.cols;
        const double k = hypot(down, across);
        own[i] = (own[i] * interpolate(burst->filters->mean, k) +
                  mosaic[i] * interpolate(burst->filters->mosaic, k)) *
                 k * k / laplacian_response(down, across) / bins;
    }
    transform(own, padded, 1);
    for (int y = 0; y < shape.rows; y++)
        for (int x = 0; x < shape.cols; x++)
            detail[y * shape.cols + x] = creal(own[first + y * padded.cols + x]);
    free(own);
}

double *reconstruct_reference(const reference_burst *burst)
{
    const size_t pixels = area_of(burst->shape);
    double *image = calloc_or_abort(3 * pixels, sizeof *image);
    double *weights = image + pixels, *detail = weights + pixels, excess = 0, total = 0;
    for (size_t i = 0; i < pixels; i++) {
        double sum = 0, count = 0;
        for (int k = 0; k < burst->count; k++) {
            const double value = burst->frames[k * pixels + i];
            sum += isnan(value) ? 0 : value;
            count += !isnan(value);
        }
        image[i] = sum / count;
        total += weights[i] = fmin(fmax((count / burst->count - 0.1) / 0.3, 0), 1);
    }
    find_detail(detail, burst, image);
    for (size_t i = 0; i < pixels; i++)
        excess += weights[i] * detail[i] / total;
    for (size_t i = 0; i < pixels; i++)
        image[i] += weights[i] * (detail[i] - excess);
    return image;
}
