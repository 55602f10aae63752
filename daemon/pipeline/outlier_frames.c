#include "daemon/pipeline/outlier_frames.h"

#include <stdlib.h>

#include "daemon/pipeline/screening/rules.h"
#include "daemon/pipeline/statistics.h"
#include "kernels/cpu/median.h"

enum { PAIR_PX = 8 }; /* longer than most tracks, and even, to stay on one Bayer colour */

static const struct {
    /* An outlier is this many times as far from the median frame as a typical frame is. */
    double max_distance_ratio;
    double max_leak_ratio; /* the same for its worst cells, which vary less from frame to frame */
    /*
     * A frame is also an outlier if its level is off by this factor, beyond what noise explains.
     * The light on flats may change, as at dawn.
     */
    double max_dark_level_ratio, max_flat_level_ratio;
    /* A distance under this fraction of the level is only rounding, or a slow drift. */
    double min_distance_fraction;
    double rounding_noise; /* in counts: the mean error of rounding to a whole number */
    /* A leak must reach this share of the cells, so that no one cell decides. */
    double min_leak_share;
    /* A leak under this share of one pixel's typical distance does not harm a master dark. */
    double min_leak_to_noise;
    /* A flat is saturated if this share of it is. Hot pixels are fewer. */
    double max_saturated_share;
    /*
     * Flats clip at their highest value if that is at least `min_clip_level`, this share of the
     * samples has it, and as many lie within that share below it. Noise has no such edge.
     */
    double min_clip_level, min_clipped_share;
} limits = {
    .max_distance_ratio = 5,
    .max_leak_ratio = 3,
    .max_dark_level_ratio = 2,
    .max_flat_level_ratio = 4,
    .min_distance_fraction = 0.02,
    .rounding_noise = 0.25,
    .min_leak_share = 0.015,
    .min_leak_to_noise = 0.5,
    .max_saturated_share = 0.05,
    .min_clip_level = 1000,
    .min_clipped_share = 0.01,
};

/* Takes the lower of each two pixels some way apart, so that hot pixels and cosmic rays vanish. */
static float measure_cell(const float *pixels, lk_shape shape, int cell, float *highest)
{
    const int y = cell / LK_PROFILE_GRID, x = cell % LK_PROFILE_GRID;
    const int left = x * shape.cols / LK_PROFILE_GRID,
              right = (x + 1) * shape.cols / LK_PROFILE_GRID;
    const int apart = right + PAIR_PX <= shape.cols ? PAIR_PX : left >= PAIR_PX ? -PAIR_PX : 0;
    double total = 0;
    int count = 0;
    float high = *highest;
    for (int row = y * shape.rows / LK_PROFILE_GRID; row < (y + 1) * shape.rows / LK_PROFILE_GRID;
         row++) {
        const float *line = pixels + (size_t)row * shape.cols;
        float sum = 0;
#pragma omp simd reduction(+ : sum, count) reduction(max : high)
        for (int col = left; col < right; col++) {
            const float lower = LK_MIN(line[col], line[col + apart]);
            sum += lk_is_finite(lower) ? lower : 0;
            count += lk_is_finite(lower);
            high = line[col] > high && lk_is_finite(line[col]) ? line[col] : high;
        }
        total += sum;
    }
    *highest = high;
    return (float)(total / count);
}

void lk_frame_profile_measure(lk_frame_profile *self, const float *pixels, lk_shape shape)
{
    static const double golden_ratio = 0.6180339887498949; /* its multiples spread evenly */
    *self = (lk_frame_profile){.is_whole = true, .scale = 1};
    for (int i = 0; i < LK_PROFILE_SAMPLES; i++) {
        const float value = pixels[(size_t)(i * shape.rows / LK_PROFILE_SAMPLES) * shape.cols +
                                   (size_t)(fmod(i * golden_ratio, 1) * shape.cols)];
        self->samples[i] = isfinite(value) ? value : NAN;
        self->is_whole &= !(value > floorf(value));
    }
    double sum = 0, count = 0;
    for (int i = 0; i < LK_PROFILE_CELLS; i++) {
        const float mean = self->cells[i] = measure_cell(pixels, shape, i, &self->highest);
        sum += isnan(mean) ? 0 : mean;
        count += !isnan(mean);
    }
    self->level = sum / count;
}

double lk_frame_profile_distance(const lk_frame_profile *a, const lk_frame_profile *b, double scale)
{
    double sum = 0;
    for (int i = 0; i < LK_PROFILE_SAMPLES; i++)
        sum += fmax(fabs(a->samples[i] - scale * b->samples[i]), 0); /* NaN counts as 0. */
    return sum / LK_PROFILE_SAMPLES;
}

static double share_from(const lk_frame_profile *frame, double level)
{
    int count = 0;
    for (int i = 0; i < LK_PROFILE_SAMPLES; i++)
        count += frame->samples[i] >= level;
    return (double)count / LK_PROFILE_SAMPLES;
}

double lk_find_saturation(lk_frame_profile *const *frames, int count, lk_kind kind, double known)
{
    float highest = 0;
    for (int i = 0; i < count; i++)
        highest = fmaxf(highest, frames[i]->highest);
    bool clips = lk_is_full_scale(highest);
    for (int i = 0; kind == LK_FLAT && highest >= limits.min_clip_level && i < count; i++) {
        const double at = share_from(frames[i], highest);
        const double near = share_from(frames[i], highest * (1 - limits.min_clipped_share)) - at;
        clips |= fmin(at, near) >= limits.min_clipped_share;
    }
    return clips ? fmin(known, highest) : known;
}

/* The frames that are compared with each other. */
typedef struct comparison {
    lk_frame_profile **frames;
    int count;
    lk_kind kind;
    double min_noise;
    float *scratch, *distances; /* Each holds one value for each frame. */
    lk_frame_profile median;    /* of the frames, each at its `scale` */
} comparison;

/* Returns the median of the `values` that are not NaN. It overwrites `values`. */
static float median_of(float *values, int count)
{
    float lowest = 0;
    for (int i = 0; i < count; i++)
        lowest = fminf(lowest, values[i]);
    for (int i = 0; i < count; i++)
        values[i] -= lowest;
    return lk_median_magnitude(values, count) + lowest;
}

/* The light on a flat may vary, so its frames are compared at one level. */
static void find_median_frame(comparison *self)
{
    lk_frame_profile *const *frames = self->frames, *median = &self->median;
    for (int j = 0; j < self->count; j++)
        self->scratch[j] = (float)frames[j]->level;
    median->level = median_of(self->scratch, self->count);
    for (int j = 0; self->kind == LK_FLAT && j < self->count; j++)
        if (frames[j]->level > 0 && median->level > 0)
            frames[j]->scale = frames[j]->level / median->level;

    for (int i = 0; i < LK_PROFILE_SAMPLES; i++) {
        for (int j = 0; j < self->count; j++)
            self->scratch[j] = (float)(frames[j]->samples[i] / frames[j]->scale);
        median->samples[i] = median_of(self->scratch, self->count);
    }
    for (int i = 0; i < LK_PROFILE_CELLS; i++) {
        for (int j = 0; j < self->count; j++)
            self->scratch[j] = (float)(frames[j]->cells[i] / frames[j]->scale);
        median->cells[i] = median_of(self->scratch, self->count);
    }
}

static bool levels_differ(const comparison *self, double a, double b, double noise)
{
    const double ratio =
        self->kind == LK_FLAT ? limits.max_flat_level_ratio : limits.max_dark_level_ratio;
    return fmax(a, b) > ratio * fmin(a, b) && fabs(a - b) > limits.max_distance_ratio * noise;
}

/* Of two frames neither can be called the outlier, so this fails if their levels differ. */
static bool check_pair(const comparison *self, lk_error *error)
{
    const lk_frame_profile *one = self->frames[0], *other = self->frames[1];
    float differences[LK_PROFILE_SAMPLES];
    for (int i = 0; i < LK_PROFILE_SAMPLES; i++)
        differences[i] = other->samples[i] - one->samples[i] - (float)(other->level - one->level);
    const double noise =
        fmax(lk_median_magnitude(differences, LK_PROFILE_SAMPLES), self->min_noise);
    return !levels_differ(self, one->level, other->level, noise) ||
           lk_fail(error, "its two frames are at %.4g and %.4g; remove the wrong one", one->level,
                   other->level);
}

static double typical_distance(comparison *self)
{
    memcpy(self->scratch, self->distances, self->count * sizeof *self->scratch);
    return median_of(self->scratch, self->count);
}

/* Marks the frames whose pixels or level are far off. Returns a pixel's typical distance. */
static double mark_by_pixels(comparison *self)
{
    for (int j = 0; j < self->count; j++)
        self->distances[j] = (float)lk_frame_profile_distance(&self->median, self->frames[j],
                                                              1 / self->frames[j]->scale);
    const double level = self->median.level,
                 typical = fmax(typical_distance(self), self->min_noise);
    const double limit =
        fmax(limits.max_distance_ratio * typical, limits.min_distance_fraction * fabs(level));
    for (int j = 0; j < self->count; j++)
        if (self->distances[j] > limit ||
            levels_differ(self, self->frames[j]->level, level, typical))
            self->frames[j]->use = LK_FRAME_UNLIKE;
    return typical;
}

/* Returns how far the frame's worst cells are from the median's, and sets a dark's `offset`. */
static double measure_leak(const comparison *self, lk_frame_profile *frame)
{
    float differences[LK_PROFILE_CELLS];
    double distances[LK_PROFILE_CELLS];
    for (int i = 0; i < LK_PROFILE_CELLS; i++) {
        differences[i] = (float)(frame->cells[i] / frame->scale) - self->median.cells[i];
        /* A flat's bias does not follow the light, which shows in cells far from the mean level. */
        const double slack =
            fabs((1 / frame->scale - 1) * (self->median.cells[i] - self->median.level));
        distances[i] = fmax(fabsf(differences[i]) - slack, 0);
    }
    if (self->kind == LK_DARK)
        frame->offset = median_of(differences, LK_PROFILE_CELLS);
    return lk_quantile_of_doubles(distances, LK_PROFILE_CELLS, 1 - limits.min_leak_share);
}

static int count_unlike(const comparison *self)
{
    int count = 0;
    for (int j = 0; j < self->count; j++)
        count += self->frames[j]->use == LK_FRAME_UNLIKE;
    return count;
}

/* Marks the frames with a faint leak or shadow, unless that would leave no majority. */
static void mark_by_cells(comparison *self, double pixel_distance)
{
    for (int j = 0; j < self->count; j++)
        self->distances[j] = (float)measure_leak(self, self->frames[j]);
    const double harmless = self->kind == LK_DARK
                                ? limits.min_leak_to_noise * pixel_distance
                                : limits.min_distance_fraction * fabs(self->median.level);
    const double limit = fmax(limits.max_leak_ratio * typical_distance(self), harmless);
    int unlike = 0;
    for (int j = 0; j < self->count; j++)
        unlike += self->frames[j]->use == LK_FRAME_UNLIKE || self->distances[j] > limit;
    for (int j = 0; self->count > 2 && 2 * unlike < self->count && j < self->count; j++)
        if (self->distances[j] > limit)
            self->frames[j]->use = LK_FRAME_UNLIKE;
}

static bool compare(comparison *self, lk_error *error)
{
    find_median_frame(self);
    mark_by_cells(self, self->count > 2 ? mark_by_pixels(self) : 0);
    const int unlike = count_unlike(self);
    if (2 * unlike >= self->count)
        return lk_fail(error, "%d of its %d frames are unlike the rest; remove the wrong ones",
                       unlike, self->count);
    return self->count != 2 || check_pair(self, error);
}

/* Moves the frames that are neither empty nor saturated to the front, and returns their count. */
static int keep_exposed(lk_frame_profile **frames, int count, double saturation, lk_kind kind)
{
    int kept = 0;
    for (int j = 0; j < count; j++) {
        lk_frame_profile *frame = frames[j];
        if (isnan(frame->level))
            frame->use = LK_FRAME_UNLIKE;
        else if (kind == LK_FLAT && share_from(frame, saturation) > limits.max_saturated_share)
            frame->use = LK_FRAME_SATURATED;
        if (frame->use == LK_FRAME_USED) {
            frames[j] = frames[kept];
            frames[kept++] = frame;
        }
    }
    return kept;
}

bool lk_find_outlier_frames(lk_frame_profile **frames, int count, lk_kind kind, double saturation,
                            lk_error *error)
{
    comparison self = {frames, keep_exposed(frames, count, saturation, kind), kind,
                       .min_noise = frames[0]->is_whole ? limits.rounding_noise : 0};
    if (self.count == 0 && frames[0]->use == LK_FRAME_SATURATED)
        return lk_fail(error, "its frames are saturated, at %.6g; use less light or exposure",
                       saturation);
    if (self.count == 0)
        return lk_fail(error, "none of its pixels has a value");
    if (!(self.scratch = calloc(2 * (size_t)self.count, sizeof *self.scratch)))
        return lk_fail_memory(error);
    self.distances = self.scratch + self.count;
    const bool ok = self.count == 1 || compare(&self, error);
    free(self.scratch);
    return ok;
}
