/*
 * The suite of kernels/post/reconstruct. Its arithmetic is compared with the reference's, and whole
 * reconstructions with what must hold of them and with the first back end's.
 */
#include <stdlib.h>

#include "kernels/post/buffers.h"
#include "kernels/post/reconstruct/aligner.h"
#include "kernels/post/reconstruct/reconstructor.h"
#include "kernels/post/reconstruct/sharpener.h"
#include "kernels/post/reconstruct/tiles.h"
#include "kernels/post/row_kernels/list.h"
#include "tests/conformance/post/fixtures.h"
#include "tests/conformance/post/reconstruct_reference.h"

enum { MAX_FRAMES = 140, MAX_SHIFT = 4, SPECKLES = 4, SKY = 50, LEVEL = 1000 };

/* Of the largest pixel of a scene whose mean is 0, and of that of a whole reconstruction. */
#define REFERENCE_TOLERANCE 2e-5
#define BACKEND_TOLERANCE 1e-3
/* Spikes may change an image by this rms share of LEVEL. */
#define SPIKE_TOLERANCE 0.02

typedef enum scene_kind { FIELD, HOLES, DISK, CONSTANT, NOTHING, SPIKES } scene_kind;
static const char *const scene_names[] = {
    "field", "holes", "disk", "constant", "nothing", "spikes",
};

typedef struct burst {
    scene_kind kind;
    lk_shape shape;
    int count;
    bool bayer;
    lk_shift shifts[MAX_FRAMES];
    float *frames;
    lk_shift wrong_shifts[MAX_FRAMES];
    lk_detail_filters filters;
    double *expected;
} burst;

/* A texture with no period, from 0 to 1. */
static double texture(int row, int col)
{
    uint32_t hash = (uint32_t)((row + 64) / 3) * 2654435761U ^ (uint32_t)((col + 64) / 3) * 40503U;
    hash = (hash ^ hash >> 15) * 2246822519U;
    return (hash >> 24) / 255.0;
}

static double light_at(const burst *self, int row, int col)
{
    const bool is_sky = self->kind == DISK && hypot(row - 60, col - 70) > 25;
    return is_sky ? SKY : LEVEL * (1 + (texture(row, col) + texture(col / 3, row / 3)) / 2);
}

/* Each frame is the sum of a few displaced copies of the scene, as speckles make it. */
static void draw_frame(burst *self, int number, uint64_t *state)
{
    int moves[SPECKLES][2];
    for (int k = 0; k < SPECKLES; k++)
        for (int axis = 0; axis < 2; axis++) {
            const double place =
                k ? moves[0][axis] + 2 * random_normal(state) : 2 * random_normal(state);
            moves[k][axis] = k ? (int)lround(place) : (int)fmin(fmax(place, -MAX_SHIFT), MAX_SHIFT);
        }
    self->shifts[number] = (lk_shift){moves[0][0], moves[0][1]};
    float *pixel = self->frames + number * area_of(self->shape);
    for (int row = 0; row < self->shape.rows; row++)
        for (int col = 0; col < self->shape.cols; col++, pixel++) {
            double sum = 5 * random_normal(state);
            for (int k = 0; k < SPECKLES; k++)
                sum += (k ? 0.2 : 0.4) * light_at(self, row - moves[k][0], col - moves[k][1]);
            const bool is_hole = (row > 20 && row < 40 && col > 10 && col < 33) || col == 50 ||
                                 (number == 1 && row > 45) || random_normal(state) > 3;
            *pixel = self->kind == NOTHING || (self->kind == HOLES && is_hole) ? NAN
                     : self->kind == CONSTANT                                  ? LEVEL
                                                                               : (float)sum;
        }
}

static burst *burst_new(scene_kind kind, lk_shape shape, int count, bool bayer)
{
    burst *self = calloc_or_abort(1, sizeof *self);
    *self = (burst){kind, shape, count, bayer,
                    .frames = calloc_or_abort(count * area_of(shape), sizeof(float))};
    uint64_t state = 1 + area_of(shape);
    for (int k = 0; k < count; k++)
        draw_frame(self, k, &state);
    for (int k = 0; LK_MIN(shape.rows, shape.cols) <= 2 * MAX_SHIFT && k < count; k++)
        self->shifts[k] = (lk_shift){0};
    return self;
}

static void burst_free(burst *self)
{
    free(self->frames);
    free(self->expected);
    free(self);
}

/* Returns a copy of `bytes` in the back end's memory, which `buffers` owns, or NULL. */
static void *upload(lk_buffers *buffers, const void *from, size_t bytes, lk_error *error)
{
    void *to = lk_buffers_add(buffers, bytes, error);
    return to && buffers->backend->ops->copy(buffers->backend, to, from, bytes, error) ? to : NULL;
}

/* The arithmetic */

static double offset_of(int frame)
{
    return 10 * (frame % 7);
}

/* Lists the frames subset after subset, with maps that take the scene's level away. */
static bool make_reader(lk_frame_reader *reader, lk_buffers *buffers, const burst *self,
                        lk_error *error)
{
    const size_t pixels = area_of(self->shape);
    const int subsets = lk_subset_count(self->count);
    const float *frames =
        upload(buffers, self->frames, self->count * pixels * sizeof(float), error);
    lk_aligned_frame list[MAX_FRAMES];
    for (int k = 0; frames && k < self->count; k++)
        list[lk_subset_start(self->count, k % subsets) + k / subsets] =
            (lk_aligned_frame){frames + k * pixels, (int)self->shifts[k].rows,
                               (int)self->shifts[k].cols, 1, (float)offset_of(k)};
    float *maps = calloc_or_abort(2 * pixels, sizeof *maps);
    for (size_t i = 0; i < 2 * pixels; i++)
        maps[i] = i < pixels ? 2 : -3 * LEVEL;
    *reader = (lk_frame_reader){.count = self->count,
                                self->shape,
                                LK_FLOAT32,
                                self->shape.cols * sizeof(float),
                                1,
                                .map_cols = self->shape.cols};
    const bool ok = frames && (reader->frames = upload(buffers, list, sizeof list, error)) &&
                    (reader->scale = upload(buffers, maps, pixels * sizeof *maps, error)) &&
                    (reader->offset = upload(buffers, maps + pixels, pixels * sizeof *maps, error));
    free(maps);
    return ok;
}

static bool run_tiles(lk_tiles *tiles, const lk_tiles_job *job, lk_error *error)
{
    bool ok = true;
    for (int i = 0, count = lk_tiles_begin(tiles, job); ok && i < count; i++)
        ok = lk_tiles_run_batch(tiles, i, error);
    return ok;
}

static bool check_arithmetic(lk_backend *backend, const void *context, double *max_error,
                             lk_error *error)
{
    const burst *self = context;
    const lk_shape shape = self->shape;
    lk_buffers buffers = {backend, 0, {0}};
    lk_tiles *tiles = lk_tiles_new(backend, shape, error);
    lk_sharpener *sharpener = lk_sharpener_new(backend, shape, error);
    float *mean, *coverage, *ceiling, *got = calloc_or_abort(area_of(shape), sizeof *got);
    lk_tiles_job job;
    guarded_plane image = {0};
    bool ok = tiles && sharpener && guarded_open(&image, backend, shape, NULL, error) &&
              LK_ADD_BUFFER(&buffers, mean, area_of(shape), error) &&
              LK_ADD_BUFFER(&buffers, coverage, area_of(shape), error) &&
              LK_ADD_BUFFER(&buffers, ceiling, area_of(shape), error) &&
              make_reader(&job.reader, &buffers, self, error);
    if (ok) {
        job.mean = (lk_mean_image){mean, coverage, ceiling, shape, -2 * LEVEL, 0.5F / LEVEL};
        job.mosaic = lk_sharpener_mosaic(sharpener);
        const lk_colour_target target = {image.plane, 1, shape.cols, 1, 0};
        ok = LK_RUN_KERNEL(backend, lk_aligned_mean, shape, error, job.reader, mean, coverage,
                           ceiling) &&
             lk_sharpener_begin(sharpener, job.mean, error) && run_tiles(tiles, &job, error) &&
             lk_sharpener_finish(sharpener, &self->filters, target, error) &&
             guarded_read(&image, got, error) &&
             planes_agree(got, self->expected, shape, REFERENCE_TOLERANCE, max_error, error);
    }
    guarded_close(&image);
    lk_buffers_free(&buffers);
    lk_sharpener_free(sharpener);
    lk_tiles_free(tiles);
    free(got);
    return ok;
}

static void run_arithmetic(scene_kind kind, lk_shape shape, int count)
{
    burst *self = burst_new(kind, shape, count, false);
    for (int i = 0; i < LK_FILTER_SAMPLES; i++) {
        const double k = fmax(i, 1) / LK_FILTER_SAMPLES_PER_CYCLE, low = exp(-pow(k / 0.02, 2));
        self->filters.mean[i] = (float)((low - 1) / (k * k));
        self->filters.mosaic[i] = (float)((1 + 5 * k) * (1 - low) / (k * k));
    }
    double *aligned = calloc_or_abort(count * area_of(shape), sizeof *aligned), *pixel = aligned;
    for (int k = 0; k < count; k++)
        for (int row = 0; row < shape.rows; row++)
            for (int col = 0; col < shape.cols; col++) {
                const int y = row + (int)self->shifts[k].rows, x = col + (int)self->shifts[k].cols;
                const bool is_seen = y >= 0 && y < shape.rows && x >= 0 && x < shape.cols;
                const double raw =
                    is_seen ? self->frames[((size_t)k * shape.rows + y) * shape.cols + x] : NAN;
                *pixel++ = 2 * raw - 3 * LEVEL - offset_of(k);
            }
    self->expected =
        reconstruct_reference(&(reference_burst){shape, count, aligned, &self->filters});
    backends_run_case("reconstruct", check_arithmetic, self, "the arithmetic for %s, %d of %d x %d",
                      scene_names[kind], count, shape.rows, shape.cols);
    free(aligned);
    burst_free(self);
}

/* The aligner */

static bool correct_shifts(lk_aligner *aligner, lk_tiles *tiles, lk_buffers *buffers,
                           const burst *self, lk_error *error)
{
    const lk_shape shape = self->shape;
    const size_t pixels = area_of(shape);
    const float *frames =
        upload(buffers, self->frames, self->count * pixels * sizeof(float), error);
    const void *list[MAX_FRAMES];
    lk_brightness brightness[MAX_FRAMES][LK_BAYER_COLOURS];
    for (int k = 0; frames && k < self->count; k++) {
        list[k] = frames + k * pixels;
        brightness[k][0] = (lk_brightness){1, 0};
    }
    const lk_frame_set set = {.count = self->count, .pixels = list, .shifts = self->wrong_shifts};
    lk_tiles_job job = {0};
    float *mean;
    if (!frames || !LK_ADD_BUFFER(buffers, mean, 3 * pixels, error) ||
        !make_reader(&job.reader, buffers, self, error))
        return false;
    job.reader.frames = lk_aligner_frames(aligner);
    job.mean = (lk_mean_image){mean, mean + pixels, mean + 2 * pixels, shape, 0, 0.5F / LEVEL};
    lk_tiles_begin(tiles, &job);
    const lk_aligned_places places = {shape, &(lk_rect){0, 0, shape.rows, shape.cols}, 1};
    return lk_aligner_begin(aligner, &set, brightness, 0, 1, error) &&
           LK_RUN_KERNEL(buffers->backend, lk_aligned_mean, shape, error, job.reader, mean,
                         mean + pixels, mean + 2 * pixels) &&
           lk_aligner_correct(aligner, tiles, places, 0, error);
}

/* The image may move as a whole, so shifts are compared from the first frame's. */
static bool check_aligner(lk_backend *backend, const void *context, double *max_error,
                          lk_error *error)
{
    (void)max_error;
    const burst *self = context;
    lk_buffers buffers = {backend, 0, {0}};
    lk_tiles *tiles = lk_tiles_new(backend, self->shape, error);
    lk_aligner *aligner = lk_aligner_new(backend, error);
    lk_aligned_frame got[MAX_FRAMES];
    bool ok = tiles && aligner && correct_shifts(aligner, tiles, &buffers, self, error) &&
              backend->ops->copy(backend, got, lk_aligner_frames(aligner),
                                 self->count * sizeof *got, error);
    for (int k = 0; ok && k < self->count; k++) {
        const double rows =
            got[k].rows - got[0].rows - (self->shifts[k].rows - self->shifts[0].rows);
        const double cols =
            got[k].cols - got[0].cols - (self->shifts[k].cols - self->shifts[0].cols);
        ok = hypot(rows, cols) < 4 || lk_fail(error, "frame %d is off by %g, %g", k, rows, cols);
    }
    lk_buffers_free(&buffers);
    lk_aligner_free(aligner);
    lk_tiles_free(tiles);
    return ok;
}

/* One frame in `period` has a shift that is wrong by 9 to 15 pixels. */
static void run_aligner(int period)
{
    burst *self = burst_new(FIELD, (lk_shape){120, 110}, 16, false);
    for (int k = 0; k < self->count; k++) {
        const double error = k % period == 1 ? 9 + k % 7 : 0;
        self->wrong_shifts[k] = (lk_shift){self->shifts[k].rows + error * sin(k),
                                           self->shifts[k].cols + error * cos(k)};
    }
    backends_run_case("reconstruct", check_aligner, self, "one shift in %d wrong", period);
    burst_free(self);
}

/* Whole reconstructions */

/* Reconstructs the burst `runs` times with one reconstructor. */
static bool reconstruct(lk_backend *backend, const burst *self, int runs, float *image,
                        lk_error *error)
{
    const size_t pixels = area_of(self->shape);
    lk_buffers buffers = {backend, 0, {0}};
    const float *frames =
        upload(&buffers, self->frames, self->count * pixels * sizeof(float), error);
    const void *list[MAX_FRAMES];
    for (int k = 0; frames && k < self->count; k++)
        list[k] = frames + k * pixels;
    const lk_frame_set set = {{self->shape, LK_FLOAT32},
                              self->shape.cols * sizeof(float),
                              self->count,
                              list,
                              .shifts = self->shifts};
    const lk_reconstruct_options options = {.optics = {.cutoff = self->bayer ? 0 : 0.4}};
    lk_reconstructor *reconstructor =
        lk_reconstructor_new(backend, self->shape, self->bayer, error);
    bool ok = frames && reconstructor;
    for (int run = 0; ok && run < runs; run++) {
        ok = lk_reconstructor_begin(reconstructor, &set, &options, error);
        while (ok && !lk_reconstructor_is_done(reconstructor))
            ok = lk_reconstructor_step(reconstructor, error);
        ok =
            ok && lk_reconstructor_finish(reconstructor, image, &(lk_reconstruct_report){0}, error);
    }
    lk_reconstructor_free(reconstructor);
    lk_buffers_free(&buffers);
    return ok;
}

static bool check_pixels(const burst *self, const float *image, lk_error *error)
{
    for (size_t i = 0; i < area_of(self->shape); i++) {
        const bool is_right = self->kind == NOTHING    ? isnan(image[i])
                              : self->kind == CONSTANT ? image[i] == LEVEL
                              : self->kind == DISK     ? image[i] > SKY - 0.03 * LEVEL
                              : self->kind == HOLES    ? !isinf(image[i])
                                                       : fabsf(image[i]) < 5 * LEVEL;
        if (!is_right)
            return lk_fail(error, "pixel %zu is %g", i, image[i]);
    }
    return true;
}

static bool is_as_expected(const burst *self, const float *image, double *max_error,
                           lk_error *error)
{
    if (self->kind != SPIKES)
        return planes_agree(image, self->expected, self->shape, BACKEND_TOLERANCE, max_error,
                            error);
    double squares = 0;
    for (size_t i = 0; i < area_of(self->shape); i++)
        squares += pow(image[i] - self->expected[i], 2);
    const double rms = sqrt(squares / (double)area_of(self->shape));
    return rms < SPIKE_TOLERANCE * LEVEL || lk_fail(error, "the image changed by %g rms", rms);
}

static bool check_whole(lk_backend *backend, const void *context, double *max_error,
                        lk_error *error)
{
    const burst *self = context;
    const size_t pixels = area_of(self->shape);
    float *first = calloc_or_abort(2 * pixels, sizeof *first), *second = first + pixels;
    lk_backend *equivalent = open_equivalent_backend(backend, error);
    const bool ok =
        equivalent && reconstruct(backend, self, 1, first, error) &&
        check_pixels(self, first, error) && reconstruct(equivalent, self, 2, second, error) &&
        (same_bits(first, second, self->shape) || lk_fail(error, "a second run differs")) &&
        is_as_expected(self, first, max_error, error);
    lk_backend_close(equivalent);
    free(first);
    return ok;
}

static void run_whole(scene_kind kind, lk_shape shape, int count, bool bayer)
{
    burst *self = burst_new(kind, shape, count, bayer);
    float *image = calloc_or_abort(area_of(shape), sizeof *image);
    self->expected = calloc_or_abort(area_of(shape), sizeof *self->expected);
    const bool ok = reconstruct(backend_at(0), self, 1, image, &(lk_error){0});
    for (size_t i = 0; i < area_of(shape); i++)
        self->expected[i] = ok ? image[i] : NAN;
    for (int k = 2; kind == SPIKES && k < count; k += 4)
        self->frames[((size_t)k * shape.rows + 40) * shape.cols + (size_t)3 * k] = 60 * LEVEL;
    backends_run_case("reconstruct", check_whole, self, "%s, %d of %d x %d%s", scene_names[kind],
                      count, shape.rows, shape.cols, bayer ? ", Bayer" : "");
    free(image);
    burst_free(self);
}

void reconstruct_suite(bool quick)
{
    run_arithmetic(HOLES, (lk_shape){63, 97}, 5);
    run_whole(FIELD, (lk_shape){1, 1}, 3, false);
    run_whole(FIELD, (lk_shape){3, 5}, 2, true);
    run_whole(HOLES, (lk_shape){70, 66}, 6, false);
    run_aligner(4);
    run_whole(NOTHING, (lk_shape){20, 30}, 3, false);
    if (quick)
        return;
    run_arithmetic(FIELD, (lk_shape){129, 70}, 4);
    run_arithmetic(FIELD, (lk_shape){40, 50}, LK_MAX_SUBSET_FRAMES + 1);
    run_whole(CONSTANT, (lk_shape){8, 90}, 4, false);
    run_whole(FIELD, (lk_shape){8, 70}, 1, false);
    run_aligner(2);
    run_whole(SPIKES, (lk_shape){100, 90}, 24, false);
    run_whole(DISK, (lk_shape){120, 140}, 30, false);
    run_whole(FIELD, (lk_shape){131, 133}, 8, true);
    run_whole(FIELD, (lk_shape){7, 4200}, 3, false); /* A row of tiles takes two batches. */
}
