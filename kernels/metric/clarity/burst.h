/*
 * Clarity's second step, for each tile over the whole burst:
 *
 * 1. Take out the sensor's pattern, which is what the frames have in common at the floor.
 * 2. Correlate each frame with the sum of the others, and move it to the peak. Each ring is
 * weighted by its emphasis over the power that the frames have in common there, which cancels the
 * scene.
 * 3. Repeat, as that power becomes better known.
 * 4. Take the height of the peak against the nearest frames. It is the product of their sharpness
 *    and the frame's own.
 *
 * Noise is independent between frames, so it adds nothing to a correlation, as it does to a power.
 * Here frames are counted by their place among the `members` that take part.
 */
#pragma once

#include "kernels/metric/clarity/layout.h"

LK_BEGIN_C

enum {
    LK_CLARITY_PASSES = 3,
    /* Two frames correlate equally with each other, so with fewer a frame's own power is taken. */
    LK_CLARITY_QUORUM = 3,
    /* How far a frame looks each way in time to find its place. With less, the burst wanders. */
    LK_CLARITY_FAR = 100,
};

/*
 * The same for its height: far enough to average speckle, and near enough for the Sun to stay put.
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

LK_INLINE int lk_clarity_others(lk_clarity_span span)
{
    return span.end - span.first - 1;
}

LK_INLINE float lk_complex_power(lk_complex a)
{
    return a.re * a.re + a.im * a.im;
}

LK_INLINE lk_complex lk_complex_times(lk_complex a, lk_complex b)
{
    const lk_complex product = {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
    return product;
}

/* a + factor b */
LK_INLINE lk_complex lk_complex_add(lk_complex a, float factor, lk_complex b)
{
    const lk_complex sum = {a.re + factor * b.re, a.im + factor * b.im};
    return sum;
}

/* Of a ring, before any frame is moved. Here and below a power is a mean over the ring's bins. */
typedef struct lk_clarity_powers {
    double of_frames, of_mean;
} lk_clarity_powers;

typedef struct lk_clarity_ring {
    float pattern;      /* the share of the burst's mean spectrum that is the sensor's */
    float power, noise; /* of a frame without the pattern */
    float weight;
    float coherence; /* its part of the tile's */
} lk_clarity_ring;

/* `powers` is by ring. The weight is for the first pass. */
LK_INLINE lk_clarity_ring lk_clarity_ring_of(const lk_clarity_layout *layout,
                                             const lk_clarity_powers *powers, int ring, int members)
{
    const lk_clarity_powers own = powers[ring], floor = powers[layout->rings];
    lk_clarity_ring self = {0, 0, 0, 0, 0};
    if (own.of_frames < 1e-20)
        return self;

    /* The mean of n frames has all of the pattern's power, and an n-th of the noise's. */
    const double pattern =
        members < LK_CLARITY_QUORUM
            ? 0
            : fmax((members * floor.of_mean - floor.of_frames) / (members - 1), 0.0);
    /* Rather too much than too little: frames would lock on to what was left. */
    const double doubt = sqrt(1.0 / lk_clarity_ring_bins(layout, ring) +
                              1.0 / lk_clarity_ring_bins(layout, layout->rings));
    const double removed = fmin(pattern * (1 + 2.5 * doubt), own.of_mean);

    self.pattern = removed > 0 ? (float)(1 - sqrt(1 - removed / own.of_mean)) : 0;
    self.power = (float)fmax(own.of_frames - removed, 1e-4 * own.of_frames);
    self.noise = (float)fmax(floor.of_frames - pattern, 0.0);
    self.weight = layout->emphasis[ring] / (self.power + self.noise);
    return self;
}

/* Taken bin by bin, so that a bare limb, with all its power along one line, counts for little. */
LK_INLINE float lk_clarity_share(const lk_clarity_ring *ring, float common, float power)
{
    return ring->power > 0 ? common / (power + 1e-3F * ring->power) : 0;
}

/*
 * After a pass, given the ring's means of the power that the frames then have in common, and of
 * lk_clarity_share. The other terms hold back a ring in which that power is mostly chance; more so
 * for a search, which would fasten on its noise.
 */
LK_INLINE void lk_clarity_reweigh(const lk_clarity_layout *layout, lk_clarity_ring *self, int ring,
                                  double common, double share, int members, int pass)
{
    if (self->power == 0)
        return;
    const double chance = 2.0 / LK_MIN(members, LK_CLARITY_FAR) + 0.05 / layout->tiles;
    const double caution = pass + 1 < LK_CLARITY_PASSES ? 2.5 : 1;
    const double held = fmax(common, 0.0) + caution * (0.02 * self->power + chance * self->noise);
    self->weight = (float)(layout->emphasis[ring] / held);
    self->coherence = (float)(share * layout->emphasis[ring] * lk_clarity_ring_bins(layout, ring));
}

/* A frame's cross-spectrum with the others in a `sum` that includes it. */
LK_INLINE lk_complex lk_clarity_cross(lk_complex own, lk_complex sum, float weight)
{
    const lk_complex others = {(sum.re - own.re) * weight, (own.im - sum.im) * weight};
    return lk_complex_times(own, others);
}

/* What makes a mean of a sum over the others. */
LK_INLINE float lk_clarity_per_other(lk_clarity_span span)
{
    return 1 / (float)LK_MAX(lk_clarity_others(span), 1);
}

/* A bin's part in a peak's height. `floor` is the frame's own power there. */
LK_INLINE float lk_clarity_part(lk_complex own, lk_complex cross, float weight, float floor,
                                int members)
{
    return members < LK_CLARITY_QUORUM ? weight * (lk_complex_power(own) - floor) : cross.re;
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

LK_INLINE float lk_clarity_vertex(float before, float at, float after)
{
    const float bend = 2 * at - before - after;
    return bend > 0 ? fminf(fmaxf((after - before) / (2 * bend), -0.5F), 0.5F) : 0;
}

/*
 * From the highest point of a correlation. All frames move at once, so at first each goes only as
 * far as the middle of the group that includes it; two alone would otherwise change places forever.
 */
LK_INLINE lk_clarity_move lk_clarity_move_to(const lk_clarity_layout *layout,
                                             const float *correlation, int dy, int dx, int pass,
                                             int others)
{
    const int mesh = layout->mesh;
    const float at = lk_clarity_height(correlation, mesh, dy, dx);
    const float down = lk_clarity_vertex(lk_clarity_height(correlation, mesh, dy - 1, dx), at,
                                         lk_clarity_height(correlation, mesh, dy + 1, dx));
    const float across = lk_clarity_vertex(lk_clarity_height(correlation, mesh, dy, dx - 1), at,
                                           lk_clarity_height(correlation, mesh, dy, dx + 1));
    const float share = pass == 0 || others == 1 ? (float)others / (float)(others + 1) : 1;
    const float step = share * (float)layout->side / (float)mesh;
    const lk_clarity_move move = {step * ((float)dy + down), step * ((float)dx + across)};
    return move;
}

/* What a spectrum is multiplied by, along one axis, to undo a move. */
LK_INLINE lk_complex lk_clarity_turn(int frequency, float move, int side)
{
    const float angle = 2 * (float)M_PI * (float)frequency * move / (float)side;
    const lk_complex turn = {cosf(angle), sinf(angle)};
    return turn;
}

LK_END_C
