/* The suite of kernels/post/stack, against a plain Lanczos stack and against the true scene. */
#include <stdlib.h>
#include <string.h>

#include "tests/conformance/post/fixtures.h"

enum { FRAMES = 4, LOBES = 4, BORDER = 8 };

typedef enum burst_kind {
    PLAIN,
    CLOUD,
    HOLES,
    BLANK,
    PEDESTAL,
    TINY,
    HUGE_VALUES,
    NOISELESS,
    BURST_KINDS
} burst_kind;

static const char *const kind_names[BURST_KINDS] = {"plain",    "cloud", "holes", "a blank frame",
                                                    "pedestal", "tiny",  "huge",  "noiseless"};

typedef struct burst {
    burst_kind kind;
    lk_shape shape;
    float *frames[FRAMES];
    lk_shift shifts[FRAMES];
    lk_brightness brightness[FRAMES];
} burst;

static const lk_brightness unchanged = {1, 0}, dimmed = {0.75, 0.25};

/* Detail that is well sampled, so that it can be moved without loss. */
static double light_at(double row, double col)
{
    return 1 + 0.1 * sin(0.7 * row + 0.3 * col) + 0.1 * cos(0.2 * row - 0.9 * col);
}

static double counts_of(burst_kind kind, double light, int frame, int row, int col)
{
    static const double missing[] = {NAN, HUGE_VAL, -HUGE_VAL};
    switch (kind) {
    case HOLES:
        return (row * 7 + col * 11) % 41 == 0 || hypot(row - 40, col - 60) < 25 || row == 90 + frame
                   ? missing[col % LK_LENGTH(missing)]
                   : light;
    case BLANK:
        return frame == 0 ? NAN : light;
    case PEDESTAL:
        return 1e6 + 200 * light;
    case TINY:
        return -1e-35 * light;
    case HUGE_VALUES:
        return 2e38 * light;
    default:
        return light;
    }
}

/* The last frame is shifted by `far_share` of each side, and the others by a few pixels. */
static burst burst_of(lk_shape shape, burst_kind kind, double far_share)
{
    burst self = {kind, shape,
                  .shifts = {{0, 0},
                             {0.37, -0.61},
                             {-2.5, 1.13},
                             {far_share * shape.rows - 0.2, 0.45 - far_share * shape.cols}}};
    uint64_t seed = 1;
    for (int frame = 0; frame < FRAMES; frame++) {
        const lk_shift shift = self.shifts[frame];
        const lk_brightness brightness = self.brightness[frame] =
            kind == CLOUD || kind == NOISELESS ? (lk_brightness){1.0 / (1 + frame), 0.1 * frame}
                                               : unchanged;
        float *pixels = self.frames[frame] = calloc_or_abort(area_of(shape), sizeof *pixels);
        for (int row = 0; row < shape.rows; row++) {
            for (int col = 0; col < shape.cols; col++) {
                const double light = light_at(row - shift.rows, col - shift.cols) +
                                     (kind == NOISELESS ? 0 : 0.02 * random_normal(&seed));
                *pixels++ = (float)counts_of(kind, brightness.gain * light + brightness.offset,
                                             frame, row, col);
            }
        }
    }
    return self;
}

/* Returns the brightness at which the whole stack is read. */
static lk_brightness final_brightness(const burst *self)
{
    return self->kind == CLOUD ? dimmed : unchanged;
}

static double sinc(double x)
{
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

/* The light that tap `own` passes to the one before it: by Lanczos, and then within the limits. */
static double passed_by(const double *taps, const double *weights, int own)
{
    double passed = 0, share = 0, ranges[2] = {0};
    for (int k = 1 - LOBES; k < LOBES; k++) {
        double weight = k >= 0;
        for (int i = 0; i < k + LOBES; i++)
            weight -= weights[i];
        passed += weight * taps[own + k];
        share += weight;
        ranges[k > 0] = fmax(ranges[k > 0], fabs(taps[own + k] - taps[own]));
    }
    const double lowest = taps[own] - fmin(ranges[0], ranges[1]);
    return fmin(fmax(passed, share * lowest), taps[own] - (1 - share) * lowest);
}

/* Moves `count` values, which lie `stride` apart, back by `shift`. */
static void move_line(const double *from, double *to, int count, size_t stride, double shift)
{
    double weights[2 * LOBES], total = 0;
    const int first = (int)floor(shift) + 1 - LOBES;
    for (int k = 0; k < 2 * LOBES; k++)
        total += weights[k] = sinc(first + k - shift) * sinc((first + k - shift) / LOBES);
    for (int k = 0; k < 2 * LOBES; k++)
        weights[k] /= total;
    for (int i = 0; i < count; i++) {
        const int nearest = (int)floor(i + shift + 0.5);
        const double fallback = nearest >= 0 && nearest < count ? from[nearest * stride] : NAN;
        double taps[2 * LOBES];
        for (int k = 0, tap = i + first; k < 2 * LOBES; k++, tap++) {
            const bool present = tap >= 0 && tap < count && isfinite(from[tap * stride]);
            taps[k] = present ? from[tap * stride] : fallback;
        }
        const double gained = passed_by(taps, weights, LOBES) - passed_by(taps, weights, LOBES - 1);
        to[i * stride] = isfinite(fallback) ? taps[LOBES - 1] + gained : NAN;
    }
}

static double *reference_mean(const burst *self)
{
    const lk_shift *shifts = self->shifts;
    const lk_shape shape = self->shape;
    const size_t pixels = area_of(shape);
    double *mean = calloc_or_abort(4 * pixels, sizeof *mean), *gains = mean + pixels;
    double *plane = gains + pixels, *half = plane + pixels;
    for (int frame = 0; frame < FRAMES; frame++) {
        for (size_t i = 0; i < pixels; i++)
            plane[i] = self->frames[frame][i];
        for (size_t i = 0; i < pixels; i += shape.cols)
            move_line(plane + i, half + i, shape.cols, 1, shifts[frame].cols);
        for (int col = 0; col < shape.cols; col++)
            move_line(half + col, plane + col, shape.rows, shape.cols, shifts[frame].rows);
        for (size_t i = 0; i < pixels; i++)
            if (!isnan(plane[i]))
                mean[i] += plane[i] - self->brightness[frame].offset,
                    gains[i] += self->brightness[frame].gain;
    }
    const lk_brightness wanted = final_brightness(self);
    for (size_t i = 0; i < pixels; i++)
        mean[i] = gains[i] > 0 ? wanted.gain * mean[i] / gains[i] + wanted.offset : NAN;
    return mean;
}

static bool add_frame(lk_backend *backend, void *stacker, const burst *self, int frame,
                      lk_shift shift, lk_brightness brightness, lk_error *error)
{
    guarded_plane plane = {0};
    const bool ok =
        guarded_open(&plane, backend, self->shape, self->frames[frame], error) &&
        backend->ops->post->stacker->add(stacker, plane.plane, shift, brightness, error) &&
        backend->ops->wait(backend, error);
    guarded_close(&plane);
    return ok;
}

static bool read_mean(lk_backend *backend, void *stacker, const burst *self,
                      lk_brightness brightness, float *mean, lk_error *error)
{
    guarded_plane plane = {0};
    const bool ok = guarded_open(&plane, backend, self->shape, NULL, error) &&
                    backend->ops->post->stacker->finish(stacker, brightness, plane.plane, error) &&
                    guarded_read(&plane, mean, error);
    guarded_close(&plane);
    return ok;
}

static bool is_frame(const burst *self, int frame, const float *mean, lk_error *error)
{
    for (size_t i = 0; i < area_of(self->shape); i++) {
        const float pixel = self->frames[frame][i];
        if (isfinite(pixel) ? mean[i] != pixel : !isnan(mean[i]))
            return lk_fail(error, "a stack of one frame has %.9g for %.9g", mean[i], pixel);
    }
    return true;
}

/* A stack of one frame comes first, and must leave nothing behind. */
static bool stack_all(lk_backend *backend, const burst *self, float *mean, lk_error *error)
{
    const lk_stacker_ops *ops = backend->ops->post->stacker;
    void *stacker = ops->open(backend, &(lk_post_params){0}, self->shape, error);
    if (!stacker)
        return false;
    bool ok = ops->begin(stacker, error) &&
              add_frame(backend, stacker, self, 1, (lk_shift){0}, unchanged, error) &&
              read_mean(backend, stacker, self, unchanged, mean, error) &&
              is_frame(self, 1, mean, error) && ops->begin(stacker, error);
    for (int i = 0; ok && i < FRAMES; i++)
        ok = add_frame(backend, stacker, self, i, self->shifts[i], self->brightness[i], error);
    ok = ok && read_mean(backend, stacker, self, final_brightness(self), mean, error);
    ops->close(stacker);
    return ok;
}

/* Bilinear interpolation would be out by about 4e-3 rms. */
static bool keeps_scene(const burst *self, const float *mean, lk_error *error)
{
    const lk_shape shape = self->shape;
    const double pixels = (shape.rows - 2.0 * BORDER) * (shape.cols - 2.0 * BORDER);
    double gained = 0, squares = 0;
    for (int row = BORDER; row < shape.rows - BORDER; row++) {
        for (int col = BORDER; col < shape.cols - BORDER; col++) {
            const double excess = mean[row * shape.cols + col] - light_at(row, col);
            gained += excess / pixels;
            squares += excess * excess / pixels;
        }
    }
    return (fabs(gained) < 2e-5 && sqrt(squares) < 4e-4) ||
           lk_fail(error, "the scene is out by %.2g rms and its flux by %.2g", sqrt(squares),
                   gained);
}

static bool check_case(lk_backend *backend, const void *context, double *max_error, lk_error *error)
{
    const burst *self = context;
    float *mean = calloc_or_abort(area_of(self->shape), sizeof *mean);
    double *expected = reference_mean(self);
    const bool ok = stack_all(backend, self, mean, error) &&
                    planes_agree(mean, expected, self->shape, 1e-6, max_error, error) &&
                    (self->kind != NOISELESS || keeps_scene(self, mean, error));
    free(expected);
    free(mean);
    return ok;
}

/* An equivalent back end with another number of threads must give the same bits. */
static bool check_reproducible(lk_backend *backend, const void *context, double *max_error,
                               lk_error *error)
{
    (void)max_error;
    const burst *self = context;
    lk_backend *equivalent = open_equivalent_backend(backend, error);
    float *mean = calloc_or_abort(2 * area_of(self->shape), sizeof *mean),
          *again = mean + area_of(self->shape);
    const bool ok = equivalent && stack_all(backend, self, mean, error) &&
                    stack_all(equivalent, self, again, error) &&
                    (same_bits(mean, again, self->shape) || lk_fail(error, "a second run differs"));
    free(mean);
    lk_backend_close(equivalent);
    return ok;
}

static void run_burst(burst self, case_function *run, const char *name)
{
    backends_run_case("stack", run, &self, "%s: %s, %d x %d", name, kind_names[self.kind],
                      self.shape.rows, self.shape.cols);
    for (int frame = 0; frame < FRAMES; frame++)
        free(self.frames[frame]);
}

void stack_suite(bool quick)
{
    static const lk_shape shapes[] = {{1, 1},   {2, 3},   {5, 4},     {13, 11},   {37, 41},
                                      {1, 509}, {521, 1}, {67, 1031}, {3, 16384}, {16384, 1}};
    for (int i = 0; i < LK_LENGTH(shapes) - (quick ? 2 : 0); i++)
        run_burst(burst_of(shapes[i], CLOUD, 0.1), check_case, "sizes");
    const lk_shape typical = {157, 211};
    for (burst_kind kind = 0; kind < BURST_KINDS; kind++)
        if (!quick || kind == HOLES)
            run_burst(burst_of(typical, kind, kind == NOISELESS ? 0.01 : 0.2), check_case, "kinds");
    run_burst(burst_of(typical, PLAIN, 1), check_case, "a frame that hardly overlaps");
    run_burst(burst_of((lk_shape){263, 331}, CLOUD, 0.1), check_reproducible, "repeated");
}
