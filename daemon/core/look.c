#include "daemon/core/look.h"

enum { LEAST_CELLS = 4 };

typedef struct tally {
    float sum, count;
} tally;

/* Of the cells that exceed `floor`, each less `origin`. NaN exceeds nothing. */
static tally tally_cells(const lk_survey *survey, int rows, float floor, float origin)
{
    float sums[LK_GRID] = {0}, counts[LK_GRID] = {0};
    for (int y = 0; y < rows; y++) {
        /* Two loops, since the compiler makes a branch of a comparison that is used twice. */
        const float *cells = survey->cells[y];
#pragma omp simd
        for (int x = 0; x < LK_GRID; x++)
            sums[x] += cells[x] > floor ? cells[x] - origin : 0;
#pragma omp simd
        for (int x = 0; x < LK_GRID; x++)
            counts[x] += cells[x] > floor ? 1.0f : 0.0f;
    }
    tally total = {0, 0};
    for (int x = 0; x < LK_GRID; x++) {
        total.sum += sums[x];
        total.count += counts[x];
    }
    return total;
}

static float mean_variance(const lk_seam *seams, int rows)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int y = 0; y < rows; y++)
        sum += lk_seam_variance(seams[y].fine);
    return sum / (float)rows;
}

void lk_looks_add(lk_looks *self, int index, const lk_survey *survey)
{
    const tally all = tally_cells(survey, self->grid.down, -INFINITY, 0);
    if (all.count < LEAST_CELLS)
        return;
    const float mean = all.sum / all.count;
    const tally above = tally_cells(survey, self->grid.down, mean, mean);
    float peak = -INFINITY;
    for (int y = 0; y < self->grid.down; y++)
        peak = LK_MAX(peak, survey->peaks[y]);

    self->of[self->count++] = (lk_look){
        .index = index,
        .survey = survey,
        .mean = mean - self->black,
        .bottom = mean - self->black - above.sum / LK_MAX(all.count - above.count, 1),
        .top = mean - self->black + above.sum / LK_MAX(above.count, 1),
        .share = above.count / all.count,
        .peak = peak - self->black,
        .variance = mean_variance(lk_survey_seams(survey), self->grid.rows),
        .clipped = peak >= survey->highest - 1e-6 * fabs(survey->highest),
    };
}

static float cell_noise(float variance, lk_grid grid)
{
    const float runs_in_cell = (float)(grid.rows * grid.runs) / (float)(grid.down * grid.across);
    return sqrtf(variance / 2 / runs_in_cell);
}

float lk_look_cell_noise(const lk_look *self, lk_grid grid)
{
    return cell_noise(self->variance, grid);
}

float lk_look_cell_noise_in(const lk_look *self, lk_grid grid, int first, int end)
{
    return cell_noise(mean_variance(lk_survey_seams(self->survey) + first, end - first), grid);
}

bool lk_look_has_contrast(const lk_look *self, lk_grid grid)
{
    return self->top - self->bottom >= 4 * lk_look_cell_noise(self, grid);
}

/* More light leaves the same cells bright; a flare outshines them with a few, or saturates. */
static bool has_flared(const lk_look *look, const lk_look *opening)
{
    return (look->clipped && !opening->clipped) ||
           (look->top > 1.5f * opening->top && 1.4f * look->share < opening->share);
}

void lk_looks_find_flare(lk_looks *self)
{
    const lk_look *opening = NULL;
    for (lk_look *look = self->of; look < self->of + self->count; look++) {
        if (!opening && lk_look_has_contrast(look, self->grid))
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

int lk_looks_sample_quiet(const lk_looks *self, int most, int *places)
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

lk_usual lk_looks_usual(const lk_looks *self)
{
    int places[LK_SAMPLE];
    float means[LK_SAMPLE], bottoms[LK_SAMPLE], tops[LK_SAMPLE];
    const int count = lk_looks_sample_quiet(self, LK_SAMPLE, places);
    for (int i = 0; i < count; i++) {
        const lk_look *look = &self->of[places[i]];
        means[i] = look->mean;
        bottoms[i] = look->bottom;
        tops[i] = look->top;
    }
    return (lk_usual){lk_quantile(means, count, 0.5f), lk_quantile(bottoms, count, 0.5f),
                      lk_quantile(tops, count, 0.5f)};
}
