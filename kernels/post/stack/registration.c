#include "kernels/post/stack/registration.h"

#include <complex.h>
#include <stdlib.h>

enum {
    TILE_STEP = LK_TILE_SIDE * 3 / 4, /* at most: neighbours' tapers then add up to 1 */
    OVERVIEW_SIDE = 512,              /* at most */
    LEAST_BINNED_SIDE = 256,
    BAND = 24, /* the highest frequency that is weighed, in cycles a tile */
    BAND_BINS = 2 * BAND + 1,
    PATTERN_BAND = 51, /* the lowest at which the sensor's pattern is measured */
    BLUR_REACH = 6,    /* pixels, by which seeing can set the two steps' peaks apart */
    MOST_REACH = LK_MAX_SIDE / OVERVIEW_SIDE + BLUR_REACH,
    MOST_PASSES = 3,
};

/*
 * Deviations of Gaussian weights, in cycles a pixel. Lower frequencies than the tiles' follow the
 * centroid of the blur and higher ones its brightest speckle; between them the pull of coma
 * changes sign, and the shift is closest to the tilt of the wavefront.
 */
static const double overview_band = 0.04, tile_band = 0.06;

typedef struct band {
    double complex at[BAND_BINS][BAND_BINS];
} band;

static int slopes_along(int side)
{
    return LK_MAX(side - 1, 1);
}

static int tiles_along(int slopes)
{
    return 1 + LK_CEIL_DIV(LK_MAX(slopes - LK_TILE_SIDE, 0), TILE_STEP);
}

static lk_tiling tiling_at(lk_shape shape, lk_shape offset)
{
    const int rows = LK_MAX(slopes_along(shape.rows) - abs(offset.rows), 1);
    const int cols = LK_MAX(slopes_along(shape.cols) - abs(offset.cols), 1);
    return (lk_tiling){.plane = shape,
                       .span = {LK_MAX(-offset.rows, 0), LK_MAX(-offset.cols, 0), rows, cols},
                       .offset = offset,
                       .size = {LK_MIN(rows, LK_TILE_SIDE), LK_MIN(cols, LK_TILE_SIDE)},
                       .grid = {tiles_along(rows), tiles_along(cols)},
                       .padded = {LK_TILE_SIDE, LK_TILE_SIDE},
                       .taper = 0.25F,
                       .limb_credit = 48};
}

/* Whole pixels, and few enough that half of the side stays in view. */
static int limit_along(int side, int max_shift)
{
    return LK_MIN(max_shift ? max_shift : side / 4, (side - 1) / 2);
}

static int bin_along(int side)
{
    return LK_MAX(LK_CEIL_DIV(side, OVERVIEW_SIDE), side >= LEAST_BINNED_SIDE ? 2 : 1);
}

/* A power of two times 4, 5 or 6, which transforms quickly. */
static int padded_length(int least)
{
    for (int power = 1;; power *= 2)
        for (int factor = 4; factor <= 6; factor++)
            if (factor * power >= least)
                return factor * power;
}

/* Frequencies that binning folds over are kept down, however coarse the bins. */
static float frequency_step(int length, int bin)
{
    return (float)(1 / (fmin(overview_band * bin, 0.2) * length));
}

void lk_registration_init(lk_registration *self, const lk_stack_recipe *recipe, lk_shape shape)
{
    const lk_shape bin = {bin_along(shape.rows), bin_along(shape.cols)};
    const lk_shape binned = {shape.rows / bin.rows, shape.cols / bin.cols};
    const lk_shape limit = {limit_along(shape.rows, recipe->max_shift),
                            limit_along(shape.cols, recipe->max_shift)};
    const lk_shape size = {slopes_along(binned.rows), slopes_along(binned.cols)};
    const lk_shape padded = {padded_length(size.rows + limit.rows / bin.rows + 1),
                             padded_length(size.cols + limit.cols / bin.cols + 1)};
    const lk_tiling tiling = tiling_at(shape, (lk_shape){0, 0});
    *self = (lk_registration){
        .shape = shape,
        .limit = {limit.rows, limit.cols},
        .bin = bin,
        /* Little taper, since a disk that nearly fills the frame has all its detail out there. */
        .overview = {binned,
                     {0, 0, size.rows, size.cols},
                     .size = size,
                     .grid = {1, 1},
                     padded,
                     .taper = 0.08F},
        .down_step = frequency_step(padded.rows, bin.rows),
        .across_step = frequency_step(padded.cols, bin.cols),
        .most_tiles = lk_tiling_count(&tiling)};
}

static double height_at(const lk_complex *surface, lk_shape padded, int row, int col)
{
    return surface[(row < 0 ? row + padded.rows : row) * padded.cols +
                   (col < 0 ? col + padded.cols : col)]
        .re;
}

/* Of the parabola through three heights, from the middle one. */
static double summit(double before, double at, double after)
{
    const double bend = 2 * at - before - after;
    return bend > 0 ? fmax(-1, fmin((after - before) / (2 * bend), 1)) : 0;
}

static int whole_within(double shift, double limit)
{
    return (int)lround(fmax(-limit, fmin(shift, limit)));
}

static lk_shape overview_peak(const lk_registration *self, const lk_complex *surface)
{
    const lk_shape padded = self->overview.padded;
    const int rows = (int)self->limit.rows / self->bin.rows;
    const int cols = (int)self->limit.cols / self->bin.cols;
    double top = surface->re;
    int y = 0, x = 0;
    for (int row = -rows; row <= rows; row++) {
        for (int col = -cols; col <= cols; col++) {
            const double height = height_at(surface, padded, row, col);
            if (height > top)
                top = height, y = row, x = col;
        }
    }
    const double row =
        y + summit(height_at(surface, padded, y - 1, x), top, height_at(surface, padded, y + 1, x));
    const double col =
        x + summit(height_at(surface, padded, y, x - 1), top, height_at(surface, padded, y, x + 1));
    return (lk_shape){whole_within(row * self->bin.rows, self->limit.rows),
                      whole_within(col * self->bin.cols, self->limit.cols)};
}

/* For `count` frequencies from `lowest` up, the factor that undoes a move by `lag` pixels. */
static void make_turns(double complex *turns, int lowest, int count, double lag)
{
    const double angle = 2 * M_PI * lag / LK_TILE_SIDE;
    const double complex step = cexp(I * angle);
    turns[0] = cexp(I * angle * lowest);
    for (int i = 1; i < count; i++)
        turns[i] = turns[i - 1] * step;
}

/* Those factors for a whole tile, from the most negative frequency up. */
typedef struct turns {
    double complex rows[LK_TILE_SIDE], cols[LK_TILE_SIDE];
} turns;

static turns turns_for(double rows, double cols)
{
    turns self;
    make_turns(self.rows, -LK_TILE_SIDE / 2, LK_TILE_SIDE, rows);
    make_turns(self.cols, -LK_TILE_SIDE / 2, LK_TILE_SIDE, cols);
    return self;
}

static double complex turn_at(const turns *self, int y, int x)
{
    return self->rows[y + LK_TILE_SIDE / 2] * self->cols[x + LK_TILE_SIDE / 2];
}

/* The power that taking slopes gives to white pixels. `next` turns by one pixel each way. */
static double slope_gain(const turns *next, int y, int x)
{
    const double complex gain = turn_at(next, 0, x) - 1 + I * (turn_at(next, y, 0) - 1);
    return creal(gain) * creal(gain) + cimag(gain) * cimag(gain);
}

static const lk_cross *cross_at(const lk_cross *sums, int y, int x)
{
    return &sums[(y + LK_TILE_SIDE) % LK_TILE_SIDE * LK_TILE_SIDE +
                 (x + LK_TILE_SIDE) % LK_TILE_SIDE];
}

static double amplitude_of(const lk_cross *sum)
{
    return sqrt(sum->reference * sum->frame);
}

/* White powers: all that the highest frequencies hold, and the part that stays with the sensor. */
typedef struct floor_powers {
    double noise, pattern;
} floor_powers;

/*
 * Gains that differ from pixel to pixel correlate at no shift, at every frequency alike. A sharp
 * scene may reach the highest frequencies too, so both are fitted there, each at its own lag.
 */
static floor_powers measure_floor(const lk_cross *sums, lk_shape offset, lk_shift shift)
{
    const turns next = turns_for(1, 1), still = turns_for(-offset.rows, -offset.cols);
    const turns moved = turns_for(shift.rows - offset.rows, shift.cols - offset.cols);
    double gains = 0, amplitudes = 0, pattern = 0, scene = 0, likeness = 0;
    for (int y = -LK_TILE_SIDE / 2; y < LK_TILE_SIDE / 2; y++) {
        for (int x = -LK_TILE_SIDE / 2; x < LK_TILE_SIDE / 2; x++) {
            if (y * y + x * x < PATTERN_BAND * PATTERN_BAND)
                continue;
            const lk_cross *sum = cross_at(sums, y, x);
            const double complex cross = sum->re + I * sum->im;
            const double complex a = turn_at(&still, y, x), b = turn_at(&moved, y, x);
            const double gain = slope_gain(&next, y, x);
            gains += gain;
            amplitudes += amplitude_of(sum);
            pattern += creal(cross * a);
            scene += creal(cross * b);
            likeness += gain * creal(a * conj(b));
        }
    }
    likeness /= gains;
    /* Within a few hundredths of a pixel the two cannot be told apart, and need not be. */
    pattern = (pattern - likeness * scene) / (1.01 - likeness * likeness);
    return (floor_powers){amplitudes / gains, fmax(pattern, 0) / gains};
}

/* Every frequency that stands above the noise has the same say, so no limb or stripe can rule. */
static void weigh_band(band *self, const lk_cross *sums, lk_shape offset, floor_powers powers)
{
    const turns next = turns_for(1, 1), pattern = turns_for(offset.rows, offset.cols);
    double weights[BAND_BINS], total = 0;
    for (int y = -BAND; y <= BAND; y++) {
        weights[y + BAND] = exp(-0.5 * pow(y / (tile_band * LK_TILE_SIDE), 2));
        for (int x = -BAND; x <= BAND; x++)
            total += amplitude_of(cross_at(sums, y, x));
    }
    /* Where a smooth scene has no noise, weaker frequencies hold only what the taper spills. */
    const double spill = 1e-3 * total / (BAND_BINS * BAND_BINS);

    for (int y = -BAND; y <= BAND; y++) {
        for (int x = -BAND; x <= BAND; x++) {
            const lk_cross *sum = cross_at(sums, y, x);
            const double gain = slope_gain(&next, y, x), amplitude = amplitude_of(sum);
            const double complex cross =
                sum->re + I * sum->im -
                fmin(powers.pattern * gain, amplitude) * turn_at(&pattern, y, x);
            const bool is_shading = abs(y) <= 1 && abs(x) <= 1;
            self->at[y + BAND][x + BAND] = is_shading || amplitude == 0
                                               ? 0
                                               : cross * weights[y + BAND] * weights[x + BAND] /
                                                     (amplitude + powers.noise * gain + spill);
        }
    }
}

/* The best shift within `reach` steps of `from`. Of equals, `from` wins. */
static lk_shift climb(const band *self, lk_shape offset, lk_shift limit, lk_shift from, double step,
                      int reach)
{
    double complex across[2 * MOST_REACH + 1][BAND_BINS], down[BAND_BINS];
    for (int j = -reach; j <= reach; j++)
        make_turns(across[j + reach], -BAND, BAND_BINS, from.cols + j * step - offset.cols);

    lk_shift best = from;
    double top = -HUGE_VAL;
    for (int i = -reach; i <= reach; i++) {
        double complex line[BAND_BINS] = {0};
        make_turns(down, -BAND, BAND_BINS, from.rows + i * step - offset.rows);
        for (int y = 0; y < BAND_BINS; y++)
            for (int x = 0; x < BAND_BINS; x++)
                line[x] += self->at[y][x] * down[y];
        for (int j = -reach; j <= reach; j++) {
            const lk_shift shift = {from.rows + i * step, from.cols + j * step};
            double height = 0;
            for (int x = 0; x < BAND_BINS; x++)
                height += creal(line[x] * across[j + reach][x]);
            if (fabs(shift.rows) <= limit.rows && fabs(shift.cols) <= limit.cols &&
                (height > top || (height == top && i == 0 && j == 0)))
                top = height, best = shift;
        }
    }
    return best;
}

static lk_shift band_peak(const lk_registration *self, const lk_cross *sums, lk_shape offset,
                          floor_powers powers)
{
    band weighed;
    weigh_band(&weighed, sums, offset, powers);
    lk_shift shift = climb(&weighed, offset, self->limit, (lk_shift){offset.rows, offset.cols}, 1,
                           LK_MAX(self->bin.rows, self->bin.cols) + BLUR_REACH);
    for (int parts = 4; parts <= 1024; parts *= 4)
        shift = climb(&weighed, offset, self->limit, shift, 1.0 / parts, 3);
    return shift;
}

bool lk_registration_find(const lk_registration *self, const lk_correlator *ops, void *correlator,
                          const float *frame, lk_shift *shift, lk_error *error)
{
    const lk_complex *surface = ops->correlate(correlator, frame, error);
    if (!surface)
        return false;
    lk_shape offset = overview_peak(self, surface);
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        const lk_tiling tiling = tiling_at(self->shape, offset);
        const lk_cross *sums = ops->compare(correlator, frame, &tiling, error);
        if (!sums)
            return false;
        const lk_shift rough = band_peak(self, sums, offset, (floor_powers){0, 0});
        *shift = band_peak(self, sums, offset, measure_floor(sums, offset, rough));
        if (fabs(shift->rows - offset.rows) <= 1 && fabs(shift->cols - offset.cols) <= 1)
            break;
        offset = (lk_shape){(int)lround(shift->rows), (int)lround(shift->cols)};
    }
    return true;
}
