/*
 * Aligns a burst's tiles and measures their sharpness, in passes. Each pass first fits the fixed
 * pattern (pattern.h) with the shifts known so far, and averages the aligned frames without it
 * into a reference. Each ring is weighted by its emphasis over the power that the frames have in
 * common there, which cancels the scene. Then, by pass:
 *
 * - A frame pass sums the cross-spectra of all of a frame's tiles with their references, and moves
 *   the frame to the peak of that one correlation. In the first, the reference is the sharpest
 * frame, since the mean of unaligned frames has little detail.
 * - A tile pass moves each tile further by its own correlation, since the air moves parts of a wide
 *   field differently. Some of the whole frame's is added, which decides where the tile's is weak.
 * - The last pass takes the height of the peak against the nearest frames in time. It is the
 *   product of their sharpness and the frame's own.
 *
 * Noise is independent between frames, so it adds nothing to a correlation, as it does to a power.
 */
#pragma once

#include "kernels/metric/clarity/pattern.h"
#include "kernels/metric/clarity/records.h"

LK_BEGIN_C

/* Counted from 0: the frame passes, one tile pass, and the last. */
enum { LK_CLARITY_FRAME_PASSES = 3, LK_CLARITY_TILE_PASS = 3, LK_CLARITY_LAST_PASS = 4 };

/* How much of the mean of all tiles' correlations is added to one tile's. */
#define LK_CLARITY_FRAME_SHARE 0.3F

/* One bin of one tile, as a pass finds it. */
typedef struct lk_clarity_model {
    lk_complex pattern;
    lk_complex reference;
    float common, power; /* of the aligned frames without the pattern: what they share, and all */
} lk_clarity_model;

LK_INLINE lk_clarity_model lk_clarity_model_bin(lk_clarity_mean mean, lk_clarity_moments sums,
                                                lk_complex pattern, int members)
{
    const float per_member = 1 / (float)members;
    const lk_complex kept = lk_complex_add(mean.value, -1, pattern);
    const lk_complex sum = lk_complex_add(sums.deviations, 1, lk_complex_times(kept, sums.turns));
    const lk_complex weighted =
        lk_complex_add(sums.weighted_deviations, 1, lk_complex_times(kept, sums.weighted_turns));
    const float power = mean.variance + lk_complex_power(kept);
    /* The power of a sum is its terms' own powers, and all the products of two. */
    const float common =
        (lk_complex_power(sum) * per_member - power) / (float)LK_MAX(members - 1, 1);
    const lk_clarity_model self = {pattern, lk_complex_scale(weighted, per_member), common, power};
    return self;
}

/* A bin's weight is `scale` / (`base` + `slope` * its common power). */
typedef struct lk_clarity_weighting {
    float scale, base, slope;
} lk_clarity_weighting;

/* The means of a ring's models, and the powers of its pattern and of its noise. */
typedef struct lk_clarity_ring {
    double common, power, pattern, noise;
} lk_clarity_ring;

/* Before the frames are aligned, all their power above the noise stands for what they share. */
LK_INLINE lk_clarity_weighting lk_clarity_first_weighting(float emphasis, lk_clarity_ring ring)
{
    const double signal = fmax(1 - ring.noise / ring.power, 0.0);
    const lk_clarity_weighting self = {(float)(emphasis * signal),
                                       (float)(ring.power + ring.noise + 0.01 * ring.pattern), 0};
    return self;
}

/*
 * The common power below which a ring is held back as chance: a share of what differs between the
 * frames, such as speckle or a codec's artefacts; the reference's own noise, which more frames and
 * tiles average away; and what is left of the pattern.
 */
LK_INLINE double lk_clarity_chance_power(lk_clarity_ring ring, int members, int tiles)
{
    const double noise_share = 0.2 + 20.0 / LK_MAX(tiles, 6);
    return 0.08 * fmax(ring.power - ring.noise, 0.0) +
           noise_share * ring.noise / LK_MIN(members, 100) + 1e-3 * ring.pattern;
}

/*
 * Where a ring stands above the noise, a bin's own common power counts beside the ring's, so that a
 * limb, with all its power along one line, does not rule. A ring with no common power gets no
 * weight, or tiles of empty sky would drown a star. A single tile's search is the most cautious,
 * since it would fasten on chance.
 */
LK_INLINE lk_clarity_weighting lk_clarity_weigh_ring(const lk_clarity_layout *layout, int number,
                                                     lk_clarity_ring ring, int members, int pass)
{
    const lk_clarity_weighting none = {0, 1, 0};
    if (ring.power < LK_CLARITY_LEAST_POWER)
        return none;
    if (pass == 0)
        return lk_clarity_first_weighting(layout->emphasis[number], ring);

    const double common = fmax(ring.common, 0.0);
    const double chance = lk_clarity_chance_power(ring, members, layout->tiles);
    const double own_share = 0.93 * common / (common + ring.noise + LK_CLARITY_LEAST_POWER);
    const double presence = (common + 1e-3 * chance) / (common + 0.3 * chance);
    const double caution = pass == LK_CLARITY_TILE_PASS ? 3 : 1;
    const float emphasis = (pass == 1 ? layout->emphasis : layout->peak_emphasis)[number];
    const lk_clarity_weighting self = {(float)(emphasis * presence),
                                       (float)((1 - own_share) * common + caution * chance),
                                       (float)own_share};
    return self;
}

LK_INLINE float lk_clarity_weight(lk_clarity_weighting ring, lk_clarity_model bin)
{
    return ring.scale / (ring.base + ring.slope * LK_MAX(bin.common, 0));
}

/*
 * A bin's part in its tile's coherence. It is taken bin by bin, so that a bare limb counts for
 * little.
 */
LK_INLINE float lk_clarity_coherence(float emphasis, lk_clarity_ring ring, lk_clarity_model bin)
{
    return ring.power < LK_CLARITY_LEAST_POWER
               ? 0
               : emphasis * bin.common / (bin.power + 1e-3F * (float)ring.power);
}

/* Aligning frames that differ only by noise could only give them coherence by chance. */
LK_INLINE bool lk_clarity_takes_coherence(int pass, bool varies)
{
    return pass == (varies ? LK_CLARITY_LAST_PASS : 0);
}

/* A measured bin with the frame's gain, and without the pattern. */
LK_INLINE lk_complex lk_clarity_clean(lk_complex measured, float gain, lk_complex pattern)
{
    return lk_complex_add(lk_complex_scale(measured, gain), -1, pattern);
}

/* The share of each member in the reference, before its amplitude. The first is one frame alone. */
LK_INLINE float lk_clarity_per_member(int members, int pass)
{
    return pass == 0 ? 0 : 1 / (float)members;
}

/*
 * A frame's cross-spectrum with the others, in a `reference` that holds `own_share` of the frame
 * itself. It still lacks the factor `turn`, so that it serves at any shift.
 */
LK_INLINE lk_complex lk_clarity_cross(lk_complex clean, lk_complex turn, lk_complex reference,
                                      float own_share, float weight)
{
    const lk_complex others = lk_complex_add(reference, -own_share, lk_complex_times(clean, turn));
    const lk_complex conjugate = {others.re * weight, -others.im * weight};
    return lk_complex_times(clean, conjugate);
}

/* What a spectrum is multiplied by, along one axis, to undo a move. */
LK_INLINE lk_complex lk_clarity_turn(int frequency, float move, int side)
{
    const float angle = 2 * (float)M_PI * (float)frequency * move / (float)side;
    const lk_complex turn = {cosf(angle), sinf(angle)};
    return turn;
}

LK_INLINE lk_clarity_move lk_clarity_move_plus(lk_clarity_move a, float share, lk_clarity_move b)
{
    const lk_clarity_move sum = {a.dy + share * b.dy, a.dx + share * b.dx};
    return sum;
}

/*
 * The peak is sought this many points each way. Beyond it, tiles would have too little in common.
 */
LK_INLINE int lk_clarity_search(int mesh)
{
    return mesh / 4;
}

LK_INLINE float lk_clarity_height(const float *correlation, int mesh, int dy, int dx)
{
    return correlation[(dy < 0 ? dy + mesh : dy) * mesh + (dx < 0 ? dx + mesh : dx)];
}

/* Of the parabola through three heights: how far from the middle one it is, and how much higher. */
typedef struct lk_clarity_vertex {
    float place, rise;
} lk_clarity_vertex;

LK_INLINE lk_clarity_vertex lk_clarity_vertex_of(float before, float at, float after)
{
    const float bend = 2 * at - before - after, slope = (after - before) / 2;
    const float place = bend > 0 ? fminf(fmaxf(slope / bend, -0.5F), 0.5F) : 0;
    const lk_clarity_vertex self = {place, place * (slope - bend * place / 2)};
    return self;
}

typedef struct lk_clarity_peak {
    lk_clarity_move move;
    float height;
    float rise; /* over the height at no move */
} lk_clarity_peak;

/* From the highest point of a correlation. */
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
    const lk_clarity_peak self = {
        {step * ((float)dy + down.place), step * ((float)dx + across.place)},
        height,
        height - correlation[0]};
    return self;
}

/*
 * The share of the way to a peak that a member goes. All move at once, so each goes only to the
 * middle of a group that includes it; two alone would otherwise change places forever.
 */
LK_INLINE float lk_clarity_step(float amplitude, int members)
{
    return 1 - amplitude / (float)members;
}

/*
 * Whether a member keeps its place in the first pass. Tiles that follow the scene are roughly
 * aligned already, and against one frame alone could fasten on the sensor's pattern instead.
 */
LK_INLINE bool lk_clarity_stays_at_first(const lk_clarity_layout *layout, int member, int sharpest)
{
    return member == sharpest || layout->follows;
}

/*
 * The end of a frame pass. `power` is that of the whole cross-spectrum, which is twice the
 * correlation's variance. The amplitudes must then be divided by their mean.
 */
LK_INLINE void lk_clarity_move_frame(lk_clarity_frame *self, lk_clarity_peak peak, double power,
                                     int members, int pass, bool stays_at_first)
{
    const float step = pass > 0         ? lk_clarity_step(self->amplitude, members)
                       : stays_at_first ? 0
                                        : 1;
    self->offset = lk_clarity_move_plus(self->offset, step, peak.move);
    self->significance = power > 0 ? (float)(peak.height / sqrt(power / 2)) : 0;
    if (pass == 0) {
        self->first_height = peak.height;
        self->first_significance = self->significance;
    } else { /* a peak is as high as the frame's amplitude times the sum of the others' */
        self->amplitude = fmaxf(peak.height, 1e-6F) / fmaxf(step, 0.25F);
    }
}

/*
 * The end of a tile pass. Noise alone lets a move raise the peak by up to twice the correlation's
 * variance over its height, and the move is cut by as much as that could explain.
 */
LK_INLINE void lk_clarity_move_tile(lk_clarity_record *self, lk_clarity_peak peak, double power,
                                    float amplitude, int members)
{
    const double found = (double)peak.rise * peak.height;
    const float trust = found > power ? (float)(1 - power / found) : 0;
    self->offset =
        lk_clarity_move_plus(self->offset, trust * lk_clarity_step(amplitude, members), peak.move);
}

/*
 * How far a frame looks each way in time for its height: far enough to average speckle, and near
 * enough for the Sun to stay put.
 */
LK_INLINE int lk_clarity_near(int members)
{
    return LK_MIN(LK_MAX(members / 3, 6), 32);
}

/* The members from `first` up to `end`, among which is the one whose neighbours they are. */
typedef struct lk_clarity_span {
    int first, end;
} lk_clarity_span;

LK_INLINE lk_clarity_span lk_clarity_neighbours(int member, int members, int reach)
{
    const lk_clarity_span span = {LK_MAX(member - reach, 0), LK_MIN(member + reach + 1, members)};
    return span;
}

/* A bin's part in the height of a peak against the others in a `sum` that holds `own` of it. */
LK_INLINE float lk_clarity_peak_part(lk_complex aligned, float own, lk_complex sum, float weight)
{
    return weight * lk_complex_dot(aligned, lk_complex_add(sum, -own, aligned));
}

LK_END_C
