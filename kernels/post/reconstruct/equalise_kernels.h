/*
 * The row kernels that give each tile's combined spectrum the frames' rms amplitude, whose transfer
 * function is known, and join the tiles. Unless a kernel says otherwise, its extent has a row for
 * each tile, and LK_TILE_BINS columns. tile_batch.h defines the symbols A, P, N and V.
 */
#pragma once

#include "kernels/post/reconstruct/tile_batch.h"

// clang-format off
#define LK_EQUALISE_KERNELS(X)                                                           \
    X(lk_add_subset) X(lk_sum_noise) X(lk_subtract_noise) X(lk_make_gains) X(lk_sum_rings) \
    X(lk_make_blends) X(lk_equalise) X(lk_add_tiles)
// clang-format on

/* What lk_sum_rings measures, each weighted by 1 over the smoothed power of the frames. */
typedef enum lk_ring_sum {
    LK_RING_SIGNAL,     /* P - N */
    LK_RING_NOISE,      /* N */
    LK_RING_MEAN_POWER, /* |A|^2 */
    LK_RING_VARIANCE,   /* V */
    LK_RING_GAIN,       /* |A|^2 times the gain of its bin */
    LK_RING_SUMS
} lk_ring_sum;

typedef struct lk_tile_rings {
    float of[LK_RING_SUMS][LK_TILE_RINGS];
} lk_tile_rings;

/* What a ring does to the gain of each of its bins. */
typedef struct lk_gain_blend {
    float scale, offset;
} lk_gain_blend;

/* A batch of tiles with all their frames. */
typedef struct lk_tile_totals {
    /* It has no planes of single frames. From lk_subtract_noise on, its P is P - N. */
    lk_tile_spectra spectra;
    float *noise_parts;    /* They add up to N over `noise_shape`, for each tile. */
    lk_tile_rings *rings;  /* by tile */
    lk_gain_blend *blends; /* by tile and ring */
} lk_tile_totals;

typedef struct lk_add_subset_args {
    lk_tile_spectra subset, total;
    const lk_phase_slope *slopes; /* The subset's tiles are moved by these. */
    float share;                  /* of all the frames, that this subset has */
    bool is_first;                /* The totals are then overwritten. */
} lk_add_subset_args;

LK_INLINE void lk_add_subset(const lk_add_subset_args *args, lk_span span)
{
    const lk_tile_spectra *subset = &args->subset, *total = &args->total;
    const lk_phase_slope slope = args->slopes[span.row];
    const float share = args->share;
    lk_complex *mean = total->mean + lk_bin_index(total, span);
    float *power = lk_plane_at(total, LK_FRAME_POWER, span);
    float *variance = lk_plane_at(total, LK_VARIANCE, span);
    if (args->is_first)
        LK_FOR_SPAN (i, span)
            mean[i].re = mean[i].im = power[i] = variance[i] = 0;
    for (int i = 0; i < span.count; i++) {
        const int row = (span.col + i) / LK_TILE_BIN_COLS, col = (span.col + i) % LK_TILE_BIN_COLS;
        const float angle = slope.down * (float)(row < LK_TILE / 2 ? row : row - LK_TILE) +
                            slope.across * (float)col;
        const lk_complex moved = lk_complex_times(subset->mean[lk_bin_index(subset, span) + i],
                                                  (lk_complex){cosf(angle), sinf(angle)});
        /* A wave at the Nyquist frequency cannot be moved, and is left out. */
        mean[i] =
            lk_complex_add(mean[i], row == LK_TILE / 2 || col == LK_TILE / 2 ? 0 : share, moved);
        power[i] += share * lk_plane_at(subset, LK_FRAME_POWER, span)[i];
        variance[i] += share * share * lk_plane_at(subset, LK_VARIANCE, span)[i];
        lk_plane_at(total, LK_MEAN_POWER, span)[i] = lk_complex_power(mean[i]);
    }
}

typedef lk_tile_totals lk_sum_noise_args, lk_subtract_noise_args, lk_sum_rings_args;

/*
 * The corners of a spectrum hold only noise, apart from what A shows to be the same in all frames,
 * which an undersampled camera has. Extent: the tiles by LK_NOISE_PARTS.
 */
LK_INLINE void lk_sum_noise(const lk_tile_totals *totals, lk_span span)
{
    const lk_tile_spectra *spectra = &totals->spectra;
    const lk_tile_tables *tables = spectra->tables;
    const int first = tables->ring_starts[LK_TILE_RINGS];
    for (int part = span.col; part < span.col + span.count; part++) {
        float sum = 0;
        for (int k = first + part; k < LK_TILE_BINS; k += LK_NOISE_PARTS) {
            const lk_span bin = {span.row, tables->bins_by_ring[k], 1};
            const float coherent =
                *lk_plane_at(spectra, LK_MEAN_POWER, bin) - *lk_plane_at(spectra, LK_VARIANCE, bin);
            sum += (*lk_plane_at(spectra, LK_FRAME_POWER, bin) - coherent) /
                   tables->noise_shape[bin.col];
        }
        totals->noise_parts[span.row * LK_NOISE_PARTS + part] = sum / (float)(LK_TILE_BINS - first);
    }
}

LK_INLINE float lk_tile_noise(const lk_tile_totals *totals, int tile)
{
    float sum = 0;
    for (int part = 0; part < LK_NOISE_PARTS; part++)
        sum += totals->noise_parts[tile * LK_NOISE_PARTS + part];
    return LK_MAX(sum, 0);
}

LK_INLINE void lk_subtract_noise(const lk_tile_totals *totals, lk_span span)
{
    const float noise = lk_tile_noise(totals, span.row);
    float *power = lk_plane_at(&totals->spectra, LK_FRAME_POWER, span);
    LK_FOR_SPAN (i, span)
        power[i] -= noise * totals->spectra.tables->noise_shape[span.col + i];
}

typedef struct lk_make_gains_args {
    lk_tile_totals totals;
    float noise_share; /* of one frame's noise power, that is taken to remain in A */
    float max_signal;  /* Power of the frames beyond this multiple of |A|^2 counts as noise. */
} lk_make_gains_args;

/* Finds the factor that gives A the signal's amplitude, but less where A is incoherent or noisy. */
LK_INLINE void lk_make_gains(const lk_make_gains_args *args, lk_span span)
{
    const lk_tile_spectra *spectra = &args->totals.spectra;
    const float level = lk_tile_noise(&args->totals, span.row);
    const float *excesses = lk_smoothed_at(spectra, LK_FRAME_POWER, span);
    const float *means = lk_smoothed_at(spectra, LK_MEAN_POWER, span);
    const float *variances = lk_smoothed_at(spectra, LK_VARIANCE, span);
    LK_FOR_SPAN (i, span) {
        const float mean = means[i] + LK_TINY_POWER, excess = LK_MAX(excesses[i], 0);
        const float signal = LK_MIN(excess, args->max_signal * mean);
        const float noise = level * spectra->tables->noise_shape[span.col + i] + (excess - signal);
        const float coherent = LK_MAX(mean - variances[i], 0);
        const float wiener = signal / (signal + args->noise_share * noise + LK_TINY_POWER);
        lk_plane_at(spectra, LK_FILTER, span)[i] = sqrtf(signal) * sqrtf(coherent) / mean * wiener;
    }
}

/* Extent: the tiles by LK_TILE_RINGS. */
LK_INLINE void lk_sum_rings(const lk_tile_totals *totals, lk_span span)
{
    const lk_tile_spectra *spectra = &totals->spectra;
    const lk_tile_tables *tables = spectra->tables;
    const float level = lk_tile_noise(totals, span.row);
    for (int ring = span.col; ring < span.col + span.count; ring++) {
        float sums[LK_RING_SUMS] = {0};
        for (int k = tables->ring_starts[ring]; k < tables->ring_starts[ring + 1]; k++) {
            const lk_span bin = {span.row, tables->bins_by_ring[k], 1};
            const float noise = level * tables->noise_shape[bin.col];
            const float excess = *lk_smoothed_at(spectra, LK_FRAME_POWER, bin);
            const float weight = 1 / (LK_MAX(excess, 0) + noise + LK_TINY_POWER);
            const float mean = weight * *lk_plane_at(spectra, LK_MEAN_POWER, bin);
            sums[LK_RING_SIGNAL] += weight * *lk_plane_at(spectra, LK_FRAME_POWER, bin);
            sums[LK_RING_NOISE] += weight * noise;
            sums[LK_RING_MEAN_POWER] += mean;
            sums[LK_RING_VARIANCE] += weight * *lk_plane_at(spectra, LK_VARIANCE, bin);
            sums[LK_RING_GAIN] += mean * *lk_plane_at(spectra, LK_FILTER, bin);
        }
        for (int sum = 0; sum < LK_RING_SUMS; sum++)
            totals->rings[span.row].of[sum][ring] = sums[sum];
    }
}

/* A ring's sum, smoothed with its two neighbours'. */
LK_INLINE float lk_ring_near(const lk_tile_rings *rings, lk_ring_sum sum, int ring)
{
    const float *sums = rings->of[sum];
    return sums[LK_MAX(ring - 1, 0)] + 2 * sums[ring] + sums[LK_MIN(ring + 1, LK_TILE_RINGS - 1)] +
           LK_TINY_POWER;
}

/*
 * The part of a ring's gain that the final filter applies, from the rings of all tiles together.
 * Adaptive optics corrects some tiles more than others, and sharing the gain evens them out.
 */
LK_INLINE float lk_shared_gain(const lk_tile_rings *rings, int ring)
{
    const float min_ratio = 0.5F, max_ratio = 2, exponent = 0.2F;
    const float ratio =
        lk_ring_near(rings, LK_RING_SIGNAL, ring) / lk_ring_near(rings, LK_RING_MEAN_POWER, ring);
    return powf(LK_MIN(LK_MAX(ratio, min_ratio), max_ratio), exponent);
}

/* Extent: the tiles by LK_TILE_RINGS. */
typedef struct lk_make_blends_args {
    lk_tile_totals totals;
    float bin_error; /* the squared share of signal at which a bin's gain counts half */
} lk_make_blends_args;

/* A bin's own gain follows the direction of the detail, but its ring's mean has less noise. */
LK_INLINE void lk_make_blends(const lk_make_blends_args *args, lk_span span)
{
    const lk_tile_rings *rings = &args->totals.rings[span.row];
    for (int ring = span.col; ring < span.col + span.count; ring++) {
        const float signal = LK_MAX(lk_ring_near(rings, LK_RING_SIGNAL, ring), 0);
        const float share = signal / (signal + lk_ring_near(rings, LK_RING_NOISE, ring));
        const float own = share * share / (share * share + args->bin_error);
        const float mean_gain =
            lk_ring_near(rings, LK_RING_GAIN, ring) / lk_ring_near(rings, LK_RING_MEAN_POWER, ring);
        const float shared = lk_shared_gain(rings, ring);
        args->totals.blends[span.row * LK_TILE_RINGS + ring] =
            (lk_gain_blend){own / shared, (1 - own) * mean_gain / shared};
    }
}

typedef struct lk_equalise_args {
    lk_tile_totals totals;
    lk_complex *results; /* a plane for each tile */
} lk_equalise_args;

LK_INLINE void lk_equalise(const lk_equalise_args *args, lk_span span)
{
    const lk_tile_spectra *spectra = &args->totals.spectra;
    const lk_gain_blend *blends = args->totals.blends + (size_t)span.row * LK_TILE_RINGS;
    const int *rings = spectra->tables->ring_of_bin + span.col;
    const float *gains = lk_plane_at(spectra, LK_FILTER, span);
    const size_t at = lk_bin_index(spectra, span);
    LK_FOR_SPAN (i, span) {
        const lk_gain_blend blend = blends[LK_MIN(rings[i], LK_TILE_RINGS - 1)];
        args->results[at + i] =
            lk_complex_scale(spectra->mean[at + i], blend.scale * gains[i] + blend.offset);
    }
}

/*
 * The sum of the squared windows at a pixel of that side, or at the nearest pixel to a place beyond
 * it. The sum is 1 where two tiles overlap.
 */
LK_INLINE float lk_window_sum(const float *window, int pixel, int pixels)
{
    const int place = LK_MIN(LK_MAX(pixel, 0), pixels - 1) + LK_TILE_MARGIN;
    const int tile = place / LK_TILE_STEP, at = place % LK_TILE_STEP;
    const float alone = window[tile == 0 ? at : at + LK_TILE_STEP];
    return tile == 0 || tile == lk_tiles_along(pixels) ? alone * alone : 1;
}

/* Extent: `area`. */
typedef struct lk_add_tiles_args {
    const lk_tile_tables *tables;
    const float *tiles; /* the transformed results of lk_equalise */
    int count;          /* of those */
    lk_rect area;       /* what the tiles cover */
    lk_shape shape;     /* of the product */
    lk_padded_plane mosaic;
} lk_add_tiles_args;

/* Windows the tiles again, and adds them to the mosaic. */
LK_INLINE void lk_add_tiles(const lk_add_tiles_args *args, lk_span span)
{
    const float *window = args->tables->window;
    const int row = args->area.row + span.row;
    const float down =
        window[span.row] / lk_window_sum(window, row, args->shape.rows) / (LK_TILE * LK_TILE);
    const float *pixels = args->tiles + (size_t)span.row * LK_TILE_PITCH;
    for (int at = span.col; at < span.col + span.count; at++) {
        const int col = args->area.col + at, last = at / LK_TILE_STEP;
        float sum = 0;
        for (int tile = LK_MAX(last - 1, 0); tile <= LK_MIN(last, args->count - 1); tile++) {
            const int x = at - tile * LK_TILE_STEP;
            sum += pixels[(size_t)tile * LK_TILE * LK_TILE_PITCH + x] * window[x];
        }
        *lk_padded_at(args->mosaic, row, col) +=
            sum * down / lk_window_sum(window, col, args->shape.cols);
    }
}
