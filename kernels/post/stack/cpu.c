/* Work is cut into parts by the shape alone, so no result depends on the number of threads. */
#include <fftw3.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/planner.h"
#include "kernels/cpu/workers.h"
#include "kernels/post/stack/lanczos.h"
#include "kernels/post/stack/registration.h"

enum {
    MOST_GROUPS = 16, /* of tiles, each with sums of its own */
    GROUP_TILES = 3,  /* at least, or adding up the groups would cost more than they save */
    BAND_ROWS = 64,
    STRIP_COLS = 512, /* a band is moved a strip at a time, which stays in the cache */
    MARGIN = LK_LANCZOS_TAPS - 1,
};

typedef enum job { BIN, COMPARE, MOVE } job;

typedef struct stacker {
    lk_workers *workers;
    lk_part *part;
    lk_registration registration;
    fftwf_plan tile_plan, overview_plan, inverse_plan;
    float *reference, *binned;
    lk_complex *overview; /* the reference's spectrum */
    lk_complex *surface, *spectrum;
    lk_cross (*groups)[LK_TILE_BINS];
    double *sums;
    int *counts;

    /* What the parts are working on. */
    job job;
    const float *frame;
    const lk_tiling *tiling;
    lk_lanczos down, across;
} stacker;

typedef union scratch {
    struct {
        lk_complex slopes[LK_TILE_BINS], reference[LK_TILE_BINS], frame[LK_TILE_BINS];
    };
    struct {
        float line[STRIP_COLS + MARGIN], moved[BAND_ROWS + MARGIN][STRIP_COLS];
    };
} scratch;

static size_t area_of(lk_shape shape)
{
    return (size_t)shape.rows * shape.cols;
}

static int groups_for(int tiles)
{
    return LK_MIN(LK_CEIL_DIV(tiles, GROUP_TILES), MOST_GROUPS);
}

static void transform(fftwf_plan plan, lk_complex *from, lk_complex *to)
{
    fftwf_execute_dft(plan, (fftwf_complex *)from, (fftwf_complex *)to);
}

LK_INLINE lk_slope_level level_of(const lk_tiling *tiling, lk_tile tile)
{
    const lk_shape size = tiling->size;
    double across = 0, down = 0, sizes = 0;
    int count = 0;
    for (int y = 0; y < size.rows; y++) {
#pragma omp simd reduction(+ : across, down, sizes, count)
        for (int x = 0; x < size.cols; x++) {
            const lk_complex slope = lk_slope_at(tile, y, x);
            const lk_complex known = lk_slope_or_zero(slope);
            across += known.re;
            down += known.im;
            sizes += lk_slope_size(known);
            count += lk_is_finite(lk_slope_size(slope));
        }
    }
    return lk_slope_level_of((lk_slope_sums){across, down, sizes, count}, tiling->limb_credit);
}

/* Fills a transform's input, and gives the tile's knee. */
LK_INLINE float cut(const lk_tiling *tiling, lk_tile tile, lk_complex *restrict slopes)
{
    const lk_shape size = tiling->size, padded = tiling->padded;
    const lk_slope_level level = level_of(tiling, tile);
    if (!lk_shape_equal(size, padded))
        memset(slopes, 0, area_of(padded) * sizeof *slopes);
    const float ends = tiling->taper;
    for (int y = 0; y < size.rows; y++, slopes += padded.cols) {
        const float taper = lk_taper(y, size.rows, ends);
        for (int x = 0; x < size.cols; x++) {
            const lk_complex value = lk_slope_tamed(lk_slope_at(tile, y, x), level,
                                                    taper * lk_taper(x, size.cols, ends));
            slopes[x].re = value.re;
            slopes[x].im = value.im;
        }
    }
    return level.knee;
}

LK_INLINE void bin_band(const stacker *self, int band)
{
    const lk_registration *layout = &self->registration;
    const lk_shape binned = layout->overview.plane;
    for (int row = band * BAND_ROWS; row < LK_MIN((band + 1) * BAND_ROWS, binned.rows); row++)
        for (int col = 0; col < binned.cols; col++)
            self->binned[row * binned.cols + col] =
                lk_bin_mean(self->frame, layout->shape.cols, layout->bin, row, col);
}

LK_INLINE void compare_group(const stacker *self, int group, scratch *work)
{
    const lk_tiling *tiling = self->tiling;
    const int count = lk_tiling_count(tiling);
    lk_cross *restrict sums = memset(self->groups[group], 0, sizeof *self->groups);
    for (int tile = group; tile < count; tile += groups_for(count)) {
        const float reference_knee =
            cut(tiling, lk_tiling_tile(tiling, tile, self->reference, false), work->slopes);
        transform(self->tile_plan, work->slopes, work->reference);
        const float frame_knee =
            cut(tiling, lk_tiling_tile(tiling, tile, self->frame, true), work->slopes);
        transform(self->tile_plan, work->slopes, work->frame);
        for (int i = 0; i < LK_TILE_BINS; i++)
            lk_cross_add(&sums[i], work->reference[i], reference_knee, work->frame[i], frame_knee);
    }
}

/* Copies pixels of a row of the frame. Those beyond its edges are missing. */
LK_INLINE void read_line(const stacker *self, int row, int col, int count, float *line)
{
    const lk_shape shape = self->registration.shape;
    const int first = LK_MAX(col, 0), end = LK_MIN(col + count, shape.cols);
    const bool in_view = row >= 0 && row < shape.rows && first < end;
    if (!in_view || end - first < count)
        for (int x = 0; x < count; x++)
            line[x] = NAN;
    if (in_view)
        memcpy(line + first - col, self->frame + (size_t)row * shape.cols + first,
               (end - first) * sizeof *line);
}

LK_INLINE void move_band(const stacker *self, int band, scratch *work)
{
    const lk_shape shape = self->registration.shape;
    const lk_lanczos down = self->down, across = self->across;
    const int top = band * BAND_ROWS, rows = LK_MIN(BAND_ROWS, shape.rows - top);
    for (int left = 0; left < shape.cols; left += STRIP_COLS) {
        const int cols = LK_MIN(STRIP_COLS, shape.cols - left);
        for (int y = 0; y < rows + MARGIN; y++) {
            read_line(self, top + y + down.first, left + across.first, cols + MARGIN, work->line);
#pragma omp simd
            for (int x = 0; x < cols; x++)
                work->moved[y][x] = lk_lanczos_blend(&across, &work->line[x], 1);
        }
        for (int y = 0; y < rows; y++) {
            double *sums = self->sums + (size_t)(top + y) * shape.cols + left;
            int *counts = self->counts + (size_t)(top + y) * shape.cols + left;
#pragma omp simd
            for (int x = 0; x < cols; x++)
                lk_stack_add(&sums[x], &counts[x],
                             lk_lanczos_blend(&down, &work->moved[y][x], STRIP_COLS));
        }
    }
}

LK_INLINE void do_part(const stacker *self, int index, scratch *work)
{
    if (self->job == BIN)
        bin_band(self, index);
    else if (self->job == COMPARE)
        compare_group(self, index, work);
    else
        move_band(self, index, work);
}

static void part_baseline(void *self, int index, void *work)
{
    do_part(self, index, work);
}

LK_TARGET_AVX2
static void part_avx2(void *self, int index, void *work)
{
    do_part(self, index, work);
}

static void share(stacker *self, job what, const float *frame, int parts)
{
    self->job = what;
    self->frame = frame;
    lk_workers_share(self->workers, self->part, self, parts);
}

static void transform_overview(stacker *self, const float *frame, lk_complex *spectrum)
{
    const lk_tiling *overview = &self->registration.overview;
    share(self, BIN, frame, LK_CEIL_DIV(overview->plane.rows, BAND_ROWS));
    cut(overview, lk_tiling_tile(overview, 0, self->binned, false), self->surface);
    transform(self->overview_plan, self->surface, spectrum);
}

static const lk_complex *correlate(void *argument, const float *frame, lk_error *error)
{
    (void)error;
    stacker *self = argument;
    const lk_registration *layout = &self->registration;
    const lk_shape padded = layout->overview.padded;
    transform_overview(self, frame, self->spectrum);
    for (int y = 0; y < padded.rows; y++) {
        const lk_complex *reference = self->overview + y * padded.cols;
        lk_complex *restrict row = self->spectrum + y * padded.cols;
        const float down = (float)lk_frequency_of(y, padded.rows) * layout->down_step;
        const float step = layout->across_step;
        for (int x = 0; x < padded.cols; x++) {
            const lk_complex value = lk_cross_weighed(
                reference[x], row[x], down, (float)lk_frequency_of(x, padded.cols) * step);
            row[x].re = value.re;
            row[x].im = value.im;
        }
    }
    transform(self->inverse_plan, self->spectrum, self->surface);
    return self->surface;
}

static const lk_cross *compare(void *argument, const float *frame, const lk_tiling *tiling,
                               lk_error *error)
{
    (void)error;
    stacker *self = argument;
    const int groups = groups_for(lk_tiling_count(tiling));
    self->tiling = tiling;
    share(self, COMPARE, frame, groups);
    for (int group = 1; group < groups; group++) {
        for (int i = 0; i < LK_TILE_BINS; i++) {
            lk_cross *sum = &self->groups[0][i];
            const lk_cross more = self->groups[group][i];
            *sum = (lk_cross){sum->re + more.re, sum->im + more.im, sum->reference + more.reference,
                              sum->frame + more.frame};
        }
    }
    return self->groups[0];
}

static bool begin(void *argument, const float *reference, lk_error *error)
{
    (void)error;
    stacker *self = argument;
    const size_t pixels = area_of(self->registration.shape);
    memcpy(self->reference, reference, pixels * sizeof *reference);
    memset(self->sums, 0, pixels * sizeof *self->sums);
    memset(self->counts, 0, pixels * sizeof *self->counts);
    transform_overview(self, reference, self->overview);
    return true;
}

static bool add(void *argument, const float *frame, lk_shift *shift, lk_error *error)
{
    static const lk_correlator correlator = {correlate, compare};
    stacker *self = argument;
    if (!lk_registration_find(&self->registration, &correlator, self, frame, shift, error))
        return false;
    self->down = lk_lanczos_for(shift->rows);
    self->across = lk_lanczos_for(shift->cols);
    share(self, MOVE, frame, LK_CEIL_DIV(self->registration.shape.rows, BAND_ROWS));
    return true;
}

static bool finish(void *argument, float *mean, lk_error *error)
{
    (void)error;
    const stacker *self = argument;
    for (size_t i = 0; i < area_of(self->registration.shape); i++)
        mean[i] = lk_stack_mean(self->sums[i], self->counts[i]);
    return true;
}

static void close_stacker(void *argument)
{
    stacker *self = argument;
    lk_planner_lock();
    fftwf_destroy_plan(self->tile_plan);
    fftwf_destroy_plan(self->overview_plan);
    fftwf_destroy_plan(self->inverse_plan);
    lk_planner_unlock();
    fftwf_free(self->overview);
    fftwf_free(self->surface);
    fftwf_free(self->spectrum);
    free(self->reference);
    free(self->binned);
    free(self->groups);
    free(self->sums);
    free(self->counts);
    free(self);
}

static bool allocate(stacker *self, lk_error *error)
{
    const lk_registration *layout = &self->registration;
    const size_t pixels = area_of(layout->shape);
    /* The tiles' transform is planned on these too. */
    const size_t bytes =
        LK_MAX(area_of(layout->overview.padded), LK_TILE_BINS) * sizeof(lk_complex);
    return ((self->overview = fftwf_malloc(bytes)) && (self->surface = fftwf_malloc(bytes)) &&
            (self->spectrum = fftwf_malloc(bytes)) &&
            (self->reference = calloc(pixels, sizeof *self->reference)) &&
            (self->binned = calloc(area_of(layout->overview.plane), sizeof *self->binned)) &&
            (self->groups = calloc(groups_for(layout->most_tiles), sizeof *self->groups)) &&
            (self->sums = calloc(pixels, sizeof *self->sums)) &&
            (self->counts = calloc(pixels, sizeof *self->counts))) ||
           lk_fail_memory(error);
}

static bool plan(stacker *self, fftwf_plan *made, lk_shape shape, int sign, lk_error *error)
{
    lk_planner_lock();
    *made = fftwf_plan_dft_2d(shape.rows, shape.cols, (fftwf_complex *)self->surface,
                              (fftwf_complex *)self->spectrum, sign, LK_PLANNER_FLAGS);
    lk_planner_unlock();
    return *made || lk_fail(error, "FFTW cannot transform %d x %d", shape.rows, shape.cols);
}

static void *open_stacker(lk_backend *backend, const lk_post_recipe *recipe, lk_shape shape,
                          lk_error *error)
{
    stacker *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    self->workers = lk_cpu_workers(backend);
    self->part = lk_cpu_simd(backend) == LK_SIMD_AVX2 ? part_avx2 : part_baseline;
    lk_registration_init(&self->registration, &recipe->stack, shape);
    const lk_shape tile = {LK_TILE_SIDE, LK_TILE_SIDE}, padded = self->registration.overview.padded;
    if (allocate(self, error) && lk_workers_reserve(self->workers, sizeof(scratch), error) &&
        plan(self, &self->tile_plan, tile, FFTW_FORWARD, error) &&
        plan(self, &self->overview_plan, padded, FFTW_FORWARD, error) &&
        plan(self, &self->inverse_plan, padded, FFTW_BACKWARD, error))
        return self;
    close_stacker(self);
    return NULL;
}

const lk_stacker_ops lk_cpu_stacker = {open_stacker, close_stacker, begin, add, finish};
