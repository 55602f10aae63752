/*
 * The row kernels that separate a sensor's fixed pattern from the moving scene, for
 * fixed_pattern.c, and that filter it, for pattern_filter.c. The extent is the colour's shape
 * unless a kernel says otherwise.
 */
#pragma once

#include "kernels/post/sensor/plane_kernels.h"

#define LK_PATTERN_KERNELS(X) \
    X(lk_sample_pattern)      \
    X(lk_extrapolate_pattern) \
    X(lk_estimate_scene)      \
    X(lk_estimate_pattern)    \
    X(lk_period_error)        \
    X(lk_smeared_detail)      \
    X(lk_add_pattern_to_maps) \
    X(lk_add_pixel_variances) X(lk_add_cell_powers) X(lk_cell_precisions) X(lk_keep_component)

enum {
    LK_PERIODS = 3,     /* A pattern is the same in each third of the sample, unlike seeing. */
    LK_FILTER_CELL = 4, /* A square of this side shares one variance. The last ones are larger. */
};

/* Caps a pixel's part in its cell's mean power, so that one speck is not taken for a pattern. */
static const float lk_max_power = 9;
/* The factor in lk_share_kept. It is over 1, so that a flaw far above the noise is kept whole. */
static const float lk_kept_steepness = 1.75F;

typedef struct lk_pattern_model {
    lk_moves moves; /* of the sample; a weight is the frame's gain, or 0 until it is sampled */
    float *aligned, *aligned_weights; /* These sums are indexed by scene pixel. */
    float *period_sums[LK_PERIODS];   /* These are by sensor pixel, while it sees that scene. */
    float *scene, *pattern, *last_pattern;
    float *estimate; /* This is the pattern before it is filtered. */
    float *scratch;
} lk_pattern_model;

LK_INLINE int lk_period_start(const lk_moves *moves, int period)
{
    return LK_CEIL_DIV(period * moves->count, LK_PERIODS);
}

typedef struct lk_sample_pattern_args {
    lk_frame_reader reader;
    lk_aligned_frame frame;
    float *aligned, *aligned_weights, *period_sums;
} lk_sample_pattern_args;

/* A pixel that is missing from a frame makes its sum on the sensor NaN, and so gets no pattern. */
LK_INLINE void lk_sample_pattern(const lk_sample_pattern_args *args, lk_span span)
{
    const lk_shape shape = args->reader.shape;
    const lk_move move = {args->frame.rows, args->frame.cols, args->frame.gain};
    const lk_span seen = lk_source_span(span, move, LK_TO_SCENE, shape);
    const ptrdiff_t in_scene = lk_span_start(span, shape.cols),
                    on_sensor = lk_span_start(seen, shape.cols);
    float values[LK_MAX_SPAN];
    lk_read_span(&args->reader, args->frame, span, values);
    LK_FOR_SPAN_WITHIN (i, seen, shape.cols) {
        args->period_sums[on_sensor + i] += values[i];
        args->aligned[in_scene + i] += lk_finite_or_zero(values[i]);
        args->aligned_weights[in_scene + i] += lk_is_finite(values[i]) ? move.weight : 0;
    }
}

typedef struct lk_extrapolate_pattern_args {
    lk_pattern_model model;
    float momentum; /* This share of the last change is applied again. */
} lk_extrapolate_pattern_args;

LK_INLINE void lk_extrapolate_pattern(const lk_extrapolate_pattern_args *args, lk_span span)
{
    const ptrdiff_t at = lk_span_start(span, args->model.moves.shape.cols);
    float *pattern = args->model.pattern + at, *last = args->model.last_pattern + at;
    LK_FOR_SPAN (i, span) {
        const float change = pattern[i] - last[i];
        last[i] = pattern[i];
        pattern[i] += args->momentum * change;
    }
}

typedef struct lk_estimate_scene_args {
    lk_pattern_model model;
} lk_estimate_scene_args, lk_estimate_pattern_args, lk_smeared_detail_args;

LK_INLINE void lk_estimate_scene(const lk_estimate_scene_args *args, lk_span span)
{
    const lk_pattern_model *model = &args->model;
    const ptrdiff_t at = lk_span_start(span, model->moves.shape.cols);
    float sums[LK_MAX_SPAN];
    lk_sum_moved(sums, model->pattern, &model->moves, 0, model->moves.count, LK_TO_SCENE, span);
    LK_FOR_SPAN (i, span)
        model->scene[at + i] =
            lk_finite_or_zero((model->aligned[at + i] - sums[i]) / model->aligned_weights[at + i]);
}

/* For a span of the sensor, the weights of the frames in which it sees the scene. */
typedef struct lk_span_weights {
    float all[LK_MAX_SPAN], own[LK_MAX_SPAN]; /* their sums in all periods, and in one */
    float pairs[LK_MAX_SPAN]; /* the products of each two periods' sums; 0 if under two saw it */
} lk_span_weights;

LK_INLINE void lk_weigh_span(lk_span_weights *self, const lk_moves *moves, int own_period,
                             lk_span span)
{
    LK_FOR_SPAN (i, span)
        self->all[i] = self->pairs[i] = 0;
    for (int turn = 1; turn <= LK_PERIODS; turn++) { /* The own period comes last. */
        const int period = (own_period + turn) % LK_PERIODS;
        LK_FOR_SPAN (i, span)
            self->own[i] = 0;
        for (int k = lk_period_start(moves, period); k < lk_period_start(moves, period + 1); k++) {
            const lk_move move = moves->at[k];
            const lk_span from = lk_source_span(span, move, LK_TO_SENSOR, moves->shape);
            LK_FOR_SPAN_WITHIN (i, from, moves->shape.cols)
                self->own[i] += move.weight;
        }
        LK_FOR_SPAN (i, span) {
            self->pairs[i] += self->all[i] * self->own[i];
            self->all[i] += self->own[i];
        }
    }
}

/* Also fills `scratch` with the mean light that the scene put on each pixel of the sensor. */
LK_INLINE void lk_estimate_pattern(const lk_estimate_pattern_args *args, lk_span span)
{
    const lk_pattern_model *model = &args->model;
    const ptrdiff_t at = lk_span_start(span, model->moves.shape.cols);
    float sums[LK_MAX_SPAN];
    lk_span_weights weights;
    lk_weigh_span(&weights, &model->moves, 0, span);
    lk_sum_moved(sums, model->scene, &model->moves, 0, model->moves.count, LK_TO_SENSOR, span);
    LK_FOR_SPAN (i, span) {
        const float per_weight = weights.pairs[i] > 0 ? 1 / weights.all[i] : 0;
        float excess = -sums[i];
        LK_UNROLL
        for (int period = 0; period < LK_PERIODS; period++)
            excess += model->period_sums[period][at + i];
        model->estimate[at + i] = lk_finite_or_zero(excess * per_weight);
        model->scratch[at + i] = sums[i] * per_weight;
    }
}

typedef struct lk_period_error_args {
    lk_pattern_model model;
    int period;
} lk_period_error_args;

/* Fills `scratch` with how far a period's own estimate lies from that of the whole sample. */
LK_INLINE void lk_period_error(const lk_period_error_args *args, lk_span span)
{
    const lk_pattern_model *model = &args->model;
    const ptrdiff_t at = lk_span_start(span, model->moves.shape.cols);
    const float *read = model->period_sums[args->period] + at;
    float sums[LK_MAX_SPAN];
    lk_span_weights weights;
    lk_weigh_span(&weights, &model->moves, args->period, span);
    lk_sum_moved(sums, model->scene, &model->moves, lk_period_start(&model->moves, args->period),
                 lk_period_start(&model->moves, args->period + 1), LK_TO_SENSOR, span);
    LK_FOR_SPAN (i, span) {
        const float misfit = read[i] - sums[i] - weights.own[i] * model->estimate[at + i];
        model->scratch[at + i] = lk_finite_or_zero(misfit / sqrtf(2 * weights.pairs[i]));
    }
}

/*
 * Follows lk_estimate_pattern. Leaves the detail that the motion smears in `scratch`, and what the
 * estimate has beyond the pattern in `pattern`.
 */
LK_INLINE void lk_smeared_detail(const lk_smeared_detail_args *args, lk_span span)
{
    const lk_pattern_model *model = &args->model;
    const ptrdiff_t at = lk_span_start(span, model->moves.shape.cols);
    LK_FOR_SPAN (i, span) {
        const float estimate = model->estimate[at + i], weight = model->aligned_weights[at + i];
        const float detail = lk_finite_or_zero(model->scene[at + i] - model->scratch[at + i]);
        model->scratch[at + i] = estimate != 0 && weight > 0 ? detail : 0;
        model->pattern[at + i] = estimate - model->pattern[at + i];
    }
}

typedef struct lk_add_pattern_to_maps_args {
    const float *pattern, *expected;
    int cols;
    lk_colour_maps maps;
    bool is_light;    /* Otherwise the whole pattern is an offset. */
    float black;      /* the value without light */
    float dark;       /* In less light than this, a flaw is an offset and not a gain. */
    float brightness; /* the sample's mean gain */
} lk_add_pattern_to_maps_args;

/* Splits the pattern into a gain, which is within a half of 1, and an offset for the rest. */
LK_INLINE void lk_add_pattern_to_maps(const lk_add_pattern_to_maps_args *args, lk_span span)
{
    const ptrdiff_t at = lk_span_start(span, args->cols);
    const float black = args->black;
    for (int i = 0; i < span.count; i++) {
        const size_t in_maps = lk_map_index(args->maps, span.row, span.col + i);
        const float excess = args->pattern[at + i], expected = args->expected[at + i];
        if (excess == 0 || !lk_is_finite(args->maps.scale[in_maps]))
            continue;
        const float light = args->is_light && expected != 0 ? LK_MAX(expected - black, 0.0F) : 0;
        const float extra_gain = lk_finite_or_zero(
            excess * light / (light * light + excess * excess + args->dark * args->dark));
        const float extra_offset = args->brightness * (excess - extra_gain * light);
        args->maps.scale[in_maps] /= 1 + extra_gain;
        args->maps.offset[in_maps] =
            black + (args->maps.offset[in_maps] - black - extra_offset) / (1 + extra_gain);
    }
}

typedef struct lk_add_pixel_variances_args {
    const float *errors;
    int cols;
    float factor; /* multiplies the squares */
    float *variances;
} lk_add_pixel_variances_args;

LK_INLINE void lk_add_pixel_variances(const lk_add_pixel_variances_args *args, lk_span span)
{
    const ptrdiff_t at = lk_span_start(span, args->cols);
    LK_FOR_SPAN (i, span)
        args->variances[at + i] += args->factor * args->errors[at + i] * args->errors[at + i];
}

/* One component of a plane: `plane`, less `smooth` if that is not NULL. */
typedef struct lk_component {
    const float *plane, *smooth;
    int cols;
    lk_shape grid; /* of the filter's cells */
} lk_component;

LK_INLINE float lk_component_at(const lk_component *self, ptrdiff_t at)
{
    return self->smooth ? self->plane[at] - self->smooth[at] : self->plane[at];
}

/* Extent: the grid. */
typedef struct lk_add_cell_powers_args {
    lk_component component;
    const float *precisions; /* If given, squares are scaled by it, capped, and start from 0. */
    float factor;            /* Otherwise they are scaled by this. */
    float *powers;
} lk_add_cell_powers_args;

/* Adds the mean square of the component to each cell. */
LK_INLINE void lk_add_cell_powers(const lk_add_cell_powers_args *args, lk_span span)
{
    const lk_component *component = &args->component;
    const ptrdiff_t cell = lk_span_start(span, component->grid.cols);
    const ptrdiff_t at = lk_span_start(span, component->cols) * LK_FILTER_CELL;
    const float max_square = args->precisions ? lk_max_power : INFINITY;
    float scales[LK_MAX_SPAN * LK_FILTER_CELL], sums[LK_MAX_SPAN * LK_FILTER_CELL];
    for (int x = 0; x < span.count * LK_FILTER_CELL; x++) {
        scales[x] = args->precisions ? args->precisions[cell + x / LK_FILTER_CELL] : args->factor;
        sums[x] = 0;
    }
    for (int y = 0; y < LK_FILTER_CELL; y++) {
        for (int x = 0; x < span.count * LK_FILTER_CELL; x++) {
            const float part = lk_component_at(component, at + (ptrdiff_t)y * component->cols + x);
            const float square = part * part * scales[x];
            sums[x] += LK_MIN(square, max_square);
        }
    }
    LK_FOR_SPAN (i, span) {
        float power = args->precisions ? 0 : args->powers[cell + i];
        for (int x = 0; x < LK_FILTER_CELL; x++)
            power += sums[i * LK_FILTER_CELL + x] / (LK_FILTER_CELL * LK_FILTER_CELL);
        args->powers[cell + i] = power;
    }
}

/* Extent: the grid. */
typedef struct lk_cell_precisions_args {
    const float *pooled; /* the least variance that each cell may have */
    int cols;
    float *variances; /* Each becomes 1 over the variance, or 0 if there is none. */
} lk_cell_precisions_args;

LK_INLINE void lk_cell_precisions(const lk_cell_precisions_args *args, lk_span span)
{
    const ptrdiff_t at = lk_span_start(span, args->cols);
    LK_FOR_SPAN (i, span) {
        const float own = args->variances[at + i], pooled = args->pooled[at + i];
        args->variances[at + i] = lk_finite_or_zero(1 / LK_MAX(own, pooled));
    }
}

typedef struct lk_keep_component_args {
    lk_component component;
    const float *precisions, *mean_powers; /* by cell */
    const float *pixel_variances;
    float min_power, box_pixels;
    float *estimate, *kept;
} lk_keep_component_args;

LK_INLINE float lk_share_kept(float power, float min_power)
{
    const float share = lk_kept_steepness * (1 - min_power / power);
    return power > min_power ? LK_MIN(share, 1.0F) : 0;
}

/*
 * A dense component is judged by its mean power. A sparse one is judged pixel by pixel, must stand
 * out from any dense pattern too, and leaves the rest in the estimate for the components after it.
 */
LK_INLINE void lk_keep_component(const lk_keep_component_args *args, lk_span span)
{
    const lk_component *component = &args->component;
    const lk_shape grid = component->grid;
    const ptrdiff_t at = lk_span_start(span, component->cols);
    const int first_cell = LK_MIN(span.row / LK_FILTER_CELL, grid.rows - 1) * grid.cols;
    float precisions[LK_MAX_SPAN], means[LK_MAX_SPAN];
    LK_FOR_SPAN (i, span) {
        const int cell = first_cell + LK_MIN((span.col + i) / LK_FILTER_CELL, grid.cols - 1);
        precisions[i] = args->precisions[cell];
        means[i] = args->mean_powers[cell];
    }
    if (component->smooth) {
        LK_FOR_SPAN (i, span)
            args->kept[at + i] += lk_finite_or_zero(lk_component_at(component, at + i) *
                                                    lk_share_kept(means[i], args->min_power));
        return;
    }
    LK_FOR_SPAN (i, span) {
        const float part = component->plane[at + i],
                    own = args->box_pixels / args->pixel_variances[at + i];
        const float power = part * part * LK_MIN(own, precisions[i]);
        const float flaw = lk_finite_or_zero(
            part * lk_share_kept(power, args->min_power * LK_MAX(means[i], 1.0F)));
        args->kept[at + i] += flaw;
        args->estimate[at + i] -= flaw;
    }
}
