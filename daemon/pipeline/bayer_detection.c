#include "daemon/pipeline/bayer_detection.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/pipeline/burst.h"

enum {
    MAX_PERIOD = 6, /* X-Trans repeats every 6 pixels, quad Bayer every 4, and Bayer every 2. */
    MAX_PHASES = MAX_PERIOD * MAX_PERIOD, /* A phase is a pixel's place within the pattern. */
    /*
     * The sampled cells are dealt into this many sets, and all but one must show the pattern. A
     * star cannot do that.
     */
    SETS = 8,
};

static const struct {
    /* The sampled cells add up to a square of this side, which bounds the time. */
    int sampled_side_pixels;
    /*
     * The rms of the gains that rows and columns do not explain, as a share of their mean. Green at
     * 1.16 times red and blue gives this; mono sensors have a few percent at most.
     */
    double min_colour_contrast;
    /*
     * If green lies between red and blue, the contrast above vanishes. Red and blue must then
     * differ by this share of the mean gain.
     */
    double min_red_blue_contrast;
    /* The two greens may then differ by this share of the difference between red and blue. */
    double max_green_difference;
    /* One set's pattern may differ from that of all sets by this share of its rms. */
    double max_disagreement;
    /*
     * Straight stripes must leave this share of a long pattern's rms unexplained. Colours repeat in
     * two directions, which leaves 0.7 or more. Fringes that happen to fit the period leave
     * nothing.
     */
    double min_unstriped_share;
} limits = {
    .sampled_side_pixels = 256,
    .min_colour_contrast = 0.075,
    .min_red_blue_contrast = 0.4,
    .max_green_difference = 0.2,
    .max_disagreement = 0.5,
    .min_unstriped_share = 0.5,
};

static const double no_pattern[MAX_PHASES];

/*
 * Sums over cells of period x period pixels. A cell's light is measured in the pixels beside it,
 * whose noise is independent, so noise does not flatten the slope of a pixel against the light.
 */
typedef struct sums {
    double count, light;
    double pixel[MAX_PHASES], pixel_by_light[MAX_PHASES]; /* These are indexed by phase. */
} sums;

/* Reads pixel `i` of a row that may be at any alignment. */
LK_INLINE double pixel_of(const char *row, int i, lk_pixel_type type)
{
    union {
        uint16_t narrow;
        double wide;
    } aligned;
    if (type == LK_UINT16) /* Most cameras send this type, and a constant size is faster. */
        memcpy(&aligned, row + i * sizeof aligned.narrow, sizeof aligned.narrow);
    else
        memcpy(&aligned, row + i * lk_pixel_bytes(type), lk_pixel_bytes(type));
    return lk_pixel(&aligned, 0, type);
}

/*
 * Returns the width of the two blocks that measure a cell's light: one to its left and a row
 * higher, and one to its right and a row lower. For a 2 x 2 cell they are wide enough to cancel
 * fringes that repeat every 4 columns or rows, whose slopes would otherwise repeat every 2, as
 * colours do.
 */
LK_INLINE int margin_px(int period)
{
    return LK_MAX(period, 4);
}

LK_INLINE void add_cell(sums *self, lk_view view, int top, int left, int period)
{
    double cell[MAX_PHASES] = {0}, light = 0, own = 0;
    for (int y = 0; y < period; y++) {
        const char *above = lk_view_row(view, top + y - 1), *below = lk_view_row(view, top + y + 1);
        for (int x = 0; x < margin_px(period); x++)
            light += pixel_of(above, left - 1 - x, view.type) +
                     pixel_of(below, left + period + x, view.type);
        const char *row = lk_view_row(view, top + y);
        for (int x = 0; x < period; x++)
            own += cell[(top + y) % period * period + (left + x) % period] =
                pixel_of(row, left + x, view.type);
    }
    if (!isfinite(light + own))
        return;
    /* In a larger cell noise matters little, and fine detail does not reach the neighbours. */
    if (period > 2)
        light += own;
    self->count++;
    self->light += light;
    for (int i = 0; i < period * period; i++) {
        self->pixel[i] += cell[i];
        self->pixel_by_light[i] += cell[i] * light;
    }
}

/* Returns a random number below `places`, from part `i` of `parts` equal parts. */
static int random_place(int places, int i, int parts, unsigned short state[3])
{
    return (int)(((int64_t)i * places + nrand48(state) % places) / parts);
}

/*
 * Cells start at random pixels, which are the same for every frame. So only what is fixed to the
 * sensor's grid adds up. In cells on a regular grid, fringes of any period would add up too.
 */
LK_INLINE void sample(sums sets[SETS], lk_view view, int period)
{
    const int margin = margin_px(period);
    const int tops = view.rows - period - 1, lefts = view.cols - 2 * margin - period + 1;
    const int rows = LK_MIN(tops, limits.sampled_side_pixels) / period;
    const int cols = LK_MIN(lefts, limits.sampled_side_pixels) / period;
    unsigned short state[3] = {0};
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < cols; j++) {
            const int top = 1 + random_place(tops, i, rows, state);
            const int left = margin + random_place(lefts, j, cols, state);
            add_cell(&sets[(3 * i + j) % SETS], view, top, left, period);
        }
    }
}

/*
 * The two ways to measure a gain. The slope against the light is free of the bias, but needs a
 * scene with contrast. The level needs no contrast, but includes the bias and any pattern in it.
 */
typedef enum gain_measure { BY_SLOPE, BY_LEVEL } gain_measure;

/*
 * Writes each phase's gain, divided by the mean gain, less 1. Returns false unless the mean gain is
 * positive.
 */
static bool find_gains(const sums *sets, int count, int period, gain_measure measure,
                       double gains[MAX_PHASES])
{
    const int phases = period * period;
    double mean = 0;
    for (int i = 0; i < phases; i++) {
        gains[i] = 0;
        for (const sums *set = sets; set < sets + count; set++)
            gains[i] += measure == BY_LEVEL
                            ? set->pixel[i]
                            : set->pixel_by_light[i] - set->pixel[i] * set->light / set->count;
        mean += gains[i] / phases;
    }
    for (int i = 0; i < phases; i++)
        gains[i] = gains[i] / mean - 1;
    return mean > 0;
}

/* Subtracts what rows, columns or a 2 x 2 pattern explain. */
static void remove_simpler_patterns(double gains[MAX_PHASES], int period)
{
    double rows[MAX_PERIOD] = {0}, cols[MAX_PERIOD] = {0}, chequer = 0;
    for (int i = 0; i < period * period; i++) {
        const int y = i / period, x = i % period;
        rows[y] += gains[i] / period;
        cols[x] += gains[i] / period;
        chequer += ((x + y) % 2 ? -gains[i] : gains[i]) / (period * period);
    }
    for (int i = 0; i < period * period; i++) {
        const int y = i / period, x = i % period;
        gains[i] -= rows[y] + cols[x] + ((x + y) % 2 ? -chequer : chequer);
    }
}

static bool find_pattern(const sums *sets, int count, int period, gain_measure measure,
                         double pattern[MAX_PHASES])
{
    if (!find_gains(sets, count, period, measure, pattern))
        return false;
    if (period > 2)
        remove_simpler_patterns(pattern, period);
    return true;
}

static double rms_difference(const double *a, const double *b, int period)
{
    double sum = 0;
    for (int i = 0; i < period * period; i++)
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sqrt(sum) / period;
}

/* Returns the rms without the stripes along which `down * y + across * x` is constant. */
static double rms_without_stripes(const double *pattern, int period, int down, int across)
{
    double sum[MAX_PERIOD] = {0}, count[MAX_PERIOD] = {0}, stripes[MAX_PHASES] = {0};
    int stripe_of[MAX_PHASES];
    for (int i = 0; i < period * period; i++) {
        stripe_of[i] = (down * (i / period) + across * (i % period)) % period;
        sum[stripe_of[i]] += pattern[i];
        count[stripe_of[i]]++;
    }
    for (int i = 0; i < period * period; i++)
        stripes[i] = sum[stripe_of[i]] / count[stripe_of[i]];
    return rms_difference(pattern, stripes, period);
}

static bool are_large_bayer_gains(const double *pattern, int period)
{
    const double contrast = rms_difference(pattern, no_pattern, period);
    for (int down = 1; down < period; down++)
        for (int across = 1; across < period; across++)
            if (rms_without_stripes(pattern, period, down, across) <
                limits.min_unstriped_share * contrast)
                return false;
    return contrast >= limits.min_colour_contrast;
}

static bool are_bayer_gains(const double gains[4])
{
    const double falling = fabs(gains[0] - gains[3]), rising = fabs(gains[1] - gains[2]);
    const double red_blue = fmax(falling, rising), greens = fmin(falling, rising);
    return fabs(gains[0] + gains[3] - gains[1] - gains[2]) / 4 >= limits.min_colour_contrast ||
           (red_blue >= limits.min_red_blue_contrast &&
            greens <= limits.max_green_difference * red_blue);
}

/*
 * Returns the rms of a 2 x 2 pattern. In a Bayer pattern, rows differ as much as columns do, so any
 * excess of one over the other is left out.
 */
static double bayer_contrast(const double gains[4])
{
    const double rows = (gains[0] + gains[1] - gains[2] - gains[3]) / 4;
    const double cols = (gains[0] - gains[1] + gains[2] - gains[3]) / 4;
    const double chequer = (gains[0] - gains[1] - gains[2] + gains[3]) / 4;
    return sqrt(chequer * chequer + 2 * fmin(rows * rows, cols * cols));
}

/* Counts the sets whose own pattern is within `distance` rms of `pattern`. */
static int count_near(const sums sets[SETS], int period, gain_measure measure,
                      const double *pattern, double distance)
{
    double own[MAX_PHASES] = {0};
    int near = 0;
    for (int i = 0; i < SETS; i++)
        near += find_pattern(&sets[i], 1, period, measure, own) &&
                rms_difference(own, pattern, period) < distance;
    return near;
}

/* Returns the rms of the colour pattern that the sets agree on, or 0 if there is none. */
static double colour_contrast(const sums sets[SETS], int period, gain_measure measure)
{
    double pattern[MAX_PHASES] = {0};
    if (!find_pattern(sets, SETS, period, measure, pattern))
        return 0;
    const double contrast =
        period == 2 ? bayer_contrast(pattern) : rms_difference(pattern, no_pattern, period);
    const bool is_strong =
        period == 2 ? are_bayer_gains(pattern) : are_large_bayer_gains(pattern, period);
    return is_strong && count_near(sets, period, measure, pattern,
                                   limits.max_disagreement * contrast) >= SETS - 1
               ? contrast
               : 0;
}

/* This is inline because a constant `period` makes the sampling several times as fast. */
LK_INLINE bool shows_period(lk_view view, int period)
{
    sums sets[SETS] = {0};
    sample(sets, view, period);
    if (colour_contrast(sets, period, BY_SLOPE) > 0)
        return true;
    /* Then the levels decide, unless the slopes show that their pattern ignores the light. */
    const double contrast = colour_contrast(sets, period, BY_LEVEL);
    return contrast > 0 && count_near(sets, period, BY_SLOPE, no_pattern,
                                      limits.max_disagreement * contrast) < SETS / 2;
}

void lk_bayer_detect(lk_frame *frame)
{
    lk_pixel_layout *pixel_layout = &frame->pixel_layout;
    if (pixel_layout->bayer || pixel_layout->is_mono || pixel_layout->unusable)
        return;
    /* Quad Bayer and X-Trans come first, since a sampled long pattern may look like a short one. */
    const lk_view view = lk_view_of(frame->pixels, frame->format);
    if (shows_period(view, 6) || shows_period(view, 4))
        pixel_layout->unusable = LK_UNSUPPORTED_COLOUR_PATTERN;
    else
        pixel_layout->bayer = shows_period(view, 2);
}

void lk_bayer_detect_within(lk_frame *frame, int count, const lk_channel_params *params,
                            lk_memory_limit limit)
{
    if (frame->kind != LK_SCIENCE)
        return;
    lk_bayer_detect(frame);
    if (frame->pixel_layout.bayer &&
        !lk_burst_can_be_held(frame, count, params, limit, &(lk_error){""})) {
        frame->pixel_layout.bayer = false;
        frame->pixel_layout.unusable =
            "it is a Bayer mosaic, and memory_mib has no room for its cells";
    }
}
