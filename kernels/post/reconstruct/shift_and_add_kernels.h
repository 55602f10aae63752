/*
 * The row kernels that combine the frames of each tile by soft shift-and-add: each frame is
 * correlated with its own sharpened point spread function (PSF), and the results are summed. Unless
 * a kernel says otherwise, its extent has a row for each tile, and a column for each bin of a
 * spectrum. tile_batch.h defines the symbols A, M, P and V.
 */
#pragma once

#include "kernels/post/reconstruct/tile_batch.h"

// clang-format off
#define LK_SHIFT_AND_ADD_KERNELS(X)                                                       \
    X(lk_cut_tiles) X(lk_make_coarse) X(lk_smooth_down) X(lk_smooth_across)               \
    X(lk_make_whitening) X(lk_correlate) X(lk_pad_psfs) X(lk_sharpen_psfs) \
    X(lk_weight_spectra) X(lk_sum_slopes) X(lk_fit_slopes) \
    X(lk_choose_reference) X(lk_add_psfs)
// clang-format on

/* Extent: the rows of every tile, by LK_TILE. */
typedef struct lk_cut_tiles_args {
    lk_tile_spectra whole;
    const float *cutouts; /* of `area`, by frame */
    lk_rect area;         /* the tiles, and a border of one pixel */
    lk_mean_image mean;
} lk_cut_tiles_args;

/* Writes the windowed Laplacian of the frames. The mean fills in for missing pixels. */
LK_INLINE void lk_cut_tiles(const lk_cut_tiles_args *args, lk_span span)
{
    const lk_rect area = args->area;
    const int tile = span.row / LK_TILE, row = span.row % LK_TILE;
    const int y = row + 1, x = tile * LK_TILE_STEP + span.col + 1;
    const lk_span in_scene = {area.row + y, area.col + x, span.count};
    const float *window = args->whole.tables->window;
    float weights[LK_MAX_SPAN], laplacians[LK_MAX_SPAN];
    LK_FOR_SPAN (i, span)
        weights[i] = window[row] * window[span.col + i];
    for (int frame = 0; frame < args->whole.frames; frame++) {
        const float *pixels = args->cutouts + ((size_t)frame * area.rows + y) * area.cols + x;
        const lk_span start = {tile, row * LK_TILE_BIN_COLS, 1};
        float *out =
            (float *)(args->whole.of_frames + lk_frame_bin_index(&args->whole, frame, start));
        int missing = 0;
        LK_FOR_SPAN (i, span) {
            laplacians[i] = lk_laplacian(pixels + i, area.cols);
            missing += !lk_is_finite(laplacians[i]);
        }
        if (missing)
            lk_fill_laplacians(&args->mean, pixels, area.cols, in_scene, laplacians);
        LK_FOR_SPAN (i, span)
            out[span.col + i] = laplacians[i] * weights[i];
    }
}

/* Extent: the rows of every tile's coarse spectrum, by its columns. */
typedef struct lk_make_coarse_args {
    lk_tile_spectra whole, coarse;
    lk_complex *plain_means; /* M, by tile; only lk_make_coarse uses it */
} lk_make_coarse_args, lk_pad_psfs_args;

/* Copies the frames' low frequencies. Starts A as their plain mean, and measures P. */
LK_INLINE void lk_make_coarse(const lk_make_coarse_args *args, lk_span span)
{
    const lk_tile_spectra *whole = &args->whole, *coarse = &args->coarse;
    const int tile = span.row / LK_COARSE_SIDE, row = span.row % LK_COARSE_SIDE;
    const int whole_row = row < LK_COARSE_SIDE / 2 ? row : row + LK_TILE - LK_COARSE_SIDE;
    const lk_span from = {tile, whole_row * LK_TILE_BIN_COLS + span.col, span.count};
    const lk_span to = {tile, row * LK_COARSE_BIN_COLS + span.col, span.count};
    lk_complex sums[LK_MAX_SPAN] = {{0, 0}};
    float powers[LK_MAX_SPAN] = {0};
    for (int frame = 0; frame < whole->frames; frame++) {
        const lk_complex *bins = whole->of_frames + lk_frame_bin_index(whole, frame, from);
        lk_complex *copy = coarse->of_frames + lk_frame_bin_index(coarse, frame, to);
        LK_FOR_SPAN (i, span) {
            const lk_complex bin = bins[i];
            copy[i] = bin;
            sums[i] = lk_complex_add(sums[i], 1, bin);
            powers[i] += lk_complex_power(bin);
        }
    }
    const float share = 1 / (float)whole->frames;
    LK_FOR_SPAN (i, span) {
        const lk_complex mean = lk_complex_scale(sums[i], share);
        coarse->mean[lk_bin_index(coarse, to) + i] = mean;
        args->plain_means[lk_bin_index(coarse, to) + i] = mean;
        lk_plane_at(coarse, LK_FRAME_POWER, to)[i] = powers[i] * share;
        lk_plane_at(coarse, LK_MEAN_POWER, to)[i] = lk_complex_power(mean);
    }
}

typedef struct lk_choose_reference_args {
    lk_tile_spectra coarse;
    int frame;
} lk_choose_reference_args;

/* Replaces A by one frame. */
LK_INLINE void lk_choose_reference(const lk_choose_reference_args *args, lk_span span)
{
    const lk_tile_spectra *coarse = &args->coarse;
    const lk_complex *bins = coarse->of_frames + lk_frame_bin_index(coarse, args->frame, span);
    LK_FOR_SPAN (i, span) {
        coarse->mean[lk_bin_index(coarse, span) + i] = bins[i];
        lk_plane_at(coarse, LK_MEAN_POWER, span)[i] = lk_complex_power(bins[i]);
    }
}

/* Extent: the rows of every plane, by the columns of one. */
typedef struct lk_smooth_down_args {
    const lk_tile_tables *tables;
    int side; /* a power of two */
    const float *from;
    float *to;
} lk_smooth_down_args, lk_smooth_across_args;

LK_INLINE void lk_smooth_down(const lk_smooth_down_args *args, lk_span span)
{
    const int cols = args->side / 2 + 1, row = span.row & (args->side - 1);
    const float *plane = args->from + (size_t)(span.row - row) * cols + span.col;
    float sums[LK_MAX_SPAN];
    LK_FOR_SPAN (i, span)
        sums[i] = 0;
    for (int k = -LK_SMOOTHING_RADIUS; k <= LK_SMOOTHING_RADIUS; k++) {
        const float *bins = plane + (size_t)((row + k) & (args->side - 1)) * cols;
        const float weight = args->tables->smoothing[k + LK_SMOOTHING_RADIUS];
        LK_FOR_SPAN (i, span)
            sums[i] += weight * bins[i];
    }
    LK_FOR_SPAN (i, span)
        args->to[(size_t)span.row * cols + span.col + i] = sums[i];
}

/* The columns that a real plane's spectrum omits have the power of the opposite frequency. */
LK_INLINE void lk_smooth_across(const lk_smooth_across_args *args, lk_span span)
{
    const int cols = args->side / 2 + 1, row = span.row & (args->side - 1);
    const float *own = args->from + (size_t)span.row * cols;
    const float *opposite = own + (ptrdiff_t)((-row & (args->side - 1)) - row) * cols;
    float line[LK_MAX_SPAN + 2 * LK_SMOOTHING_RADIUS];
    for (int i = 0; i < LK_MIN(span.count, LK_MAX_SPAN) + 2 * LK_SMOOTHING_RADIUS; i++) {
        const int col = span.col + i - LK_SMOOTHING_RADIUS;
        line[i] = col < 0 ? opposite[-col] : col < cols ? own[col] : opposite[args->side - col];
    }
    LK_FOR_SPAN (i, span) {
        float sum = 0;
        for (int k = 0; k <= 2 * LK_SMOOTHING_RADIUS; k++)
            sum += args->tables->smoothing[k] * line[i + k];
        args->to[(size_t)span.row * cols + span.col + i] = sum;
    }
}

typedef struct lk_make_whitening_args {
    lk_tile_spectra coarse;
    int pass;        /* 0 while A is the plain mean, and then 1 */
    bool is_matched; /* The filter is then 1 over P, which keeps A's fall with frequency. */
} lk_make_whitening_args;

/* Makes the filter that cancels the scene in the correlation of a frame with A. */
LK_INLINE void lk_make_whitening(const lk_make_whitening_args *args, lk_span span)
{
    const float *band = args->coarse.tables->psf_bands[args->pass] + span.col;
    const float *frames = lk_smoothed_at(&args->coarse, LK_FRAME_POWER, span);
    const float *mean =
        args->is_matched ? frames : lk_smoothed_at(&args->coarse, LK_MEAN_POWER, span);
    float *whitening = lk_plane_at(&args->coarse, LK_FILTER, span);
    LK_FOR_SPAN (i, span)
        whitening[i] =
            band[i] / (sqrtf(frames[i] + LK_TINY_POWER) * sqrtf(mean[i] + LK_TINY_POWER));
}

typedef struct lk_correlate_args {
    lk_tile_spectra coarse;
    int pass;
    float own_share; /* of a frame's own part of A, that is taken out */
} lk_correlate_args;

LK_INLINE void lk_correlate_as(bool is_weighted, const lk_correlate_args *args, lk_span span)
{
    const lk_tile_spectra *coarse = &args->coarse;
    const lk_span in_tile = {span.row / coarse->frames, span.col, span.count};
    const lk_complex *bins = coarse->of_frames + lk_bin_index(coarse, span);
    const lk_complex *mean = coarse->mean + lk_bin_index(coarse, in_tile);
    const float *whitening = lk_plane_at(coarse, LK_FILTER, in_tile);
    const float *per_weight = lk_plane_at(coarse, LK_PER_WEIGHT, in_tile);
    const float share = args->own_share / (float)coarse->frames;
    lk_complex *psf = coarse->psfs + lk_bin_index(coarse, span);
    LK_FOR_SPAN (i, span) {
        const lk_complex others = is_weighted
                                      ? lk_complex_add(mean[i], -args->own_share * per_weight[i],
                                                       lk_complex_times_conjugate(bins[i], psf[i]))
                                      : lk_complex_add(mean[i], -share, bins[i]);
        psf[i] = lk_complex_scale(lk_complex_times_conjugate(bins[i], others), whitening[i]);
    }
}

/*
 * Writes the spectrum of each frame's PSF: its correlation with the other frames' part of A.
 * Extent: every frame of every tile, by the bins of a plane.
 */
LK_INLINE void lk_correlate(const lk_correlate_args *args, lk_span span)
{
    if (args->pass > 0)
        lk_correlate_as(true, args, span);
    else
        lk_correlate_as(false, args, span);
}

/* Extent: the frames of one tile, by the bins of a plane. */
typedef struct lk_add_psfs_args {
    lk_tile_spectra coarse;
    lk_complex *sums; /* a plane for each frame */
} lk_add_psfs_args;

LK_INLINE void lk_add_psfs(const lk_add_psfs_args *args, lk_span span)
{
    const size_t at = lk_bin_index(&args->coarse, span);
    LK_FOR_SPAN (i, span)
        args->sums[at + i] = lk_complex_add(args->sums[at + i], 1, args->coarse.psfs[at + i]);
}

/*
 * Makes whole spectra of the coarse PSFs, by adding zeros. Extent: the rows of every frame of every
 * tile, by LK_TILE_BIN_COLS.
 */
LK_INLINE void lk_pad_psfs(const lk_pad_psfs_args *args, lk_span span)
{
    const int row = span.row % LK_TILE;
    const int cols = LK_MIN(row, LK_TILE - row) < LK_COARSE_SIDE / 2 ? LK_COARSE_SIDE / 2 : 0;
    const lk_span from = {span.row / LK_TILE, row % LK_COARSE_SIDE * LK_COARSE_BIN_COLS + span.col,
                          span.count};
    const lk_complex *coarse = args->coarse.psfs + lk_bin_index(&args->coarse, from);
    lk_complex *whole = args->whole.psfs + (size_t)span.row * LK_TILE_BIN_COLS + span.col;
    LK_FOR_SPAN (i, span)
        whole[i] = (lk_complex){0, 0};
    LK_FOR_SPAN_WITHIN (i, span, cols)
        whole[i] = coarse[i];
}

/* Extent: every frame of every tile, by the bins of a plane, which hold pairs of pixels. */
typedef lk_tile_spectra lk_sharpen_psfs_args;

LK_INLINE float lk_positive_cube(float value)
{
    const float positive = value > 0 ? value : 0;
    return positive * positive * positive;
}

/* Cubing a PSF leaves its brightest speckles, and favours the sharper frames. */
LK_INLINE void lk_sharpen_psfs(const lk_tile_spectra *spectra, lk_span span)
{
    lk_complex *pairs = spectra->psfs + lk_bin_index(spectra, span);
    LK_FOR_SPAN (i, span)
        pairs[i] = (lk_complex){lk_positive_cube(pairs[i].re), lk_positive_cube(pairs[i].im)};
}

typedef lk_tile_spectra lk_weight_spectra_args;

/*
 * Makes A the sum of the frames, each correlated with its sharpened PSF. Measures P and V.
 *
 * V is the scatter of each term around its own share of A. Their scatter around an equal share
 * would count unequal weights as error, and so take contrast even from frames that all agree.
 */
LK_INLINE void lk_weight_spectra(const lk_tile_spectra *spectra, lk_span span)
{
    const float min_freedom = 0.05F; /* keeps V finite where one frame has all the weight */
    lk_complex sums[LK_MAX_SPAN] = {{0, 0}}, weighted_sums[LK_MAX_SPAN] = {{0, 0}};
    float powers[LK_MAX_SPAN] = {0}, squares[LK_MAX_SPAN] = {0};
    float weights[LK_MAX_SPAN] = {0}, squared_weights[LK_MAX_SPAN] = {0};
    for (int frame = 0; frame < spectra->frames; frame++) {
        const lk_complex *bins = spectra->of_frames + lk_frame_bin_index(spectra, frame, span);
        const lk_complex *psf = spectra->psfs + lk_frame_bin_index(spectra, frame, span);
        LK_FOR_SPAN (i, span) {
            const float power = lk_complex_power(bins[i]), squared = lk_complex_power(psf[i]);
            const float weight = sqrtf(squared);
            const lk_complex term = lk_complex_times_conjugate(bins[i], psf[i]);
            sums[i] = lk_complex_add(sums[i], 1, term);
            weighted_sums[i] = lk_complex_add(weighted_sums[i], weight, term);
            powers[i] += power;
            squares[i] += power * squared;
            weights[i] += weight;
            squared_weights[i] += squared;
        }
    }
    LK_FOR_SPAN (i, span) {
        const float scale = 1 / (weights[i] + LK_TINY_POWER);
        const lk_complex mean = lk_complex_scale(sums[i], scale);
        const float power = lk_complex_power(mean);
        const float scatter =
            squares[i] - 2 * lk_complex_dot(mean, weighted_sums[i]) + power * squared_weights[i];
        const float freedom = 1 - squared_weights[i] * scale * scale;
        spectra->mean[lk_bin_index(spectra, span) + i] = mean;
        lk_plane_at(spectra, LK_FRAME_POWER, span)[i] = powers[i] / (float)spectra->frames;
        lk_plane_at(spectra, LK_MEAN_POWER, span)[i] = power;
        lk_plane_at(spectra, LK_VARIANCE, span)[i] =
            scatter * scale * scale / LK_MAX(freedom, min_freedom);
        lk_plane_at(spectra, LK_PER_WEIGHT, span)[i] = scale;
    }
}

enum { LK_SLOPE_REACH = 11, LK_SLOPE_ROWS = 2 * LK_SLOPE_REACH + 1 }; /* in bins */

/* The sums of a weighted fit of a phase to the frequencies y and x. */
typedef struct lk_slope_sums {
    float yy, xy, xx, y_phase, x_phase;
} lk_slope_sums;

/* Extent: the tiles by LK_SLOPE_ROWS. */
typedef struct lk_sum_slopes_args {
    lk_tile_spectra whole;
    const lk_complex *plain_means; /* coarse */
    lk_slope_sums *sums;           /* by element of the extent */
} lk_sum_slopes_args;

/* Sums the phases from A to M at low frequencies, where M is coherent. */
LK_INLINE void lk_sum_slopes(const lk_sum_slopes_args *args, lk_span span)
{
    const float band = 7, min_variance = 0.05F; /* in bins, and as a share of P */
    for (int part = span.col; part < span.col + span.count; part++) {
        const int y = part - LK_SLOPE_REACH;
        const lk_span start = {span.row, (y & (LK_TILE - 1)) * LK_TILE_BIN_COLS, 1};
        const lk_complex *means = args->whole.mean + lk_bin_index(&args->whole, start);
        const float *powers = lk_plane_at(&args->whole, LK_FRAME_POWER, start);
        const lk_complex *plain = args->plain_means + (size_t)span.row * LK_COARSE_BINS +
                                  (size_t)(y & (LK_COARSE_SIDE - 1)) * LK_COARSE_BIN_COLS;
        lk_slope_sums sums = {0, 0, 0, 0, 0};
        for (int x = y > 0 ? 0 : 1; x <= LK_SLOPE_REACH; x++) {
            const lk_complex cross = lk_complex_times_conjugate(plain[x], means[x]);
            const float sine = cross.im / (hypotf(cross.re, cross.im) + LK_TINY_POWER);
            const float coherence = lk_complex_power(plain[x]) / (powers[x] + LK_TINY_POWER);
            const float weight = coherence / (1 + min_variance - coherence) *
                                 expf((float)-(x * x + y * y) / (band * band));
            sums.yy += weight * (float)(y * y);
            sums.xy += weight * (float)(x * y);
            sums.xx += weight * (float)(x * x);
            sums.y_phase += weight * sine * (float)y;
            sums.x_phase += weight * sine * (float)x;
        }
        args->sums[span.row * LK_SLOPE_ROWS + part] = sums;
    }
}

/* Extent: the tiles by 1. */
typedef struct lk_fit_slopes_args {
    const lk_slope_sums *sums;
    float share; /* of the move, that is to be made */
    lk_phase_slope *slopes;
} lk_fit_slopes_args;

/*
 * Fits the move from A to M. A lies where the sharpest frames put the tile, and M where all do.
 * Each has its own error, so a place between them distorts the image least.
 */
LK_INLINE void lk_fit_slopes(const lk_fit_slopes_args *args, lk_span span)
{
    lk_slope_sums all = {1, 0, 1, 0, 0}; /* The ones keep a blank tile still. */
    for (int part = 0; part < LK_SLOPE_ROWS; part++) {
        const lk_slope_sums row = args->sums[span.row * LK_SLOPE_ROWS + part];
        all = (lk_slope_sums){all.yy + row.yy, all.xy + row.xy, all.xx + row.xx,
                              all.y_phase + row.y_phase, all.x_phase + row.x_phase};
    }
    const float scale = args->share / (all.yy * all.xx - all.xy * all.xy);
    args->slopes[span.row] =
        (lk_phase_slope){scale * (all.xx * all.y_phase - all.xy * all.x_phase),
                         scale * (all.yy * all.x_phase - all.xy * all.y_phase)};
}
