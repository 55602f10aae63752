/*
 * The screening rule for torn frames: a displaced band of rows leaves a strong seam at each edge.
 *
 * A seam's prominence is its strength less the mean strength on its stronger side. Strengths are
 * logarithms, with `LK_SEAM_OCTAVE` units to a doubling of the variance. A seam is a tear if noise
 * cannot explain its prominence, it is one row sharp, no flare or star made it, and the other
 * frames show nothing like it nearby, as they would for a limb or a seam of the sensor.
 */
#include "daemon/pipeline/screening/rules.h"

#include <stdlib.h>

#include "kernels/cpu/simd.h"

enum {
    SIDE = 8, /* The mean strength on one side of a seam is taken over this many seams. */
    /*
     * The `SIDE` seams start this many rows from a coarse seam, since a step shows in the coarse
     * seams beside it too.
     */
    COARSE_GAP = 3,
    MARGIN = SIDE + COARSE_GAP,
    STRIP = 256, /* This many seams are processed together. */
    /* If one seam of a strip is prominent, this many are tested for sharpness together. */
    PIECE = 32,
    PADDING = 16, /* A strip has `MARGIN` more seams on each side, rounded up to whole vectors. */
    PEERS = 7,    /* A prominent seam is looked for in this many other frames. */
};

static const struct {
    /*
     * The chance prominence is the highest that noise gives: this many standard deviations, which
     * one seam in twenty million exceeds.
     */
    float chance_sigmas;
    /* The chance prominence is at least this ratio of variances. */
    float min_chance_ratio;
    /* A tear has two faint seams or one clear one. These are multiples of the chance prominence. */
    float faint, clear;
    /* A flare multiplies the chance prominence by this, as its few runs outweigh all others. */
    float flare_factor;
    /* From this multiple of the chance prominence, a seam is not taken for a changing scene. */
    int certain;
    /*
     * A seam is compared with a strength no lower than `floor_octaves` below the frame's mean, and
     * no lower than `min_floor_octaves` above 0. An octave is a doubling of the variance.
     */
    int floor_octaves, min_floor_octaves;

    /* A sharp step adds at least this share of the coarse seam's variance to the fine seam. */
    float min_fine_share;
    /* A sharp coarse seam falls by its prominence, divided by this, within `COARSE_GAP` rows. */
    int narrow_divisor;

    /* Two seams this near, in rows and strength, may be the sides of a cosmic ray's track. */
    int streak_rows, streak_octaves;
    /* A track's other side must have this many thirds of the chance prominence. */
    int streak_chance_thirds;

    float peer_divisor; /* A peer shows the same seam if it has the prominence divided by this. */
    /* A peer's seam is sought within rows / `motion_divisor`, and at least `min_motion_rows`. */
    int motion_divisor, min_motion_rows;
    /* A seam is the sensor's if this many nearby frames have half the chance prominence there. */
    int min_crossing_frames;

    /* With a smaller share of cells lit, a frame counts as stars or a planet. */
    float max_night_lit_share;
    /* A cell near a seam is lit from this share of the way from the darkest to the brightest. */
    float lit_height;
    float star_runs; /* A star's light falls in up to this many runs of a row. */

    float peak_quantile; /* This quantile of the peers' peaks leaves out those that flare. */
    /* A peer's peak is scaled up by at most this, since a flare also raises `mean`. */
    float max_peer_gain;
    float flare_excess; /* A flare exceeds the peers' peak by this share. */
    /*
     * A flare rises gradually if the two seams that are `flare_slope_rows` above and below a row
     * differ by `flare_slope_octaves`.
     */
    int flare_slope_rows, flare_slope_octaves;
} limits = {
    .chance_sigmas = 5.3f,
    .min_chance_ratio = 1.6f,
    .faint = 0.9f,
    .clear = 1.4f,
    .flare_factor = 2,
    .certain = 2,
    .floor_octaves = 3,
    .min_floor_octaves = 4,
    .min_fine_share = 0.5f,
    .narrow_divisor = 3,
    .streak_rows = 3,
    .streak_octaves = 2,
    .streak_chance_thirds = 2,
    .peer_divisor = 2.2f,
    .motion_divisor = 24,
    .min_motion_rows = 8,
    .min_crossing_frames = 3,
    .max_night_lit_share = 0.25f,
    .lit_height = 0.25f,
    .star_runs = 3,
    .peak_quantile = 0.25f,
    .max_peer_gain = 2,
    .flare_excess = 0.15f,
    .flare_slope_rows = 2,
    .flare_slope_octaves = 2,
};

typedef enum scale { FINE, COARSE, SCALES } scale;

/* The positions of some frames, with one spare, since the frame under test may be among them. */
typedef struct frame_sample {
    int positions[PEERS + 1], count;
} frame_sample;

typedef struct tear_search {
    lk_frame_summaries *summaries;
    int rows;
    int chance;                  /* The chance prominence, in units of strength. */
    frame_sample peers;          /* A sample of all frames. */
    frame_sample unflared_peers; /* A sample of the frames that are not flaring. */
} tear_search;

/* A prominent seam that may be a tear. */
typedef struct candidate {
    const lk_frame_summary *frame;
    scale which;
    int row, prominence;
} candidate;

/* Consecutive seams of one frame. */
typedef struct strip {
    int16_t strengths[SCALES][PADDING + STRIP + PADDING];
    int16_t prominences[SCALES][STRIP];
} strip;

/*
 * The variance of noise has a chi-squared distribution. This uses Wilson and Hilferty's
 * approximation of its quantile.
 */
static int chance_prominence(lk_grid grid)
{
    const float spread = 2.0f / 9 / (float)(grid.runs - 1);
    const float ratio = powf(1 - spread + limits.chance_sigmas * sqrtf(spread), 3);
    return (int)ceilf(LK_SEAM_OCTAVE * log2f(LK_MAX(ratio, limits.min_chance_ratio)));
}

/* Returns 0, which means unknown, for a row outside the frame. */
static int strength_at(const tear_search *self, const lk_frame_summary *frame, scale which, int row)
{
    const lk_seam *seams = lk_frame_stats_seams(frame->stats);
    return row < 0 || row >= self->rows ? 0 : which == FINE ? seams[row].fine : seams[row].coarse;
}

/*
 * Returns the lowest strength that a seam is compared with. Without it, a tiny step in empty sky
 * would be prominent.
 */
static int16_t floor_strength(const lk_frame_summary *frame)
{
    const int faint = lk_seam_strength(frame->variance) - limits.floor_octaves * LK_SEAM_OCTAVE;
    return (int16_t)LK_MAX(faint, limits.min_floor_octaves * LK_SEAM_OCTAVE);
}

static int16_t higher_of(int16_t a, int16_t b)
{
    return LK_MAX(a, b);
}

/*
 * `above` and `below` are the sums of the strengths on the seam's two sides. The arithmetic has 16
 * bits, so that a vector holds twice as many seams.
 */
static int16_t prominence_of(int16_t strength, int16_t above, int16_t below, int16_t threshold)
{
    const int16_t level = (int16_t)((uint16_t)higher_of(above, below) / SIDE);
    return (int16_t)(strength - higher_of(level, threshold));
}

static int prominence_at(const tear_search *self, const lk_frame_summary *frame, scale which,
                         int row)
{
    const int gap = which == COARSE ? COARSE_GAP : 1;
    int above = 0, below = 0;
    for (int i = gap; i < gap + SIDE; i++) {
        above += strength_at(self, frame, which, row - i);
        below += strength_at(self, frame, which, row + i);
    }
    return prominence_of((int16_t)strength_at(self, frame, which, row), (int16_t)above,
                         (int16_t)below, floor_strength(frame));
}

LK_INLINE void fill_prominences(strip *self, scale which, int16_t threshold)
{
    const int gap = which == COARSE ? COARSE_GAP : 1;
    const int16_t *strengths = self->strengths[which];
    int16_t sums[PADDING + STRIP + PADDING / 2];
    for (int y = 0; y < LK_LENGTH(sums); y++) {
        int16_t sum = 0;
        for (int i = 0; i < SIDE; i++)
            sum = (int16_t)(sum + strengths[y + i]);
        sums[y] = sum;
    }
    const int16_t *above = sums + PADDING - gap - (SIDE - 1), *below = sums + PADDING + gap;
    for (int y = 0; y < STRIP; y++)
        self->prominences[which][y] =
            prominence_of(strengths[PADDING + y], above[y], below[y], threshold);
}

/* Fills `out` from row `first` on, with the values of `strength_at` and `prominence_at`. */
LK_INLINE void fill_strip(const tear_search *self, const lk_frame_summary *frame, int first,
                          strip *out)
{
    const lk_seam *seams = lk_frame_stats_seams(frame->stats);
    const int origin = first - PADDING, length = LK_LENGTH(out->strengths[0]);
    const int from = LK_MAX(-origin, 0), to = LK_MIN(length, self->rows - origin);
    if (from > 0 || to < length)
        memset(out->strengths, 0, sizeof out->strengths);
    for (int y = from; y < to; y++) {
        out->strengths[FINE][y] = seams[origin + y].fine;
        out->strengths[COARSE][y] = seams[origin + y].coarse;
    }
    fill_prominences(out, FINE, floor_strength(frame));
    fill_prominences(out, COARSE, floor_strength(frame));
}

/* Returns the variance by which a seam exceeds those beside it. */
LK_INLINE float excess_at(const strip *self, scale which, int y)
{
    const int strength = self->strengths[which][PADDING + y];
    return lk_seam_variance(strength) - lk_seam_variance(strength - self->prominences[which][y]);
}

/*
 * Zeroes the prominences of blurred edges among the `PIECE` seams from `first` on, and returns the
 * highest prominence that is left. A step between two rows adds as much to a fine seam as to a
 * coarse one, and almost nothing to the coarse seams three rows away. A blurred edge does neither.
 */
LK_INLINE int zero_blurred(strip *self, int first)
{
    const int16_t *coarse = self->strengths[COARSE] + PADDING;
    int16_t *fine_prominences = self->prominences[FINE],
            *coarse_prominences = self->prominences[COARSE];
    int16_t highest = 0;
    for (int i = 0; i < PIECE; i++) {
        const int y = first + i;
        const float excess = excess_at(self, COARSE, y);
        const int sharp =
            (excess <= 0) | (excess_at(self, FINE, y) >= limits.min_fine_share * excess);
        const int16_t fall =
            (int16_t)(coarse[y] - higher_of(coarse[y - COARSE_GAP], coarse[y + COARSE_GAP]));
        const int narrow = (int16_t)(limits.narrow_divisor * fall) >= coarse_prominences[y];
        fine_prominences[y] = (int16_t)(fine_prominences[y] & -sharp);
        coarse_prominences[y] = (int16_t)(coarse_prominences[y] & -(sharp & narrow));
        highest = higher_of(highest, higher_of(fine_prominences[y], coarse_prominences[y]));
    }
    return highest;
}

LK_INLINE bool find_sharp(const tear_search *self, const lk_frame_summary *frame, int first,
                          int threshold, strip *out)
{
    fill_strip(self, frame, first, out);
    bool found = false;
    for (int piece = 0; piece < STRIP; piece += PIECE) {
        const int16_t *fine = out->prominences[FINE] + piece,
                      *coarse = out->prominences[COARSE] + piece;
        int16_t highest = 0;
        for (int y = 0; y < PIECE; y++)
            highest = higher_of(highest, higher_of(fine[y], coarse[y]));
        found |= highest >= threshold && zero_blurred(out, piece) >= threshold;
    }
    return found;
}

LK_TARGET_AVX2
static bool find_sharp_avx2(const tear_search *self, const lk_frame_summary *frame, int first,
                            int threshold, strip *out)
{
    return find_sharp(self, frame, first, threshold, out);
}

/*
 * Fills `out` from row `first` on, and returns whether it has a sharp seam whose prominence reaches
 * `threshold`. No blurred seam in `out` reaches it.
 */
static bool has_sharp(const tear_search *self, const lk_frame_summary *frame, int first,
                      int threshold, strip *out)
{
    return lk_simd_best() == LK_SIMD_AVX2 ? find_sharp_avx2(self, frame, first, threshold, out)
                                          : find_sharp(self, frame, first, threshold, out);
}

/* The track of a cosmic ray has a seam along each side. */
static bool is_streak(const tear_search *self, const candidate *seam)
{
    const int threshold =
        strength_at(self, seam->frame, FINE, seam->row) - limits.streak_octaves * LK_SEAM_OCTAVE;
    for (int y = seam->row - limits.streak_rows; y <= seam->row + limits.streak_rows; y++)
        if (y != seam->row && strength_at(self, seam->frame, FINE, y) >= threshold &&
            3 * prominence_at(self, seam->frame, FINE, y) >=
                limits.streak_chance_thirds * self->chance)
            return true;
    return false;
}

/* The levels in the rows of cells that a seam touches, in counts above the frame's `dark_mean`. */
typedef struct levels {
    float darkest_cell, brightest_cell, peak;
    float lit_share; /* The share of those cells that are above `limits.lit_height`. */
} levels;

static levels levels_around(const tear_search *self, const candidate *seam)
{
    const lk_grid grid = self->summaries->grid;
    const lk_frame_stats *stats = seam->frame->stats;
    const float bottom = self->summaries->black + seam->frame->dark_mean;
    const int first = LK_MAX(seam->row - LK_SEAM_REACH, 0) * grid.down / self->rows;
    const int last = LK_MIN((seam->row + LK_SEAM_REACH) * grid.down / self->rows, grid.down - 1);
    levels out = {.darkest_cell = INFINITY};
    for (int y = first; y <= last; y++) {
        out.peak = fmaxf(out.peak, stats->peaks[y] - bottom);
        for (int x = 0; x < grid.across; x++) {
            out.darkest_cell = LK_MIN(stats->cells[y][x] - bottom, out.darkest_cell);
            out.brightest_cell = LK_MAX(stats->cells[y][x] - bottom, out.brightest_cell);
        }
    }
    const float lit = bottom + (1 - limits.lit_height) * out.darkest_cell +
                      limits.lit_height * out.brightest_cell;
    for (int y = first; y <= last; y++)
        for (int x = 0; x < grid.across; x++)
            out.lit_share += stats->cells[y][x] > lit ? 1.0f : 0.0f;
    out.lit_share /= (float)((last - first + 1) * grid.across);
    return out;
}

/* Returns whether one point of light could make the whole seam. A tear is spread along the row. */
static bool is_from_point_source(const tear_search *self, const candidate *seam)
{
    const lk_frame_summary *frame = seam->frame;
    const levels near = levels_around(self, seam);
    const float squared_steps = (float)self->summaries->grid.runs *
                                lk_seam_variance(strength_at(self, frame, seam->which, seam->row));

    /*
     * In a run that crosses a limb, a hot pixel is left out instead of the limb's brightest pixel,
     * which raises the run's level.
     */
    const float hot_step = (near.brightest_cell - near.darkest_cell) / (LK_RUN_PIXELS - 2);
    if (seam->which == FINE && squared_steps < hot_step * hot_step)
        return true;

    /* A star or a speckle has runs that are far brighter than its cell. A planet does not. */
    return fminf(lk_frame_summary_lit_share(frame), near.lit_share) < limits.max_night_lit_share &&
           squared_steps < limits.star_runs * near.peak * (near.peak - near.brightest_cell);
}

/* Returns the `peak` that the peers would have in the light of `frame`. */
static float expected_peak(const tear_search *self, const lk_frame_summary *frame)
{
    float peaks[PEERS + 1];
    for (int i = 0; i < self->peers.count; i++) {
        const lk_frame_summary *peer = &self->summaries->frames[self->peers.positions[i]];
        /* A tear may lower `mean`, and a flare raises `bright_mean` far too much. */
        const float gain =
            fmaxf(frame->mean / peer->mean, fminf(frame->bright_mean / peer->bright_mean, 1));
        peaks[i] = peer->peak * (peer->mean > 0 ? fminf(gain, limits.max_peer_gain) : 1);
    }
    return lk_quantile(peaks, self->peers.count, limits.peak_quantile);
}

/* A flare is brighter than anything in the other frames, and displaced rows never are. */
static bool is_edge_of_flare(const tear_search *self, const candidate *seam)
{
    const lk_frame_summary *frame = seam->frame;
    const float expected = expected_peak(self, frame);
    const float flaring = expected + limits.flare_excess * fabsf(expected);
    const float bright =
        self->summaries->black + (frame->clipped ? fminf(flaring, frame->peak) : flaring);

    /* Of the three rows of cells around the seam, one must be flaring, and an outer one not. */
    const int down = self->summaries->grid.down, cell = seam->row * down / self->rows;
    const float *peaks = frame->stats->peaks;
    const float above = cell > 0 ? peaks[cell - 1] : -INFINITY;
    const float below = cell + 1 < down ? peaks[cell + 1] : -INFINITY;
    if (fminf(above, below) >= bright || fmaxf(fmaxf(above, below), peaks[cell]) < bright)
        return false;

    /* A flare that rises gradually leaves no seam, so it does not explain this one. */
    const int before =
        strength_at(self, frame, FINE, LK_MAX(seam->row - limits.flare_slope_rows, 1));
    const int after =
        strength_at(self, frame, FINE, LK_MIN(seam->row + limits.flare_slope_rows, self->rows - 1));
    return (above > below ? before - after : after - before) <
           limits.flare_slope_octaves * LK_SEAM_OCTAVE;
}

/*
 * Returns whether `peer` has a seam in the same row, or a similarly prominent one within the reach
 * of image motion.
 */
static bool has_similar_seam(const tear_search *self, const lk_frame_summary *peer,
                             const candidate *seam)
{
    const int threshold = (int)ceilf((float)seam->prominence / limits.peer_divisor);
    if (prominence_at(self, peer, seam->which, seam->row) >= LK_MIN(threshold, self->chance))
        return true;
    const int reach = LK_MAX(self->rows / limits.motion_divisor, limits.min_motion_rows);
    const int end = LK_MIN(seam->row + reach + 1, self->rows);
    int16_t highest = INT16_MIN;
    for (int first = LK_MAX(seam->row - reach, 0); first < end; first += STRIP) {
        strip near;
        fill_strip(self, peer, first, &near);
        for (int y = 0; y < LK_MIN(end - first, STRIP); y++)
            highest = higher_of(highest, near.prominences[seam->which][y]);
    }
    return highest >= threshold;
}

/* Returns whether at least half of `peers` show a similar seam, or there are no peers. */
static bool is_in_most_peers(const tear_search *self, const frame_sample *peers,
                             const candidate *seam)
{
    int compared = 0, similar = 0;
    for (int i = 0; i < peers->count && compared < PEERS && 2 * similar < PEERS; i++) {
        const lk_frame_summary *peer = &self->summaries->frames[peers->positions[i]];
        if (peer != seam->frame) {
            compared++;
            similar += has_similar_seam(self, peer, seam);
        }
    }
    return 2 * similar >= compared;
}

static frame_sample neighbours_of(const lk_frame_summaries *summaries,
                                  const lk_frame_summary *frame)
{
    frame_sample near = {.count = LK_MIN(summaries->count, PEERS + 1)};
    const int before = LK_MAX((int)(frame - summaries->frames) - near.count / 2, 0);
    for (int i = 0; i < near.count; i++)
        near.positions[i] = LK_MIN(before, summaries->count - near.count) + i;
    return near;
}

/* A small target reveals a mask's edge, or a seam of the sensor, only while it passes over it. */
static bool is_crossed_by_target(const tear_search *self, const candidate *seam)
{
    if (lk_frame_summary_lit_share(seam->frame) >= limits.max_night_lit_share)
        return false;
    const frame_sample near = neighbours_of(self->summaries, seam->frame);
    int others = 0;
    for (int i = 0; i < near.count; i++) {
        const lk_frame_summary *other = &self->summaries->frames[near.positions[i]];
        others += other != seam->frame &&
                  2 * prominence_at(self, other, seam->which, seam->row) >= self->chance;
    }
    return others >= limits.min_crossing_frames;
}

static bool is_unexplained(const tear_search *self, const candidate *seam)
{
    /*
     * A flare hides a faint seam of the sensor or the scene, so only a flaring frame is compared
     * with flaring ones.
     */
    const frame_sample *peers = seam->frame->flaring ? &self->peers : &self->unflared_peers;
    if (is_streak(self, seam) || is_in_most_peers(self, peers, seam) ||
        is_from_point_source(self, seam) || is_edge_of_flare(self, seam) ||
        is_crossed_by_target(self, seam))
        return false;
    if (seam->prominence >= limits.certain * self->chance)
        return true;

    /* A fainter seam may belong to a scene that is entering the frame, or changing with time. */
    const frame_sample near = neighbours_of(self->summaries, seam->frame);
    const int edge = MARGIN + LK_SEAM_REACH;
    return seam->row >= edge && seam->row <= self->rows - edge &&
           !is_in_most_peers(self, &near, seam);
}

/* The rows of the first and the last faint seam of one scale, or -1 if there is none. */
typedef struct extent {
    int first, last;
} extent;

static bool are_apart(int row, int other)
{
    return row >= 0 && other >= 0 && abs(row - other) > SIDE;
}

/* A frame is torn if it has one clear unexplained seam, or two faint ones that are apart. */
static bool is_torn(const tear_search *self, const lk_frame_summary *frame)
{
    const float chance = (float)self->chance * (frame->flaring ? limits.flare_factor : 1.0f);
    const int faint = (int)(limits.faint * chance), clear = (int)(limits.clear * chance);
    extent found[SCALES] = {{-1, -1}, {-1, -1}};
    for (int first = 0; first < self->rows; first += STRIP) {
        strip sharp;
        if (!has_sharp(self, frame, first, faint, &sharp))
            continue;
        for (scale which = FINE; which < SCALES; which++) {
            for (int y = 0; y < STRIP; y++) {
                const candidate seam = {frame, which, first + y, sharp.prominences[which][y]};
                if (seam.prominence < faint || !is_unexplained(self, &seam))
                    continue;
                if (seam.prominence >= clear || are_apart(seam.row, found[which].last))
                    return true;
                found[which].first = found[which].first < 0 ? seam.row : found[which].first;
                found[which].last = seam.row;
            }
        }
    }
    return are_apart(found[FINE].last, found[COARSE].first);
}

static void mark_range(void *context, int first, int end)
{
    const tear_search *self = context;
    for (int i = first; i < end; i++)
        if (is_torn(self, &self->summaries->frames[i]))
            self->summaries->frames[i].reason = "torn";
}

void lk_mark_tears(lk_frame_summaries *summaries)
{
    if (summaries->grid.runs < LK_SEAM_MIN_RUNS)
        return;
    tear_search self = {summaries, summaries->grid.rows,
                        .chance = chance_prominence(summaries->grid)};
    self.peers.count = lk_sample_range(summaries->count, PEERS + 1, self.peers.positions);
    self.unflared_peers.count =
        lk_frame_summaries_sample_unflared(summaries, PEERS + 1, self.unflared_peers.positions);
    lk_thread_pool_for_ranges(summaries->thread_pool, mark_range, &self, summaries->count);
}
