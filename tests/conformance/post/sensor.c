/* The suite of kernels/post/sensor, against the known flaws of a synthetic sensor. */
#include <stdlib.h>
#include <string.h>

#include "kernels/post/sensor/sensor_correction.h"
#include "tests/conformance/post/fixtures.h"

enum {
    ROW_PADDING = 3, /* pixels after each row of a frame */
    REFERENCE = 2,
    BIAS = 100,
    SKY = 3000,
    NOISE = 4,
    SHADOW = 4,
    BORDER = 10 /* Within this many pixels of an edge, too few frames show the pattern. */
};

typedef enum sensor_kind {
    FLAWLESS,
    STILL,       /* flawless, and the scene moves by a fraction of a pixel */
    FLAWED,      /* dust, mottle, bright and dead columns, hot and dead pixels, a hole and a hair */
    CALIBRATED,  /* flawed, with a calibration for half of that and a mask */
    FRINGED,     /* only fringes, with more contrast than the scene, and no cloud */
    LOSES_FRAMES /* flawed, and some frames cannot be read */
} sensor_kind;

static const char *const kind_names[] = {"flawless",   "still",   "flawed",
                                         "calibrated", "fringed", "lost frames"};

typedef enum pixel_kind { GOOD, HOT, DEAD, CONSTANT, BLIND, MASKED } pixel_kind;

typedef struct burst {
    sensor_kind kind;
    int step; /* 2 for a Bayer frame */
    lk_frame_set set;
    lk_shift *shifts;
    lk_calibration *calibration;
    char *frames;
} burst;

/* What a back end made of a burst. */
typedef struct result {
    float *scale, *offset;
    float *applied;  /* the reference without noise, corrected */
    float *restored; /* the same, with the areas filled */
    lk_brightness (*brightness)[LK_BAYER_COLOURS];
} result;

static pixel_kind pixel_kind_at(const burst *self, int row, int col)
{
    if (self->kind < FLAWED || self->kind == FRINGED)
        return GOOD;
    if (col == 140 || (row >= 40 && row < 44 && col >= 90 && col < 118))
        return BLIND;
    if (row >= 90 && row < 98 && col >= 30 && col < 36)
        return CONSTANT;
    if (self->kind == CALIBRATED && row == 17 && col == 19)
        return MASKED;
    return row % 26 != 7 || col % 14 != 8 ? GOOD : col % 3 ? HOT : DEAD;
}

static double mottle_at(int row, int col)
{
    return 1 + 0.02 * sin(1.1 * row + 0.2 * col) * sin(0.9 * col);
}

/* Returns the light of frame `number`, which cloud dims. The reference is not the brightest. */
static double cloud_of(const burst *self, int number)
{
    return self->kind == FRINGED ? 1 : 0.8 + 0.2 * cos(1.7 * number);
}

static double light_at(const burst *self, int number, int row, int col)
{
    const double y = (row - self->shifts[number].rows) / self->step;
    const double x = (col - self->shifts[number].cols) / self->step;
    const double colour = 1 - 0.2 * (row % self->step + col % self->step);
    const double detail =
        150 * sin(0.31 * y + 0.1 * x) + 150 * cos(0.07 * y - 0.23 * x) + 300 * sin(0.04 * (x + y));
    return cloud_of(self, number) * colour * (SKY + (self->kind == FRINGED ? 0.1 : 1) * detail);
}

static double counts_at(const burst *self, int number, int row, int col, double noise)
{
    const double light = light_at(self, number, row, col);
    const double dust =
        1 - 0.2 * exp(-(pow(row - 70, 2) + pow(col - 100, 2)) / (8 * self->step * self->step));
    const double gain =
        self->kind < FLAWED ? 1 : dust * mottle_at(row, col) * (col == 60 ? 1.1 : 1);
    if (self->kind == FRINGED)
        return BIAS + noise + light * (1 + 0.02 * sin(0.6 * row + 0.5 * col));
    switch (pixel_kind_at(self, row, col)) {
    case HOT:
        return BIAS + noise + light + 9000;
    case CONSTANT:
        return 4000;
    case DEAD:
    case BLIND:
        return BIAS + noise;
    default:
        return BIAS + noise + light * gain;
    }
}

static lk_calibration *calibration_of(const burst *self)
{
    const lk_shape shape = self->set.format.shape;
    lk_calibration *maps = lk_calibration_new(shape);
    if (!maps)
        abort();
    for (int i = 0; i < (int)area_of(shape); i++) {
        const int row = i / shape.cols, col = i % shape.cols;
        maps->dark[i] = BIAS;
        maps->gain[i] =
            pixel_kind_at(self, row, col) == MASKED ? NAN : (float)(1 / mottle_at(row, col));
    }
    return maps;
}

static size_t frame_bytes(const burst *self)
{
    return self->set.pitch_bytes * self->set.format.shape.rows;
}

static burst burst_of(sensor_kind kind, lk_format format, int step, int count)
{
    const int cols = format.shape.cols + ROW_PADDING;
    burst self = {kind, step,
                  .set = {format, cols * lk_pixel_bytes(format.type), count,
                          .reference = LK_MIN(REFERENCE, count - 1)}};
    uint64_t state = count;
    self.set.shifts = self.shifts = calloc_or_abort(count, sizeof *self.shifts);
    self.set.calibration = self.calibration = kind == CALIBRATED ? calibration_of(&self) : NULL;
    self.frames = calloc_or_abort(count, frame_bytes(&self));
    const double motion =
        kind == STILL ? 0.1 : fmin(2.5, LK_MIN(format.shape.rows, format.shape.cols) / 10.0);
    for (int k = 0; k < count; k++) {
        const lk_shift shift = {motion * random_normal(&state), motion * random_normal(&state)};
        self.shifts[k] =
            kind == STILL ? shift : (lk_shift){step * round(shift.rows), step * round(shift.cols)};
        for (int row = 0; row < format.shape.rows; row++)
            for (int col = 0; col < format.shape.cols; col++)
                lk_pixel_put(self.frames + k * frame_bytes(&self), (size_t)row * cols + col,
                             format.type,
                             counts_at(&self, k, row, col, NOISE * random_normal(&state)));
    }
    return self;
}

static bool learn(lk_sensor_correction *correction, const burst *self, const void *const *pixels,
                  lk_error *error)
{
    bool ok = lk_sensor_correction_begin(correction, &self->set, error);
    for (int k; ok && (k = lk_sensor_correction_wanted(correction)) >= 0;)
        ok = lk_sensor_correction_learn(
            correction, self->kind == LOSES_FRAMES && k % 5 == 1 ? NULL : pixels[k], error);
    return ok;
}

static bool correct_reference(lk_backend *backend, lk_sensor_correction *correction,
                              const burst *self, const result *found, lk_error *error)
{
    const lk_shape shape = self->set.format.shape;
    guarded_plane raw, frame = {0};
    for (int i = 0; i < (int)area_of(shape); i++)
        found->applied[i] =
            (float)counts_at(self, self->set.reference, i / shape.cols, i % shape.cols, 0);
    const bool ok = guarded_open(&raw, backend, shape, found->applied, error) &&
                    guarded_open(&frame, backend, shape, found->applied, error) &&
                    lk_sensor_correction_apply(correction, raw.plane, frame.plane, error) &&
                    guarded_read(&frame, found->applied, error) &&
                    lk_sensor_correction_restore(correction, frame.plane, error) &&
                    guarded_read(&frame, found->restored, error);
    guarded_close(&raw);
    guarded_close(&frame);
    return ok;
}

/* It learns `runs` times with one correction. The caller frees `found`, whatever this returns. */
static bool run(lk_backend *backend, const burst *self, int runs, result *found, lk_error *error)
{
    const int count = self->set.count;
    const size_t pixels = area_of(self->set.format.shape), bytes = count * frame_bytes(self);
    float *planes = calloc_or_abort(4 * pixels, sizeof *planes);
    *found = (result){planes, planes + pixels, planes + 2 * pixels, planes + 3 * pixels,
                      calloc_or_abort(count, sizeof *found->brightness)};
    const void **addresses = (const void **)calloc_or_abort(count, sizeof *addresses);
    char *frames = backend->ops->alloc(backend, bytes, error);
    lk_sensor_correction *correction =
        frames ? lk_sensor_correction_new(backend, self->set.format.shape, self->step > 1, error)
               : NULL;
    bool ok = correction && backend->ops->copy(backend, frames, self->frames, bytes, error);
    for (int k = 0; ok && k < count; k++)
        addresses[k] = frames + k * frame_bytes(self);
    for (int i = 0; ok && i < runs; i++)
        ok = learn(correction, self, addresses, error);
    ok = ok &&
         lk_sensor_correction_measure(correction, addresses, self->shifts, count, found->brightness,
                                      error) &&
         backend->ops->copy(backend, found->scale, lk_sensor_correction_maps(correction).scale,
                            pixels * sizeof(float), error) &&
         backend->ops->copy(backend, found->offset, lk_sensor_correction_maps(correction).offset,
                            pixels * sizeof(float), error) &&
         correct_reference(backend, correction, self, found, error);
    lk_sensor_correction_free(correction);
    backend->ops->free(backend, frames);
    free((void *)addresses);
    return ok;
}

static void free_result(const result *self)
{
    free(self->scale);
    free(self->brightness);
}

static double bias_of(const burst *self)
{
    return self->kind == CALIBRATED ? 0 : BIAS;
}

/* A blind area takes in the dimmer pixels beside it, as its half-shadow. */
static bool is_near_blind(const burst *self, int row, int col)
{
    const int reach = SHADOW * self->step;
    for (int y = row - reach; y <= row + reach; y++)
        for (int x = col - reach; x <= col + reach; x++)
            if (pixel_kind_at(self, y, x) == BLIND)
                return true;
    return false;
}

static bool check_pixel(const burst *self, const result *found, int row, int col, lk_error *error)
{
    const size_t i = (size_t)row * self->set.format.shape.cols + col;
    const pixel_kind kind = pixel_kind_at(self, row, col);
    const double light = light_at(self, self->set.reference, row, col);
    double read = counts_at(self, self->set.reference, row, col, 0);
    if (self->calibration)
        read = (read - BIAS) / mottle_at(row, col);
    if (kind == GOOD && isnan(found->scale[i]) && is_near_blind(self, row, col))
        return true;
    if (isnan(found->scale[i]) != (kind != GOOD))
        return lk_fail(error, "pixel %d, %d of kind %d has the scale %g", row, col, kind,
                       found->scale[i]);
    if (self->kind < FLAWED && (found->scale[i] != 1 || found->offset[i] != 0))
        return lk_fail(error, "flawless pixel %d, %d gets %g and %g", row, col, found->scale[i],
                       found->offset[i]);
    const bool is_right =
        kind == MASKED ? isnan(found->restored[i])
        : kind == CONSTANT || kind == BLIND
            ? isnan(found->applied[i]) && fabs(found->restored[i] - read) < 3 * NOISE
            : kind == GOOD || fabs(found->applied[i] - bias_of(self) - light) < 0.03 * light;
    return is_right || lk_fail(error, "pixel %d, %d of kind %d becomes %g, and then %g", row, col,
                               kind, found->applied[i], found->restored[i]);
}

/* The maps must leave little of the pattern, whether they or the kernel apply the correction. */
static bool check_pattern(const burst *self, const result *found, double *max_error,
                          lk_error *error)
{
    const lk_shape shape = self->set.format.shape;
    const int border = BORDER * self->step;
    double before = 0, after = 0;
    for (int row = border; row < shape.rows - border; row++) {
        for (int col = border; col < shape.cols - border; col++) {
            const size_t i = (size_t)row * shape.cols + col;
            const double light = light_at(self, self->set.reference, row, col);
            const double raw = counts_at(self, self->set.reference, row, col, 0);
            if (isnan(found->scale[i]))
                continue;
            const double apart =
                fabs(raw * found->scale[i] + found->offset[i] - found->applied[i]) / light;
            *max_error = fmax(*max_error, apart);
            if (!(apart < 1e-5))
                return lk_fail(error, "pixel %d, %d is not corrected as its maps say", row, col);
            before += pow(raw - BIAS - light, 2);
            after += pow(found->applied[i] - bias_of(self) - light, 2);
        }
    }
    return self->kind < FLAWED || sqrt(after / before) < 0.1 * self->step ||
           lk_fail(error, "%.2f of the pattern is left", sqrt(after / before));
}

/* Brightness must bring the reference's mean level, and its contrast, to each frame's. */
static bool check_brightness(const burst *self, const result *found, lk_error *error)
{
    for (int k = 0; k < self->set.count; k++) {
        for (int colour = 0; colour < self->step * self->step; colour++) {
            const lk_brightness got = found->brightness[k][colour];
            const double gain = cloud_of(self, k) / cloud_of(self, self->set.reference);
            const double light =
                SKY * cloud_of(self, self->set.reference) * (1 - 0.2 * (colour % 2 + (colour > 1)));
            const double level = got.gain * (light + bias_of(self)) + got.offset - bias_of(self);
            if (!(fabs(got.gain / gain - 1) < 0.02 && fabs(level / (gain * light) - 1) < 0.004))
                return lk_fail(
                    error, "frame %d has the gain %g and offset %g in colour %d, not the gain %g",
                    k, got.gain, got.offset, colour, gain);
        }
    }
    return true;
}

static bool check_flaws(lk_backend *backend, const void *context, double *max_error,
                        lk_error *error)
{
    const burst *self = context;
    const lk_shape shape = self->set.format.shape;
    result found;
    bool ok = run(backend, self, 1, &found, error);
    for (int i = 0; ok && i < (int)area_of(shape); i++)
        ok = check_pixel(self, &found, i / shape.cols, i % shape.cols, error);
    ok = ok && check_pattern(self, &found, max_error, error) &&
         check_brightness(self, &found, error);
    free_result(&found);
    return ok;
}

/* A second run, on an equivalent back end with another number of threads, gives the same bits. */
static bool check_reproducible(lk_backend *backend, const void *context, double *max_error,
                               lk_error *error)
{
    (void)max_error;
    const burst *self = context;
    const lk_shape all_planes = {4 * self->set.format.shape.rows, self->set.format.shape.cols};
    lk_backend *equivalent = open_equivalent_backend(backend, error);
    result first = {0}, second = {0};
    const bool ok = equivalent && run(backend, self, 1, &first, error) &&
                    run(equivalent, self, 2, &second, error) &&
                    ((same_bits(first.scale, second.scale, all_planes) &&
                      memcmp((const char *)first.brightness, (const char *)second.brightness,
                             self->set.count * sizeof *first.brightness) == 0) ||
                     lk_fail(error, "a second run differs"));
    free_result(&first);
    free_result(&second);
    lk_backend_close(equivalent);
    return ok;
}

static void run_burst(case_function *check, sensor_kind kind, lk_format format, int step, int count)
{
    const burst self = burst_of(kind, format, step, count);
    backends_run_case("sensor", check, &self, "%s, %d of %d x %d %s%s", kind_names[kind], count,
                      format.shape.rows, format.shape.cols, lk_pixel_type_names[format.type],
                      step > 1 ? ", Bayer" : "");
    lk_calibration_unref(self.calibration);
    free(self.shifts);
    free(self.frames);
}

void sensor_suite(bool quick)
{
    static const lk_shape small[] = {{2, 2}, {3, 5}, {9, 7}, {2, 1031}, {521, 4}};
    const lk_format typical = {{131, 157}, LK_UINT16};
    for (int i = 0; i < LK_LENGTH(small); i++)
        for (int step = 1; step <= 2; step++)
            run_burst(check_reproducible, FLAWLESS, (lk_format){small[i], LK_INT32}, step, 6);
    run_burst(check_flaws, FLAWLESS, typical, 1, 1);
    run_burst(check_flaws, CALIBRATED, (lk_format){typical.shape, LK_FLOAT32}, 1, 20);
    if (quick)
        return;
    run_burst(check_flaws, FLAWLESS, typical, 1, 20);
    run_burst(check_flaws, STILL, typical, 1, 20);
    run_burst(check_flaws, FLAWED, (lk_format){{131, 555}, LK_UINT16}, 1, 40);
    run_burst(check_flaws, FLAWED, (lk_format){{201, 233}, LK_UINT16}, 2, 20);
    run_burst(check_flaws, FRINGED, typical, 1, 20);
    run_burst(check_flaws, LOSES_FRAMES, typical, 1, 30);
    run_burst(check_flaws, FLAWLESS, (lk_format){{24, 24}, LK_UINT16}, 1, LK_MAX_FRAMES / 4);
    run_burst(check_reproducible, FLAWED, typical, 1, 12);
}
