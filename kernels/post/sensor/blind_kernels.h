/*
 * The row kernels that find pixels that never see the scene, such as those behind a field stop or a
 * hairline, or in a dead column. The extent is the colour's shape unless a kernel says otherwise.
 *
 * Blind areas are grown from seeds. A pixel is a seed if it always read far less than expected,
 * which is the mean light that the moving scene put on it. Further behind a field stop, light
 * reached a pixel in few frames. Such a pixel is a candidate if it stayed dark although some frame
 * showed its part of the scene to be bright. Seeing can produce both kinds beside a bright edge, so
 * an area is blind only if it has many seeds.
 */
#pragma once

#include "kernels/post/sensor/defect_kernels.h"

#define LK_BLIND_KERNELS(X) \
    X(lk_end_defect_sample) \
    X(lk_block_means)       \
    X(lk_find_scene_light) X(lk_spread_dark_limit) X(lk_mark_blind) X(lk_mask_blind)

enum { LK_BLACK_BLOCK = 8 }; /* Black is the darkest such square, so no dead pixel sets it. */

/* A pixel that reads a smaller share of its light would add more noise than it removes. */
static const float lk_dark_share = 0.5F;
/* A seed reads less than this share of its light. A soft edge dims what is expected too. */
static const float lk_seed_share = 0.7F;
/* Unless it is opaque, it also lacks this share of its whole value, unlike a mere pattern. */
static const float lk_seed_deficit = 0.05F;
/* A seed expects at least this share of the lit level, since less light tests nothing. */
static const float lk_seed_light = 0.1F;
/* A candidate expects this share of the lit level. Seeing darkens fainter places too much. */
static const float lk_candidate_light = 0.3F;
/* Seeing seldom takes a frame below this share of what another frame showed. */
static const float lk_speckle_share = 0.15F;
/* Deep behind a field stop, a candidate stays below this share of the nearest dark limits. */
static const float lk_deep_share = 0.1F;
/* In the half-shadow of an edge, each pixel has this multiple of the previous one's light. */
static const float lk_steep_ratio = 1.1F;

typedef struct lk_end_defect_sample_args {
    lk_defect_sample sample;
    int frames;
} lk_end_defect_sample_args;

/* The scene omits the brightest frame, so that a meteor is not light that others failed to see. */
LK_INLINE void lk_end_defect_sample(const lk_end_defect_sample_args *args, lk_span span)
{
    const lk_defect_sample s = args->sample;
    const ptrdiff_t at = lk_span_start(span, s.shape.cols);
    LK_FOR_SPAN (i, span) {
        s.mean[at + i] /= (float)args->frames;
        s.scene[at + i] = (s.scene[at + i] - s.brightest[at + i]) / (s.scene_count[at + i] - 1);
    }
}

/* Extent: the whole blocks that fit into the plane. */
typedef struct lk_block_means_args {
    const float *plane;
    int cols;
    float *means;
} lk_block_means_args;

LK_INLINE void lk_block_means(const lk_block_means_args *args, lk_span span)
{
    const float *first = args->plane + lk_span_start(span, args->cols) * LK_BLACK_BLOCK;
    for (int i = 0; i < span.count; i++) {
        float sum = 0;
        for (int y = 0; y < LK_BLACK_BLOCK; y++)
            for (int x = 0; x < LK_BLACK_BLOCK; x++)
                sum += first[y * args->cols + i * LK_BLACK_BLOCK + x];
        args->means[lk_span_start(span, args->cols / LK_BLACK_BLOCK) + i] =
            sum / (LK_BLACK_BLOCK * LK_BLACK_BLOCK);
    }
}

typedef struct lk_blind_search {
    lk_defect_sample sample;
    lk_colour_maps maps;
    float black, lit_level;
    float *light;        /* the scene above black, or 0 where it is unknown */
    float *scene_limits; /* the dark limit of a pixel that faces this part of the scene */
    float *dark_limits;  /* A sensor pixel is a candidate if its light stayed below this. */
} lk_blind_search;

typedef struct lk_find_scene_light_args {
    lk_blind_search search;
} lk_find_scene_light_args, lk_mask_blind_args;

/* Returns a pixel, lowered to its higher neighbour along each axis. That removes a hot pixel. */
LK_INLINE float lk_without_peak(const float *plane, lk_shape shape, int row, int col)
{
    float value = lk_value_at(plane, shape, row, col);
    LK_UNROLL
    for (int k = 0; k < LK_NEAREST_NEIGHBOURS; k += 2) {
        const float before = lk_beside(plane, shape, row, col, k),
                    after = lk_beside(plane, shape, row, col, k + 1);
        value = LK_MIN(LK_MAX(before, after), value);
    }
    return value;
}

LK_INLINE void lk_find_scene_light(const lk_find_scene_light_args *args, lk_span span)
{
    const lk_blind_search *search = &args->search;
    const lk_defect_sample s = search->sample;
    const ptrdiff_t at = lk_span_start(span, s.shape.cols);
    const float lit = lk_candidate_light * search->lit_level;
    LK_FOR_SPAN (i, span) {
        const float mean =
            lk_without_peak(s.scene, s.shape, span.row, span.col + i) - search->black;
        const float peak =
            lk_without_peak(s.brightest, s.shape, span.row, span.col + i) - search->black;
        const float by_mean = mean > lit ? lk_dark_share * mean : -INFINITY;
        const float by_peak = peak > lit ? lk_speckle_share * peak : -INFINITY;
        search->light[at + i] = lk_finite_or_zero(s.scene[at + i] - search->black);
        search->scene_limits[at + i] = LK_MAX(by_mean, by_peak);
        search->dark_limits[at + i] = -INFINITY;
    }
}

typedef struct lk_spread_dark_limit_args {
    lk_blind_search search;
    lk_moves moves;
    lk_direction direction;
} lk_spread_dark_limit_args;

/*
 * Raises each pixel's dark limit to that of every part of the scene that `moves` bring onto it. In
 * the other direction, it raises the scene's limits to lk_deep_share of the pixels'.
 */
LK_INLINE void lk_spread_dark_limit(const lk_spread_dark_limit_args *args, lk_span span)
{
    const lk_blind_search *search = &args->search;
    const lk_shape shape = search->sample.shape;
    const bool to_sensor = args->direction == LK_TO_SENSOR;
    const float *source = to_sensor ? search->scene_limits : search->dark_limits;
    const float share = to_sensor ? 1 : lk_deep_share;
    float *own =
        (to_sensor ? search->dark_limits : search->scene_limits) + lk_span_start(span, shape.cols);
    float limits[LK_MAX_SPAN];
    LK_FOR_SPAN (i, span)
        limits[i] = -INFINITY;
    for (int k = 0; k < args->moves.count; k++) {
        const lk_span from = lk_source_span(span, args->moves.at[k], args->direction, shape);
        const ptrdiff_t at = lk_span_start(from, shape.cols);
        LK_FOR_SPAN_WITHIN (i, from, shape.cols)
            limits[i] = LK_MAX(source[at + i], limits[i]);
    }
    LK_FOR_SPAN (i, span)
        own[i] = LK_MAX(share * limits[i], own[i]);
}

typedef struct lk_mark_blind_args {
    lk_blind_search search;
    lk_moves moves;
} lk_mark_blind_args;

/*
 * Tallies a seed as evidence, and an opaque seed again. With no stop or sky in view, black is only
 * the scene's darkest part, so opacity is measured from 0. `moves` are the sample's.
 */
LK_INLINE void lk_mark_blind(const lk_mark_blind_args *args, lk_span span)
{
    const lk_blind_search *search = &args->search;
    const lk_defect_sample s = search->sample;
    const ptrdiff_t at = lk_span_start(span, s.shape.cols);
    const float base = LK_MAX(search->black, 0.0F);
    float sums[LK_MAX_SPAN];
    lk_sum_moved(sums, search->light, &args->moves, 0, args->moves.count, LK_TO_SENSOR, span);
    LK_FOR_SPAN (i, span) {
        const float own = s.highest[at + i] - search->black,
                    expected = sums[i] / (float)args->moves.count;
        const int is_opaque = (expected + base > lk_seed_light * (search->lit_level + base)) &
                              (own + base < lk_dark_share * (expected + base));
        const int is_seed = is_opaque | ((expected > lk_seed_light * search->lit_level) &
                                         (own < lk_seed_share * expected) &
                                         (expected - own > lk_seed_deficit * (expected + base)));
        s.marks[at + i] = (is_seed | (own < search->dark_limits[at + i]))
                              ? lk_member_mark(is_seed, is_opaque)
                              : 0;
    }
}

/* Whether light falls steeply from this pixel all the way to a blind seed, against `away`. */
LK_INLINE bool lk_is_half_shadow(const lk_blind_search *search, int row, int col, lk_shape away)
{
    const lk_defect_sample *s = &search->sample;
    float next = lk_value_at(s->mean, s->shape, row + away.rows, col + away.cols) - search->black;
    for (int steps = 0; lk_is_inside(s->shape, row, col); steps++) {
        const size_t at = (size_t)row * s->shape.cols + col;
        const float own = s->mean[at] - search->black;
        if (s->marks[at] & LK_MARK_TALLY)
            return steps > 0 && s->marks[at] & LK_MARK_KEPT;
        if (!(own > 0 && next > lk_steep_ratio * own))
            return false;
        next = own;
        row -= away.rows;
        col -= away.cols;
    }
    return false;
}

LK_INLINE void lk_mask_blind(const lk_mask_blind_args *args, lk_span span)
{
    const lk_blind_search *search = &args->search;
    const lk_defect_sample *s = &search->sample;
    const ptrdiff_t at = lk_span_start(span, s->shape.cols);
    for (int i = 0; i < span.count; i++) {
        bool is_blind = s->marks[at + i] & LK_MARK_KEPT;
        for (int k = 0; k < LK_NEAREST_NEIGHBOURS && !is_blind; k++)
            is_blind = lk_is_half_shadow(search, span.row, span.col + i, lk_neighbour(k));
        if (is_blind && lk_is_finite(s->mean[at + i]))
            lk_mask_pixel(search->maps, span.row, span.col + i, s->mean[at + i]);
    }
}
