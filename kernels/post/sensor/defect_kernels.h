/*
 * The row kernels that find hot and dead pixels and constant areas, and that initialise and apply
 * the `lk_sensor_maps` (sensor_correction.h). A spike is a hot or dead pixel, and its excess is its
 * median difference from its neighbours. The extent is the colour's shape unless a kernel says
 * otherwise.
 */
#pragma once

#include "kernels/post/frame_set.h"
#include "kernels/post/sensor/plane_kernels.h"

#define LK_DEFECT_KERNELS(X) \
    X(lk_sample_defects)     \
    X(lk_sample_residuals)   \
    X(lk_tile_scatter)       \
    X(lk_mark_constant)      \
    X(lk_mask_constant) X(lk_mask_spikes) X(lk_start_maps) X(lk_correct_frame) X(lk_fill_masked)

enum {
    LK_SCATTER_TILE = 48,  /* The scatter is measured in tiles of this many pixels a side. */
    LK_SCATTER_STRIDE = 3, /* It samples pixels this far apart. */
    LK_SCATTER_SIDE = LK_SCATTER_TILE / LK_SCATTER_STRIDE,
    LK_SCATTER_SAMPLES = LK_SCATTER_SIDE * LK_SCATTER_SIDE,
    LK_NEAREST_NEIGHBOURS = 4,
    LK_NEIGHBOURS = 8,
    LK_MIN_NEIGHBOURS = 5, /* An edge has so many. In a corner, a slope would pass for a spike. */
};

/* Sigmas are multiples of a tile's scatter. */
static const float lk_sigmas_per_median = 1.4826F; /* for the magnitudes of normal noise */
static const float lk_spike_sigmas = 5;     /* A spike lies this far beyond its neighbours. */
static const float lk_even_share = 0.5F;    /* It has this share of its excess on every side. */
static const float lk_lasting_share = 0.4F; /* Every frame shows this share, even under cloud. */
static const float lk_moving_halo = 0.1F;   /* In a moving scene, its halo is under this share. */
static const float lk_still_halo = 0.03F;   /* In a still scene, its halo is under this share. */
static const float lk_halo_sigmas = 2;      /* Noise may change the halo by this much. */
static const float lk_edge_sigmas = 6;      /* A hard edge has a step of this much. */

/*
 * Each pixel has a byte in `marks`, from which `lk_keep_areas` finds connected areas. Besides two
 * flags, it holds two counts from 0 to 7, the tallies, which are summed over each area.
 */
enum {
    LK_MARK_TALLY = 7,       /* The low tally is evidence that the pixel's area is a flaw. */
    LK_MARK_OTHER_SHIFT = 3, /* The other tally lies this many bits up. */
    LK_MARK_KEPT = 0x40,     /* The host found the area to be a flaw. */
    LK_MARK_MEMBER = 0x80,   /* The pixel belongs to an area. */
};

LK_INLINE uint8_t lk_member_mark(int evidence, int other)
{
    return (uint8_t)(LK_MARK_MEMBER | other << LK_MARK_OTHER_SHIFT | evidence);
}

/* What a sample of frames showed. */
typedef struct lk_defect_sample {
    lk_shape shape;
    float *mean, *lowest, *highest; /* by sensor pixel; `mean` is a sum until the sample ends */
    float *scatter; /* In each tile, `mean` differs from its neighbours by this sigma. */
    uint8_t *marks;
    float *scene, *brightest, *scene_count; /* by pixel of the product, for the blind pixels */
} lk_defect_sample;

/* Returns the offset from a pixel to neighbour `k`. The nearest four come first. */
LK_INLINE lk_shape lk_neighbour(int k)
{
    const int sign = k % 2 * 2 - 1;
    return k < 2   ? (lk_shape){sign, 0}
           : k < 4 ? (lk_shape){0, sign}
                   : (lk_shape){k < 6 ? -1 : 1, sign};
}

LK_INLINE bool lk_is_inside(lk_shape shape, int row, int col)
{
    return row >= 0 && row < shape.rows && col >= 0 && col < shape.cols;
}

LK_INLINE float lk_value_at(const float *plane, lk_shape shape, int row, int col)
{
    return lk_is_inside(shape, row, col) ? plane[(size_t)row * shape.cols + col] : NAN;
}

LK_INLINE float lk_beside(const float *plane, lk_shape shape, int row, int col, int k)
{
    return lk_value_at(plane, shape, row + lk_neighbour(k).rows, col + lk_neighbour(k).cols);
}

/* Returns the mean of the four pixels `step` away. It reads none that is missing in `mask`. */
LK_INLINE float lk_mean_of_nearest(const float *plane, const float *mask, lk_shape shape, int row,
                                   int col, int step)
{
    float sum = 0, count = 0;
    for (int k = 0; k < LK_NEAREST_NEIGHBOURS; k++) {
        const int y = row + step * lk_neighbour(k).rows, x = col + step * lk_neighbour(k).cols;
        const bool is_usable = lk_is_finite(lk_value_at(mask, shape, y, x));
        const float value = is_usable ? lk_value_at(plane, shape, y, x) : NAN;
        sum += lk_finite_or_zero(value);
        count += lk_is_finite(value) ? 1.0F : 0.0F;
    }
    return sum / count;
}

LK_INLINE bool lk_is_constant(const lk_defect_sample *sample, size_t pixel)
{
    return sample->lowest[pixel] == sample->highest[pixel] && lk_is_finite(sample->mean[pixel]);
}

LK_INLINE float lk_scatter_at(const lk_defect_sample *sample, int row, int col)
{
    const int across = LK_CEIL_DIV(sample->shape.cols, LK_SCATTER_TILE);
    return sample->scatter[row / LK_SCATTER_TILE * across + col / LK_SCATTER_TILE];
}

typedef struct lk_sample_defects_args {
    lk_defect_sample sample;
    lk_frame_reader reader;
    lk_aligned_frame frame;
    bool is_first;
} lk_sample_defects_args;

LK_INLINE void lk_sample_defects(const lk_sample_defects_args *args, lk_span span)
{
    const lk_defect_sample s = args->sample;
    const ptrdiff_t at = lk_span_start(span, s.shape.cols);
    float fixed[LK_MAX_SPAN], aligned[LK_MAX_SPAN];
    lk_read_span(&args->reader, (lk_aligned_frame){args->frame.pixels, 0, 0, 1, 0}, span, fixed);
    lk_read_span(&args->reader, args->frame, span, aligned);
    if (args->is_first) {
        LK_FOR_SPAN (i, span) {
            s.mean[at + i] = s.scene[at + i] = s.scene_count[at + i] = 0;
            s.highest[at + i] = s.brightest[at + i] = -INFINITY;
            s.lowest[at + i] = INFINITY;
        }
    }
    LK_FOR_SPAN (i, span) {
        const float low = s.lowest[at + i], high = s.highest[at + i], bright = s.brightest[at + i];
        s.mean[at + i] += fixed[i];
        s.lowest[at + i] = LK_MIN(fixed[i], low);
        s.highest[at + i] = LK_MAX(fixed[i], high);
        s.scene[at + i] += lk_finite_or_zero(aligned[i]);
        s.scene_count[at + i] += lk_is_finite(aligned[i]) ? 1.0F : 0.0F;
        s.brightest[at + i] = LK_MAX(aligned[i], bright);
    }
}

/* Extent of this and lk_tile_scatter: the tiles, by LK_SCATTER_SAMPLES. */
typedef struct lk_sample_residuals_args {
    lk_defect_sample sample;
    float *residuals; /* how far a pixel lies from its neighbours, or infinity if that is unknown */
} lk_sample_residuals_args, lk_tile_scatter_args;

LK_INLINE void lk_sample_residuals(const lk_sample_residuals_args *args, lk_span span)
{
    const lk_defect_sample *s = &args->sample;
    const int across = LK_CEIL_DIV(s->shape.cols, LK_SCATTER_TILE);
    for (int k = span.col; k < span.col + span.count; k++) {
        const int row =
            span.row / across * LK_SCATTER_TILE + k / LK_SCATTER_SIDE * LK_SCATTER_STRIDE;
        const int col =
            span.row % across * LK_SCATTER_TILE + k % LK_SCATTER_SIDE * LK_SCATTER_STRIDE;
        const size_t at = (size_t)row * s->shape.cols + col;
        const float residual =
            lk_is_inside(s->shape, row, col) && !lk_is_constant(s, at)
                ? fabsf(s->mean[at] - lk_mean_of_nearest(s->mean, s->mean, s->shape, row, col, 1))
                : NAN;
        args->residuals[span.row * LK_SCATTER_SAMPLES + k] =
            lk_is_finite(residual) ? residual : INFINITY;
    }
}

/* Each residual finds its rank in its tile. No two have the same, and only the median's writes. */
LK_INLINE void lk_tile_scatter(const lk_tile_scatter_args *args, lk_span span)
{
    const float *residuals = args->residuals + (size_t)span.row * LK_SCATTER_SAMPLES;
    int ranks[LK_MAX_SPAN], known = 0;
    LK_FOR_SPAN (i, span)
        ranks[i] = 0;
    for (int k = 0; k < LK_SCATTER_SAMPLES; k++) {
        const float other = residuals[k];
        known += lk_is_finite(other);
        LK_FOR_SPAN (i, span)
            ranks[i] += (other < residuals[span.col + i]) |
                        ((other == residuals[span.col + i]) & (k < span.col + i));
    }
    LK_FOR_SPAN (i, span)
        if (ranks[i] == (known - 1) / 2)
            args->sample.scatter[span.row] =
                known ? lk_sigmas_per_median * residuals[span.col + i] : 0;
}

typedef struct lk_mark_constant_args {
    lk_defect_sample sample;
    lk_colour_maps maps;
} lk_mark_constant_args, lk_mask_constant_args;

/*
 * Tallies a constant pixel's hard edges as evidence, and all its edges. At a hard edge, the pixel
 * outside stays far from the constant in every frame. Around a clipped sky or a saturated star it
 * sometimes reaches it.
 */
LK_INLINE uint8_t lk_constant_mark(const lk_defect_sample *s, int row, int col)
{
    const float value = s->lowest[(size_t)row * s->shape.cols + col];
    int edges = 0, hard_edges = 0;
    for (int k = 0; k < LK_NEAREST_NEIGHBOURS; k++) {
        const int y = row + lk_neighbour(k).rows, x = col + lk_neighbour(k).cols;
        const size_t at = (size_t)y * s->shape.cols + x;
        if (!lk_is_finite(lk_value_at(s->mean, s->shape, y, x)) || lk_is_constant(s, at))
            continue;
        const float gap = LK_MAX(s->lowest[at] - value, value - s->highest[at]);
        edges++;
        hard_edges += gap > lk_edge_sigmas * lk_scatter_at(s, y, x);
    }
    return lk_member_mark(hard_edges, edges);
}

LK_INLINE void lk_mark_constant(const lk_mark_constant_args *args, lk_span span)
{
    const lk_defect_sample *s = &args->sample;
    const ptrdiff_t at = lk_span_start(span, s->shape.cols);
    for (int i = 0; i < span.count; i++)
        s->marks[at + i] =
            lk_is_constant(s, at + i) ? lk_constant_mark(s, span.row, span.col + i) : 0;
}

/* Leaves a pixel out of every frame. A product gets `fill` there if no other pixel covers it. */
LK_INLINE void lk_mask_pixel(lk_colour_maps maps, int row, int col, float fill)
{
    maps.scale[lk_map_index(maps, row, col)] = NAN;
    maps.offset[lk_map_index(maps, row, col)] = fill;
}

/* Also takes the areas out of the sample, so that their edges are not taken for spikes. */
LK_INLINE void lk_mask_constant(const lk_mask_constant_args *args, lk_span span)
{
    const lk_defect_sample *s = &args->sample;
    const ptrdiff_t at = lk_span_start(span, s->shape.cols);
    for (int i = 0; i < span.count; i++) {
        if (s->marks[at + i] & LK_MARK_KEPT) {
            lk_mask_pixel(args->maps, span.row, span.col + i, s->lowest[at + i]);
            s->mean[at + i] = s->lowest[at + i] = s->highest[at + i] = NAN;
        }
    }
}

/* The sample's mean in every colour, since a halo is measured on the whole sensor. */
typedef struct lk_colour_means {
    const float *planes[LK_BAYER_COLOURS];
    lk_shape shapes[LK_BAYER_COLOURS];
} lk_colour_means;

typedef struct lk_mask_spikes_args {
    lk_defect_sample sample;
    lk_colour_maps maps;
    bool moves;               /* The scene moves enough that no narrow star stays on one pixel. */
    int first_row, first_col; /* of this colour, on the sensor */
    lk_colour_means means;
} lk_mask_spikes_args;

/* A few finite values, in rising order. */
typedef struct lk_sorted {
    int count;
    float values[LK_NEIGHBOURS];
} lk_sorted;

LK_INLINE void lk_sorted_insert(lk_sorted *self, float value)
{
    if (!lk_is_finite(value))
        return;
    int at = self->count++;
    for (; at > 0 && self->values[at - 1] > value; at--)
        self->values[at] = self->values[at - 1];
    self->values[at] = value;
}

LK_INLINE float lk_sorted_median(const lk_sorted *self)
{
    const int count = self->count;
    return count ? (self->values[(count - 1) / 2] + self->values[count / 2]) / 2 : NAN;
}

/* Returns how far a pixel lies above each of its neighbours, or below if `sign` is -1. */
LK_INLINE lk_sorted lk_excesses(const float *plane, lk_shape shape, int row, int col, float sign)
{
    lk_sorted excesses = {0, {0}};
    const float own = lk_value_at(plane, shape, row, col);
    for (int k = 0; k < LK_NEIGHBOURS; k++)
        lk_sorted_insert(&excesses, sign * (own - lk_beside(plane, shape, row, col, k)));
    return excesses;
}

LK_INLINE float lk_mean_on_sensor(const lk_mask_spikes_args *args, int row, int col)
{
    const int step = args->maps.step, colour = row % step * 2 + col % step;
    return row < 0 || col < 0 ? NAN
                              : lk_value_at(args->means.planes[colour], args->means.shapes[colour],
                                            row / step, col / step);
}

/*
 * Returns how far the four adjacent pixels lie above the pixels of their own colour that flank
 * them. Without a Bayer pattern, those are the diagonal neighbours. Even an undersampled star has
 * this halo.
 */
LK_INLINE float lk_halo(const lk_mask_spikes_args *args, int row, int col)
{
    const int step = args->maps.step;
    lk_sorted heights = {0, {0}};
    for (int k = 0; k < LK_NEAREST_NEIGHBOURS; k++) {
        const lk_shape to = lk_neighbour(k);
        const int y = row * step + args->first_row + to.rows, down = step * to.cols;
        const int x = col * step + args->first_col + to.cols, across = step * to.rows;
        const float flanks = lk_mean_on_sensor(args, y + down, x + across) +
                             lk_mean_on_sensor(args, y - down, x - across);
        lk_sorted_insert(&heights, lk_mean_on_sensor(args, y, x) - flanks / 2);
    }
    return heights.count ? lk_sorted_median(&heights) : 0;
}

LK_INLINE bool lk_stands_out(const lk_mask_spikes_args *args, int row, int col, float scatter,
                             float sign)
{
    const lk_defect_sample *s = &args->sample;
    const lk_sorted excesses = lk_excesses(s->mean, s->shape, row, col, sign);
    /* Two defects may be adjacent, so with all neighbours present the lowest excess is ignored. */
    const float min_excess = excesses.values[excesses.count == LK_NEIGHBOURS],
                excess = lk_sorted_median(&excesses);
    if (excesses.count < LK_MIN_NEIGHBOURS || min_excess <= lk_spike_sigmas * scatter ||
        min_excess < lk_even_share * excess)
        return false;
    const lk_sorted lasting =
        lk_excesses(sign > 0 ? s->lowest : s->highest, s->shape, row, col, sign);
    const float margin = lk_halo_sigmas * scatter;
    /* In a still scene a defect leaves no trail, so an uncertain case is taken for a star. */
    return lk_sorted_median(&lasting) > lk_lasting_share * excess &&
           sign * lk_halo(args, row, col) <
               (args->moves ? lk_moving_halo * excess + margin : lk_still_halo * excess - margin);
}

/* The pixel beside a star's peak stands out too, so any more extreme neighbour must be a defect. */
LK_INLINE bool lk_is_spike(const lk_mask_spikes_args *args, int row, int col, float scatter,
                           float sign)
{
    const lk_defect_sample *s = &args->sample;
    if (!lk_stands_out(args, row, col, scatter, sign))
        return false;
    const float own = lk_value_at(s->mean, s->shape, row, col);
    for (int k = 0; k < LK_NEIGHBOURS; k++)
        if (sign * (lk_beside(s->mean, s->shape, row, col, k) - own) > 0)
            return lk_stands_out(args, row + lk_neighbour(k).rows, col + lk_neighbour(k).cols,
                                 scatter, sign);
    return true;
}

LK_INLINE void lk_mask_spikes(const lk_mask_spikes_args *args, lk_span span)
{
    const lk_defect_sample *s = &args->sample;
    const float *line = s->mean + (size_t)span.row * s->shape.cols;
    for (int col = span.col; col < span.col + span.count; col++) {
        /* This rejects most pixels quickly: a spike stands out from the left or the right. */
        const float left = col > 0 ? line[col] - line[col - 1] : NAN;
        const float right = col + 1 < s->shape.cols ? line[col] - line[col + 1] : NAN;
        const float scatter = lk_scatter_at(s, span.row, col),
                    min_excess = lk_spike_sigmas * scatter;
        if ((fabsf(left) <= min_excess && fabsf(right) <= min_excess) ||
            !lk_is_finite(line[col] * args->maps.scale[lk_map_index(args->maps, span.row, col)]))
            continue;
        for (int sign = -1; sign <= 1; sign += 2)
            if (lk_is_spike(args, span.row, col, scatter, (float)sign))
                lk_mask_pixel(args->maps, span.row, col, INFINITY);
    }
}

/* Extent: a whole frame. */
typedef struct lk_start_maps_args {
    float *scale, *offset;
    int cols;
    bool is_calibrated; /* The maps hold a calibration's gain and dark, or else nothing yet. */
} lk_start_maps_args;

LK_INLINE void lk_start_maps(const lk_start_maps_args *args, lk_span span)
{
    const ptrdiff_t at = lk_span_start(span, args->cols);
    LK_FOR_SPAN (i, span) {
        const float scale = args->is_calibrated ? args->scale[at + i] : 1;
        const float offset = args->is_calibrated ? -args->offset[at + i] * scale : 0;
        args->scale[at + i] = lk_is_finite(offset) ? scale : NAN;
        args->offset[at + i] = lk_is_finite(offset) ? offset : NAN;
    }
}

/* Extent: a whole frame, which is also what the reader takes for a colour. */
typedef struct lk_correct_frame_args {
    lk_frame_reader reader;
    const float *raw;
    float *corrected;
} lk_correct_frame_args;

LK_INLINE void lk_correct_frame(const lk_correct_frame_args *args, lk_span span)
{
    const lk_aligned_frame frame = {args->raw, 0, 0, 1, 0};
    lk_read_span_as(LK_FLOAT32, 1, &args->reader, frame, span,
                    args->corrected + lk_span_start(span, args->reader.shape.cols));
}

/* Extent: `shape`, which is a whole frame's. */
typedef struct lk_fill_masked_args {
    const float *scale, *offset;
    lk_shape shape;
    float *frame;
    int step;         /* between the pixels of one colour */
    bool fills_areas; /* Blind and constant areas are filled too, and not only spikes. */
} lk_fill_masked_args;

/* Writes only masked pixels, and reads no neighbour that is masked. */
LK_INLINE void lk_fill_masked(const lk_fill_masked_args *args, lk_span span)
{
    const lk_shape shape = args->shape;
    const ptrdiff_t at = lk_span_start(span, shape.cols);
    for (int i = 0; i < span.count; i++) {
        if (lk_is_finite(args->scale[at + i]) || lk_is_finite(args->frame[at + i]))
            continue;
        if (args->offset[at + i] == INFINITY)
            args->frame[at + i] = lk_mean_of_nearest(args->frame, args->scale, shape, span.row,
                                                     span.col + i, args->step);
        else if (args->fills_areas)
            args->frame[at + i] = args->offset[at + i];
    }
}
