#include "kernels/post/sensor/defects.h"

#include <string.h>

enum {
    MIN_FRAMES = 2,
    MIN_CONSTANT_PIXELS = 3, /* Smaller areas are taken as hot or dead pixels. */
    EDGES_PER_HARD_EDGE = 3, /* A constant area has fewer. A clipped sky has more. */
    MIN_OPAQUE_SEEDS = 16,   /* A small blind area needs this many. Noise and speckle make fewer. */
    MIN_STOP_SEEDS = 200,    /* A field stop's edge has this many, and a speck of dust fewer. */
    MOVING_PIXELS = 2,       /* With this much motion, no narrow star stays on one pixel. */
};

enum { MEAN, LOWEST, HIGHEST, SCATTER, MARKS, SCENE, BRIGHTEST, SCENE_COUNT, LIGHT, LIMITS, SPARE };

static lk_defect_sample sample_of(const lk_sensor_colour *colour)
{
    float *const *planes = colour->planes;
    return (lk_defect_sample){colour->shape,   planes[MEAN],      planes[LOWEST],
                              planes[HIGHEST], planes[SCATTER],   (uint8_t *)planes[MARKS],
                              planes[SCENE],   planes[BRIGHTEST], planes[SCENE_COUNT]};
}

static lk_shape residuals_shape(lk_shape shape)
{
    return (lk_shape){LK_CEIL_DIV(shape.rows, LK_SCATTER_TILE) *
                          LK_CEIL_DIV(shape.cols, LK_SCATTER_TILE),
                      LK_SCATTER_SAMPLES};
}

size_t lk_defects_plane_floats(lk_shape shape)
{
    return LK_MAX(lk_pixel_count(shape), lk_pixel_count(residuals_shape(shape)));
}

void lk_defects_sample(const lk_sensor_colour *colour, lk_moves *sampled, const void *pixels,
                       lk_move move)
{
    LK_SENSOR_RUN(colour->queue, lk_sample_defects, colour->shape, sample_of(colour),
                  colour->reader, {pixels, move.rows, move.cols, 1, 0}, sampled->count == 0);
    sampled->shape = colour->shape;
    sampled->at[sampled->count++] = move;
}

/* Returns infinity if every block has a missing pixel. */
static float black_level(const lk_sensor_colour *colour)
{
    const lk_shape blocks = {colour->shape.rows / LK_BLACK_BLOCK,
                             colour->shape.cols / LK_BLACK_BLOCK};
    float *means = colour->queue->host_marks, darkest = INFINITY;
    LK_SENSOR_RUN(colour->queue, lk_block_means, blocks, colour->planes[MEAN], colour->shape.cols,
                  colour->planes[SPARE]);
    lk_sensor_copy(colour->queue, means, colour->planes[SPARE],
                   lk_pixel_count(blocks) * sizeof *means);
    for (size_t i = 0; i < lk_pixel_count(blocks); i++)
        darkest = lk_is_finite(means[i]) ? LK_MIN(darkest, means[i]) : darkest;
    return darkest;
}

/* A small area must be opaque, since dust may be darker than black and still see the scene. */
static bool is_blind(lk_area_totals area)
{
    return area.evidence >= MIN_STOP_SEEDS || area.other >= MIN_OPAQUE_SEEDS;
}

static void spread_limits(const lk_sensor_colour *colour, lk_blind_search search,
                          const lk_move *moves, int count, lk_direction direction)
{
    for (int first = 0; first < count; first += LK_MAX_MOVES) {
        lk_moves some = {colour->shape, .count = LK_MIN(count - first, LK_MAX_MOVES)};
        memcpy(some.at, moves + first, some.count * sizeof *moves);
        LK_SENSOR_RUN(colour->queue, lk_spread_dark_limit, colour->shape, search, some, direction);
    }
}

static void mask_blind(const lk_sensor_colour *colour, const lk_moves *sampled,
                       const lk_move *moves, int count)
{
    lk_sensor_queue *queue = colour->queue;
    const float black = black_level(colour);
    if (!lk_is_finite(black))
        return;
    const lk_blind_search search = {sample_of(colour),
                                    colour->maps,
                                    black,
                                    lk_lit_level(colour, colour->planes[SCENE], black),
                                    colour->planes[LIGHT],
                                    colour->planes[LIMITS],
                                    colour->planes[SPARE]};
    LK_SENSOR_RUN(queue, lk_find_scene_light, colour->shape, search);
    spread_limits(colour, search, moves, count, LK_TO_SENSOR);
    LK_SENSOR_RUN(queue, lk_mark_blind, colour->shape, search, *sampled);
    if (!lk_keep_areas(colour, search.sample.marks, is_blind))
        return;

    /* Frames outside the sample see further behind a stop, and must not meet its dark pixels. */
    spread_limits(colour, search, moves, count, LK_TO_SCENE);
    spread_limits(colour, search, moves, count, LK_TO_SENSOR);
    LK_SENSOR_RUN(queue, lk_mark_blind, colour->shape, search, *sampled);
    if (lk_keep_areas(colour, search.sample.marks, is_blind))
        LK_SENSOR_RUN(queue, lk_mask_blind, colour->shape, search);
}

static bool has_hard_edge(lk_area_totals area)
{
    return area.pixels >= MIN_CONSTANT_PIXELS && EDGES_PER_HARD_EDGE * area.evidence > area.other;
}

void lk_defects_mask_areas(const lk_sensor_colour *colour, const lk_moves *sampled,
                           const lk_move *moves, int count)
{
    lk_sensor_queue *queue = colour->queue;
    const lk_defect_sample sample = sample_of(colour);
    const lk_shape residuals = residuals_shape(colour->shape);
    if (sampled->count < MIN_FRAMES)
        return;
    LK_SENSOR_RUN(queue, lk_end_defect_sample, colour->shape, sample, sampled->count);
    mask_blind(colour, sampled, moves, count);
    LK_SENSOR_RUN(queue, lk_sample_residuals, residuals, sample, colour->planes[SPARE]);
    LK_SENSOR_RUN(queue, lk_tile_scatter, residuals, sample, colour->planes[SPARE]);
    LK_SENSOR_RUN(queue, lk_mark_constant, colour->shape, sample, colour->maps);
    if (lk_keep_areas(colour, sample.marks, has_hard_edge))
        LK_SENSOR_RUN(queue, lk_mask_constant, colour->shape, sample, colour->maps);
}

void lk_defects_mask_spikes(const lk_sensor_colour *colours, int count, const lk_moves *sampled,
                            double motion_pixels)
{
    lk_colour_means all = {0};
    for (int i = 0; i < count; i++) {
        all.planes[i] = colours[i].planes[MEAN];
        all.shapes[i] = colours[i].shape;
    }
    for (const lk_sensor_colour *at = colours; sampled->count >= MIN_FRAMES && at < colours + count;
         at++)
        LK_SENSOR_RUN(at->queue, lk_mask_spikes, at->shape, sample_of(at), at->maps,
                      motion_pixels >= MOVING_PIXELS, at->reader.first_row, at->reader.first_col,
                      all);
}
