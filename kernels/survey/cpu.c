/* Row by row, keeping only the levels of the last eight rows, which stay in the first cache. */
#include "kernels/cpu/backend.h"
#include "kernels/survey/survey.h"

enum { RING_ROWS = 2 * LK_SEAM_REACH };

/* What is known so far of each column of runs. Keeping them apart lets every loop vectorise. */
typedef struct pass {
    lk_grid grid;
    double *lows, *highs;         /* of wide pixels */
    float *sums, *counts, *peaks; /* within one row of cells */
    float *ring;                  /* RING_ROWS of levels */
    lk_survey *survey;
} pass;

LK_INLINE float *levels_of(const pass *self, int row)
{
    return self->ring + (size_t)(row % RING_ROWS) * self->grid.runs;
}

LK_INLINE void widen_extremes(lk_survey *survey, double low, double high)
{
    survey->lowest = LK_MIN(survey->lowest, low);
    survey->highest = LK_MAX(survey->highest, high);
}

/* Whole runs only. The sizes are spelt out, since the loops vectorise only with constant ones. */
LK_INLINE void level_narrow_runs(lk_pixel_type type, const char *row, int runs,
                                 float *restrict levels, lk_survey *survey)
{
    const size_t run_bytes = type == LK_UINT8 ? LK_RUN_PIXELS : 2 * LK_RUN_PIXELS;
    int low = INT32_MAX, high = INT32_MIN;
    for (int i = 0; i < runs; i++) {
        const lk_narrow_run run = lk_narrow_run_of(row + i * run_bytes, type);
        levels[i] = run.level;
        low = LK_MIN(low, run.low);
        high = LK_MAX(high, run.high);
    }
    widen_extremes(survey, low, high);
}

LK_INLINE void level_wide_runs(lk_pixel_type type, const char *restrict row, int runs,
                               float *restrict levels, double *restrict lows,
                               double *restrict highs)
{
    const size_t run_bytes = type == LK_FLOAT64 ? 8 * LK_RUN_PIXELS : 4 * LK_RUN_PIXELS;
    for (int i = 0; i < runs; i++) {
        const lk_run run = lk_run_of(row + i * run_bytes, LK_RUN_PIXELS, type);
        levels[i] = run.level;
        lows[i] = LK_MIN(lows[i], run.low);
        highs[i] = LK_MAX(highs[i], run.high);
    }
}

LK_INLINE void level_row(lk_pixel_type type, const pass *self, const char *row, int cols,
                         float *levels)
{
    const int whole = cols / LK_RUN_PIXELS, rest = cols % LK_RUN_PIXELS;
    if (!lk_pixel_is_narrow(type))
        level_wide_runs(type, row, whole, levels, self->lows, self->highs);
    else if (whole > 0)
        level_narrow_runs(type, row, whole, levels, self->survey);
    if (rest > 0) {
        const lk_run run = lk_run_of(row + (cols - rest) * lk_pixel_bytes(type), rest, type);
        levels[whole] = run.level;
        widen_extremes(self->survey, run.low, run.high);
    }
}

LK_INLINE int16_t strength_at(const pass *self, int row, bool coarse)
{
    const float *above[LK_SEAM_REACH], *below[LK_SEAM_REACH];
    for (int i = 0; i < (coarse ? LK_SEAM_REACH : 1); i++) {
        above[i] = levels_of(self, row - 1 - i);
        below[i] = levels_of(self, row + i);
    }
    float sum = 0, squares = 0, count = 0;
#pragma omp simd reduction(+ : sum, squares, count)
    for (int x = 0; x < self->grid.runs; x++) {
        const float fine = below[0][x] - above[0][x];
        const float step =
            !coarse ? fine
                    : lk_coarse_step(fine, below[1][x] - above[1][x], below[2][x] - above[2][x],
                                     below[3][x] - above[3][x]);
        const float known = isnan(step) ? 0 : step;
        sum += known;
        squares += known * known;
        count += isnan(step) ? 0.0f : 1.0f;
    }
    return lk_seam_of_sums(sum, squares, count, self->grid.runs);
}

LK_INLINE void add_to_cells(const pass *self, int row)
{
    const float *levels = levels_of(self, row);
#pragma omp simd
    for (int x = 0; x < self->grid.runs; x++) {
        const float level = levels[x];
        self->sums[x] += isnan(level) ? 0 : level;
        self->counts[x] += isnan(level) ? 0.0f : 1.0f;
        self->peaks[x] = LK_MAX(level, self->peaks[x]);
    }
}

static void clear_columns(const pass *self)
{
    for (int x = 0; x < self->grid.runs; x++) {
        self->sums[x] = self->counts[x] = 0;
        self->peaks[x] = -INFINITY;
    }
}

static void finish_cells(const pass *self, int cell_row)
{
    float *peak = &self->survey->peaks[cell_row];
    for (int cell = 0; cell < self->grid.across; cell++) {
        double sum = 0, count = 0;
        for (int x = lk_grid_run(self->grid, cell); x < lk_grid_run(self->grid, cell + 1); x++) {
            sum += self->sums[x];
            count += self->counts[x];
            *peak = LK_MAX(*peak, self->peaks[x]);
        }
        self->survey->cells[cell_row][cell] = count > 0 ? (float)(sum / count) : NAN;
    }
    clear_columns(self);
}

static void clear_survey(lk_survey *survey, int rows)
{
    memset(survey, 0, lk_survey_bytes(rows));
    survey->lowest = HUGE_VAL;
    survey->highest = -HUGE_VAL;
    for (int y = 0; y < LK_GRID; y++) {
        survey->peaks[y] = -INFINITY;
        for (int x = 0; x < LK_GRID; x++)
            survey->cells[y][x] = NAN;
    }
}

static size_t scratch_bytes(lk_grid grid)
{
    return grid.runs * (2 * sizeof(double) + (3 + RING_ROWS) * sizeof(float));
}

static pass start(lk_view frame, void *scratch, lk_survey *survey)
{
    pass self = {.grid = lk_grid_of(frame.rows, frame.cols), .lows = scratch, .survey = survey};
    const int runs = self.grid.runs;
    self.highs = self.lows + runs;
    self.sums = (float *)(self.highs + runs);
    self.counts = self.sums + runs;
    self.peaks = self.counts + runs;
    self.ring = self.peaks + runs;
    for (int x = 0; x < runs; x++) {
        self.lows[x] = HUGE_VAL;
        self.highs[x] = -HUGE_VAL;
    }
    clear_columns(&self);
    clear_survey(survey, frame.rows);
    return self;
}

LK_INLINE void survey_frame(lk_view frame, void *scratch, lk_survey *survey)
{
    const pass self = start(frame, scratch, survey);
    lk_seam *seams = lk_survey_seams(survey);
    for (int y = 0, cell_row = 0; y < frame.rows; y++) {
        LK_CALL_TYPED(level_row, frame.type, &self, lk_view_row(frame, y), frame.cols,
                      levels_of(&self, y));
        const int completed = y + 1 - LK_SEAM_REACH;
        if (y > 0)
            seams[y].fine = strength_at(&self, y, false);
        if (lk_seam_has_coarse(self.grid, completed))
            seams[completed].coarse = strength_at(&self, completed, true);

        add_to_cells(&self, y);
        if (cell_row < self.grid.down && y + 1 == lk_grid_row(self.grid, cell_row + 1))
            finish_cells(&self, cell_row++);
    }
    for (int x = 0; x < self.grid.runs; x++)
        widen_extremes(survey, self.lows[x], self.highs[x]);
}

static void measure_baseline(const lk_plan *plan, lk_view frame, void *scratch, void *features)
{
    (void)plan;
    survey_frame(frame, scratch, features);
}

LK_TARGET_AVX2
static void measure_avx2(const lk_plan *plan, lk_view frame, void *scratch, void *features)
{
    (void)plan;
    survey_frame(frame, scratch, features);
}

static bool make_plan(lk_plan *plan, lk_error *error)
{
    (void)error;
    plan->feature_bytes = lk_survey_bytes(plan->area.rows);
    plan->scratch_bytes = scratch_bytes(lk_grid_of(plan->area.rows, plan->area.cols));
    return true;
}

const lk_cpu_metric lk_cpu_survey = {
    .plan = make_plan,
    .measure = {measure_baseline, measure_avx2},
    .reads_raw = true,
};
