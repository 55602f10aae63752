#include "daemon/pipeline/tracking/tracker.h"

#include <stdlib.h>

#include "daemon/pipeline/tracking/calibrated_row.h"
#include "kernels/base/complex_float.h"
#include "kernels/base/parabola.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/fftw.h"

enum {
    /* The bins along a side of a thumbnail, at most. This bounds the time for a frame. */
    MAX_BINS = 192,
    SURROUND = 3,       /* The mean of the bins this far to each side is subtracted from a bin. */
    MEDIAN_FRAMES = 9,  /* The median of this many frames is taken for the sensor's pattern. */
    MAX_WORKSPACES = 8, /* Each thread that helps needs one. */
    MAX_AHEAD = 32,     /* Up to this many frames are correlated together, in parallel. */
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

/* The memory in which one thread works on one frame. */
typedef struct workspace {
    float *binned, *thumbnail;
    float *image; /* A padded thumbnail, and later the correlation. */
    lk_complex *spectrum;
} workspace;

/*
 * The tracker works on thumbnails: a frame's binned detail, scaled to an rms of 1. It correlates
 * each lost frame with a key frame, whose shift is known.
 */
typedef struct tracker {
    const lk_burst *burst;
    const lk_calibration *calibration; /* May be NULL. */
    lk_thread_pool *thread_pool;       /* May be NULL. */
    int bin;                           /* The pixels along each side of a bin. */
    lk_shape binned;                   /* The shape of a thumbnail. */
    lk_shape padded;                   /* At least twice `binned`, so that no shift wraps around. */
    size_t bins, frequencies;

    fftwf_plan forward, backward;
    lk_complex *key;      /* The spectrum of the key frame. */
    float *pattern_power; /* The power of the sensor's pattern at each frequency. */
    float *thumbnails;    /* `MEDIAN_FRAMES` thumbnails. */
    float *constant;      /* A thumbnail that is subtracted from every other. */
    bool *is_ignored;     /* By bin. */
    int workspace_count;
    workspace workspaces[MAX_WORKSPACES];
} tracker;

static void close_tracker(tracker *self)
{
    fftwf_destroy_plan(self->forward);
    fftwf_destroy_plan(self->backward);
    void *const buffers[] = {self->key, self->pattern_power, self->thumbnails, self->constant,
                             self->is_ignored};
    for (int i = 0; i < LK_LENGTH(buffers); i++)
        fftwf_free(buffers[i]);
    for (const workspace *work = self->workspaces; work < self->workspaces + MAX_WORKSPACES;
         work++) {
        fftwf_free(work->binned);
        fftwf_free(work->thumbnail);
        fftwf_free(work->image);
        fftwf_free(work->spectrum);
    }
}

static bool allocate(tracker *self)
{
    self->key = fftwf_malloc(self->frequencies * sizeof(lk_complex));
    self->pattern_power = fftwf_alloc_real(self->frequencies);
    self->thumbnails = fftwf_alloc_real(MEDIAN_FRAMES * self->bins);
    self->constant = fftwf_alloc_real(self->bins);
    self->is_ignored = fftwf_malloc(self->bins * sizeof *self->is_ignored);
    bool ok =
        self->key && self->pattern_power && self->thumbnails && self->constant && self->is_ignored;
    const int threads = lk_thread_pool_size(self->thread_pool);
    self->workspace_count = threads > 1 ? LK_MIN(threads, MAX_WORKSPACES) : 1;
    for (workspace *work = self->workspaces; ok && work < self->workspaces + self->workspace_count;
         work++) {
        *work = (workspace){fftwf_alloc_real(self->bins), fftwf_alloc_real(self->bins),
                            fftwf_alloc_real(lk_pixel_count(self->padded)),
                            fftwf_malloc(self->frequencies * sizeof(lk_complex))};
        ok = work->binned && work->thumbnail && work->image && work->spectrum;
    }
    return ok;
}

static void mark_ignored_bins(const tracker *self, const lk_cell_mask *ignored)
{
    const lk_shape shape = lk_burst_scored_format(self->burst).shape;
    const lk_grid grid = lk_grid_of(shape.rows, shape.cols);
    const int bin = self->bin;
    for (int y = 0, i = 0; y < self->binned.rows; y++)
        for (int x = 0; x < self->binned.cols; x++, i++)
            self->is_ignored[i] =
                lk_cell_mask_has(ignored, grid, y * bin + bin / 2, x * bin + bin / 2);
}

static bool open_tracker(tracker *self, const lk_cell_mask *ignored, lk_error *error)
{
    const lk_shape padded = {LK_ROUND_UP(2 * self->binned.rows, 32),
                             LK_ROUND_UP(2 * self->binned.cols, 32)};
    self->padded = padded;
    self->bins = lk_pixel_count(self->binned);
    self->frequencies = (size_t)padded.rows * (padded.cols / 2 + 1);
    if (!allocate(self))
        return lk_fail_memory(error);
    mark_ignored_bins(self, ignored);

    float *image = self->workspaces->image;
    fftwf_complex *spectrum = (fftwf_complex *)self->workspaces->spectrum;
    self->forward =
        fftwf_plan_dft_r2c_2d(padded.rows, padded.cols, image, spectrum, LK_PLANNER_FLAGS);
    self->backward =
        fftwf_plan_dft_c2r_2d(padded.rows, padded.cols, spectrum, image, LK_PLANNER_FLAGS);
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
    float sums[LK_MAX_SIDE], counts[LK_MAX_SIDE];
    /* Row y is in rows[y % 3]. The first and the last row have the medians of their neighbours. */
    float rows[3][LK_MAX_SIDE];
    for (int i = 0; i < 3; i++)
        memset(rows[i], 0, frame.cols * sizeof **rows);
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
            *binned++ = self->is_ignored[y * self->binned.cols + x] ? NAN : sum / count;
        }
    }
}

/*
 * Writes how far each bin of row `y` exceeds its surroundings, or 0 if it is missing. The
 * surroundings are taken in opposite pairs, so that a slope cancels even at the frame's edge.
 */
static void find_detail(const float *binned, lk_shape shape, int y, float *restrict detail)
{
    const int down = LK_MIN(LK_MIN(y, shape.rows - 1 - y), SURROUND);
    const float *row = &binned[y * shape.cols];
    memset(detail, 0, shape.cols * sizeof *detail);
    for (int dy = 0; dy <= down; dy++)
        for (int dx = dy ? -SURROUND : 1; dx <= SURROUND; dx++) {
            const int away = dy * shape.cols + dx;
            for (int x = abs(dx); x < shape.cols - abs(dx); x++) {
                const float excess = 2 * row[x] - row[x + away] - row[x - away];
                detail[x] += lk_is_finite(excess) ? excess : 0;
            }
        }
}

/* Makes the thumbnail of loaded frame `index`. It is all zeros if the frame has no detail. */
static void make_thumbnail(const tracker *self, const workspace *work, int index, float *thumbnail)
{
    const lk_burst *burst = self->burst;
    bin_frame(self, lk_view_of(lk_burst_scored_pixels(burst, index), lk_burst_scored_format(burst)),
              work->binned);
    for (int y = 0; y < self->binned.rows; y++)
        find_detail(work->binned, self->binned, y, &thumbnail[y * self->binned.cols]);
    double squares = 0;
    for (size_t i = 0; i < self->bins; i++)
        squares += (double)thumbnail[i] * thumbnail[i];
    const double scale = squares > 0 && squares < HUGE_VAL ? sqrt((double)self->bins / squares) : 0;
    for (size_t i = 0; i < self->bins; i++)
        thumbnail[i] = scale > 0 ? (float)(thumbnail[i] * scale) : 0;
}

static void transform(const tracker *self, const workspace *work, const float *thumbnail,
                      lk_complex *spectrum)
{
    memset(work->image, 0, sizeof *work->image * self->padded.rows * self->padded.cols);
    for (size_t y = 0; y < (size_t)self->binned.rows; y++)
        memcpy(&work->image[y * self->padded.cols], &thumbnail[y * self->binned.cols],
               self->binned.cols * sizeof *thumbnail);
    fftwf_execute_dft_r2c(self->forward, work->image, (fftwf_complex *)spectrum);
}

static void make_spectrum(const tracker *self, const workspace *work, int index,
                          lk_complex *spectrum)
{
    make_thumbnail(self, work, index, work->thumbnail);
    for (size_t at = 0; at < self->bins; at++)
        work->thumbnail[at] -= self->constant[at];
    transform(self, work, work->thumbnail, spectrum);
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
    const workspace *work = self->workspaces;
    for (int i = 0; i < count; i++) {
        if (!lk_burst_load_frame(self->burst, indices[i], error))
            return false;
        make_thumbnail(self, work, indices[i], self->thumbnails + i * self->bins);
    }
    for (size_t at = 0; at < self->bins; at++) {
        float values[MEDIAN_FRAMES];
        for (int i = 0; i < count; i++)
            values[i] = self->thumbnails[i * self->bins + at];
        const float median = lk_quantile(values, count, 0.5F); /* This also sorts `values`. */
        self->constant[at] = limits.constant_share * fminf(fmaxf(values[0], 0), values[count - 1]);
        self->thumbnails[at] = median - self->constant[at];
    }
    transform(self, work, self->thumbnails, work->spectrum);
    for (size_t k = 0; k < self->frequencies; k++)
        self->pattern_power[k] = lk_complex_power(work->spectrum[k]);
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
static void correlate(const tracker *self, const workspace *work)
{
    const int cols = self->padded.cols / 2 + 1;
    const float mean_power = (float)self->bins; /* By Parseval's theorem, for an rms of 1. */
    float across[LK_ROUND_UP(MAX_BINS, 16) + 1];
    for (int x = 0; x < cols; x++)
        across[x] = band_weight(x, self->padded.cols);
    for (int y = 0, k = 0; y < self->padded.rows; y++) {
        const float down = band_weight(y, self->padded.rows);
        for (int x = 0; x < cols; x++, k++) {
            lk_complex cross = lk_complex_times(work->spectrum[k],
                                                (lk_complex){self->key[k].re, -self->key[k].im});
            const float strength =
                sqrtf(lk_complex_power(cross)) + self->pattern_power[k] + mean_power;
            cross.re -= self->pattern_power[k];
            work->spectrum[k] = lk_complex_scale(cross, down * across[x] / strength);
        }
    }
    fftwf_execute_dft_c2r(self->backward, (fftwf_complex *)work->spectrum, work->image);
}

static float height_at(const float *image, lk_shape padded, int dy, int dx)
{
    return image[(dy + padded.rows) % padded.rows * padded.cols + (dx + padded.cols) % padded.cols];
}

/* Returns the shift of the frame in `spectrum` from the key frame, in pixels. */
static lk_alignment find_peak(const tracker *self, const workspace *work)
{
    correlate(self, work);
    const lk_shape padded = self->padded;
    const float *image = work->image;
    float height = image[0];
    int best = 0;
    double squares = 0;
    for (int i = 0; i < padded.rows * padded.cols; i++) {
        squares += image[i] * image[i];
        if (image[i] > height)
            height = image[best = i];
    }
    /*
     * The thumbnails overlap less as the shift grows. So near zero shift, the variance of chance is
     * 2.25 times its mean over the correlation, whose area is that of 4 thumbnails.
     */
    const float rms = (float)sqrt(2.25 * squares / (4.0 * (double)self->bins));
    const int dy = (best / padded.cols + padded.rows / 2) % padded.rows - padded.rows / 2;
    const int dx = (best % padded.cols + padded.cols / 2) % padded.cols - padded.cols / 2;
    const float down = (float)lk_parabola_top(height_at(image, padded, dy - 1, dx), height,
                                              height_at(image, padded, dy + 1, dx));
    const float across = (float)lk_parabola_top(height_at(image, padded, dy, dx - 1), height,
                                                height_at(image, padded, dy, dx + 1));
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
    const bool *use;
    int step; /* 1 or -1. */

    /* The next lost frames, which are correlated with the key in the hope that it lasts. */
    const tracker *tracker;
    int ahead[MAX_AHEAD], ahead_count, ahead_used;
    lk_alignment peaks[MAX_AHEAD];
    int key_uses; /* The frames that have been located with this key. */
} walk;

static bool is_key_usable(const tracker *self, const walk *state)
{
    const float bin = (float)self->bin;
    return state->key >= 0 && abs(state->known - state->key) < limits.key_frames &&
           lie_within(state->alignments[state->known], state->alignments[state->key],
                      (float)self->binned.rows * bin / limits.key_motion_divisor,
                      (float)self->binned.cols * bin / limits.key_motion_divisor);
}

static bool is_lost(const walk *state, int index)
{
    return state->use[index] && !lk_alignment_is_sure(state->alignments[index]);
}

static void correlate_in_workspaces(void *context, int first, int end)
{
    walk *state = context;
    const tracker *self = state->tracker;
    for (int number = first; number < end; number++) {
        const workspace *work = &self->workspaces[number];
        for (int i = number; i < state->ahead_count; i += self->workspace_count) {
            make_spectrum(self, work, state->ahead[i], work->spectrum);
            state->peaks[i] = find_peak(self, work);
        }
    }
}

/*
 * Finds the `peaks` of the lost frames from `first` on. It takes more the longer the key has
 * lasted, and only as many as the burst can hold at once.
 */
static bool correlate_ahead(const tracker *self, walk *state, int first, lk_error *error)
{
    const lk_burst *burst = self->burst;
    const int threads = self->workspace_count;
    const int wanted = threads == 1 ? 1 : LK_MIN(LK_MAX(state->key_uses, threads), MAX_AHEAD);
    state->ahead_count = state->ahead_used = 0;
    for (int i = first;
         i >= 0 && i < burst->count && state->ahead_count < wanted &&
         abs(i - first) < limits.key_frames &&
         abs(lk_burst_whole_index(burst, i) - lk_burst_whole_index(burst, first)) < burst->capacity;
         i += state->step) {
        if (!is_lost(state, i))
            continue;
        if (!lk_burst_load_frame(burst, i, error))
            return false;
        state->ahead[state->ahead_count++] = i;
    }
    lk_thread_pool_for_ranges(self->thread_pool, correlate_in_workspaces, state,
                              LK_MIN(state->ahead_count, threads));
    return true;
}

static bool replace_key(const tracker *self, walk *state, lk_error *error)
{
    state->key = state->known;
    state->key_uses = state->ahead_count = state->ahead_used = 0;
    if (!lk_burst_load_frame(self->burst, state->key, error))
        return false;
    make_spectrum(self, self->workspaces, state->key, self->key);
    return true;
}

static bool locate_frame(const tracker *self, walk *state, int index, lk_error *error)
{
    if (!is_key_usable(self, state) && !replace_key(self, state, error))
        return false;
    if (state->ahead_used == state->ahead_count && !correlate_ahead(self, state, index, error))
        return false;
    state->key_uses++;
    lk_alignment found = state->peaks[state->ahead_used++], *own = &state->alignments[index];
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

static bool walk_from(const tracker *self, int anchor, int step, walk *state, lk_error *error)
{
    state->known = anchor;
    state->step = step;
    for (int i = anchor + step; i >= 0 && i < self->burst->count; i += step) {
        if (is_lost(state, i)) {
            if (!locate_frame(self, state, i, error))
                return false;
        } else if (state->use[i]) {
            state->known = i;
        }
    }
    return true;
}

bool lk_track(const lk_burst *burst, const lk_calibration *calibration, const bool *use, int anchor,
              const lk_cell_mask *ignored, lk_thread_pool *thread_pool, lk_alignment *alignments,
              lk_error *error)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    const int bin = LK_MAX(LK_CEIL_DIV(LK_MAX(shape.rows, shape.cols), MAX_BINS), 2);
    tracker self = {burst, calibration, thread_pool, bin,
                    .binned = {shape.rows / bin, shape.cols / bin}};
    walk state = {alignments, .key = -1, .use = use, .tracker = &self};
    const bool ok =
        LK_MIN(self.binned.rows, self.binned.cols) < limits.min_bins ||
        (open_tracker(&self, ignored, error) && learn_pattern(&self, use, error) &&
         walk_from(&self, anchor, 1, &state, error) && walk_from(&self, anchor, -1, &state, error));
    close_tracker(&self);
    return ok;
}
