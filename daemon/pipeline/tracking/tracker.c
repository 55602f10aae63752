#include "daemon/pipeline/tracking/tracker.h"

#include <stdlib.h>

#include "daemon/pipeline/tracking/calibrated_row.h"
#include "kernels/base/complex_float.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/fftw.h"

enum {
    /* The bins along a side of a thumbnail, at most. This bounds the time for a frame. */
    MAX_BINS = 192,
    SURROUND = 3,      /* The mean of the bins this far to each side is subtracted from a bin. */
    MEDIAN_FRAMES = 9, /* The median of this many frames is taken for the sensor's pattern. */
};

static const struct {
    /* With fewer bins along a side, the tiles have already searched the whole frame. */
    int min_bins;
    int min_median_frames; /* The median of fewer frames would keep too much of the scene. */
    /* A key frame is replaced when the scene has moved by a side divided by this. */
    float key_motion_divisor;
    /* A key frame is also replaced after this many frames, since the scene evolves. */
    int key_frames;
    /* A peak counts from this many times the correlation's rms. Chance reaches about 5. */
    float min_significance;
    /* A placed frame keeps its finer shift if the tracker's is within this many bins of it. */
    float accuracy_bins;
    /*
     * This share of what all sampled frames have in a bin is subtracted. All of it would erase a
     * still target from which only the lost frame has moved.
     */
    float constant_share;
    /* The standard deviation of the Gaussian that weights the frequencies, in cycles per bin. */
    float band_sigma;
} limits = {
    .min_bins = 12,
    .min_median_frames = 5,
    .key_motion_divisor = 6,
    .key_frames = 64,
    .min_significance = 6.5F,
    .accuracy_bins = 2,
    .constant_share = 0.8F,
    .band_sigma = 0.25F,
};

/*
 * The tracker works on thumbnails: a frame's binned detail, scaled to an rms of 1. It correlates
 * each lost frame with a key frame, whose shift is known.
 */
typedef struct tracker {
    const lk_burst *burst;
    const lk_calibration *calibration; /* May be NULL. */
    const lk_cell_mask *ignored;
    int bin;         /* The pixels along each side of a bin. */
    lk_shape binned; /* The shape of a thumbnail. */
    lk_shape padded; /* At least twice `binned`, so that no shift wraps around. */
    size_t bins, frequencies;

    fftwf_plan forward, backward;
    float *image;               /* A padded thumbnail, and later the correlation. */
    lk_complex *spectrum, *key; /* The spectra of the current frame and of the key frame. */
    float *pattern_power;       /* The power of the sensor's pattern at each frequency. */
    float *thumbnails;          /* `MEDIAN_FRAMES` thumbnails, and one more as scratch memory. */
    float *constant;            /* A thumbnail that is subtracted from every other. */
} tracker;

static void close_tracker(tracker *self)
{
    fftwf_destroy_plan(self->forward);
    fftwf_destroy_plan(self->backward);
    void *const buffers[] = {self->image,         self->spectrum,   self->key,
                             self->pattern_power, self->thumbnails, self->constant};
    for (int i = 0; i < LK_LENGTH(buffers); i++)
        fftwf_free(buffers[i]);
}

static bool open_tracker(tracker *self, lk_error *error)
{
    const lk_shape padded = {LK_ROUND_UP(2 * self->binned.rows, 32),
                             LK_ROUND_UP(2 * self->binned.cols, 32)};
    self->padded = padded;
    self->bins = lk_pixel_count(self->binned);
    self->frequencies = (size_t)padded.rows * (padded.cols / 2 + 1);
    self->image = fftwf_alloc_real(lk_pixel_count(padded));
    self->spectrum = fftwf_malloc(self->frequencies * sizeof(lk_complex));
    self->key = fftwf_malloc(self->frequencies * sizeof(lk_complex));
    self->pattern_power = fftwf_alloc_real(self->frequencies);
    self->thumbnails = fftwf_alloc_real((MEDIAN_FRAMES + 1) * self->bins);
    self->constant = fftwf_alloc_real(self->bins);
    if (!self->image || !self->spectrum || !self->key || !self->pattern_power ||
        !self->thumbnails || !self->constant)
        return lk_fail_memory(error);

    fftwf_complex *spectrum = (fftwf_complex *)self->spectrum;
    self->forward =
        fftwf_plan_dft_r2c_2d(padded.rows, padded.cols, self->image, spectrum, LK_PLANNER_FLAGS);
    self->backward =
        fftwf_plan_dft_c2r_2d(padded.rows, padded.cols, spectrum, self->image, LK_PLANNER_FLAGS);
    return (self->forward && self->backward) ||
           lk_fail(error, "FFTW cannot transform %d x %d", padded.rows, padded.cols);
}

/*
 * Adds the pixels of `row` that are present to `sums`, and counts them. Each pixel is replaced by
 * the median of itself and those above and below it, so that no hot pixel looks like a star.
 */
static void add_row(const float *above, const float *row, const float *below, int cols,
                    float *restrict sums, float *restrict counts)
{
    for (int x = 0; x < cols; x++) {
        const float low = LK_MIN(above[x], below[x]), high = LK_MAX(above[x], below[x]);
        const float lowered = LK_MIN(high, row[x]), value = LK_MAX(low, lowered);
        sums[x] += lk_is_finite(value) ? value : 0;
        counts[x] += lk_is_finite(value) ? 1.0F : 0.0F;
    }
}

/* A bin is the mean of its pixels, or NaN if it has none or is ignored. */
static void bin_frame(const tracker *self, lk_view frame, float *binned)
{
    const int bin = self->bin, cols = self->binned.cols * bin;
    const lk_grid grid = lk_grid_of(frame.rows, frame.cols);
    float sums[LK_MAX_SIDE], counts[LK_MAX_SIDE];
    /* Row y is in rows[y % 3]. The first and the last row have the medians of their neighbours. */
    float rows[3][LK_MAX_SIDE] = {0};
    int rows_read = 0;
    for (int y = 0; y < self->binned.rows; y++) {
        memset(sums, 0, cols * sizeof *sums);
        memset(counts, 0, cols * sizeof *counts);
        for (int row = y * bin; row < (y + 1) * bin; row++) {
            for (; rows_read < LK_MIN(LK_MAX(row + 2, 3), frame.rows); rows_read++)
                LK_CALL_TYPED(lk_read_calibrated_row, frame.type, frame.pixels, self->calibration,
                              (size_t)rows_read * frame.cols, frame.cols, rows[rows_read % 3]);
            add_row(rows[(row + 2) % 3], rows[row % 3], rows[(row + 1) % 3], cols, sums, counts);
        }
        for (int x = 0; x < self->binned.cols; x++) {
            float sum = 0, count = 0;
            for (int col = x * bin; col < (x + 1) * bin; col++) {
                sum += sums[col];
                count += counts[col];
            }
            const bool ignored =
                lk_cell_mask_has(self->ignored, grid, y * bin + bin / 2, x * bin + bin / 2);
            *binned++ = ignored ? NAN : sum / count;
        }
    }
}

/*
 * Returns a bin's excess over its surroundings, or 0 if it is missing. The surroundings are taken
 * in opposite pairs, so that a slope cancels even at the frame's edge.
 */
static float detail_at(const float *binned, lk_shape shape, int y, int x)
{
    const int down = LK_MIN(LK_MIN(y, shape.rows - 1 - y), SURROUND);
    const int across = LK_MIN(LK_MIN(x, shape.cols - 1 - x), SURROUND);
    const float *at = &binned[y * shape.cols + x];
    float sum = 0;
    for (int dy = 0; dy <= down; dy++)
        for (int dx = dy ? -across : 1; dx <= across; dx++) {
            const float excess = 2 * *at - at[dy * shape.cols + dx] - at[-dy * shape.cols - dx];
            sum += lk_is_finite(excess) ? excess : 0;
        }
    return sum;
}

/* Makes the thumbnail of the frame at `index`. It is all zeros if the frame has no detail. */
static bool make_thumbnail(const tracker *self, int index, float *thumbnail, lk_error *error)
{
    const lk_burst *burst = self->burst;
    if (!lk_burst_load_frame(burst, index, error))
        return false;
    float *binned = self->thumbnails + MEDIAN_FRAMES * self->bins;
    bin_frame(self, lk_view_of(lk_burst_scored_pixels(burst, index), lk_burst_scored_format(burst)),
              binned);
    double squares = 0;
    for (int y = 0, i = 0; y < self->binned.rows; y++)
        for (int x = 0; x < self->binned.cols; x++, i++) {
            thumbnail[i] = detail_at(binned, self->binned, y, x);
            squares += (double)thumbnail[i] * thumbnail[i];
        }
    const double scale = squares > 0 && squares < HUGE_VAL ? sqrt((double)self->bins / squares) : 0;
    for (size_t i = 0; i < self->bins; i++)
        thumbnail[i] = scale > 0 ? (float)(thumbnail[i] * scale) : 0;
    return true;
}

static void transform(const tracker *self, const float *thumbnail, lk_complex *spectrum)
{
    memset(self->image, 0, sizeof *self->image * self->padded.rows * self->padded.cols);
    for (size_t y = 0; y < (size_t)self->binned.rows; y++)
        memcpy(&self->image[y * self->padded.cols], &thumbnail[y * self->binned.cols],
               self->binned.cols * sizeof *thumbnail);
    fftwf_execute_dft_r2c(self->forward, self->image, (fftwf_complex *)spectrum);
}

static bool load_spectrum(const tracker *self, int index, lk_complex *spectrum, lk_error *error)
{
    if (!make_thumbnail(self, index, self->thumbnails, error))
        return false;
    for (size_t at = 0; at < self->bins; at++)
        self->thumbnails[at] -= self->constant[at];
    transform(self, self->thumbnails, spectrum);
    return true;
}

/*
 * Sets `constant` and `pattern_power`. While the scene moves far, what most frames have in a bin is
 * the sensor's.
 */
static bool learn_pattern(const tracker *self, const bool *use, lk_error *error)
{
    int used[LK_MAX_FRAMES], indices[MEDIAN_FRAMES], count = 0;
    for (int i = 0; i < self->burst->count; i++)
        if (use[i])
            used[count++] = i;
    memset(self->pattern_power, 0, self->frequencies * sizeof *self->pattern_power);
    memset(self->constant, 0, self->bins * sizeof *self->constant);
    if (count < limits.min_median_frames)
        return true;

    count = lk_sample_from(used, count, MEDIAN_FRAMES, indices);
    for (int i = 0; i < count; i++)
        if (!make_thumbnail(self, indices[i], self->thumbnails + i * self->bins, error))
            return false;
    for (size_t at = 0; at < self->bins; at++) {
        float values[MEDIAN_FRAMES];
        for (int i = 0; i < count; i++)
            values[i] = self->thumbnails[i * self->bins + at];
        const float median = lk_quantile(values, count, 0.5F); /* This also sorts `values`. */
        self->constant[at] = limits.constant_share * fminf(fmaxf(values[0], 0), values[count - 1]);
        self->thumbnails[at] = median - self->constant[at];
    }
    transform(self, self->thumbnails, self->spectrum);
    for (size_t k = 0; k < self->frequencies; k++)
        self->pattern_power[k] = lk_complex_power(self->spectrum[k]);
    return true;
}

/* Returns the Gaussian weight of frequency `k` in a transform of `length`. */
static float band_weight(int k, int length)
{
    const float frequency = (float)LK_MIN(k, length - k) / (float)length / limits.band_sigma;
    return expf(-frequency * frequency / 2);
}

/*
 * Leaves in `image` the correlation of `spectrum` with `key`. The sensor's pattern would give a
 * peak at zero shift, so its own correlation is subtracted. All frequencies that are stronger than
 * the mean count equally, so that no single edge or stripe dominates.
 */
static void correlate(const tracker *self)
{
    const int cols = self->padded.cols / 2 + 1;
    const float mean_power = (float)self->bins; /* By Parseval's theorem, for an rms of 1. */
    float across[LK_ROUND_UP(MAX_BINS, 16) + 1];
    for (int x = 0; x < cols; x++)
        across[x] = band_weight(x, self->padded.cols);
    for (int y = 0, k = 0; y < self->padded.rows; y++) {
        const float down = band_weight(y, self->padded.rows);
        for (int x = 0; x < cols; x++, k++) {
            lk_complex cross = lk_complex_times(self->spectrum[k],
                                                (lk_complex){self->key[k].re, -self->key[k].im});
            const float strength =
                sqrtf(lk_complex_power(cross)) + self->pattern_power[k] + mean_power;
            cross.re -= self->pattern_power[k];
            self->spectrum[k] = lk_complex_scale(cross, down * across[x] / strength);
        }
    }
    fftwf_execute(self->backward);
}

static float height_at(const tracker *self, int dy, int dx)
{
    const lk_shape padded = self->padded;
    return self
        ->image[(dy + padded.rows) % padded.rows * padded.cols + (dx + padded.cols) % padded.cols];
}

/*
 * Returns how far the top of the parabola through three heights is from the middle one, which must
 * be the highest.
 */
static float vertex(float before, float at, float after)
{
    const float curvature = 2 * at - before - after;
    return curvature > 0 ? (after - before) / (2 * curvature) : 0;
}

/* Returns the shift of the frame in `spectrum` from the key frame, in pixels. */
static lk_alignment find_peak(const tracker *self)
{
    correlate(self);
    const lk_shape padded = self->padded;
    int best = 0;
    double squares = 0;
    for (int i = 0; i < padded.rows * padded.cols; i++) {
        squares += self->image[i] * self->image[i];
        best = self->image[i] > self->image[best] ? i : best;
    }
    /*
     * The thumbnails overlap less as the shift grows. So near zero shift, the variance of chance is
     * 2.25 times its mean over the correlation, whose area is that of 4 thumbnails.
     */
    const float height = self->image[best],
                rms = (float)sqrt(2.25 * squares / (4.0 * (double)self->bins));
    const int dy = (best / padded.cols + padded.rows / 2) % padded.rows - padded.rows / 2;
    const int dx = (best % padded.cols + padded.cols / 2) % padded.cols - padded.cols / 2;
    const float down = vertex(height_at(self, dy - 1, dx), height, height_at(self, dy + 1, dx));
    const float across = vertex(height_at(self, dy, dx - 1), height, height_at(self, dy, dx + 1));
    return (lk_alignment){.placed = height > limits.min_significance * rms,
                          .rows = ((float)dy + down) * (float)self->bin,
                          .cols = ((float)dx + across) * (float)self->bin};
}

static bool lie_within(lk_alignment a, lk_alignment b, float rows, float cols)
{
    return fabsf(a.rows - b.rows) <= rows && fabsf(a.cols - b.cols) <= cols;
}

/* The state of the search from the anchor to one end of the burst. */
typedef struct walk {
    lk_alignment *alignments;
    int key;   /* The index of the key frame, or -1. */
    int known; /* The index of the latest frame whose shift is known. */
} walk;

static bool is_key_usable(const tracker *self, const walk *state)
{
    const float bin = (float)self->bin;
    return state->key >= 0 && abs(state->known - state->key) < limits.key_frames &&
           lie_within(state->alignments[state->known], state->alignments[state->key],
                      (float)self->binned.rows * bin / limits.key_motion_divisor,
                      (float)self->binned.cols * bin / limits.key_motion_divisor);
}

static bool locate_frame(const tracker *self, walk *state, int index, lk_error *error)
{
    if (!is_key_usable(self, state) &&
        !load_spectrum(self, state->key = state->known, self->key, error))
        return false;
    if (!load_spectrum(self, index, self->spectrum, error))
        return false;
    lk_alignment found = find_peak(self), *own = &state->alignments[index];
    found.rows += state->alignments[state->key].rows;
    found.cols += state->alignments[state->key].cols;

    const float error_pixels = limits.accuracy_bins * (float)self->bin;
    if (found.placed && !(own->placed && lie_within(found, *own, error_pixels, error_pixels))) {
        *own = found;
    } else if (!found.placed && !own->placed) {
        own->rows = state->alignments[state->known].rows;
        own->cols = state->alignments[state->known].cols;
    }
    state->known = found.placed ? index : state->known;
    return true;
}

static bool walk_from(const tracker *self, const bool *use, int anchor, int step, walk *state,
                      lk_error *error)
{
    state->known = anchor;
    for (int i = anchor + step; i >= 0 && i < self->burst->count; i += step) {
        if (use[i] && lk_alignment_is_sure(state->alignments[i]))
            state->known = i;
        else if (use[i] && !locate_frame(self, state, i, error))
            return false;
    }
    return true;
}

bool lk_track(const lk_burst *burst, const lk_calibration *calibration, const bool *use, int anchor,
              const lk_cell_mask *ignored, lk_alignment *alignments, lk_error *error)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    const int bin = LK_MAX(LK_CEIL_DIV(LK_MAX(shape.rows, shape.cols), MAX_BINS), 2);
    tracker self = {burst, calibration, ignored, bin,
                    .binned = {shape.rows / bin, shape.cols / bin}};
    walk state = {alignments, .key = -1};
    const bool ok = LK_MIN(self.binned.rows, self.binned.cols) < limits.min_bins ||
                    (open_tracker(&self, error) && learn_pattern(&self, use, error) &&
                     walk_from(&self, use, anchor, 1, &state, error) &&
                     walk_from(&self, use, anchor, -1, &state, error));
    close_tracker(&self);
    return ok;
}
