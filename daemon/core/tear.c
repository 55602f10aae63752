/*
 * A seam's prominence is how much stronger it is than those on either side. It counts as a tear if
 * noise would not give it, it is one row sharp, no flare made it, and the other frames show nothing
 * like it nearby, as they do for a sensor's own seam or a limb. Strengths are logarithms
 * throughout.
 */
#include "daemon/core/tear.h"

#include <stdlib.h>

enum {
    SIDE = 8,       /* seams that make the level on one side */
    COARSE_GAP = 3, /* a step shows in the coarse seams beside it too */
    MARGIN = SIDE + COARSE_GAP,
    STREAK_ROWS = 3,
    WITNESSES = 7,
    LEAST_NEARBY_ROWS = 8,
};

static const float CHANCE_SIGMAS = 5.3f; /* one seam in twenty million */
static const float FAINT = 0.9f, CLEAR = 1.25f;
static const float OVER_WITNESSES = 2.2f;
static const float FLARE_EXCESS = 0.15f;
static const float SHARP_SHARE = 0.5f;

/* Frames by their place among the looks; one to spare, since the suspect may be among them. */
typedef struct panel {
    int places[WITNESSES + 1], count;
} panel;

typedef struct inquiry {
    const lk_looks *looks;
    int threshold;   /* of prominence */
    panel witnesses; /* from all over the burst */
} inquiry;

typedef enum scale { FINE, COARSE } scale;

/* Of the seams from `first` up to `end`, which are the frame's. */
static void find_prominences(const lk_look *look, int rows, scale which, int first, int end,
                             int16_t *restrict prominences)
{
    const lk_seam *seams = lk_survey_seams(look->survey);
    int16_t padded[LK_MAX_SIDE + 2 * MARGIN];
    int16_t *strengths = padded + MARGIN;
    memset(padded, 0, MARGIN * sizeof *padded);
    memset(strengths + rows, 0, MARGIN * sizeof *padded);
    for (int y = LK_MAX(first - MARGIN, 0); y < LK_MIN(end + MARGIN, rows); y++)
        strengths[y] = which == COARSE ? seams[y].coarse : seams[y].fine;

    /* A seam in empty sky must not stand out by next to nothing. */
    const int16_t floor =
        (int16_t)LK_MAX(lk_seam_strength(look->variance) - 3 * LK_SEAM_OCTAVE, 4 * LK_SEAM_OCTAVE);
    const int gap = which == COARSE ? COARSE_GAP : 1;
    for (int y = first; y < end; y++) {
        int16_t above = 0, below = 0;
        for (int i = 0; i < SIDE; i++) {
            above = (int16_t)(above + strengths[y - gap - i]);
            below = (int16_t)(below + strengths[y + gap + i]);
        }
        const int16_t level = (int16_t)(LK_MAX(above, below) / SIDE);
        prominences[y - first] = (int16_t)(strengths[y] - LK_MAX(level, floor));
    }
}

static int highest_of(const int16_t *values, int count)
{
    int16_t highest = INT16_MIN;
    for (int i = 0; i < count; i++)
        highest = LK_MAX(highest, values[i]);
    return highest;
}

/* The highest prominence within `reach` rows. */
static int prominence_near(const lk_look *look, int rows, scale which, int row, int reach)
{
    int16_t prominences[LK_MAX_SIDE];
    const int first = LK_MAX(row - reach, 0), end = LK_MIN(row + reach + 1, rows);
    find_prominences(look, rows, which, first, end, prominences);
    return highest_of(prominences, end - first);
}

/* A variance of noise is chi-squared; this is Wilson and Hilferty's quantile of that. */
static int threshold_for(lk_grid grid)
{
    const float spread = 2.0f / 9 / (float)(grid.runs - 1);
    const float ratio = powf(1 - spread + CHANCE_SIGMAS * sqrtf(spread), 3);
    return (int)ceilf(LK_SEAM_OCTAVE * log2f(LK_MAX(ratio, 1.6f)));
}

/* A step between two rows adds as much to a fine seam as to a coarse one. A blurred edge adds less.
 */
static bool is_sharp(const inquiry *self, const lk_look *look, int row)
{
    const lk_seam seam = lk_survey_seams(look->survey)[row];
    const int fine = prominence_near(look, self->looks->grid.rows, FINE, row, 0);
    const int coarse = prominence_near(look, self->looks->grid.rows, COARSE, row, 0);
    if (coarse <= 0)
        return true;
    const float excess = lk_seam_variance(seam.coarse) - lk_seam_variance(seam.coarse - coarse);
    return lk_seam_variance(seam.fine) - lk_seam_variance(seam.fine - fine) >= SHARP_SHARE * excess;
}

/* The track of a cosmic ray has a seam along each side. */
static bool is_streak(const inquiry *self, const lk_look *look, int row)
{
    const lk_seam *seams = lk_survey_seams(look->survey);
    const int rows = self->looks->grid.rows;
    for (int y = LK_MAX(row - STREAK_ROWS, 0); y <= LK_MIN(row + STREAK_ROWS, rows - 1); y++)
        if (y != row && seams[y].fine >= seams[row].fine - 2 * LK_SEAM_OCTAVE &&
            3 * prominence_near(look, rows, FINE, y, 0) >= 2 * self->threshold)
            return true;
    return false;
}

/* What the witnesses' peak would be in this frame's light. */
static float usual_peak(const inquiry *self, const lk_look *look)
{
    float peaks[WITNESSES + 1];
    for (int i = 0; i < self->witnesses.count; i++) {
        const lk_look *witness = &self->looks->of[self->witnesses.places[i]];
        /* A tear may lower the mean, and a flare raises the top by far. */
        const float gain = witness->mean > 0 ? fmaxf(look->mean / witness->mean,
                                                     fminf(look->top / witness->top, 1))
                                             : 1;
        peaks[i] = witness->peak * fminf(gain, 2);
    }
    return lk_quantile(peaks, self->witnesses.count, 0.25f);
}

/* Moving rows about makes nothing brighter than the scene was. */
static bool is_edge_of_flare(const inquiry *self, const lk_look *look, int row)
{
    const lk_grid grid = self->looks->grid;
    const float usual = usual_peak(self, look);
    float bright = usual + FLARE_EXCESS * fabsf(usual);
    if (look->clipped)
        bright = fminf(bright, look->peak);

    /* Of the three rows of cells about the seam, one side's must be flaring and the other's not. */
    const int cell = row * grid.down / grid.rows;
    const float *peaks = look->survey->peaks;
    const float above = cell > 0 ? peaks[cell - 1] : -INFINITY;
    const float below = cell + 1 < grid.down ? peaks[cell + 1] : -INFINITY;
    bright += self->looks->black;
    if (fminf(above, below) >= bright || fmaxf(fmaxf(above, below), peaks[cell]) < bright)
        return false;

    /* One that rises over many rows leaves no seam of its own. */
    const lk_seam *seams = lk_survey_seams(look->survey);
    const int before = seams[LK_MAX(row - 2, 1)].fine,
              after = seams[LK_MIN(row + 2, grid.rows - 1)].fine;
    return (above > below ? before - after : after - before) < 2 * LK_SEAM_OCTAVE;
}

/* Whether half of them show the like. With no witness, nothing is unusual. */
static bool is_usual(const inquiry *self, const panel *witnesses, const lk_look *look, scale which,
                     int row, int height)
{
    const int rows = self->looks->grid.rows, reach = LK_MAX(rows / 24, LEAST_NEARBY_ROWS);
    int heard = 0, agreed = 0;
    for (int i = 0; i < witnesses->count && heard < WITNESSES && 2 * agreed < WITNESSES; i++) {
        const lk_look *witness = &self->looks->of[witnesses->places[i]];
        if (witness == look)
            continue;
        heard++;
        agreed += OVER_WITNESSES * (float)prominence_near(witness, rows, which, row, reach) >=
                  (float)height;
    }
    return 2 * agreed >= heard;
}

static panel neighbours_of(const lk_looks *looks, const lk_look *look)
{
    panel near = {.count = LK_MIN(looks->count, WITNESSES + 1)};
    const int first =
        LK_MIN(LK_MAX((int)(look - looks->of) - near.count / 2, 0), looks->count - near.count);
    for (int i = 0; i < near.count; i++)
        near.places[i] = first + i;
    return near;
}

static bool is_unexplained(const inquiry *self, const lk_look *look, scale which, int row,
                           int height)
{
    /* A faint seam may be the scene's, where that changes: as it enters the frame, or with time. */
    if (height < 2 * self->threshold) {
        const panel near = neighbours_of(self->looks, look);
        if (row < MARGIN || row > self->looks->grid.rows - MARGIN ||
            is_usual(self, &near, look, which, row, height))
            return false;
    }
    return !is_usual(self, &self->witnesses, look, which, row, height) &&
           is_sharp(self, look, row) && !is_streak(self, look, row) &&
           !is_edge_of_flare(self, look, row);
}

/* It takes one clear seam, or two faint ones. */
static bool is_torn(const inquiry *self, const lk_look *look)
{
    const int rows = self->looks->grid.rows;
    const int faint = (int)(FAINT * (float)self->threshold),
              clear = (int)(CLEAR * (float)self->threshold);
    int first_row = -1;
    for (scale which = FINE; which <= COARSE; which++) {
        int16_t heights[LK_MAX_SIDE];
        find_prominences(look, rows, which, 0, rows, heights);
        if (highest_of(heights, rows) < faint)
            continue;
        for (int row = 1; row < rows; row++) {
            if (heights[row] < faint || !is_unexplained(self, look, which, row, heights[row]))
                continue;
            if (heights[row] >= clear || (first_row >= 0 && abs(row - first_row) > SIDE))
                return true;
            first_row = row;
        }
    }
    return false;
}

void lk_find_torn(lk_looks *looks)
{
    if (looks->grid.runs < LK_SEAM_LEAST_RUNS)
        return;
    inquiry self = {.looks = looks, .threshold = threshold_for(looks->grid)};
    self.witnesses.count = lk_sample(looks->count, WITNESSES + 1, self.witnesses.places);

    for (int i = 0; i < looks->count; i++)
        if (is_torn(&self, &looks->of[i]))
            looks->of[i].fault = "torn";
}
