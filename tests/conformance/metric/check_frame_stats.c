#include "tests/conformance/metric/check_frame_stats.h"

#include <float.h>
#include <stdlib.h>

#include "kernels/screen/frame_stats.h"
#include "tests/conformance/alloc.h"
#include "tests/conformance/metric/reference.h"

/*
 * Each frame's statistics have an unused slot on either side. POISON is not NaN, as a cell may be.
 */
enum { SLOTS = 2 * BURST_FRAMES + 1, POISON = 0x5a };

static const double CELL_TOLERANCE = 1e-5;
/* It is relative to a seam's variance before rounding down. */
static const double SEAM_TOLERANCE = 0.02;

typedef struct reference {
    int rows, runs, down, across;
    double lowest, highest;
    double *levels; /* There are `rows` x `runs` of them. */
} reference;

/* The quotient is of floats, which is how a level is defined. */
static double level_of(double *values, int count)
{
    reference_sort(values, count);
    if (count < 5 || values[0] <= -1e15 || values[count - 1] >= 1e15)
        return NAN;
    double sum = 0;
    for (int i = 1; i < count - 1; i++)
        sum += values[i];
    return (float)sum / (float)(count - 2);
}

static reference reference_of(lk_view frame)
{
    reference self = {.rows = frame.rows,
                      .runs = (frame.cols + 7) / 8,
                      .down = LK_MIN(frame.rows / 8, 32),
                      .across = LK_MIN(frame.cols / 8, 32),
                      .lowest = INFINITY,
                      .highest = -INFINITY};
    self.levels = calloc_or_abort((size_t)self.rows * self.runs, sizeof *self.levels);
    for (int i = 0; i < self.rows * self.runs; i++) {
        const int first = i % self.runs * 8;
        double values[8];
        int count = 0;
        for (int x = first; x < LK_MIN(first + 8, frame.cols); x++) {
            const double value = lk_pixel(lk_view_row(frame, i / self.runs), x, frame.type);
            if (isfinite(value)) {
                values[count++] = value;
                self.lowest = fmin(self.lowest, value);
                self.highest = fmax(self.highest, value);
            }
        }
        self.levels[i] = level_of(values, count);
    }
    return self;
}

typedef struct cell {
    double mean, peak, magnitude;
} cell;

static cell cell_at(const reference *self, int row, int col)
{
    cell out = {NAN, -INFINITY, 0};
    if (row >= self->down || col >= self->across)
        return out;
    const int top = row * self->rows / self->down, bottom = (row + 1) * self->rows / self->down;
    const int left = col * self->runs / self->across, right = (col + 1) * self->runs / self->across;
    double sum = 0, count = 0;
    for (int y = top; y < bottom; y++) {
        for (int x = left; x < right; x++) {
            const double level = self->levels[y * self->runs + x];
            if (isnan(level))
                continue;
            sum += level;
            count++;
            out.peak = fmax(out.peak, level);
            out.magnitude = fmax(out.magnitude, fabs(level));
        }
    }
    out.mean = count > 0 ? sum / count : NAN;
    return out;
}

static bool check_cells(const reference *self, const lk_frame_stats *stats, double *max_error,
                        lk_error *error)
{
    for (int y = 0; y < LK_GRID; y++) {
        double peak = -INFINITY;
        for (int x = 0; x < LK_GRID; x++) {
            const cell expected = cell_at(self, y, x);
            const double got = stats->cells[y][x];
            const double off = fabs(got - expected.mean) / fmax(expected.magnitude, DBL_MIN);
            if (!isnan(got) != !isnan(expected.mean) || off > CELL_TOLERANCE)
                return lk_fail(error, "cell %d, %d is %.9g, not %.9g", y, x, got, expected.mean);
            *max_error = fmax(*max_error, off);
            peak = fmax(peak, expected.peak);
        }
        if (stats->peaks[y] != peak && !(fabs(stats->peaks[y] / peak - 1) < 2 * FLT_EPSILON))
            return lk_fail(error, "peak %d is %.9g, not %.9g", y, stats->peaks[y], peak);
    }
    return true;
}

/*
 * Returns the variance of the step across `radius` rows on each side, or 0 if it is unknown. Sets
 * `rounding` to what floats may add to it.
 */
static double seam_variance(const reference *self, int row, int radius, double *rounding)
{
    *rounding = 0;
    if (row < radius || row + radius > self->rows)
        return 0;
    double sum = 0, squares = 0, count = 0;
    for (int x = 0; x < self->runs; x++) {
        double step = 0;
        for (int i = 0; i < radius; i++) {
            const double difference = self->levels[(row + i) * self->runs + x] -
                                      self->levels[(row - 1 - i) * self->runs + x];
            step += difference * (radius - i) / (radius * (radius + 1) / 2.0);
            *rounding = fmax(*rounding, 1e-12 * difference * difference + FLT_MIN);
        }
        if (!isnan(step)) {
            sum += step;
            squares += step * step;
            count++;
        }
    }
    if (count < 4 || 2 * count < self->runs)
        return 0;
    return squares / count - 0.9999 * pow(sum / count, 2);
}

static bool check_seam(const reference *self, int row, int radius, int strength, lk_error *error)
{
    double rounding;
    const double expected = seam_variance(self, row, radius, &rounding);
    const double slack = SEAM_TOLERANCE * expected + rounding;
    const double lower = lk_seam_variance(strength), upper = lk_seam_variance(strength + 1);
    return (lower <= expected + slack && upper >= expected - slack) ||
           lk_fail(error, "seam %d, over %d rows, has a variance of %.3g, not %.3g", row, radius,
                   lower, expected);
}

static bool check_frame(lk_view frame, const lk_frame_stats *stats, double *max_error,
                        lk_error *error)
{
    const reference self = reference_of(frame);
    bool ok = (stats->lowest == self.lowest && stats->highest == self.highest) ||
              lk_fail(error, "its range is %g to %g, not %g to %g", stats->lowest, stats->highest,
                      self.lowest, self.highest);
    ok = ok && check_cells(&self, stats, max_error, error);
    const lk_seam *seams = lk_frame_stats_seams(stats);
    for (int y = 0; ok && y < lk_frame_stats_seam_count(frame.rows); y++)
        ok = check_seam(&self, y, 1, seams[y].fine, error) &&
             check_seam(&self, y, 4, seams[y].coarse, error);
    free(self.levels);
    return ok;
}

static lk_frame_run frames_of(const test_burst *burst)
{
    return (lk_frame_run){lk_view_of(burst->pixels, burst->format), lk_format_bytes(burst->format),
                          BURST_FRAMES};
}

/* All frames are queued at once, to catch one that overwrites the frame before it. */
static bool measure_all(lk_backend *backend, const lk_plan *plan, const test_burst *burst,
                        char *slots, lk_error *error)
{
    const size_t bytes = plan->feature_bytes * SLOTS;
    memset(slots, POISON, bytes);
    char *device = backend->ops->alloc(backend, bytes, error);
    bool ok = device && backend->ops->copy(backend, device, slots, bytes, error);
    for (int i = 0; ok && i < BURST_FRAMES; i++) {
        const lk_measure_step step = {.plan = plan,
                                      .features = device + (2 * i + 1) * plan->feature_bytes};
        ok = backend->ops->measure(backend, lk_frame_run_part(frames_of(burst), i, 1), &step, 1,
                                   error);
    }
    ok = ok && backend->ops->copy(backend, slots, device, bytes, error);
    backend->ops->free(backend, device);
    return ok;
}

/* Measuring the frames as one run must give the same bytes as `slots` has. */
static bool check_run(lk_backend *backend, const lk_plan *plan, const test_burst *burst,
                      const char *slots, lk_error *error)
{
    const size_t bytes = plan->feature_bytes;
    char *host = malloc(bytes * BURST_FRAMES);
    const lk_measure_step step = {
        .plan = plan, .features = backend->ops->alloc(backend, bytes * BURST_FRAMES, error)};
    bool ok = host && step.features &&
              backend->ops->measure(backend, frames_of(burst), &step, 1, error) &&
              backend->ops->copy(backend, host, step.features, bytes * BURST_FRAMES, error);
    for (int i = 0; ok && i < BURST_FRAMES; i++)
        ok = memcmp(host + i * bytes, slots + (2 * i + 1) * bytes, bytes) == 0 ||
             lk_fail(error, "frame %d has other statistics in a run", i);
    backend->ops->free(backend, step.features);
    free(host);
    return ok;
}

bool check_frame_stats(lk_backend *backend, const lk_plan *plan, const test_burst *burst,
                       double *max_error, lk_error *error)
{
    const size_t bytes = plan->feature_bytes;
    char *slots = malloc(bytes * SLOTS);
    bool ok = slots && measure_all(backend, plan, burst, slots, error);
    for (int i = 0; ok && i < SLOTS; i++) {
        const char *slot = slots + i * bytes;
        if (i % 2 == 0)
            ok = (slot[0] == POISON && memcmp(slot, slot + 1, bytes - 1) == 0) ||
                 lk_fail(error, "it wrote outside a frame's statistics");
        else
            ok = check_frame(lk_frame_run_at(frames_of(burst), i / 2), (const lk_frame_stats *)slot,
                             max_error, error) ||
                 lk_fail_prefix(error, "frame %d", i / 2);
    }
    ok = ok && check_run(backend, plan, burst, slots, error);
    free(slots);
    return ok;
}
