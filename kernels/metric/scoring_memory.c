#include "kernels/metric/scoring_memory.h"

#include "kernels/metric/clarity/cpu.h"
#include "kernels/metric/spectral_ratio/spectral_ratio.h"
#include "kernels/screen/frame_stats.h"

enum {
    PIXELS_PER_SUM_BYTE = 64, /* a GPU leaves the gradient and MFGS a partial sum for each block */
    SCRATCH_ROWS = 4,         /* of doubles, which every metric but clarity stays under */
    PADDING_BYTES = 1024,     /* covers alignment, and the smallest partial sums */
};

static size_t pixels_of(lk_rect area)
{
    return (size_t)area.rows * area.cols;
}

/* The ring's share of the half plane of frequencies, plus a bin all along its edge. */
static size_t max_ring_bins(const lk_score_params *params, lk_rect area)
{
    const double inner = fmin(params->ring[0], 1), outer = params->ring[1];
    const double share = fmin(M_PI / 8 * (outer * outer - inner * inner), 0.5);
    return (size_t)(share * (double)pixels_of(area)) + 2 * (size_t)(area.rows + area.cols);
}

/*
 * A tile's spectrum keeps half a disc out to 0.7 of the Nyquist frequency, and two corners for the
 * noise floor. Together they have less than `kept_share` of the tile's pixels.
 */
static size_t max_spectrum_bytes(int side)
{
    const double kept_share = 0.225;
    const size_t bins = (size_t)(kept_share * side * side) + side;
    return LK_ROUND_UP(bins * sizeof(float), 64) * 2;
}

/* A narrower part of the area has smaller tiles, but may have more of them. */
static size_t max_clarity_feature_bytes(lk_rect area, bool probe)
{
    size_t max_bytes = 0;
    for (int side = LK_CLARITY_MIN_SIDE; side <= LK_CLARITY_SIDE; side += 8) {
        const lk_clarity_layout layout = {.tiles = lk_clarity_max_tiles(area, side, probe)};
        const size_t bytes = LK_ROUND_UP(lk_clarity_records_bytes(&layout), 64) +
                             (layout.tiles + 1) * max_spectrum_bytes(side);
        max_bytes = layout.tiles ? LK_MAX(max_bytes, bytes) : max_bytes;
    }
    return max_bytes;
}

static size_t clarity_plan_bytes(lk_rect area, bool probe)
{
    int tiles = 0;
    for (int side = LK_CLARITY_MIN_SIDE; side <= LK_CLARITY_SIDE; side += 8)
        tiles = LK_MAX(tiles, lk_clarity_max_tiles(area, side, probe));
    return sizeof(lk_clarity_cpu) + tiles * sizeof(lk_clarity_cpu_tile) +
           lk_clarity_plane_length(LK_CLARITY_SIDE) * sizeof(lk_clarity_bin);
}

size_t lk_plan_bytes(const lk_plan *plan)
{
    switch (plan->params.metric) {
    case LK_CLARITY:
        return clarity_plan_bytes(plan->area, plan->params.probe);
    case LK_SPECTRAL_RATIO:
        return max_ring_bins(&plan->params, plan->area) * (sizeof(lk_ring_bin) + sizeof(double));
    default:
        return 0;
    }
}

static size_t max_feature_bytes(const lk_plan *plan)
{
    switch (plan->params.metric) {
    case LK_CLARITY:
        return max_clarity_feature_bytes(plan->area, plan->params.probe);
    case LK_SPECTRAL_RATIO:
        return max_ring_bins(&plan->params, plan->area) * sizeof(float);
    default:
        return pixels_of(plan->area) / PIXELS_PER_SUM_BYTE + PADDING_BYTES;
    }
}

/* One thread's scratch memory. Only clarity corrects pixels without making a copy of the area. */
static size_t scratch_bytes(const lk_plan *plan, lk_shape shape)
{
    const lk_rect area = plan->area;
    size_t bytes = SCRATCH_ROWS * sizeof(double) * shape.cols +
                   LK_MAX(sizeof(lk_clarity_measure_scratch), sizeof(lk_clarity_score_scratch));
    if (plan->params.metric == LK_SPECTRAL_RATIO)
        bytes += (size_t)(fmin(plan->params.ring[1], 1) * area.cols / 2 + 1) * area.rows *
                 sizeof(lk_complex);
    if (plan->params.metric != LK_CLARITY && lk_correction_is_needed(&plan->correction))
        bytes += pixels_of(area) * sizeof(float);
    return bytes;
}

lk_scoring_memory lk_scoring_memory_of(const lk_score_params *params, lk_shape shape, int count,
                                       int threads)
{
    const lk_rect frame = {0, 0, shape.rows, shape.cols};
    lk_plan plan;
    if (!lk_plan_init(&plan, params, shape, &(lk_error){""}))
        return (lk_scoring_memory){0}; /* such frames are not scored */
    if (params->region.automatic)
        plan.area = frame;
    const lk_plan probe = {{.metric = LK_CLARITY, .probe = true},
                           .area = params->region.rect.rows ? plan.area : frame};
    const bool is_probed = params->metric != LK_CLARITY;
    const size_t stats_bytes = lk_frame_stats_bytes(shape.rows);
    const size_t frame_bytes =
        max_feature_bytes(&plan) + (is_probed ? max_feature_bytes(&probe) : 0) + stats_bytes;
    return (lk_scoring_memory){
        .feature_bytes = frame_bytes * count + PADDING_BYTES,
        .plan_bytes = lk_plan_bytes(&plan) + (is_probed ? lk_plan_bytes(&probe) : 0),
        .shared_bytes = stats_bytes * count + scratch_bytes(&plan, shape) * threads,
    };
}
