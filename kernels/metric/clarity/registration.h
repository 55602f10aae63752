/*
 * Aligns a burst's tiles and measures their sharpness, in passes. layout.h defines tiles, bins and
 * rings, and records.h defines members. The CPU and CUDA share this arithmetic. It keeps no state,
 * so any thread may use it.
 *
 * Each pass first fits the fixed pattern (pattern.h) with the shifts known so far, and averages the
 * aligned members without it into a reference. Each ring is weighted by its emphasis over the power
 * that the members have in common there, which cancels the scene. Then:
 *
 * - A frame pass sums the cross-spectra of all of a frame's tiles with their references, and moves
 *   the frame to the peak of that one correlation. In the first, the reference is the sharpest
 *   member, since the mean of unaligned frames has little detail.
 * - The tile pass moves each tile further by its own correlation, since the air moves the parts of
 *   a wide field differently. Some of the whole frame's correlation is added, and decides where the
 *   tile's is weak.
 * - The last pass measures the height of the peak against all other members, and against the
 *   nearest in time. A height is the product of their sharpness and the frame's own.
 *
 * Noise is independent between frames, so it adds to a power but not to a correlation.
 */
#pragma once

#include "kernels/metric/clarity/pattern.h"
#include "kernels/metric/clarity/records.h"

LK_BEGIN_C

/* Passes are numbered from 0: three frame passes, the tile pass, and the last pass. */
enum { LK_CLARITY_FRAME_PASSES = 3, LK_CLARITY_TILE_PASS = 3, LK_CLARITY_LAST_PASS = 4 };

/* The thresholds are macros, since device code cannot read a host's struct. */

/* This share of the mean of all tiles' correlations is added to one tile's. */
#define LK_CLARITY_FRAME_SHARE 0.3F
/*
 * These shares of the pattern's power are assumed to survive its subtraction: in the first pass,
 * and once the shifts are known.
 */
#define LK_CLARITY_FIRST_PATTERN_LEFT 0.01
#define LK_CLARITY_PATTERN_LEFT 1e-3
/*
 * Members are assumed to share by chance this much of the power in which they differ, such as
 * speckle or a codec's artefacts.
 */
#define LK_CLARITY_SPECKLE_SHARE 0.08
/*
 * The reference's noise adds to the chance power (see `lk_clarity_chance_power`) with the factor
 * `NOISE_SHARE` + `NOISE_TILES` / tiles.
 */
#define LK_CLARITY_NOISE_SHARE 0.2
#define LK_CLARITY_NOISE_TILES 20.0
/*
 * The reference's noise is computed for at least `MIN_NOISE_TILES` tiles and at most
 * `MAX_NOISE_MEMBERS` members, which bounds its effect either way.
 */
#define LK_CLARITY_MIN_NOISE_TILES 6
#define LK_CLARITY_MAX_NOISE_MEMBERS 100
/* A bin's own common power sets at most this share of its weight. Its ring's sets the rest. */
#define LK_CLARITY_MAX_BIN_SHARE 0.93
/*
 * A ring has half its weight when its common power is `HALF_WEIGHT_CHANCE` times the chance power.
 * `MIN_WEIGHT_CHANCE` times the chance power is added, so that no weight is quite 0.
 */
#define LK_CLARITY_HALF_WEIGHT_CHANCE 0.3
#define LK_CLARITY_MIN_WEIGHT_CHANCE 1e-3
/* The tile pass multiplies the chance power by this, as one tile easily gives a false peak. */
#define LK_CLARITY_TILE_CHANCE_FACTOR 3
/* This share of its ring's power is added to a bin's, so that an empty bin has no coherence. */
#define LK_CLARITY_MIN_BIN_POWER 1e-3F
/* These floors on a peak's height and `lk_clarity_step` keep an amplitude positive and bounded. */
#define LK_CLARITY_MIN_PEAK 1e-6F
#define LK_CLARITY_MIN_STEP 0.25F
/*
 * A member's neighbours reach members / `NEAR_DIVISOR` each way, from `MIN_NEAR` to `MAX_NEAR`: far
 * enough to average speckle, and near enough for the Sun not to evolve.
 */
#define LK_CLARITY_NEAR_DIVISOR 3
#define LK_CLARITY_MIN_NEAR 6
#define LK_CLARITY_MAX_NEAR 32

/* What a pass has fitted for one bin of one tile. */
typedef struct lk_clarity_model {
    lk_complex pattern;
    lk_complex reference;
    float common; /* The power that the aligned members share, without the pattern. */
    float power;  /* All their power, without the pattern. */
} lk_clarity_model;

LK_INLINE lk_clarity_model lk_clarity_model_bin(lk_clarity_mean mean, lk_clarity_moments sums,
                                                lk_complex pattern, int members)
{
    const float per_member = 1 / (float)members;
    const lk_complex kept = lk_complex_add(mean.value, -1, pattern);
    const lk_complex sum = lk_complex_add(sums.deviations, 1, lk_complex_times(kept, sums.ramps));
    const lk_complex weighted =
        lk_complex_add(sums.weighted_deviations, 1, lk_complex_times(kept, sums.weighted_ramps));
    const float power = mean.variance + lk_complex_power(kept);
    /* The power of a sum is its terms' own powers plus the products of all pairs of terms. */
    const float common =
        (lk_complex_power(sum) * per_member - power) / (float)LK_MAX(members - 1, 1);
    return (lk_clarity_model){pattern, lk_complex_scale(weighted, per_member), common, power};
}

/* A bin's weight is `scale` / (`base` + `slope` * its common power). */
typedef struct lk_clarity_weighting {
    float scale, base, slope;
} lk_clarity_weighting;

/* The means over a ring of `common` and `power`, and the ring's powers of pattern and of noise. */
typedef struct lk_clarity_ring {
    double common, power, pattern, noise;
} lk_clarity_ring;

/* Before the frames are aligned, all their power above the noise stands for what they share. */
LK_INLINE lk_clarity_weighting lk_clarity_first_weighting(float emphasis, lk_clarity_ring ring)
{
    const double signal = fmax(1 - ring.noise / ring.power, 0.0);
    return (lk_clarity_weighting){
        (float)(emphasis * signal),
        (float)(ring.power + ring.noise + LK_CLARITY_FIRST_PATTERN_LEFT * ring.pattern), 0};
}

/*
 * Returns the common power that chance can give a ring. It comes from speckle, from the reference's
 * own noise, which more members and tiles average away, and from what is left of the pattern.
 */
LK_INLINE double lk_clarity_chance_power(lk_clarity_ring ring, int members, int tiles)
{
    const double noise_share =
        LK_CLARITY_NOISE_SHARE + LK_CLARITY_NOISE_TILES / LK_MAX(tiles, LK_CLARITY_MIN_NOISE_TILES);
    return LK_CLARITY_SPECKLE_SHARE * fmax(ring.power - ring.noise, 0.0) +
           noise_share * ring.noise / LK_MIN(members, LK_CLARITY_MAX_NOISE_MEMBERS) +
           LK_CLARITY_PATTERN_LEFT * ring.pattern;
}

/*
 * Returns the weighting of ring `number`. Where the ring stands above the noise, a bin's own common
 * power counts beside the ring's, so that a limb, with all its power along one line, does not
 * dominate. A ring with no common power gets almost no weight, or tiles of empty sky would swamp a
 * star.
 */
LK_INLINE lk_clarity_weighting lk_clarity_weigh_ring(const lk_clarity_layout *layout, int number,
                                                     lk_clarity_ring ring, int members, int pass)
{
    const lk_clarity_weighting none = {0, 1, 0};
    if (ring.power < LK_CLARITY_MIN_POWER)
        return none;
    if (pass == 0)
        return lk_clarity_first_weighting(layout->emphasis[number], ring);

    const double common = fmax(ring.common, 0.0);
    const double chance = lk_clarity_chance_power(ring, members, layout->tiles);
    const double own_share =
        LK_CLARITY_MAX_BIN_SHARE * common / (common + ring.noise + LK_CLARITY_MIN_POWER);
    const double presence = (common + LK_CLARITY_MIN_WEIGHT_CHANCE * chance) /
                            (common + LK_CLARITY_HALF_WEIGHT_CHANCE * chance);
    const double chance_factor = pass == LK_CLARITY_TILE_PASS ? LK_CLARITY_TILE_CHANCE_FACTOR : 1;
    const float emphasis = (pass == 1 ? layout->emphasis : layout->peak_emphasis)[number];
    return (lk_clarity_weighting){(float)(emphasis * presence),
                                  (float)((1 - own_share) * common + chance_factor * chance),
                                  (float)own_share};
}

LK_INLINE float lk_clarity_weight(lk_clarity_weighting ring, lk_clarity_model bin)
{
    return ring.scale / (ring.base + ring.slope * LK_MAX(bin.common, 0));
}

/*
 * Returns a bin's term in its tile's coherence. The ratio is taken bin by bin, so that a bare limb
 * counts for little.
 */
LK_INLINE float lk_clarity_coherence(float emphasis, lk_clarity_ring ring, lk_clarity_model bin)
{
    return ring.power < LK_CLARITY_MIN_POWER
               ? 0
               : emphasis * bin.common / (bin.power + LK_CLARITY_MIN_BIN_POWER * (float)ring.power);
}

/*
 * Returns whether `pass` is the one that measures the coherence. Members that differ only by noise
 * are measured unaligned, since aligning them could only add coherence by chance.
 */
LK_INLINE bool lk_clarity_measures_coherence(int pass, bool varies)
{
    return pass == (varies ? LK_CLARITY_LAST_PASS : 0);
}

/* Returns a measured bin times the tile's `gain`, less the pattern. */
LK_INLINE lk_complex lk_clarity_clean(lk_complex measured, float gain, lk_complex pattern)
{
    return lk_complex_add(lk_complex_scale(measured, gain), -1, pattern);
}

/*
 * Returns each member's share in the reference, before its amplitude. It is 0 in the first pass,
 * whose reference is one frame.
 */
LK_INLINE float lk_clarity_per_member(int members, int pass)
{
    return pass == 0 ? 0 : 1 / (float)members;
}

/*
 * Returns a member's weighted cross-spectrum with the others. `reference` includes `own_share` of
 * the member itself, which is removed. The result is not yet multiplied by `ramp`, so it can be
 * used at any shift.
 */
LK_INLINE lk_complex lk_clarity_cross(lk_complex clean, lk_complex ramp, lk_complex reference,
                                      float own_share, float weight)
{
    const lk_complex others = lk_complex_add(reference, -own_share, lk_complex_times(clean, ramp));
    const lk_complex conjugate = {others.re * weight, -others.im * weight};
    return lk_complex_times(clean, conjugate);
}

/* Returns the phase factor that undoes a shift of `move` pixels along one axis. */
LK_INLINE lk_complex lk_clarity_ramp(int frequency, float move, int side)
{
    const float angle = 2 * (float)M_PI * (float)frequency * move / (float)side;
    return (lk_complex){cosf(angle), sinf(angle)};
}

/* Returns `a` + `share` * `b`. */
LK_INLINE lk_clarity_shift lk_clarity_shift_plus(lk_clarity_shift a, float share,
                                                 lk_clarity_shift b)
{
    return (lk_clarity_shift){a.dy + share * b.dy, a.dx + share * b.dx};
}

/* Returns how many points each way the peak is sought. Tiles further apart overlap too little. */
LK_INLINE int lk_clarity_search_reach(int mesh)
{
    return mesh / 4;
}

LK_INLINE float lk_clarity_height(const float *correlation, int mesh, int dy, int dx)
{
    return correlation[(dy < 0 ? dy + mesh : dy) * mesh + (dx < 0 ? dx + mesh : dx)];
}

/*
 * The top of the parabola through three heights: its distance from the middle one, and how much
 * higher it is.
 */
typedef struct lk_clarity_vertex {
    float place, rise;
} lk_clarity_vertex;

LK_INLINE lk_clarity_vertex lk_clarity_vertex_of(float before, float at, float after)
{
    const float curvature = 2 * at - before - after, slope = (after - before) / 2;
    const float place = curvature > 0 ? fminf(fmaxf(slope / curvature, -0.5F), 0.5F) : 0;
    return (lk_clarity_vertex){place, place * (slope - curvature * place / 2)};
}

typedef struct lk_clarity_peak {
    lk_clarity_shift move;
    float height;
    float rise; /* How far `height` exceeds the correlation at zero shift. */
} lk_clarity_peak;

/* Interpolates the peak around the highest point of a correlation, which is at `dy` and `dx`. */
LK_INLINE lk_clarity_peak lk_clarity_peak_at(const lk_clarity_layout *layout,
                                             const float *correlation, int dy, int dx)
{
    const int mesh = layout->mesh;
    const float at = lk_clarity_height(correlation, mesh, dy, dx);
    const lk_clarity_vertex down =
        lk_clarity_vertex_of(lk_clarity_height(correlation, mesh, dy - 1, dx), at,
                             lk_clarity_height(correlation, mesh, dy + 1, dx));
    const lk_clarity_vertex across =
        lk_clarity_vertex_of(lk_clarity_height(correlation, mesh, dy, dx - 1), at,
                             lk_clarity_height(correlation, mesh, dy, dx + 1));
    const float height = at + down.rise + across.rise;
    const float step = (float)layout->side / (float)mesh;
    return (lk_clarity_peak){{step * ((float)dy + down.place), step * ((float)dx + across.place)},
                             height,
                             height - correlation[0]};
}

/*
 * Returns the share of the way to a peak that a member moves. All members move at once, so each
 * moves only to the mean of a group that includes itself. Otherwise two members would swap places
 * forever.
 */
LK_INLINE float lk_clarity_step(float amplitude, int members)
{
    return 1 - amplitude / (float)members;
}

/*
 * Returns whether a member keeps its place in the first pass. Tiles that follow the scene are
 * roughly aligned already, and against a single frame they could lock on to the sensor's pattern
 * instead.
 */
LK_INLINE bool lk_clarity_stays_at_first(const lk_clarity_layout *layout, int member, int sharpest)
{
    return member == sharpest || layout->cutouts_move;
}

/*
 * Ends a frame pass for one member. `power` is that of the whole cross-spectrum, which is twice the
 * correlation's variance. The caller must then divide the members' amplitudes by their mean.
 */
LK_INLINE void lk_clarity_move_frame(lk_clarity_frame *self, lk_clarity_peak peak, double power,
                                     int members, int pass, bool stays_at_first)
{
    const float step = pass > 0         ? lk_clarity_step(self->amplitude, members)
                       : stays_at_first ? 0
                                        : 1;
    self->offset = lk_clarity_shift_plus(self->offset, step, peak.move);
    self->significance = power > 0 ? (float)(peak.height / sqrt(power / 2)) : 0;
    if (pass == 0) {
        self->first_height = peak.height;
        self->first_significance = self->significance;
    } else {
        /* A peak's height is the frame's amplitude times the sum of the others' amplitudes. */
        self->amplitude =
            fmaxf(peak.height, LK_CLARITY_MIN_PEAK) / fmaxf(step, LK_CLARITY_MIN_STEP);
    }
}

/*
 * Ends the tile pass for one tile of one member. Noise alone lets a move raise the peak by up to
 * twice the correlation's variance over its height, so the move is shortened by the share that
 * noise could explain.
 */
LK_INLINE void lk_clarity_move_tile(lk_clarity_record *self, lk_clarity_peak peak, double power,
                                    float amplitude, int members)
{
    const double found = (double)peak.rise * peak.height;
    const float trust = found > power ? (float)(1 - power / found) : 0;
    self->offset =
        lk_clarity_shift_plus(self->offset, trust * lk_clarity_step(amplitude, members), peak.move);
}

/* Returns how many members each way in time count as a member's neighbours. */
LK_INLINE int lk_clarity_neighbour_reach(int members)
{
    return LK_MIN(LK_MAX(members / LK_CLARITY_NEAR_DIVISOR, LK_CLARITY_MIN_NEAR),
                  LK_CLARITY_MAX_NEAR);
}

/* The members from `first` to `end` - 1. */
typedef struct lk_clarity_span {
    int first, end;
} lk_clarity_span;

/* Returns the members within `reach` of `member`, including itself. */
LK_INLINE lk_clarity_span lk_clarity_neighbours(int member, int members, int reach)
{
    return (lk_clarity_span){LK_MAX(member - reach, 0), LK_MIN(member + reach + 1, members)};
}

/*
 * Returns a bin's term in the height of a member's peak against the others. `sum` includes `own`
 * times the member itself, which is removed.
 */
LK_INLINE float lk_clarity_peak_part(lk_complex aligned, float own, lk_complex sum, float weight)
{
    return weight * lk_complex_dot(aligned, lk_complex_add(sum, -own, aligned));
}

LK_END_C
