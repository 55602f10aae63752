/*
 * The row kernels that reconstruct a batch of tiles, which lie side by side and overlap by half.
 * Unless a kernel says otherwise, its extent is the batch's tiles by LK_TILE_BINS. The symbols are
 * those of docs/methods/reconstruction.md.
 */
#pragma once

#include "kernels/post/reconstruct/frame_kernels.h"

#define LK_TILE_KERNELS(X)                                                           \
    X(lk_cut_tiles)                                                                  \
    X(lk_shift_spectra) X(lk_average_spectra) X(lk_smooth_down) X(lk_smooth_across)  \
        X(lk_make_whitening) X(lk_correlate) X(lk_sharpen_psfs) X(lk_weight_spectra) \
            X(lk_add_subset) X(lk_measure_noise) X(lk_subtract_noise) X(lk_equalise) \
                X(lk_sum_rings) X(lk_add_tiles)

enum {
    LK_TILE = 128, /* pixels a side */
    LK_TILE_STEP = LK_TILE / 2,
    LK_TILE_MARGIN = LK_TILE / 4, /* The first tile starts this far outside the frame. */
    LK_TILE_BIN_COLS = LK_TILE / 2 + 1,
    LK_TILE_BINS = LK_TILE * LK_TILE_BIN_COLS,
    LK_TILE_PITCH = 2 * LK_TILE_BIN_COLS, /* floats from one row of a tile to the next */
    LK_TILE_RINGS = LK_TILE / 2 + 1,      /* one bin wide, up to the Nyquist frequency */
    LK_SMOOTHING_RADIUS = 4,              /* bins */
};

/* Keeps a division by a power finite. Pixels are scaled so that real powers are far larger. */
#define LK_TINY_POWER 1e-18F

/* The constants of every tile. */
typedef struct lk_tile_tables {
    float window[LK_TILE];
    float smoothing[2 * LK_SMOOTHING_RADIUS + 1];
    float psf_band[LK_TILE_BINS];
    float noise_shape[LK_TILE_BINS]; /* the power of white noise after the Laplacian, L^2 */
    /* The bins in order of their rings. Those from `ring_starts[LK_TILE_RINGS]` on lie beyond. */
    int bins_by_ring[LK_TILE_BINS], ring_starts[LK_TILE_RINGS + 1];
} lk_tile_tables;

/* The phases that move one frame's spectrum back by the fraction of its shift. */
typedef struct lk_phase_ramp {
    lk_complex down[LK_TILE], across[LK_TILE_BIN_COLS];
} lk_phase_ramp;

/* The real planes that each tile has. */
typedef enum lk_tile_plane {
    /* These are for the current subset of the frames. */
    LK_FRAME_POWER, /* P */
    LK_MEAN_POWER,  /* |A|^2 */
    LK_VARIANCE,    /* V, the error variance of A */
    LK_PER_WEIGHT,  /* 1 over the sum of |G| */
    LK_WHITENING,
    /* These are for all the frames. */
    LK_TOTAL_POWER,
    LK_TOTAL_VARIANCE,
    /* lk_subtract_noise writes these three, which are smoothed together. */
    LK_SIGNAL_POWER,   /* P - N */
    LK_COHERENT_POWER, /* |A|^2, less its error */
    LK_RESULT_POWER,   /* |A|^2 */
    LK_TILE_PLANES,
    LK_MAX_SMOOTHED = LK_TILE_PLANES - LK_SIGNAL_POWER,
} lk_tile_plane;

/* What lk_sum_rings measures, each weighted by 1 over the smoothed power of the frames. */
typedef enum lk_ring_sum {
    LK_RING_SIGNAL,
    LK_RING_NOISE,
    LK_RING_RESULT,
    LK_RING_VARIANCE,
    LK_RING_SUMS
} lk_ring_sum;

typedef struct lk_tile_rings {
    float of[LK_RING_SUMS][LK_TILE_RINGS];
} lk_tile_rings;

/* A batch of tiles, with one subset of the frames. */
typedef struct lk_tile_batch {
    const lk_tile_tables *tables;
    int tiles, frames;
    /* These have a plane for each frame of each tile, and are transformed in place. */
    lk_complex *spectra; /* F */
    lk_complex *psfs;    /* G */
    /* These have a plane for each tile. */
    lk_complex *mean, *total; /* A, of the subset and of all the frames */
    float *planes, *smoothed; /* by lk_tile_plane first */
    float *noise;             /* N over `noise_shape`; one number for each tile */
} lk_tile_batch;

/* Returns where the span starts in a set of planes of LK_TILE_BINS, which `span.row` counts. */
LK_INLINE size_t lk_bin_index(lk_span span)
{
    return (size_t)span.row * LK_TILE_BINS + span.col;
}

LK_INLINE size_t lk_plane_index(const lk_tile_batch *batch, lk_tile_plane plane, lk_span span)
{
    return (size_t)plane * batch->tiles * LK_TILE_BINS + lk_bin_index(span);
}

LK_INLINE float *lk_plane_at(const lk_tile_batch *batch, lk_tile_plane plane, lk_span span)
{
    return batch->planes + lk_plane_index(batch, plane, span);
}

LK_INLINE const float *lk_smoothed_at(const lk_tile_batch *batch, lk_tile_plane plane, lk_span span)
{
    return batch->smoothed + lk_plane_index(batch, plane, span);
}

/* Returns where a span of a tile's bins starts in the plane of one of its frames. */
LK_INLINE size_t lk_frame_bin_index(const lk_tile_batch *batch, int frame, lk_span span)
{
    return ((size_t)span.row * batch->frames + frame) * LK_TILE_BINS + span.col;
}

/* Extent: the rows of every frame of every tile, by LK_TILE. */
typedef struct lk_cut_tiles_args {
    lk_tile_batch batch;
    const float *cutouts; /* of `area`, by frame */
    lk_rect area;         /* the tiles, and a border of one pixel */
    const float *mean_laplacian;
    lk_shape shape; /* of the mean */
    int pitch;      /* of `mean_laplacian`, in floats */
} lk_cut_tiles_args;

/* Writes the windowed Laplacian of the frames. Where a pixel is missing, the mean's stands in. */
LK_INLINE void lk_cut_tiles(const lk_cut_tiles_args *args, lk_span span)
{
    const lk_rect area = args->area;
    const int plane = span.row / LK_TILE, frame = plane % args->batch.frames;
    const int y = span.row % LK_TILE + 1,
              x = plane / args->batch.frames * LK_TILE_STEP + span.col + 1;
    const float *pixels = args->cutouts + ((size_t)frame * area.rows + y) * area.cols + x;
    const float *window = args->batch.tables->window, down = window[y - 1];
    float *tile = (float *)args->batch.spectra + (size_t)span.row * LK_TILE_PITCH + span.col;
    int missing = 0;
    LK_FOR_SPAN (i, span) {
        const float value = lk_laplacian(pixels + i, area.cols, 1) * (down * window[span.col + i]);
        missing += !lk_is_finite(value);
        tile[i] = value;
    }
    for (int i = 0; missing && i < span.count; i++) {
        const int row = area.row + y, col = area.col + x + i;
        if (lk_is_finite(tile[i]))
            continue;
        const bool is_inside =
            row >= 0 && row < args->shape.rows && col >= 0 && col < args->shape.cols;
        tile[i] = is_inside ? args->mean_laplacian[(size_t)row * args->pitch + col] * down *
                                  window[span.col + i]
                            : 0;
    }
}

/* Extent: the rows of every frame of every tile, by LK_TILE_BIN_COLS. */
typedef struct lk_shift_spectra_args {
    lk_tile_batch batch;
    const lk_phase_ramp *ramps; /* by frame */
} lk_shift_spectra_args;

LK_INLINE void lk_shift_spectra(const lk_shift_spectra_args *args, lk_span span)
{
    const lk_phase_ramp *ramp = &args->ramps[span.row / LK_TILE % args->batch.frames];
    const lk_complex down = ramp->down[span.row % LK_TILE], *across = ramp->across + span.col;
    lk_complex *bins = args->batch.spectra + (size_t)span.row * LK_TILE_BIN_COLS + span.col;
    LK_FOR_SPAN (i, span)
        bins[i] = lk_complex_times(bins[i], lk_complex_times(down, across[i]));
}

typedef lk_tile_batch lk_average_spectra_args;

/* Starts A as the plain mean of the frames, and measures P. */
LK_INLINE void lk_average_spectra(const lk_tile_batch *batch, lk_span span)
{
    lk_complex sums[LK_MAX_SPAN] = {{0, 0}};
    float powers[LK_MAX_SPAN] = {0};
    for (int frame = 0; frame < batch->frames; frame++) {
        const lk_complex *bins = batch->spectra + lk_frame_bin_index(batch, frame, span);
        LK_FOR_SPAN (i, span) {
            sums[i] = lk_complex_add(sums[i], 1, bins[i]);
            powers[i] += lk_complex_power(bins[i]);
        }
    }
    const float share = 1 / (float)batch->frames;
    LK_FOR_SPAN (i, span) {
        const lk_complex mean = batch->mean[lk_bin_index(span) + i] =
            lk_complex_scale(sums[i], share);
        lk_plane_at(batch, LK_FRAME_POWER, span)[i] = powers[i] * share;
        lk_plane_at(batch, LK_MEAN_POWER, span)[i] = lk_complex_power(mean);
    }
}

/* Extent: the rows of every plane, by LK_TILE_BIN_COLS. */
typedef struct lk_smooth_down_args {
    const lk_tile_tables *tables;
    const float *from;
    float *to;
} lk_smooth_down_args, lk_smooth_across_args;

LK_INLINE void lk_smooth_down(const lk_smooth_down_args *args, lk_span span)
{
    const int row = span.row % LK_TILE;
    const float *plane = args->from + (size_t)(span.row - row) * LK_TILE_BIN_COLS + span.col;
    float sums[LK_MAX_SPAN];
    LK_FOR_SPAN (i, span)
        sums[i] = 0;
    for (int k = -LK_SMOOTHING_RADIUS; k <= LK_SMOOTHING_RADIUS; k++) {
        const float *bins = plane + (size_t)((row + k + LK_TILE) % LK_TILE) * LK_TILE_BIN_COLS;
        const float weight = args->tables->smoothing[k + LK_SMOOTHING_RADIUS];
        LK_FOR_SPAN (i, span)
            sums[i] += weight * bins[i];
    }
    LK_FOR_SPAN (i, span)
        args->to[(size_t)span.row * LK_TILE_BIN_COLS + span.col + i] = sums[i];
}

/* The columns that a real plane's spectrum omits have the power of the opposite frequency. */
LK_INLINE void lk_smooth_across(const lk_smooth_across_args *args, lk_span span)
{
    const int row = span.row % LK_TILE;
    const float *own = args->from + (size_t)span.row * LK_TILE_BIN_COLS;
    const float *opposite = own + (ptrdiff_t)((LK_TILE - row) % LK_TILE - row) * LK_TILE_BIN_COLS;
    float line[LK_MAX_SPAN + 2 * LK_SMOOTHING_RADIUS];
    for (int i = 0; i < LK_MIN(span.count, LK_MAX_SPAN) + 2 * LK_SMOOTHING_RADIUS; i++) {
        const int col = span.col + i - LK_SMOOTHING_RADIUS;
        line[i] = col < 0                  ? opposite[-col]
                  : col < LK_TILE_BIN_COLS ? own[col]
                                           : opposite[LK_TILE - col];
    }
    LK_FOR_SPAN (i, span) {
        float sum = 0;
        for (int k = 0; k <= 2 * LK_SMOOTHING_RADIUS; k++)
            sum += args->tables->smoothing[k] * line[i + k];
        args->to[(size_t)span.row * LK_TILE_BIN_COLS + span.col + i] = sum;
    }
}

typedef lk_tile_batch lk_make_whitening_args;

/* Makes the filter that cancels the scene in the correlation of a frame with A. */
LK_INLINE void lk_make_whitening(const lk_tile_batch *batch, lk_span span)
{
    const float *frames = lk_smoothed_at(batch, LK_FRAME_POWER, span);
    const float *mean = lk_smoothed_at(batch, LK_MEAN_POWER, span);
    float *whitening = lk_plane_at(batch, LK_WHITENING, span);
    LK_FOR_SPAN (i, span)
        whitening[i] = batch->tables->psf_band[span.col + i] /
                       (sqrtf(frames[i] + LK_TINY_POWER) * sqrtf(mean[i] + LK_TINY_POWER));
}

/* Extent: every frame of every tile, by LK_TILE_BINS. */
typedef struct lk_correlate_args {
    lk_tile_batch batch;
    bool is_weighted; /* A is from lk_weight_spectra, and `psfs` still has its G. */
} lk_correlate_args;

LK_INLINE void lk_correlate_as(bool is_weighted, const lk_tile_batch *batch, lk_span span)
{
    const lk_span in_tile = {span.row / batch->frames, span.col, span.count};
    const lk_complex *bins = batch->spectra + lk_bin_index(span);
    const lk_complex *mean = batch->mean + lk_bin_index(in_tile);
    const float *whitening = lk_plane_at(batch, LK_WHITENING, in_tile);
    const float *per_weight = lk_plane_at(batch, LK_PER_WEIGHT, in_tile);
    const float share = 1 / (float)batch->frames;
    lk_complex *psf = batch->psfs + lk_bin_index(span);
    LK_FOR_SPAN (i, span) {
        const lk_complex others = is_weighted
                                      ? lk_complex_add(mean[i], -per_weight[i],
                                                       lk_complex_times_conjugate(bins[i], psf[i]))
                                      : lk_complex_add(mean[i], -share, bins[i]);
        psf[i] = lk_complex_scale(lk_complex_times_conjugate(bins[i], others), whitening[i]);
    }
}

/* Writes the spectrum of each frame's PSF: its correlation with the other frames' part of A. */
LK_INLINE void lk_correlate(const lk_correlate_args *args, lk_span span)
{
    if (args->is_weighted)
        lk_correlate_as(true, &args->batch, span);
    else
        lk_correlate_as(false, &args->batch, span);
}

/* Extent: every frame of every tile, by LK_TILE_BINS pairs of pixels. */
typedef lk_tile_batch lk_sharpen_psfs_args;

LK_INLINE float lk_positive_cube(float value)
{
    return value > 0 ? value * value * value : 0;
}

/* Cubing a PSF leaves its brightest speckles, and favours the sharper frames. */
LK_INLINE void lk_sharpen_psfs(const lk_tile_batch *batch, lk_span span)
{
    lk_complex *pairs = batch->psfs + lk_bin_index(span);
    LK_FOR_SPAN (i, span)
        pairs[i] = (lk_complex){lk_positive_cube(pairs[i].re), lk_positive_cube(pairs[i].im)};
}

typedef lk_tile_batch lk_weight_spectra_args;

/* Makes A the sum of the frames, each correlated with its sharpened PSF, and measures V. */
LK_INLINE void lk_weight_spectra(const lk_tile_batch *batch, lk_span span)
{
    lk_complex sums[LK_MAX_SPAN] = {{0, 0}};
    float squares[LK_MAX_SPAN] = {0}, weights[LK_MAX_SPAN] = {0};
    for (int frame = 0; frame < batch->frames; frame++) {
        const lk_complex *bins = batch->spectra + lk_frame_bin_index(batch, frame, span);
        const lk_complex *psf = batch->psfs + lk_frame_bin_index(batch, frame, span);
        LK_FOR_SPAN (i, span) {
            const lk_complex term = lk_complex_times_conjugate(bins[i], psf[i]);
            sums[i] = lk_complex_add(sums[i], 1, term);
            squares[i] += lk_complex_power(term);
            weights[i] += sqrtf(lk_complex_power(psf[i]));
        }
    }
    const float count = (float)batch->frames;
    LK_FOR_SPAN (i, span) {
        const float scale = 1 / (weights[i] + LK_TINY_POWER);
        const lk_complex mean = batch->mean[lk_bin_index(span) + i] =
            lk_complex_scale(sums[i], scale);
        const float power = lk_plane_at(batch, LK_MEAN_POWER, span)[i] = lk_complex_power(mean);
        lk_plane_at(batch, LK_VARIANCE, span)[i] =
            (count * (squares[i] * scale * scale) - power) / (count - 1);
        lk_plane_at(batch, LK_PER_WEIGHT, span)[i] = scale;
    }
}

typedef struct lk_add_subset_args {
    lk_tile_batch batch;
    float share;   /* of all the frames, that this subset has */
    bool is_first; /* The totals are then overwritten. */
} lk_add_subset_args;

LK_INLINE void lk_add_subset(const lk_add_subset_args *args, lk_span span)
{
    const lk_tile_batch *batch = &args->batch;
    const float share = args->share;
    lk_complex *total = batch->total + lk_bin_index(span);
    float *power = lk_plane_at(batch, LK_TOTAL_POWER, span);
    float *variance = lk_plane_at(batch, LK_TOTAL_VARIANCE, span);
    if (args->is_first)
        LK_FOR_SPAN (i, span)
            total[i].re = total[i].im = power[i] = variance[i] = 0;
    LK_FOR_SPAN (i, span) {
        total[i] = lk_complex_add(total[i], share, batch->mean[lk_bin_index(span) + i]);
        power[i] += share * lk_plane_at(batch, LK_FRAME_POWER, span)[i];
        variance[i] += share * share * lk_plane_at(batch, LK_VARIANCE, span)[i];
    }
}

/* Extent: the tiles by 1. */
typedef lk_tile_batch lk_measure_noise_args;

/* The corners of a spectrum lie beyond the Nyquist frequency's ring, and hold only noise. */
LK_INLINE void lk_measure_noise(const lk_tile_batch *batch, lk_span span)
{
    const lk_tile_tables *tables = batch->tables;
    const float *power = lk_plane_at(batch, LK_TOTAL_POWER, span);
    const int first = tables->ring_starts[LK_TILE_RINGS];
    float sum = 0;
    for (int k = first; k < LK_TILE_BINS; k++)
        sum += power[tables->bins_by_ring[k]] / tables->noise_shape[tables->bins_by_ring[k]];
    batch->noise[span.row] = sum / (float)(LK_TILE_BINS - first);
}

typedef struct lk_subtract_noise_args {
    lk_tile_batch batch;
    float variance_margin; /* V is taken from |A|^2 this many times. */
} lk_subtract_noise_args;

LK_INLINE void lk_subtract_noise(const lk_subtract_noise_args *args, lk_span span)
{
    const lk_tile_batch *batch = &args->batch;
    const float *noise_shape = batch->tables->noise_shape + span.col,
                noise = batch->noise[span.row];
    LK_FOR_SPAN (i, span) {
        const float result = lk_complex_power(batch->total[lk_bin_index(span) + i]);
        lk_plane_at(batch, LK_SIGNAL_POWER, span)[i] =
            lk_plane_at(batch, LK_TOTAL_POWER, span)[i] - noise * noise_shape[i];
        lk_plane_at(batch, LK_COHERENT_POWER, span)[i] =
            result - args->variance_margin * lk_plane_at(batch, LK_TOTAL_VARIANCE, span)[i];
        lk_plane_at(batch, LK_RESULT_POWER, span)[i] = result;
    }
}

typedef struct lk_equalise_args {
    lk_tile_batch batch;
    float noise_share; /* of one frame's noise power, that is taken to remain in A */
} lk_equalise_args;

/*
 * Gives A the frames' rms amplitude, whose transfer function is known, but less where A is
 * incoherent or noisy. The results go to the first planes of `psfs`.
 */
LK_INLINE void lk_equalise(const lk_equalise_args *args, lk_span span)
{
    const lk_tile_batch *batch = &args->batch;
    const float *noise_shape = batch->tables->noise_shape + span.col;
    const float noise = batch->noise[span.row] * args->noise_share;
    LK_FOR_SPAN (i, span) {
        const float signal = LK_MAX(lk_smoothed_at(batch, LK_SIGNAL_POWER, span)[i], 0);
        const float coherent = LK_MAX(lk_smoothed_at(batch, LK_COHERENT_POWER, span)[i], 0);
        const float result = lk_smoothed_at(batch, LK_RESULT_POWER, span)[i] + LK_TINY_POWER;
        const float wiener = signal / (signal + noise * noise_shape[i] + LK_TINY_POWER);
        batch->psfs[lk_bin_index(span) + i] =
            lk_complex_scale(batch->total[lk_bin_index(span) + i],
                             sqrtf(signal) * sqrtf(coherent) / result * wiener);
    }
}

/* Extent: the tiles by LK_TILE_RINGS. */
typedef struct lk_sum_rings_args {
    lk_tile_batch batch;
    lk_tile_rings *rings; /* by tile */
} lk_sum_rings_args;

LK_INLINE void lk_sum_rings(const lk_sum_rings_args *args, lk_span span)
{
    const lk_tile_batch *batch = &args->batch;
    const lk_tile_tables *tables = batch->tables;
    for (int ring = span.col; ring < span.col + span.count; ring++) {
        float sums[LK_RING_SUMS] = {0};
        for (int k = tables->ring_starts[ring]; k < tables->ring_starts[ring + 1]; k++) {
            const lk_span bin = {span.row, tables->bins_by_ring[k], 1};
            const float noise = batch->noise[span.row] * tables->noise_shape[bin.col];
            const float power = *lk_smoothed_at(batch, LK_SIGNAL_POWER, bin) + noise;
            const float weight = 1 / (LK_MAX(power, noise) + LK_TINY_POWER);
            sums[LK_RING_SIGNAL] += weight * *lk_plane_at(batch, LK_SIGNAL_POWER, bin);
            sums[LK_RING_NOISE] += weight * noise;
            sums[LK_RING_RESULT] += weight * *lk_plane_at(batch, LK_RESULT_POWER, bin);
            sums[LK_RING_VARIANCE] += weight * *lk_plane_at(batch, LK_TOTAL_VARIANCE, bin);
        }
        for (int sum = 0; sum < LK_RING_SUMS; sum++)
            args->rings[span.row].of[sum][ring] = sums[sum];
    }
}

/* The number of tiles along a side of `pixels`. */
LK_INLINE int lk_tiles_along(int pixels)
{
    return LK_CEIL_DIV(pixels, LK_TILE_STEP);
}

/* The sum of the squared windows at a pixel of that side. It is 1 where two tiles overlap. */
LK_INLINE float lk_window_sum(const float *window, int pixel, int pixels)
{
    const int tile = (pixel + LK_TILE_MARGIN) / LK_TILE_STEP,
              at = (pixel + LK_TILE_MARGIN) % LK_TILE_STEP;
    const float alone = window[tile == 0 ? at : at + LK_TILE_STEP];
    return tile == 0 || tile == lk_tiles_along(pixels) ? alone * alone : 1;
}

/* Extent: `inside`. */
typedef struct lk_add_tiles_args {
    lk_tile_batch batch;
    lk_rect area, inside; /* what the tiles cover, and the part of that within `shape` */
    lk_shape shape;
    float *mosaic;
    int pitch; /* of `mosaic`, in floats */
} lk_add_tiles_args;

/* Windows the first planes of `psfs` again, and adds them to the mosaic. */
LK_INLINE void lk_add_tiles(const lk_add_tiles_args *args, lk_span span)
{
    const float *window = args->batch.tables->window;
    const int row = args->inside.row + span.row, y = row - args->area.row;
    const float down =
        window[y] / lk_window_sum(window, row, args->shape.rows) / (LK_TILE * LK_TILE);
    const float *pixels = (const float *)args->batch.psfs + (size_t)y * LK_TILE_PITCH;
    for (int i = 0; i < span.count; i++) {
        const int col = args->inside.col + span.col + i,
                  last = (col - args->area.col) / LK_TILE_STEP;
        float sum = 0;
        for (int tile = LK_MAX(last - 1, 0); tile <= LK_MIN(last, args->batch.tiles - 1); tile++) {
            const int x = col - args->area.col - tile * LK_TILE_STEP;
            sum += pixels[(size_t)tile * LK_TILE * LK_TILE_PITCH + x] * window[x];
        }
        args->mosaic[(size_t)row * args->pitch + col] +=
            sum * down / lk_window_sum(window, col, args->shape.cols);
    }
}
