/* Implements kernels/base/metric.h: which area each metric measures, and when plans are equal. */
#include "kernels/base/metric.h"

#include "kernels/metric/clarity/layout.h"

const char *const lk_metric_names[LK_METRICS + 1] = {"gradient", "spectral_ratio", "mfgs",
                                                     "clarity", NULL};

static lk_rect whole_frame(lk_shape shape)
{
    return (lk_rect){0, 0, shape.rows, shape.cols};
}

static lk_rect central_quarter(lk_shape shape)
{
    return (lk_rect){shape.rows / 4, shape.cols / 4, shape.rows / 2, shape.cols / 2};
}

static const struct {
    lk_rect (*area)(lk_shape);
    int min_side;
} metrics[LK_KERNELS] = {
    [LK_CLARITY] = {whole_frame, LK_CLARITY_MIN_SIDE},
    [LK_GRADIENT] = {whole_frame, 2},
    [LK_SPECTRAL_RATIO] = {central_quarter, 3}, /* a shorter Hann window is all zeros */
    [LK_MFGS] = {whole_frame, 2},
    [LK_FRAME_STATS] = {whole_frame, 1},
};

static lk_correction correction_for(const lk_score_params *params, lk_rect area)
{
    const lk_calibration *maps = params->calibration;
    const double saturation = params->saturation > 0 ? params->saturation : HUGE_VAL;
    if (!maps)
        return (lk_correction){.saturation = saturation};
    const size_t first = (size_t)area.row * maps->shape.cols + area.col;
    return (lk_correction){maps->dark + first, maps->gain + first, maps->shape.cols, saturation};
}

static lk_rect area_of(const lk_score_params *params, lk_shape shape)
{
    return params->region.rect.rows ? params->region.rect : metrics[params->metric].area(shape);
}

/* A smaller tile has a shorter reach, and would leave many frames to the tracker. */
lk_rect lk_score_params_tiled_area(const lk_score_params *self, lk_shape shape)
{
    const lk_rect area = area_of(self, shape);
    const bool holds_tile = LK_MIN(area.rows, area.cols) >= LK_CLARITY_SIDE;
    return self->region.rect.rows || holds_tile ? area : whole_frame(shape);
}

bool lk_score_params_leaves_gaps(const lk_score_params *self, lk_shape shape)
{
    return lk_clarity_leaves_gaps(lk_score_params_tiled_area(self, shape),
                                  self->metric != LK_CLARITY);
}

bool lk_plan_init(lk_plan *self, const lk_score_params *params, lk_shape shape, lk_error *error)
{
    const lk_rect area = area_of(params, shape);
    const lk_calibration *maps = params->calibration;
    const int min_side = metrics[params->metric].min_side;

    if (maps && !lk_shape_equal(maps->shape, shape))
        return lk_fail(error, "the dark, flat or mask is of %d x %d pixels, and a frame of %d x %d",
                       maps->shape.rows, maps->shape.cols, shape.rows, shape.cols);
    if (area.row + area.rows > shape.rows || area.col + area.cols > shape.cols)
        return lk_fail(error, "region [%d, %d, %d, %d] reaches outside a frame of %d x %d",
                       area.row, area.col, area.rows, area.cols, shape.rows, shape.cols);
    if (area.rows < min_side || area.cols < min_side)
        return lk_fail(error, "too small for %s: it would measure %d x %d pixels and needs %d x %d",
                       lk_metric_names[params->metric], area.rows, area.cols, min_side, min_side);
    *self = (lk_plan){.params = *params, .area = area, .correction = correction_for(params, area)};
    return true;
}

bool lk_score_params_equal(const lk_score_params *a, const lk_score_params *b)
{
    return a->metric == b->metric && a->ring[0] == b->ring[0] && a->ring[1] == b->ring[1] &&
           lk_rect_equal(a->region.rect, b->region.rect) &&
           a->region.automatic == b->region.automatic && a->calibration == b->calibration &&
           a->saturation == b->saturation && a->probe == b->probe &&
           lk_shape_equal(a->tracked, b->tracked) && a->cutouts_move == b->cutouts_move;
}

bool lk_plan_equal(const lk_plan *a, const lk_plan *b)
{
    return lk_score_params_equal(&a->params, &b->params) && lk_rect_equal(a->area, b->area);
}
