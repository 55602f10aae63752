/*
 * A seam's prominence is how much stronger it is than those on either side. It counts as a tear if
 * noise would not give it, it is one row sharp, no flare or star made it, and the other frames show
 * nothing like it nearby, as they do for a sensor's own seam or a limb. Strengths are logarithms.
 */
#include "daemon/pipeline/screening/tear.h"

#include <stdlib.h>

#include "kernels/cpu/simd.h"

enum {
    SIDE = 8,       /* seams that make the level on one side */
    COARSE_GAP = 3, /* a step shows in the coarse seams beside it too */
    MARGIN = SIDE + COARSE_GAP,
    STRETCH = 256, /* seams that are worked out together */
    PIECE = 32,    /* of those, that are tested for sharpness together if any is high enough */
    PADDING = 16,  /* on each side of them: a MARGIN, in whole vectors */
    STREAK_ROWS = 3,
    WITNESSES = 7,
    LEAST_NEARBY_ROWS = 8,
};

static const float CHANCE_SIGMAS = 5.3f;       /* one seam in twenty million */
static const float FAINT = 0.9f, CLEAR = 1.4f; /* of the prominence that chance gives */
static const float OVER_WITNESSES = 2.2f;
static const float FLARE_EXCESS = 0.15f;
static const float SHARP_SHARE = 0.5f;
static const float MOST_LIT_AT_NIGHT = 0.25f; /* of the cells */
static const float POINT_RUNS = 3;            /* that a star's light may fall in, along a row */

typedef enum scale { FINE, COARSE, SCALES } scale;

/* Frames by their place among the looks; one to spare, since the suspect may be among them. */
typedef struct panel {
    int places[WITNESSES + 1], count;
} panel;

typedef struct inquiry {
    const lk_frame_summaries *looks;
    int rows;
    int chance;             /* the most prominence that noise gives */
    panel witnesses, quiet; /* from all over the burst; and of those frames that do not flare */
} inquiry;

typedef struct suspect {
    const lk_frame_summary *look;
    scale which;
    int row, height; /* which is its prominence */
} suspect;

/* Neighbouring seams of one frame. */
typedef struct stretch {
    int16_t strengths[SCALES][PADDING + STRETCH + PADDING];
    int16_t heights[SCALES][STRETCH]; /* their prominences */
} stretch;

/* A variance of noise is chi-squared; this is Wilson and Hilferty's quantile of that. */
static int chance_prominence(lk_grid grid)
{
    const float spread = 2.0f / 9 / (float)(grid.runs - 1);
    const float ratio = powf(1 - spread + CHANCE_SIGMAS * sqrtf(spread), 3);
    return (int)ceilf(LK_SEAM_OCTAVE * log2f(LK_MAX(ratio, 1.6f)));
}

/* Beyond the frame a seam is unknown. */
static int strength_at(const inquiry *self, const lk_frame_summary *look, scale which, int row)
{
    const lk_seam *seams = lk_frame_stats_seams(look->survey);
    return row < 0 || row >= self->rows ? 0 : which == FINE ? seams[row].fine : seams[row].coarse;
}

/* A seam in empty sky must not stand out by next to nothing. */
static int16_t least_level(const lk_frame_summary *look)
{
    const int faint = lk_seam_strength(look->variance) - 3 * LK_SEAM_OCTAVE;
    return (int16_t)LK_MAX(faint, 4 * LK_SEAM_OCTAVE);
}

static int16_t higher_of(int16_t a, int16_t b)
{
    return LK_MAX(a, b);
}

/* From the sums of the strengths on its two sides. In 16 bits, which vectorises twice as well. */
static int16_t prominence_of(int16_t strength, int16_t above, int16_t below, int16_t least)
{
    const int16_t level = (int16_t)((uint16_t)higher_of(above, below) / SIDE);
    return (int16_t)(strength - higher_of(level, least));
}

static int prominence_at(const inquiry *self, const lk_frame_summary *look, scale which, int row)
{
    const int gap = which == COARSE ? COARSE_GAP : 1;
    int above = 0, below = 0;
    for (int i = gap; i < gap + SIDE; i++) {
        above += strength_at(self, look, which, row - i);
        below += strength_at(self, look, which, row + i);
    }
    return prominence_of((int16_t)strength_at(self, look, which, row), (int16_t)above,
                         (int16_t)below, least_level(look));
}

LK_INLINE void find_heights(stretch *self, scale which, int16_t least)
{
    const int gap = which == COARSE ? COARSE_GAP : 1;
    const int16_t *strengths = self->strengths[which];
    int16_t sums[PADDING + STRETCH + PADDING / 2];
    for (int y = 0; y < LK_LENGTH(sums); y++) {
        int16_t sum = 0;
        for (int i = 0; i < SIDE; i++)
            sum = (int16_t)(sum + strengths[y + i]);
        sums[y] = sum;
    }
    const int16_t *above = sums + PADDING - gap - (SIDE - 1), *below = sums + PADDING + gap;
    for (int y = 0; y < STRETCH; y++)
        self->heights[which][y] = prominence_of(strengths[PADDING + y], above[y], below[y], least);
}

/* The same as prominence_at, for the seams from `first` on. */
LK_INLINE void take_stretch(const inquiry *self, const lk_frame_summary *look, int first,
                            stretch *out)
{
    const lk_seam *seams = lk_frame_stats_seams(look->survey);
    const int origin = first - PADDING, length = LK_LENGTH(out->strengths[0]);
    const int from = LK_MAX(-origin, 0), to = LK_MIN(length, self->rows - origin);
    if (from > 0 || to < length)
        memset(out->strengths, 0, sizeof out->strengths);
    for (int y = from; y < to; y++) {
        out->strengths[FINE][y] = seams[origin + y].fine;
        out->strengths[COARSE][y] = seams[origin + y].coarse;
    }
    find_heights(out, FINE, least_level(look));
    find_heights(out, COARSE, least_level(look));
}

/* The variance that a seam has over those beside it. */
LK_INLINE float excess_at(const stretch *self, scale which, int y)
{
    const int strength = self->strengths[which][PADDING + y];
    return lk_seam_variance(strength) - lk_seam_variance(strength - self->heights[which][y]);
}

/*
 * A step between two rows adds as much to a fine seam as to a coarse one, and next to nothing to
 * the coarse ones three rows away. A blurred edge does neither, and has its heights set to 0.
 * Does so for the PIECE from `first` on, and returns the highest that is left.
 */
LK_INLINE int flatten_blurred(stretch *self, int first)
{
    const int16_t *coarse = self->strengths[COARSE] + PADDING;
    int16_t *fine_heights = self->heights[FINE], *coarse_heights = self->heights[COARSE];
    int16_t highest = 0;
    for (int i = 0; i < PIECE; i++) {
        const int y = first + i;
        const float excess = excess_at(self, COARSE, y);
        const int sharp = (excess <= 0) | (excess_at(self, FINE, y) >= SHARP_SHARE * excess);
        const int16_t fall =
            (int16_t)(coarse[y] - higher_of(coarse[y - COARSE_GAP], coarse[y + COARSE_GAP]));
        const int narrow = (int16_t)(3 * fall) >= coarse_heights[y];
        fine_heights[y] = (int16_t)(fine_heights[y] & -sharp);
        coarse_heights[y] = (int16_t)(coarse_heights[y] & -(sharp & narrow));
        highest = higher_of(highest, higher_of(fine_heights[y], coarse_heights[y]));
    }
    return highest;
}

LK_INLINE bool find_sharp(const inquiry *self, const lk_frame_summary *look, int first, int least,
                          stretch *out)
{
    take_stretch(self, look, first, out);
    bool found = false;
    for (int piece = 0; piece < STRETCH; piece += PIECE) {
        const int16_t *fine = out->heights[FINE] + piece, *coarse = out->heights[COARSE] + piece;
        int16_t highest = 0;
        for (int y = 0; y < PIECE; y++)
            highest = higher_of(highest, higher_of(fine[y], coarse[y]));
        found |= highest >= least && flatten_blurred(out, piece) >= least;
    }
    return found;
}

LK_TARGET_AVX2
static bool find_sharp_avx2(const inquiry *self, const lk_frame_summary *look, int first, int least,
                            stretch *out)
{
    return find_sharp(self, look, first, least, out);
}

/* Whether a stretch has a sharp seam of that height. No blurred one has it in `out`. */
static bool has_sharp(const inquiry *self, const lk_frame_summary *look, int first, int least,
                      stretch *out)
{
    return lk_simd_best() == LK_SIMD_AVX2 ? find_sharp_avx2(self, look, first, least, out)
                                          : find_sharp(self, look, first, least, out);
}

/* The track of a cosmic ray has a seam along each side. */
static bool is_streak(const inquiry *self, const suspect *seam)
{
    const int least = strength_at(self, seam->look, FINE, seam->row) - 2 * LK_SEAM_OCTAVE;
    for (int y = seam->row - STREAK_ROWS; y <= seam->row + STREAK_ROWS; y++)
        if (y != seam->row && strength_at(self, seam->look, FINE, y) >= least &&
            3 * prominence_at(self, seam->look, FINE, y) >= 2 * self->chance)
            return true;
    return false;
}

/* Levels in the rows of cells that a seam touches, above the frame's `bottom`. */
typedef struct levels {
    float darkest_cell, brightest_cell, peak;
    float lit_share; /* of the cells, that are over a quarter of the way up between those */
} levels;

static levels levels_around(const inquiry *self, const suspect *seam)
{
    const lk_grid grid = self->looks->grid;
    const lk_frame_stats *survey = seam->look->survey;
    const float bottom = self->looks->black + seam->look->bottom;
    const int first = LK_MAX(seam->row - LK_SEAM_REACH, 0) * grid.down / self->rows;
    const int last = LK_MIN((seam->row + LK_SEAM_REACH) * grid.down / self->rows, grid.down - 1);
    levels out = {.darkest_cell = INFINITY};
    for (int y = first; y <= last; y++) {
        out.peak = fmaxf(out.peak, survey->peaks[y] - bottom);
        for (int x = 0; x < grid.across; x++) {
            out.darkest_cell = LK_MIN(survey->cells[y][x] - bottom, out.darkest_cell);
            out.brightest_cell = LK_MAX(survey->cells[y][x] - bottom, out.brightest_cell);
        }
    }
    const float lit = bottom + 0.75f * out.darkest_cell + 0.25f * out.brightest_cell;
    for (int y = first; y <= last; y++)
        for (int x = 0; x < grid.across; x++)
            out.lit_share += survey->cells[y][x] > lit ? 1.0f : 0.0f;
    out.lit_share /= (float)((last - first + 1) * grid.across);
    return out;
}

/* Whether one point of light could make the whole seam, which a tear spreads along the row. */
static bool is_made_by_a_point(const inquiry *self, const suspect *seam)
{
    const lk_frame_summary *look = seam->look;
    const levels near = levels_around(self, seam);
    const float squared_steps = (float)self->looks->grid.runs *
                                lk_seam_variance(strength_at(self, look, seam->which, seam->row));

    /* A hot pixel on a limb is left out of its run's level in place of the limb's brightest. */
    const float hot_step = (near.brightest_cell - near.darkest_cell) / (LK_RUN_PIXELS - 2);
    if (seam->which == FINE && squared_steps < hot_step * hot_step)
        return true;

    /* The runs of a star or a speckle outshine its cell, as those of a planet do not. */
    return fminf(lk_frame_summary_lit_share(look), near.lit_share) < MOST_LIT_AT_NIGHT &&
           squared_steps < POINT_RUNS * near.peak * (near.peak - near.brightest_cell);
}

/* What the witnesses' peak would be in this frame's light. */
static float usual_peak(const inquiry *self, const lk_frame_summary *look)
{
    float peaks[WITNESSES + 1];
    for (int i = 0; i < self->witnesses.count; i++) {
        const lk_frame_summary *witness = &self->looks->of[self->witnesses.places[i]];
        /* A tear may lower the mean, and a flare raises the top by far. */
        const float gain = fmaxf(look->mean / witness->mean, fminf(look->top / witness->top, 1));
        peaks[i] = witness->peak * (witness->mean > 0 ? fminf(gain, 2) : 1);
    }
    return lk_quantile(peaks, self->witnesses.count, 0.25f);
}

/* Moving rows about makes nothing brighter than the scene was. */
static bool is_edge_of_flare(const inquiry *self, const suspect *seam)
{
    const lk_frame_summary *look = seam->look;
    const float usual = usual_peak(self, look);
    const float flaring = usual + FLARE_EXCESS * fabsf(usual);
    const float bright =
        self->looks->black + (look->clipped ? fminf(flaring, look->peak) : flaring);

    /* Of the three rows of cells about the seam, one side's must be flaring and the other's not. */
    const int down = self->looks->grid.down, cell = seam->row * down / self->rows;
    const float *peaks = look->survey->peaks;
    const float above = cell > 0 ? peaks[cell - 1] : -INFINITY;
    const float below = cell + 1 < down ? peaks[cell + 1] : -INFINITY;
    if (fminf(above, below) >= bright || fmaxf(fmaxf(above, below), peaks[cell]) < bright)
        return false;

    /* One that rises over many rows leaves no seam of its own. */
    const int before = strength_at(self, look, FINE, LK_MAX(seam->row - 2, 1));
    const int after = strength_at(self, look, FINE, LK_MIN(seam->row + 2, self->rows - 1));
    return (above > below ? before - after : after - before) < 2 * LK_SEAM_OCTAVE;
}

/* Whether another frame has a seam in that row, or such a one as far off as the image may move. */
static bool shows_the_like(const inquiry *self, const lk_frame_summary *witness,
                           const suspect *seam)
{
    const int least = (int)ceilf((float)seam->height / OVER_WITNESSES);
    if (prominence_at(self, witness, seam->which, seam->row) >= LK_MIN(least, self->chance))
        return true;
    const int reach = LK_MAX(self->rows / 24, LEAST_NEARBY_ROWS);
    const int end = LK_MIN(seam->row + reach + 1, self->rows);
    int16_t highest = INT16_MIN;
    for (int first = LK_MAX(seam->row - reach, 0); first < end; first += STRETCH) {
        stretch near;
        take_stretch(self, witness, first, &near);
        for (int y = 0; y < LK_MIN(end - first, STRETCH); y++)
            highest = higher_of(highest, near.heights[seam->which][y]);
    }
    return highest >= least;
}

/* Whether half of them show the like. With no witness, nothing is unusual. */
static bool is_usual(const inquiry *self, const panel *witnesses, const suspect *seam)
{
    int heard = 0, agreed = 0;
    for (int i = 0; i < witnesses->count && heard < WITNESSES && 2 * agreed < WITNESSES; i++) {
        const lk_frame_summary *witness = &self->looks->of[witnesses->places[i]];
        if (witness != seam->look) {
            heard++;
            agreed += shows_the_like(self, witness, seam);
        }
    }
    return 2 * agreed >= heard;
}

static panel neighbours_of(const lk_frame_summaries *looks, const lk_frame_summary *look)
{
    panel near = {.count = LK_MIN(looks->count, WITNESSES + 1)};
    const int before = LK_MAX((int)(look - looks->of) - near.count / 2, 0);
    for (int i = 0; i < near.count; i++)
        near.places[i] = LK_MIN(before, looks->count - near.count) + i;
    return near;
}

/* A small target shows the edge of a mask, or a seam of the sensor, only while it passes over it.
 */
static bool is_crossed_by_target(const inquiry *self, const suspect *seam)
{
    if (lk_frame_summary_lit_share(seam->look) >= MOST_LIT_AT_NIGHT)
        return false;
    const panel near = neighbours_of(self->looks, seam->look);
    int others = 0;
    for (int i = 0; i < near.count; i++) {
        const lk_frame_summary *other = &self->looks->of[near.places[i]];
        others += other != seam->look &&
                  2 * prominence_at(self, other, seam->which, seam->row) >= self->chance;
    }
    return others >= 3;
}

static bool is_unexplained(const inquiry *self, const suspect *seam)
{
    /* A flare drowns a faint seam of the sensor or the scene. */
    const panel *peers = seam->look->flaring ? &self->witnesses : &self->quiet;
    if (is_streak(self, seam) || is_usual(self, peers, seam) || is_made_by_a_point(self, seam) ||
        is_edge_of_flare(self, seam) || is_crossed_by_target(self, seam))
        return false;
    if (seam->height >= 2 * self->chance)
        return true;

    /*
     * A fainter seam may be the scene's, where that changes: as it enters the frame, or with time.
     */
    const panel near = neighbours_of(self->looks, seam->look);
    const int edge = MARGIN + LK_SEAM_REACH;
    return seam->row >= edge && seam->row <= self->rows - edge && !is_usual(self, &near, seam);
}

/* The rows of the faint seams of one scale; -1 for none. */
typedef struct extent {
    int first, last;
} extent;

static bool are_apart(int row, int other)
{
    return row >= 0 && other >= 0 && abs(row - other) > SIDE;
}

/* It takes one clear seam, or two faint ones. */
static bool is_torn(const inquiry *self, const lk_frame_summary *look)
{
    /* A flare's few runs outweigh all the others, which leaves more to chance. */
    const float chance = (float)self->chance * (look->flaring ? 2.0f : 1.0f);
    const int faint = (int)(FAINT * chance), clear = (int)(CLEAR * chance);
    extent found[SCALES] = {{-1, -1}, {-1, -1}};
    for (int first = 0; first < self->rows; first += STRETCH) {
        stretch sharp;
        if (!has_sharp(self, look, first, faint, &sharp))
            continue;
        for (scale which = FINE; which < SCALES; which++) {
            for (int y = 0; y < STRETCH; y++) {
                const suspect seam = {look, which, first + y, sharp.heights[which][y]};
                if (seam.height < faint || !is_unexplained(self, &seam))
                    continue;
                if (seam.height >= clear || are_apart(seam.row, found[which].last))
                    return true;
                found[which].first = found[which].first < 0 ? seam.row : found[which].first;
                found[which].last = seam.row;
            }
        }
    }
    return are_apart(found[FINE].last, found[COARSE].first);
}

void lk_find_torn(lk_frame_summaries *looks)
{
    if (looks->grid.runs < LK_SEAM_LEAST_RUNS)
        return;
    inquiry self = {looks, looks->grid.rows, .chance = chance_prominence(looks->grid)};
    self.witnesses.count = lk_sample(looks->count, WITNESSES + 1, self.witnesses.places);
    self.quiet.count = lk_frame_summaries_sample_quiet(looks, WITNESSES + 1, self.quiet.places);

    for (int i = 0; i < looks->count; i++)
        if (is_torn(&self, &looks->of[i]))
            looks->of[i].fault = "torn";
}
