#include "daemon/pipeline/screening/frame_summary.h"

#include "kernels/cpu/simd.h"

static const struct {
    float min_cells;  /* With fewer cells that have a level, a frame's levels mean nothing. */
    float lit_sigmas; /* A cell is lit if it exceeds `mean` by this many times a cell's noise. */
    /*
     * A frame has contrast if `bright_mean` exceeds `dark_mean` by this many times a cell's noise.
     * Noise alone gives 1.6.
     */
    float contrast_sigmas;
    /* A run is clipped within this share of the highest pixel, which allows for float rounding. */
    double clip_tolerance;
    /* The background's noise is this quantile of the bands', so a target may cross most bands. */
    float background_quantile;

    /* A target on sky exceeds `dark_mean` by this many times the background's noise. */
    float target_sigmas;
    /* A cell is sky if it is within the target's height, divided by this, of `dark_mean`. */
    float sky_width_divisor;
    /* This share of the darker cells must be sky. In a texture, under half are that flat. */
    float min_sky_share;
    float max_sky_level; /* Without a bias, sky has less than this share of `bright_mean`. */

    /*
     * A frame is flaring if `bright_mean` has grown by over `flare_gain`, and `bright_share` shrunk
     * by over `flare_shrinkage`. Clearing cloud leaves `bright_share` alone.
     */
    float flare_gain, flare_shrinkage;
} limits = {
    .min_cells = 4,
    .lit_sigmas = 3,
    .contrast_sigmas = 4,
    .clip_tolerance = 1e-6,
    .background_quantile = 0.25f,
    .target_sigmas = 8,
    .sky_width_divisor = 5,
    .min_sky_share = 0.6f,
    .max_sky_level = 0.5f,
    .flare_gain = 1.5f,
    .flare_shrinkage = 1.4f,
};

typedef struct cell_sum {
    float sum, count;
} cell_sum;

LK_INLINE cell_sum add_up_cells(const float (*cells)[LK_GRID], int rows, float floor, float origin)
{
    float sums[LK_GRID] = {0}, counts[LK_GRID] = {0};
    for (int y = 0; y < rows; y++) {
        /* These are two loops, since the compiler turns a comparison used twice into a branch. */
#pragma omp simd
        for (int x = 0; x < LK_GRID; x++)
            sums[x] += cells[y][x] > floor ? cells[y][x] - origin : 0;
#pragma omp simd
        for (int x = 0; x < LK_GRID; x++)
            counts[x] += cells[y][x] > floor ? 1.0f : 0.0f;
    }
    float sum = 0, count = 0;
#pragma omp simd reduction(+ : sum, count)
    for (int x = 0; x < LK_GRID; x++) {
        sum += sums[x];
        count += counts[x];
    }
    return (cell_sum){sum, count};
}

LK_TARGET_AVX2
static cell_sum add_up_cells_avx2(const float (*cells)[LK_GRID], int rows, float floor,
                                  float origin)
{
    return add_up_cells(cells, rows, floor, origin);
}

/* Counts the cells that exceed `floor`, which NaN does not, and sums their levels less `origin`. */
static cell_sum sum_cells_above(const lk_frame_stats *stats, int rows, float floor, float origin)
{
    return lk_simd_best() == LK_SIMD_AVX2 ? add_up_cells_avx2(stats->cells, rows, floor, origin)
                                          : add_up_cells(stats->cells, rows, floor, origin);
}

LK_INLINE float add_up_seams(const lk_seam *seams, int rows)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(32)
    for (int y = 0; y < rows; y++)
        sum += lk_seam_variance(seams[y].fine);
    return sum;
}

LK_TARGET_AVX2
static float add_up_seams_avx2(const lk_seam *seams, int rows)
{
    return add_up_seams(seams, rows);
}

static float mean_variance(const lk_seam *seams, int rows)
{
    const bool avx2 = lk_simd_best() == LK_SIMD_AVX2;
    return (avx2 ? add_up_seams_avx2(seams, rows) : add_up_seams(seams, rows)) / (float)rows;
}

/* Sets the members from `mean` to `flux`, or returns false if too few cells have a level. */
static bool measure_levels(lk_frame_summary *frame, const lk_frame_summaries *summaries,
                           const lk_frame_stats *stats)
{
    const int rows = summaries->grid.down;
    const cell_sum all = sum_cells_above(stats, rows, -INFINITY, 0);
    if (all.count < limits.min_cells)
        return false;
    const float mean = all.sum / all.count,
                noise = lk_frame_summary_cell_noise(frame, summaries->grid);
    const cell_sum above = sum_cells_above(stats, rows, mean, mean);
    const cell_sum lit = sum_cells_above(stats, rows, mean + limits.lit_sigmas * noise, mean);
    frame->mean = mean - summaries->black;
    frame->dark_mean = frame->mean - above.sum / LK_MAX(all.count - above.count, 1);
    frame->bright_mean = frame->mean + above.sum / LK_MAX(above.count, 1);
    frame->bright_share = above.count / all.count;
    frame->lit_mean = lit.count > 0 ? frame->mean + lit.sum / lit.count : frame->bright_mean;
    frame->flux = (frame->lit_mean - frame->dark_mean) * lit.count / all.count;
    return true;
}

bool lk_frame_summary_init(lk_frame_summary *self, const lk_frame_summaries *summaries, int index,
                           const lk_frame_stats *stats)
{
    const lk_grid grid = summaries->grid;
    float peak = -INFINITY;
    for (int y = 0; y < grid.down; y++)
        peak = LK_MAX(peak, stats->peaks[y]);
    *self = (lk_frame_summary){
        .index = index,
        .stats = stats,
        .peak = peak - summaries->black,
        .variance =
            fmaxf(mean_variance(lk_frame_stats_seams(stats), grid.rows), summaries->min_variance),
        .clipped = peak >= stats->highest - limits.clip_tolerance * fabs(stats->highest),
    };
    return measure_levels(self, summaries, stats);
}

void lk_frame_summaries_measure_without(lk_frame_summaries *self, const lk_cell_set *cells)
{
    float gaps[LK_GRID][LK_GRID];
    for (int y = 0; y < LK_GRID; y++)
        for (int x = 0; x < LK_GRID; x++)
            gaps[y][x] = cells->has[y][x] ? NAN : 0;
    for (lk_frame_summary *frame = self->frames; frame < self->frames + self->count; frame++) {
        lk_frame_stats rest;
        for (int y = 0; y < LK_GRID; y++)
            for (int x = 0; x < LK_GRID; x++)
                rest.cells[y][x] = frame->stats->cells[y][x] + gaps[y][x];
        measure_levels(frame, self, &rest);
    }
}

lk_cell_set lk_frame_summaries_constant_cells(const lk_frame_summaries *self)
{
    enum { SAMPLED_FRAMES = 8 };
    int positions[SAMPLED_FRAMES], changes[LK_GRID][LK_GRID] = {0};
    const int count = lk_sample_range(self->count, SAMPLED_FRAMES, positions);
    const lk_frame_stats *last = self->frames[self->count - 1].stats;
    for (int i = 0; i < count; i++)
        for (int y = 0; y < LK_GRID; y++)
            for (int x = 0; x < LK_GRID; x++)
                changes[y][x] += self->frames[positions[i]].stats->cells[y][x] != last->cells[y][x];

    lk_cell_set constant = {0};
    for (int y = 0; y < LK_GRID; y++) {
        for (int x = 0; x < LK_GRID; x++) {
            constant.has[y][x] = changes[y][x] == 0;
            constant.count += changes[y][x] == 0;
        }
    }
    return constant;
}

/* A seam's variance is that of two runs, and a cell averages `runs_in_cell` of them. */
static float cell_noise(float variance, lk_grid grid)
{
    const float runs_in_cell = (float)(grid.rows * grid.runs) / (float)(grid.down * grid.across);
    return sqrtf(variance / 2 / runs_in_cell);
}

float lk_frame_summary_cell_noise(const lk_frame_summary *self, lk_grid grid)
{
    return cell_noise(self->variance, grid);
}

float lk_frame_summary_cell_noise_in(const lk_frame_summary *self, lk_grid grid, int first, int end)
{
    return cell_noise(mean_variance(lk_frame_stats_seams(self->stats) + first, end - first), grid);
}

float lk_frame_summary_background_noise(const lk_frame_summary *self, lk_grid grid)
{
    enum { BANDS = 16 };
    const int bands = LK_MIN(grid.down, BANDS);
    float noises[BANDS];
    for (int i = 0; i < bands; i++) {
        const int first = i * grid.rows / bands;
        noises[i] = lk_frame_summary_cell_noise_in(self, grid, first, first + LK_RUN_PIXELS);
    }
    return lk_quantile(noises, bands, limits.background_quantile);
}

int lk_frame_summary_cells_above(const lk_frame_summary *self, const lk_frame_summaries *summaries,
                                 float level)
{
    return (int)sum_cells_above(self->stats, summaries->grid.down, summaries->black + level, 0)
        .count;
}

bool lk_frame_summary_has_sky(const lk_frame_summary *self, const lk_frame_summaries *summaries)
{
    const float height = self->lit_mean - self->dark_mean, near = height / limits.sky_width_divisor;
    const int all = lk_frame_summary_cells_above(self, summaries, -INFINITY);
    const int flat = lk_frame_summary_cells_above(self, summaries, self->dark_mean - near) -
                     lk_frame_summary_cells_above(self, summaries, self->dark_mean + near);
    return height >
               limits.target_sigmas * lk_frame_summary_background_noise(self, summaries->grid) &&
           (float)flat > limits.min_sky_share * (1 - self->bright_share) * (float)all;
}

static bool has_contrast(const lk_frame_summary *self, lk_grid grid)
{
    return self->bright_mean - self->dark_mean >=
           limits.contrast_sigmas * lk_frame_summary_cell_noise(self, grid);
}

/* More light leaves the same cells bright. A flare outshines them in a few cells, or saturates. */
static bool has_flared(const lk_frame_summary *frame, const lk_frame_summary *first)
{
    return (frame->clipped && !first->clipped) ||
           (frame->bright_mean > limits.flare_gain * first->bright_mean &&
            limits.flare_shrinkage * frame->bright_share < first->bright_share);
}

void lk_frame_summaries_find_flare(lk_frame_summaries *self)
{
    const lk_frame_summary *first = NULL;
    for (lk_frame_summary *frame = self->frames; frame < self->frames + self->count; frame++) {
        if (!first && has_contrast(frame, self->grid))
            first = frame;
        frame->flaring = first && has_flared(frame, first);
    }
}

int lk_frame_summaries_sample_unflared(const lk_frame_summaries *self, int max_count,
                                       int *positions)
{
    int unflared[LK_MAX_FRAMES], count = 0;
    for (int i = 0; i < self->count; i++)
        if (!self->frames[i].flaring)
            unflared[count++] = i;
    return count > 0 ? lk_sample_from(unflared, count, max_count, positions)
                     : lk_sample_range(self->count, max_count, positions);
}

lk_median_levels lk_median_levels_of(const lk_frame_summaries *summaries)
{
    int positions[LK_MAX_SAMPLE];
    const int count = lk_frame_summaries_sample_unflared(summaries, LK_MAX_SAMPLE, positions);
    return lk_median_levels_at(summaries, positions, count);
}

lk_median_levels lk_median_levels_at(const lk_frame_summaries *summaries, const int *positions,
                                     int count)
{
    float means[LK_MAX_SAMPLE], dark_means[LK_MAX_SAMPLE], bright_means[LK_MAX_SAMPLE];
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *frame = &summaries->frames[positions[i]];
        means[i] = frame->mean;
        dark_means[i] = frame->dark_mean;
        bright_means[i] = frame->bright_mean;
    }
    return (lk_median_levels){lk_quantile(means, count, 0.5f), lk_quantile(dark_means, count, 0.5f),
                              lk_quantile(bright_means, count, 0.5f)};
}

bool lk_median_levels_have_sky(const lk_median_levels *self)
{
    return self->dark_mean < limits.max_sky_level * self->bright_mean;
}
