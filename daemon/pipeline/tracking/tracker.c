#include "daemon/pipeline/tracking/tracker.h"

#include <stdlib.h>

#include "kernels/base/complex_float.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/fftw.h"

enum {
    MOST_BINS = 192,   /* along a side of an overview */
    LEAST_BINS = 12,   /* with fewer, the tiles have searched all there is */
    SURROUND = 3,      /* bins on each side of one, whose mean is subtracted from it */
    MEDIAN_FRAMES = 9, /* whose median is taken for the sensor's pattern */
    LEAST_MEDIAN_FRAMES = 5,
    KEY_REACH = 6,   /* a key frame serves until the scene has moved by this part of a side */
    KEY_FRAMES = 64, /* or for this many frames, since the scene evolves */
};

/* Of a peak, in units of its correlation's rms. Chance reaches about 5. */
static const float least_significance = 6.5F;

/*
 * Of what all sampled frames have in a bin, so much is subtracted. Not all, since it may be a
 * target from which only the frame that is sought has strayed.
 */
static const float constant_share = 0.8F;

/* The deviation of the Gaussian that weights the frequencies, in cycles per bin. */
static const float band = 0.25F;

typedef struct tracker {
    const lk_burst *burst;
    const lk_calibration *calibration; /* or NULL */
    const lk_cell_mask *ignored;
    int bin;         /* pixels along each side of one */
    lk_shape binned; /* of an overview */
    lk_shape padded; /* twice that, so that no shift wraps around */
    size_t bins, frequencies;

    fftwf_plan forward, backward;
    float *image;               /* padded; also the correlation */
    lk_complex *spectrum, *key; /* of the frame in hand, and of that which it is held against */
    float *pattern_power;       /* by frequency */
    float *overviews;           /* MEDIAN_FRAMES of them, and room to make one */
    float *constant;            /* by bin: what is subtracted from every overview */
} tracker;

static void close_tracker(tracker *self)
{
    fftwf_destroy_plan(self->forward);
    fftwf_destroy_plan(self->backward);
    void *const buffers[] = {self->image,         self->spectrum,  self->key,
                             self->pattern_power, self->overviews, self->constant};
    for (int i = 0; i < LK_LENGTH(buffers); i++)
        fftwf_free(buffers[i]);
}

static bool open_tracker(tracker *self, lk_error *error)
{
    const lk_shape padded = {LK_ROUND_UP(2 * self->binned.rows, 32),
                             LK_ROUND_UP(2 * self->binned.cols, 32)};
    self->padded = padded;
    self->bins = (size_t)self->binned.rows * self->binned.cols;
    self->frequencies = (size_t)padded.rows * (padded.cols / 2 + 1);
    self->image = fftwf_alloc_real((size_t)padded.rows * padded.cols);
    self->spectrum = fftwf_malloc(self->frequencies * sizeof(lk_complex));
    self->key = fftwf_malloc(self->frequencies * sizeof(lk_complex));
    self->pattern_power = fftwf_alloc_real(self->frequencies);
    self->overviews = fftwf_alloc_real((MEDIAN_FRAMES + 1) * self->bins);
    self->constant = fftwf_alloc_real(self->bins);
    if (!self->image || !self->spectrum || !self->key || !self->pattern_power || !self->overviews ||
        !self->constant)
        return lk_fail_memory(error);

    fftwf_complex *spectrum = (fftwf_complex *)self->spectrum;
    self->forward =
        fftwf_plan_dft_r2c_2d(padded.rows, padded.cols, self->image, spectrum, LK_PLANNER_FLAGS);
    self->backward =
        fftwf_plan_dft_c2r_2d(padded.rows, padded.cols, spectrum, self->image, LK_PLANNER_FLAGS);
    return (self->forward && self->backward) ||
           lk_fail(error, "FFTW cannot transform %d x %d", padded.rows, padded.cols);
}

LK_INLINE void read_row(lk_pixel_type type, const tracker *self, lk_view frame, int y,
                        float *restrict to)
{
    const void *row = lk_view_row(frame, y);
    const lk_calibration *maps = self->calibration;
    const size_t first = (size_t)y * frame.cols;
    for (int x = 0; x < frame.cols; x++)
        to[x] = (float)lk_pixel(row, x, type);
    for (int x = 0; maps && x < frame.cols; x++)
        to[x] = (to[x] - maps->dark[first + x]) * maps->gain[first + x];
}

/*
 * Adds the pixels of a row that are present to `sums`, and counts them. Each is the median of
 * itself and those above and below it, so that no hot pixel passes for a star.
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
                LK_CALL_TYPED(read_row, frame.type, self, frame, rows_read, rows[rows_read % 3]);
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
 * A bin less the mean of its surroundings, or 0 if it is missing. They are taken in opposite pairs,
 * so that a slope leaves nothing, not even at the frame's edge.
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

/* An overview is a frame's binned detail, with an rms of 1 unless it has none. */
static bool make_overview(const tracker *self, int index, float *overview, lk_error *error)
{
    const lk_burst *burst = self->burst;
    if (!lk_burst_bring(burst, index, error))
        return false;
    float *binned = self->overviews + MEDIAN_FRAMES * self->bins;
    bin_frame(self, lk_view_of(lk_burst_scored_pixels(burst, index), lk_burst_scored_format(burst)),
              binned);
    double squares = 0;
    for (int y = 0, i = 0; y < self->binned.rows; y++)
        for (int x = 0; x < self->binned.cols; x++, i++) {
            overview[i] = detail_at(binned, self->binned, y, x);
            squares += (double)overview[i] * overview[i];
        }
    const double scale = squares > 0 && squares < HUGE_VAL ? sqrt((double)self->bins / squares) : 0;
    for (size_t i = 0; i < self->bins; i++)
        overview[i] = scale > 0 ? (float)(overview[i] * scale) : 0;
    return true;
}

static void transform(const tracker *self, const float *overview, lk_complex *spectrum)
{
    memset(self->image, 0, sizeof *self->image * self->padded.rows * self->padded.cols);
    for (size_t y = 0; y < (size_t)self->binned.rows; y++)
        memcpy(&self->image[y * self->padded.cols], &overview[y * self->binned.cols],
               self->binned.cols * sizeof *overview);
    fftwf_execute_dft_r2c(self->forward, self->image, (fftwf_complex *)spectrum);
}

static bool load(const tracker *self, int index, lk_complex *spectrum, lk_error *error)
{
    if (!make_overview(self, index, self->overviews, error))
        return false;
    for (size_t at = 0; at < self->bins; at++)
        self->overviews[at] -= self->constant[at];
    transform(self, self->overviews, spectrum);
    return true;
}

/* While the scene moves far, what most frames have in a bin is the sensor's. */
static bool learn_pattern(const tracker *self, const bool *use, lk_error *error)
{
    int used[LK_MAX_FRAMES], places[MEDIAN_FRAMES], count = 0;
    for (int i = 0; i < self->burst->count; i++)
        if (use[i])
            used[count++] = i;
    memset(self->pattern_power, 0, self->frequencies * sizeof *self->pattern_power);
    memset(self->constant, 0, self->bins * sizeof *self->constant);
    if (count < LEAST_MEDIAN_FRAMES)
        return true;

    count = lk_sample(count, MEDIAN_FRAMES, places);
    for (int i = 0; i < count; i++)
        if (!make_overview(self, used[places[i]], self->overviews + i * self->bins, error))
            return false;
    for (size_t at = 0; at < self->bins; at++) {
        float values[MEDIAN_FRAMES];
        for (int i = 0; i < count; i++)
            values[i] = self->overviews[i * self->bins + at];
        const float median = lk_quantile(values, count, 0.5F); /* which sorts them */
        self->constant[at] = constant_share * fminf(fmaxf(values[0], 0), values[count - 1]);
        self->overviews[at] = median - self->constant[at];
    }
    transform(self, self->overviews, self->spectrum);
    for (size_t k = 0; k < self->frequencies; k++)
        self->pattern_power[k] = lk_complex_power(self->spectrum[k]);
    return true;
}

/* The Gaussian along one axis, at frequency `k` of `length`. */
static float band_weight(int k, int length)
{
    const float frequency = (float)LK_MIN(k, length - k) / (float)length / band;
    return expf(-frequency * frequency / 2);
}

/*
 * Leaves in `image` the correlation of `spectrum` with the key. The pattern would give a peak at no
 * shift, so its own correlation is subtracted. Frequencies that are stronger than the mean count
 * alike, so that no one edge or stripe rules.
 */
static void correlate(const tracker *self)
{
    const int cols = self->padded.cols / 2 + 1;
    const float mean_power = (float)self->bins; /* by Parseval's theorem, since the rms is 1 */
    float across[LK_ROUND_UP(MOST_BINS, 16) + 1];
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

/* Of the parabola through three heights, from the middle one, which is the highest. */
static float vertex(float before, float at, float after)
{
    const float bend = 2 * at - before - after;
    return bend > 0 ? (after - before) / (2 * bend) : 0;
}

/* Where the frame in `spectrum` lies from the key. */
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
    /* Overlap falls with the shift, so near none, chance has 2.25 times its sum over 4 overviews.
     */
    const float height = self->image[best],
                rms = (float)sqrt(2.25 * squares / (4.0 * (double)self->bins));
    const int dy = (best / padded.cols + padded.rows / 2) % padded.rows - padded.rows / 2;
    const int dx = (best % padded.cols + padded.cols / 2) % padded.cols - padded.cols / 2;
    const float down = vertex(height_at(self, dy - 1, dx), height, height_at(self, dy + 1, dx));
    const float across = vertex(height_at(self, dy, dx - 1), height, height_at(self, dy, dx + 1));
    return (lk_alignment){.placed = height > least_significance * rms,
                          .rows = ((float)dy + down) * (float)self->bin,
                          .cols = ((float)dx + across) * (float)self->bin};
}

static bool lie_within(lk_alignment a, lk_alignment b, float rows, float cols)
{
    return fabsf(a.rows - b.rows) <= rows && fabsf(a.cols - b.cols) <= cols;
}

/* The search from the anchor to one end of the burst. */
typedef struct walk {
    lk_alignment *alignments;
    int key;   /* the frame whose spectrum is the tracker's key, or -1 */
    int known; /* the latest whose shift is */
} walk;

static bool key_serves(const tracker *self, const walk *state)
{
    const float bin = (float)self->bin;
    return state->key >= 0 && abs(state->known - state->key) < KEY_FRAMES &&
           lie_within(state->alignments[state->known], state->alignments[state->key],
                      (float)self->binned.rows * bin / KEY_REACH,
                      (float)self->binned.cols * bin / KEY_REACH);
}

static bool look_for(const tracker *self, walk *state, int index, lk_error *error)
{
    if (!key_serves(self, state) && !load(self, state->key = state->known, self->key, error))
        return false;
    if (!load(self, index, self->spectrum, error))
        return false;
    lk_alignment found = find_peak(self), *own = &state->alignments[index];
    found.rows += state->alignments[state->key].rows;
    found.cols += state->alignments[state->key].cols;

    const float error_pixels = 2 * (float)self->bin;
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
        else if (use[i] && !look_for(self, state, i, error))
            return false;
    }
    return true;
}

bool lk_track(const lk_burst *burst, const lk_calibration *calibration, const bool *use, int anchor,
              const lk_cell_mask *ignored, lk_alignment *alignments, lk_error *error)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    const int bin = LK_MAX(LK_CEIL_DIV(LK_MAX(shape.rows, shape.cols), MOST_BINS), 2);
    tracker self = {burst, calibration, ignored, bin,
                    .binned = {shape.rows / bin, shape.cols / bin}};
    walk state = {alignments, .key = -1};
    const bool ok = LK_MIN(self.binned.rows, self.binned.cols) < LEAST_BINS ||
                    (open_tracker(&self, error) && learn_pattern(&self, use, error) &&
                     walk_from(&self, use, anchor, 1, &state, error) &&
                     walk_from(&self, use, anchor, -1, &state, error));
    close_tracker(&self);
    return ok;
}
