#include "daemon/pipeline/tracking/cosmic_rays.h"

#include <stdlib.h>

#include "daemon/pipeline/statistics.h"
#include "daemon/pipeline/tracking/calibrated_row.h"
#include "daemon/pipeline/tracking/self_calibration.h"
#include "kernels/cpu/backend.h"
#include "kernels/metric/clarity/layout.h"

enum {
    SURROUND = 3,      /* The pixels this far from a pixel give its background. */
    STAR_REACH = 16,   /* A star moves up to this many pixels from one frame to the next. */
    TEXTURE_REACH = 8, /* The pixels up to this far from a pixel give its usual spike. */
};

static const struct {
    /* The frame with the highest spike is searched if that is this many times the median. */
    double first_excess;
    double max_lucky_excess; /* So is any frame above this factor, which seeing seldom reaches. */
    /* If they have a hit, the burst is measured again anyway, and this factor is enough. */
    double further_excess;
    /* A neighbour is lit if it has this share of a pixel's height above the background. */
    float lit_share;
    int min_unlit; /* A hit leaves at least this many of a pixel's 8 neighbours unlit. */
    /* A hit's spike is this many times the usual one near it: 6 sigma of a normal texture. */
    float min_usual_spikes;
    /* A hot pixel has at least this share of its height in the other frame too. */
    float steady_share;
    /* A star stands this many interquartile ranges above the median of its neighbourhood. */
    float min_star_ranges;
    /* Speckles give a star's surround an interquartile range of this share of its height. */
    float min_halo_roughness;
    float max_star_light; /* A star without them has less light than this many times its height. */
    /* A hit of three pixels or more adds this many times its height to its neighbourhood. */
    float min_added_light;
    float light_error_ranges; /* Noise adds less than this many interquartile ranges to it. */
} limits = {
    .first_excess = 2,
    .max_lucky_excess = 5,
    .further_excess = 1.3,
    .lit_share = 0.03F,
    .min_unlit = 3,
    .min_usual_spikes = 9,
    .steady_share = 0.5F,
    .min_star_ranges = 7,
    .min_halo_roughness = 0.03F,
    .max_star_light = 20,
    .min_added_light = 1.5F,
    .light_error_ranges = 200,
};

/* A calibrated frame. */
typedef struct image {
    lk_shape shape;
    float *pixels;
} image;

typedef struct hit_search {
    lk_burst *burst;
    const lk_calibration *given;
    const lk_scores *scores;
    const int *indices; /* of the `count` frames that were measured */
    int count;
    float min_spike;  /* in calibrated counts */
    image own, other; /* the frame that is being searched, and one next to it in time */
} hit_search;

/* Returns NaN for a pixel that is missing or outside the frame. */
static float pixel_at(image self, int y, int x)
{
    const bool inside = y >= 0 && y < self.shape.rows && x >= 0 && x < self.shape.cols;
    return inside ? self.pixels[(size_t)y * self.shape.cols + x] : NAN;
}

/* Returns a quantile of the pixels that are `SURROUND` away, or NaN if none is present. */
static float surround_at(image self, int row, int col, float share)
{
    float values[8 * SURROUND];
    int count = 0;
    for (int dy = -SURROUND; dy <= SURROUND; dy++)
        for (int dx = -SURROUND; dx <= SURROUND; dx += abs(dy) == SURROUND ? 1 : 2 * SURROUND) {
            values[count] = pixel_at(self, row + dy, col + dx);
            count += lk_is_finite(values[count]);
        }
    return count > 0 ? lk_quantile(values, count, share) : NAN;
}

/* Returns the higher of a pixel's second differences along its row and down its column. */
static float spike_at(image self, int row, int col)
{
    return 2 * pixel_at(self, row, col) -
           fminf(pixel_at(self, row, col - 1) + pixel_at(self, row, col + 1),
                 pixel_at(self, row - 1, col) + pixel_at(self, row + 1, col));
}

/* Returns whether the scene around a pixel is as sharp as it, as all over a lucky frame. */
static bool is_texture(image self, int row, int col)
{
    float sizes[(2 * TEXTURE_REACH + 1) * (2 * TEXTURE_REACH + 1)];
    int count = 0;
    for (int y = row - TEXTURE_REACH; y <= row + TEXTURE_REACH; y++)
        for (int x = col - TEXTURE_REACH; x <= col + TEXTURE_REACH; x++) {
            sizes[count] = fabsf(spike_at(self, y, x));
            count += lk_is_finite(sizes[count]);
        }
    return count > 0 &&
           spike_at(self, row, col) < limits.min_usual_spikes * lk_quantile(sizes, count, 0.5F);
}

/* Returns the mean of 3 x 3 pixels without the highest, which may be hot. */
static float trimmed_mean_at(image self, int row, int col)
{
    float sum = 0, highest = -INFINITY;
    for (int i = 0; i < 9; i++) {
        const float value = pixel_at(self, row + i / 3 - 1, col + i % 3 - 1);
        sum += value;
        highest = LK_MAX(value, highest);
    }
    return (sum - highest) / 8;
}

/* The pixels within `STAR_REACH` of one. The first three members describe their trimmed means. */
typedef struct neighbourhood {
    float median, range, highest; /* `range` is the interquartile range */
    double sum, count;            /* of the pixels that are present */
} neighbourhood;

static neighbourhood neighbourhood_of(image self, int row, int col)
{
    enum { STEP = 4, SAMPLES = 2 * STAR_REACH / STEP + 1 };
    float sample[SAMPLES * SAMPLES];
    int sampled = 0;
    neighbourhood found = {.highest = -INFINITY};
    for (int dy = -STAR_REACH; dy <= STAR_REACH; dy++)
        for (int dx = -STAR_REACH; dx <= STAR_REACH; dx++) {
            const float value = pixel_at(self, row + dy, col + dx);
            const float level = trimmed_mean_at(self, row + dy, col + dx);
            found.sum += lk_is_finite(value) ? value : 0;
            found.count += lk_is_finite(value);
            found.highest = LK_MAX(level, found.highest);
            if (dy % STEP == 0 && dx % STEP == 0 && lk_is_finite(level))
                sample[sampled++] = level;
        }
    if (sampled > 0) {
        found.median = lk_quantile(sample, sampled, 0.5F);
        found.range = lk_quantile(sample, sampled, 0.75F) - lk_quantile(sample, sampled, 0.25F);
    }
    return found;
}

/*
 * Returns whether a pixel of this `height` may be the core of a star in a lucky frame. The other
 * frame then has that star nearby. And the pixel lies among speckles, or else the other frame has
 * as much light, whereas a hit adds light.
 */
static bool may_be_star(const hit_search *self, int row, int col, float height)
{
    const neighbourhood other = neighbourhood_of(self->other, row, col);
    if (other.highest - other.median <= limits.min_star_ranges * other.range)
        return false;
    const float roughness =
        surround_at(self->own, row, col, 0.75F) - surround_at(self->own, row, col, 0.25F);
    if (roughness > limits.min_halo_roughness * height)
        return true;
    if (other.sum - other.count * other.median > limits.max_star_light * height)
        return false;
    const neighbourhood own = neighbourhood_of(self->own, row, col);
    const double added = own.sum - own.count * other.sum / other.count;
    return added < limits.min_added_light * height + limits.light_error_ranges * other.range;
}

/* Masks a pixel that has a spike, and its lit neighbours, unless scene or sensor explain it. */
static bool mask_if_hit(const hit_search *self, int row, int col, lk_error *error)
{
    const float value = pixel_at(self->own, row, col);
    /* The background is the upper quartile, so that a speckle or a flare's corner is not high. */
    const float height = value - surround_at(self->own, row, col, 0.75F);
    const float lit = value - (1 - limits.lit_share) * height;
    int unlit = 0;
    for (int i = 0; i < 9; i++)
        unlit += pixel_at(self->own, row + i / 3 - 1, col + i % 3 - 1) < lit;
    if (!(2 * height > self->min_spike) || unlit < limits.min_unlit ||
        pixel_at(self->other, row, col) > value - (1 - limits.steady_share) * height ||
        is_texture(self->own, row, col) || may_be_star(self, row, col, height))
        return true;

    lk_burst *burst = self->burst;
    if (!burst->hit_mask &&
        !(burst->hit_mask = lk_self_calibration_new(self->given, self->own.shape, error)))
        return false;
    for (int y = row - 1; y <= row + 1; y++)
        for (int x = col - 1; x <= col + 1; x++)
            if (pixel_at(self->own, y, x) >= lit)
                burst->hit_mask->gain[(size_t)y * self->own.shape.cols + x] = NAN;
    return true;
}

static bool load(const hit_search *self, int index, image into, lk_error *error)
{
    if (!lk_burst_load_frame(self->burst, index, error))
        return false;
    LK_CALL_TYPED(lk_read_calibrated_row, lk_burst_scored_format(self->burst).type,
                  lk_burst_scored_pixels(self->burst, index), self->given, 0,
                  (int)lk_pixel_count(into.shape), into.pixels);
    return true;
}

/* Searches the frame whose index is `indices[position]`. */
static bool search_frame(const hit_search *self, int position, lk_error *error)
{
    const int *indices = self->indices;
    if (!load(self, indices[position], self->own, error) ||
        !load(self, indices[position > 0 ? position - 1 : 1], self->other, error))
        return false;
    const int cols = self->own.shape.cols;
    for (int y = 1; y < self->own.shape.rows - 1; y++)
        for (int x = 1; x < cols - 1; x++) {
            const float *at = &self->own.pixels[(size_t)y * cols + x];
            const float lowest_pair = LK_MIN(at[-1] + at[1], at[-cols] + at[cols]);
            if (2 * *at - lowest_pair > self->min_spike && !mask_if_hit(self, y, x, error))
                return false;
        }
    return true;
}

/* Searches the frames whose spike is at least `frame_spike`. */
static bool search_frames(const hit_search *self, double frame_spike, lk_error *error)
{
    for (int i = 0; i < self->count; i++)
        if (self->scores->alignments[self->indices[i]].spike >= frame_spike &&
            !search_frame(self, i, error))
            return false;
    return true;
}

bool lk_mask_cosmic_rays(lk_burst *burst, const lk_calibration *given, const lk_scores *scores,
                         lk_error *error)
{
    double spikes[LK_MAX_FRAMES];
    int indices[LK_MAX_FRAMES], count = 0;
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].verdict == LK_UNRANKED && scores->alignments[i].spike > 0) {
            spikes[i] = scores->alignments[i].spike;
            indices[count++] = i;
        }
    if (count < LK_CLARITY_MIN_FRAMES || burst->params.skips_self_calibration)
        return true;
    int sorted[LK_MAX_FRAMES];
    memcpy(sorted, indices, count * sizeof *indices);
    lk_sort_highest_first(sorted, count, spikes);
    const double median = spikes[sorted[(count - 1) / 2]], highest = spikes[sorted[0]];
    if (highest <= limits.first_excess * median)
        return true;

    const lk_shape shape = lk_burst_scored_format(burst).shape;
    float *pixels = malloc(2 * lk_pixel_count(shape) * sizeof *pixels);
    if (!pixels)
        return lk_fail_memory(error);
    hit_search self = {burst,
                       given,
                       scores,
                       indices,
                       count,
                       (float)(limits.first_excess * median),
                       .own = {shape, pixels},
                       .other = {shape, pixels + lk_pixel_count(shape)}};
    bool ok = search_frames(&self, fmin(highest, limits.max_lucky_excess * median), error);
    self.min_spike = (float)(limits.further_excess * median);
    ok = ok && (!burst->hit_mask || search_frames(&self, self.min_spike, error));
    free(pixels);
    return ok;
}
