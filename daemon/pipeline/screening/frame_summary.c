#include "daemon/pipeline/screening/frame_summary.h"

#include "kernels/cpu/simd.h"

enum { LEAST_CELLS = 4 };

typedef struct tally {
    float sum, count;
} tally;

LK_INLINE tally add_up_cells(const float (*cells)[LK_GRID], int rows, float floor, float origin)
{
    float sums[LK_GRID] = {0}, counts[LK_GRID] = {0};
    for (int y = 0; y < rows; y++) {
        /* Two loops, since the compiler makes a branch of a comparison that is used twice. */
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
    return (tally){sum, count};
}

LK_TARGET_AVX2
static tally add_up_cells_avx2(const float (*cells)[LK_GRID], int rows, float floor, float origin)
{
    return add_up_cells(cells, rows, floor, origin);
}

/* Of the cells that exceed `floor`, each less `origin`. NaN exceeds nothing. */
static tally tally_cells(const lk_frame_stats *survey, int rows, float floor, float origin)
{
    return lk_simd_best() == LK_SIMD_AVX2 ? add_up_cells_avx2(survey->cells, rows, floor, origin)
                                          : add_up_cells(survey->cells, rows, floor, origin);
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

/* From the cells of `survey`. False, with nothing changed, if they are too few to go by. */
static bool measure_levels(lk_frame_summary *look, const lk_frame_summaries *looks,
                           const lk_frame_stats *survey)
{
    const int rows = looks->grid.down;
    const tally all = tally_cells(survey, rows, -INFINITY, 0);
    if (all.count < LEAST_CELLS)
        return false;
    const float mean = all.sum / all.count, noise = lk_frame_summary_cell_noise(look, looks->grid);
    const tally above = tally_cells(survey, rows, mean, mean);
    const tally lit = tally_cells(survey, rows, mean + 3 * noise, mean);
    look->mean = mean - looks->black;
    look->bottom = look->mean - above.sum / LK_MAX(all.count - above.count, 1);
    look->top = look->mean + above.sum / LK_MAX(above.count, 1);
    look->share = above.count / all.count;
    look->target = lit.count > 0 ? look->mean + lit.sum / lit.count : look->top;
    look->flux = (look->target - look->bottom) * lit.count / all.count;
    return true;
}

void lk_frame_summaries_add(lk_frame_summaries *self, int index, const lk_frame_stats *survey)
{
    float peak = -INFINITY;
    for (int y = 0; y < self->grid.down; y++)
        peak = LK_MAX(peak, survey->peaks[y]);
    lk_frame_summary look = {
        .index = index,
        .survey = survey,
        .peak = peak - self->black,
        .variance = fmaxf(mean_variance(lk_frame_stats_seams(survey), self->grid.rows),
                          self->least_variance),
        .clipped = peak >= survey->highest - 1e-6 * fabs(survey->highest),
    };
    if (measure_levels(&look, self, survey))
        self->of[self->count++] = look;
}

void lk_frame_summaries_measure_without(lk_frame_summaries *self, const lk_cell_set *cells)
{
    float gaps[LK_GRID][LK_GRID];
    for (int y = 0; y < LK_GRID; y++)
        for (int x = 0; x < LK_GRID; x++)
            gaps[y][x] = cells->has[y][x] ? NAN : 0;
    for (lk_frame_summary *look = self->of; look < self->of + self->count; look++) {
        lk_frame_stats rest;
        for (int y = 0; y < LK_GRID; y++)
            for (int x = 0; x < LK_GRID; x++)
                rest.cells[y][x] = look->survey->cells[y][x] + gaps[y][x];
        measure_levels(look, self, &rest);
    }
}

lk_cell_set lk_frame_summaries_constant_cells(const lk_frame_summaries *self)
{
    enum { FRAMES = 8 };
    int places[FRAMES], changes[LK_GRID][LK_GRID] = {0};
    const int count = lk_sample(self->count, FRAMES, places);
    const lk_frame_stats *last = self->of[self->count - 1].survey;
    for (int i = 0; i < count; i++)
        for (int y = 0; y < LK_GRID; y++)
            for (int x = 0; x < LK_GRID; x++)
                changes[y][x] += self->of[places[i]].survey->cells[y][x] != last->cells[y][x];

    lk_cell_set constant = {0};
    for (int y = 0; y < LK_GRID; y++) {
        for (int x = 0; x < LK_GRID; x++) {
            constant.has[y][x] = changes[y][x] == 0;
            constant.count += changes[y][x] == 0;
        }
    }
    return constant;
}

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
    return cell_noise(mean_variance(lk_frame_stats_seams(self->survey) + first, end - first), grid);
}

float lk_frame_summary_quiet_noise(const lk_frame_summary *self, lk_grid grid)
{
    enum { PARTS = 16 };
    const int parts = LK_MIN(grid.down, PARTS);
    float noises[PARTS];
    for (int i = 0; i < parts; i++) {
        const int first = i * grid.rows / parts;
        noises[i] = lk_frame_summary_cell_noise_in(self, grid, first, first + LK_RUN_PIXELS);
    }
    return lk_quantile(noises, parts, 0.25f);
}

int lk_frame_summary_cells_above(const lk_frame_summary *self, const lk_frame_summaries *looks,
                                 float level)
{
    return (int)tally_cells(self->survey, looks->grid.down, looks->black + level, 0).count;
}

/* Of a texture's darker half, under half lies as near to `bottom`. */
bool lk_frame_summary_has_sky(const lk_frame_summary *self, const lk_frame_summaries *looks)
{
    const float height = self->target - self->bottom, near = height / 5;
    const int all = lk_frame_summary_cells_above(self, looks, -INFINITY);
    const int flat = lk_frame_summary_cells_above(self, looks, self->bottom - near) -
                     lk_frame_summary_cells_above(self, looks, self->bottom + near);
    return height > 8 * lk_frame_summary_quiet_noise(self, looks->grid) &&
           (float)flat > 0.6f * (1 - self->share) * (float)all;
}

bool lk_frame_summary_has_contrast(const lk_frame_summary *self, lk_grid grid)
{
    return self->top - self->bottom >= 4 * lk_frame_summary_cell_noise(self, grid);
}

/* More light leaves the same cells bright; a flare outshines them with a few, or saturates. */
static bool has_flared(const lk_frame_summary *look, const lk_frame_summary *opening)
{
    return (look->clipped && !opening->clipped) ||
           (look->top > 1.5f * opening->top && 1.4f * look->share < opening->share);
}

void lk_frame_summaries_find_flare(lk_frame_summaries *self)
{
    const lk_frame_summary *opening = NULL;
    for (lk_frame_summary *look = self->of; look < self->of + self->count; look++) {
        if (!opening && lk_frame_summary_has_contrast(look, self->grid))
            opening = look;
        look->flaring = opening && has_flared(look, opening);
    }
}

float lk_quantile(float *values, int count, float share)
{
    for (int i = 1; i < count; i++) {
        const float value = values[i];
        int at = i;
        for (; at > 0 && values[at - 1] > value; at--)
            values[at] = values[at - 1];
        values[at] = value;
    }
    return values[LK_MIN((int)(share * (float)count), count - 1)];
}

int lk_sample(int count, int most, int *places)
{
    /* One from each of equal parts; the golden ratio says which, so no period is ever matched. */
    const int parts = LK_MIN(count, most);
    for (int i = 0; i < parts; i++) {
        const int first = i * count / parts, size = (i + 1) * count / parts - first;
        places[i] = first + i * 618 % 1000 * size / 1000;
    }
    return parts;
}

int lk_frame_summaries_sample_quiet(const lk_frame_summaries *self, int most, int *places)
{
    int quiet[LK_MAX_FRAMES], count = 0;
    for (int i = 0; i < self->count; i++)
        if (!self->of[i].flaring)
            quiet[count++] = i;
    if (count == 0)
        return lk_sample(self->count, most, places);
    count = lk_sample(count, most, places);
    for (int i = 0; i < count; i++)
        places[i] = quiet[places[i]];
    return count;
}

lk_usual lk_frame_summaries_usual(const lk_frame_summaries *self)
{
    int places[LK_SAMPLE];
    return lk_frame_summaries_medians(self, places,
                                      lk_frame_summaries_sample_quiet(self, LK_SAMPLE, places));
}

lk_usual lk_frame_summaries_medians(const lk_frame_summaries *self, const int *places, int count)
{
    float means[LK_SAMPLE], bottoms[LK_SAMPLE], tops[LK_SAMPLE];
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *look = &self->of[places[i]];
        means[i] = look->mean;
        bottoms[i] = look->bottom;
        tops[i] = look->top;
    }
    return (lk_usual){lk_quantile(means, count, 0.5f), lk_quantile(bottoms, count, 0.5f),
                      lk_quantile(tops, count, 0.5f)};
}
