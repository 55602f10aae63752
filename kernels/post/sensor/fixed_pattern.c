/*
 * The model is: frame = brightness x (moved scene + pattern). The scene is the aligned mean of the
 * frames less the pattern, and the pattern is what the pixels read beyond the light expected from
 * that scene. Both need only sums of the frames, so they are refined in turn without reading a
 * frame again.
 */
#include "kernels/post/sensor/fixed_pattern.h"

#include "kernels/post/sensor/pattern_filter.h"

enum {
    ROUNDS = 5,       /* More rounds would reach scales that the motion hardly shows. */
    ERROR_ROUNDS = 2, /* Errors are measured again, as at first the pattern adds to them. */
};

static const struct {
    /* With a smaller rms motion in pixels, rounding the shifts would make the scene look fixed. */
    double motion_pixels;
    /* This share of the scene may look fixed, since seeing is not a pure shift. */
    float still_share;
    /* The shifts' error, in square pixels, adds to that share. */
    float shift_variance;
    /* The measured share is multiplied by this, since it differs from scale to scale. */
    float measured_margin;
    /* The measured share adds at most this. In a smooth scene the detail is the pattern's own. */
    float max_measured;
    /* This share of each round's change is applied again, to save rounds. */
    float momentum;
    /* Below this share of the lit level, a flaw is an offset and not a gain. */
    float dark_share;
} limits = {
    .motion_pixels = 1,
    .still_share = 0.1F,
    .shift_variance = 0.5F,
    .measured_margin = 1.5F,
    .max_measured = 0.25F,
    .momentum = 0.5F,
    .dark_share = 0.1F,
};

/* The planes. Those before ESTIMATE start from 0. */
enum {
    ALIGNED,
    ALIGNED_WEIGHTS,
    PERIOD_SUMS,
    PATTERN = PERIOD_SUMS + LK_PERIODS,
    LAST_PATTERN,
    ESTIMATE,
    SCENE,
    SCRATCH,
    SMOOTH,
    PIXEL_VARIANCES,
    CELLS,
    PLANES
};

_Static_assert((int)PLANES <= LK_SENSOR_PLANES, "a colour has enough planes");

static lk_shift mean_shift(const lk_shift *shifts, int count)
{
    lk_shift mean = {0};
    for (const lk_shift *shift = shifts; shift < shifts + count; shift++)
        mean = (lk_shift){mean.rows + shift->rows / count, mean.cols + shift->cols / count};
    return mean;
}

/* Returns the variance in square pixels, summed over both axes. */
static double variance_of(const lk_shift *shifts, int count)
{
    const lk_shift mean = mean_shift(shifts, count);
    double squares = 0;
    for (const lk_shift *shift = shifts; shift < shifts + count; shift++)
        squares += pow(shift->rows - mean.rows, 2) + pow(shift->cols - mean.cols, 2);
    return squares / count;
}

bool lk_fixed_pattern_can_show(lk_shape shape, const lk_shift *shifts, int count)
{
    return LK_MIN(shape.rows, shape.cols) >= LK_FILTER_CELL && count >= LK_PERIODS &&
           sqrt(variance_of(shifts, count)) >= limits.motion_pixels;
}

/* Returns the point near the shifts' mean from which they come closest to whole pixels. */
static lk_shift origin_of(const lk_shift *shifts, int count)
{
    const lk_shift mean = mean_shift(shifts, count);
    lk_shift sines = {0}, cosines = {0};
    for (const lk_shift *shift = shifts; shift < shifts + count; shift++) {
        const double down = 2 * M_PI * (shift->rows - mean.rows);
        const double across = 2 * M_PI * (shift->cols - mean.cols);
        sines = (lk_shift){sines.rows + sin(down), sines.cols + sin(across)};
        cosines = (lk_shift){cosines.rows + cos(down), cosines.cols + cos(across)};
    }
    return (lk_shift){mean.rows + atan2(sines.rows, cosines.rows) / (2 * M_PI),
                      mean.cols + atan2(sines.cols, cosines.cols) / (2 * M_PI)};
}

void lk_fixed_pattern_begin(lk_fixed_pattern *self, const lk_sensor_colour *colour,
                            const lk_shift *shifts, int count)
{
    float *const *planes = colour->planes;
    *self = (lk_fixed_pattern){
        colour,
        limits.still_share + limits.shift_variance / (float)variance_of(shifts, count),
        {.moves = {colour->shape, .count = count},
         .aligned = planes[ALIGNED],
         .aligned_weights = planes[ALIGNED_WEIGHTS],
         .scene = planes[SCENE],
         .pattern = planes[PATTERN],
         .last_pattern = planes[LAST_PATTERN],
         .estimate = planes[ESTIMATE],
         .scratch = planes[SCRATCH]},
    };
    for (int period = 0; period < LK_PERIODS; period++)
        self->model.period_sums[period] = planes[PERIOD_SUMS + period];
    for (int i = 0; i < ESTIMATE; i++)
        lk_sensor_clear(colour->queue, planes[i], lk_pixel_count(colour->shape));
    const lk_shift origin = origin_of(shifts, count);
    for (int k = 0; k < count; k++)
        self->model.moves.at[k] = (lk_move){.rows = (int)lround(shifts[k].rows - origin.rows),
                                            .cols = (int)lround(shifts[k].cols - origin.cols)};
}

void lk_fixed_pattern_sample(lk_fixed_pattern *self, int number, const void *pixels,
                             lk_brightness brightness)
{
    lk_pattern_model *model = &self->model;
    lk_move *move = &model->moves.at[number];
    move->weight = (float)brightness.gain;
    LK_SENSOR_RUN(self->colour->queue, lk_sample_pattern, self->colour->shape, self->colour->reader,
                  {pixels, move->rows, move->cols, move->weight, (float)brightness.offset},
                  model->aligned, model->aligned_weights,
                  model->period_sums[number * LK_PERIODS / model->moves.count]);
}

static void update_estimates(const lk_fixed_pattern *self)
{
    LK_SENSOR_RUN(self->colour->queue, lk_estimate_scene, self->colour->shape, self->model);
    LK_SENSOR_RUN(self->colour->queue, lk_estimate_pattern, self->colour->shape, self->model);
}

/*
 * One error is the same in every period. A shift follows the sharpest detail, and the rest of the
 * scene moves less. So a share of the detail that the motion smears looks fixed. The more the
 * estimate resembles that detail, the larger the share is taken to be. The other errors are the
 * periods' disagreements. The pattern's plane is overwritten.
 */
static void measure_errors(const lk_fixed_pattern *self, const lk_pattern_filter *filter)
{
    const lk_pattern_model *model = &self->model;
    LK_SENSOR_RUN(filter->queue, lk_smeared_detail, filter->shape, *model);
    const float measured = lk_finite_or_zero(
        (float)fabs(lk_regression_slope(self->colour, model->scratch, model->pattern)));
    const float share =
        self->still_share + fminf(limits.measured_margin * measured, limits.max_measured);
    lk_pattern_filter_begin_errors(filter);
    lk_pattern_filter_add_error(filter, model->scratch, share, model->pattern);
    for (int period = 0; period < LK_PERIODS; period++) {
        LK_SENSOR_RUN(filter->queue, lk_period_error, filter->shape, *model, period);
        lk_pattern_filter_add_error(filter, model->scratch, 1, model->pattern);
    }
    lk_pattern_filter_end_errors(filter);
}

/* Returns whether there is a pattern. */
static bool solve(const lk_fixed_pattern *self)
{
    const lk_sensor_colour *colour = self->colour;
    const lk_pattern_model *model = &self->model;
    const lk_pattern_filter filter = {colour->queue, colour->shape, colour->planes[SMOOTH],
                                      colour->planes[PIXEL_VARIANCES], colour->planes[CELLS]};
    for (int round = 0; round < ROUNDS; round++) {
        LK_SENSOR_RUN(colour->queue, lk_extrapolate_pattern, colour->shape, *model,
                      round < ERROR_ROUNDS ? 0 : limits.momentum);
        update_estimates(self);
        if (round < ERROR_ROUNDS)
            measure_errors(self, &filter);
        lk_pattern_filter_apply(&filter, model->estimate, model->pattern, model->scratch);
        if (isnan(lk_regression_slope(colour, model->pattern, model->pattern)))
            return false;
    }
    return true;
}

static float mean_gain(const lk_moves *moves)
{
    float sum = 0, count = 0;
    for (int k = 0; k < moves->count; k++) {
        sum += moves->at[k].weight;
        count += (float)(moves->at[k].weight > 0);
    }
    return sum / count;
}

bool lk_fixed_pattern_find(const lk_fixed_pattern *self, float black)
{
    const lk_sensor_colour *colour = self->colour;
    const lk_pattern_model *model = &self->model;
    if (!solve(self))
        return false;
    update_estimates(self);
    const float base = lk_finite_or_zero(black);
    const float dark = limits.dark_share * lk_lit_level(colour, model->scene, base);
    LK_SENSOR_RUN(colour->queue, lk_add_pattern_to_maps, colour->shape, model->pattern,
                  model->scratch, colour->shape.cols, colour->maps, lk_is_finite(black), base, dark,
                  mean_gain(&model->moves));
    return true;
}
