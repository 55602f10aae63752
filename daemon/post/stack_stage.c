/*
 * The stage `stack`, which moves the good frames of each group onto a reference frame and writes
 * their mean. The sensor correction calibrates them first, since that cannot be done once they are
 * moved. A group goes through the phases below, reading about one frame in each step. See
 * docs/methods/stack.md.
 */
#include "daemon/pipeline/bayer.h"
#include "daemon/post/frame_choice.h"
#include "kernels/post/row_kernels/list.h"
#include "kernels/post/sensor/sensor_correction.h"
#include "kernels/post/stack/stacker.h"

typedef enum phase {
    CHOOSE_FRAMES,
    LEARN_SENSOR, /* Gives a sample of the frames to the sensor correction. */
    ADD_FRAMES,
} phase;

/* The `state` of a workspace. */
typedef struct stack_state {
    lk_backend *backend;
    lk_stacker *stackers[LK_BAYER_COLOURS]; /* Only a Bayer frame uses more than the first. */
    lk_sensor_correction *correction;
    float *corrected; /* a frame, in the back end's memory */
    float *colour;    /* likewise, one colour of a Bayer frame; or NULL */

    /* The arguments of the tasks. */
    lk_frame_set set;
    lk_shift shifts[LK_MAX_FRAMES];
    lk_calibration *calibration; /* `begin_learning` drops this reference, as it may hang. */
    lk_task_input frame;         /* Its `plane` is NULL for a frame that is corrupt. */
    lk_shift shift;
} stack_state;

typedef struct stack_group {
    phase phase;
    lk_frame_choice choice;
    lk_workspace *workspace; /* of the current step */
} stack_group;

/* Tasks, which run on the engine's worker */

static int colour_count(const lk_workspace *workspace)
{
    return workspace->bayer ? LK_BAYER_COLOURS : 1;
}

static bool reserve_plane(lk_backend *backend, float **plane, lk_shape shape, lk_error *error)
{
    return *plane ||
           (*plane = backend->ops->alloc(backend, lk_pixel_count(shape) * sizeof **plane, error));
}

static bool reset(lk_workspace *workspace, lk_error *error)
{
    stack_state *state = workspace->state;
    lk_backend *backend = state->backend = workspace->backend;
    const lk_shape shape = lk_workspace_kernel_shape(workspace);
    for (int i = 0; i < colour_count(workspace); i++) {
        if (state->stackers[i])
            lk_stacker_reset(state->stackers[i]);
        else if (!(state->stackers[i] = lk_stacker_new(backend, workspace->params, shape, error)))
            return false;
    }
    if (!reserve_plane(backend, &state->corrected, workspace->shape, error) ||
        (workspace->bayer && !reserve_plane(backend, &state->colour, shape, error)))
        return false;
    if (!state->correction)
        state->correction =
            lk_sensor_correction_new(backend, workspace->shape, workspace->bayer, error);
    return state->correction != NULL;
}

static void release(void *argument)
{
    stack_state *state = argument;
    for (int i = 0; i < LK_BAYER_COLOURS; i++)
        lk_stacker_free(state->stackers[i]);
    lk_sensor_correction_free(state->correction);
    if (state->corrected)
        state->backend->ops->free(state->backend, state->corrected);
    if (state->colour)
        state->backend->ops->free(state->backend, state->colour);
}

static void begin_set(const lk_workspace *workspace, int count)
{
    stack_state *state = workspace->state;
    state->set = (lk_frame_set){{workspace->shape, LK_FLOAT32},
                                workspace->shape.cols * sizeof(float),
                                count,
                                .shifts = state->shifts};
}

static bool begin_learning(lk_workspace *workspace, lk_error *error)
{
    stack_state *state = workspace->state;
    state->set.calibration = state->calibration;
    const bool ok = lk_sensor_correction_begin(state->correction, &state->set, error);
    lk_calibration_unref(state->calibration);
    state->calibration = NULL;
    return ok;
}

static bool learn_from_frame(lk_workspace *workspace, lk_error *error)
{
    const stack_state *state = workspace->state;
    if (!state->frame.plane)
        return lk_sensor_correction_learn(state->correction, NULL, error);
    return lk_workspace_load_to_device(workspace, state->frame, error) &&
           lk_sensor_correction_learn(state->correction, workspace->device_plane, error);
}

static bool correct_and_add(lk_workspace *workspace, lk_error *error)
{
    const stack_state *state = workspace->state;
    const float *raw = workspace->device_plane;
    float *frame = state->corrected;
    lk_brightness brightness[LK_BAYER_COLOURS];
    bool ok = lk_workspace_load_to_device(workspace, state->frame, error) &&
              lk_sensor_correction_measure(state->correction, &(const void *){raw}, &state->shift,
                                           1, &brightness, error) &&
              lk_sensor_correction_apply(state->correction, raw, frame, error);
    if (!workspace->bayer)
        return ok && lk_stacker_add(state->stackers[0], frame, state->shift, brightness[0], error);
    const lk_shift shift = {state->shift.rows / 2, state->shift.cols / 2};
    for (int i = 0; ok && i < LK_BAYER_COLOURS; i++)
        ok = LK_RUN_KERNEL(workspace->backend, lk_copy_colour, lk_workspace_kernel_shape(workspace),
                           error, frame, workspace->shape, i, state->colour) &&
             lk_stacker_add(state->stackers[i], state->colour, shift, brightness[i], error);
    return ok;
}

/* Puts the mean of the added frames in `plane`, with the pixels restored that all frames lacked. */
static bool take_mean(lk_workspace *workspace, lk_error *error)
{
    const stack_state *state = workspace->state;
    lk_backend *backend = workspace->backend;
    float *output = workspace->bayer ? workspace->bayer_scratch : workspace->plane;
    for (int i = 0; i < colour_count(workspace); i++) {
        if (!lk_stacker_finish(state->stackers[i], output, error))
            return false;
        if (workspace->bayer)
            lk_bayer_insert_plane(output, workspace->plane, workspace->shape, i);
    }
    return lk_workspace_load_to_device(workspace, (lk_task_input){.plane = workspace->plane},
                                       error) &&
           lk_sensor_correction_restore(state->correction, workspace->device_plane, error) &&
           backend->ops->copy(backend, workspace->plane, workspace->device_plane,
                              lk_format_bytes(state->set.format), error);
}

/* Stacks a burst whose frames are all the same one. */
static bool warm_up(lk_workspace *workspace, lk_error *error)
{
    enum { WARM_UP_FRAMES = 16 };
    stack_state *state = workspace->state;
    begin_set(workspace, WARM_UP_FRAMES);
    state->frame = (lk_task_input){.plane = workspace->plane};
    bool ok = begin_learning(workspace, error);
    while (ok && lk_sensor_correction_wanted(state->correction) >= 0)
        ok = learn_from_frame(workspace, error);
    return ok && correct_and_add(workspace, error) && take_mean(workspace, error);
}

/* Steps, which run on the job's thread */

static lk_step_result choose_frames(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    stack_state *state = self->workspace->state;
    const lk_frame_choice *choice = &self->choice;
    if (!lk_frame_choice_step(&self->choice, context, error))
        return LK_STEP_FAILED;
    if (choice->is_done)
        self->phase = choice->reference ? LEARN_SENSOR : ADD_FRAMES;
    if (self->phase != LEARN_SENSOR)
        return LK_STEP_AGAIN;

    begin_set(self->workspace, choice->count);
    state->set.stray_level = context->stray_level;
    for (int i = 0; i < choice->count; i++) {
        state->shifts[i] = choice->by_time[i]->shift;
        if (choice->by_time[i] == choice->reference)
            state->set.reference = i;
    }
    state->calibration = lk_calibration_ref(context->burst->params.scoring.calibration);
    return lk_stage_run(context, begin_learning, 0, error) ? LK_STEP_AGAIN : LK_STEP_ENGINE_FAILED;
}

static lk_load_result read_frame(lk_stage_context *context, lk_post_frame *frame, lk_error *error)
{
    const lk_workspace *workspace = ((stack_group *)context->group)->workspace;
    stack_state *state = workspace->state;
    state->frame.plane = workspace->plane;
    state->shift = frame->shift;
    const lk_load_result result = lk_stage_read_input(context, frame, &state->frame, error);
    if (result != LK_LOADED)
        state->frame.plane = NULL;
    return result;
}

static lk_step_result learn_from_next_frame(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    const lk_sensor_correction *correction = ((stack_state *)self->workspace->state)->correction;
    lk_post_frame *frame = self->choice.by_time[lk_sensor_correction_wanted(correction)];
    if (read_frame(context, frame, error) == LK_LOAD_FAILED)
        return LK_STEP_FAILED;
    if (!lk_stage_run(context, learn_from_frame, 0, error))
        return LK_STEP_ENGINE_FAILED;
    if (lk_sensor_correction_wanted(correction) < 0)
        self->phase = ADD_FRAMES;
    return LK_STEP_AGAIN;
}

static lk_step_result add_frame(lk_stage_context *context, lk_post_frame *frame, lk_error *error)
{
    stack_group *self = context->group;
    if (frame->skip_reason)
        return LK_STEP_DONE;
    const lk_load_result result = read_frame(context, frame, error);
    if (result != LK_LOADED)
        return result == LK_LOAD_CORRUPT ? LK_STEP_DONE : LK_STEP_FAILED;
    json_t *cards = lk_stage_cards(context, frame, error);
    if (!cards)
        return LK_STEP_FAILED;
    lk_exposures_add(&self->choice.exposures, cards);
    json_decref(cards);
    frame->is_used = lk_stage_run(context, correct_and_add, 1, error);
    return frame->is_used ? LK_STEP_DONE : LK_STEP_ENGINE_FAILED;
}

static lk_step_result step(lk_stage_context *context, lk_post_frame *frame, lk_error *error)
{
    stack_group *self = context->group;
    if (!(self->workspace = lk_stage_workspace(context, error)))
        return LK_STEP_ENGINE_FAILED;
    if (self->phase == ADD_FRAMES)
        return add_frame(context, frame, error);
    return self->phase == CHOOSE_FRAMES ? choose_frames(context, error)
                                        : learn_from_next_frame(context, error);
}

static lk_step_result finish_group(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    if (self->choice.exposures.frames == 0)
        return LK_STEP_DONE;
    if (!lk_stage_run(context, take_mean, 0, error))
        return LK_STEP_ENGINE_FAILED;
    const bool ok = lk_stage_write_product(
        context, self->choice.reference, self->workspace->plane,
        lk_frame_choice_finish(&self->choice, "SPATIAL-ALIGNMENT,AVERAGING"), error);
    return ok ? LK_STEP_DONE : LK_STEP_FAILED;
}

static void release_group(void *group)
{
    lk_frame_choice_release(&((stack_group *)group)->choice);
}

const lk_stage_ops lk_stack_stage = {
    .product_name = "stack",
    .is_calibrated = true,
    .workspace = {sizeof(stack_state), reset, release, warm_up},
    .group_bytes = sizeof(stack_group),
    .step = step,
    .finish_group = finish_group,
    .release_group = release_group,
};
