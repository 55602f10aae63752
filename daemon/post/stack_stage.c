/*
 * The stage `stack`, which moves the good frames of each group onto a reference frame and writes
 * their mean. The frames are calibrated first, since that cannot be done once they are moved. A
 * group goes through the phases below, reading about one frame in each step. See
 * docs/methods/stack.md.
 */
#include <stdlib.h>

#include "daemon/pipeline/bayer.h"
#include "daemon/post/frame_choice.h"
#include "kernels/post/sensor/sensor_correction.h"
#include "kernels/post/stack/stacker.h"

typedef enum phase {
    CHOOSE_FRAMES,
    LEARN_SENSOR, /* Gives a sample of the frames to the sensor correction. */
    ADD_FRAMES,
} phase;

/* The `state` of a workspace. */
typedef struct stack_state {
    lk_stacker *stackers[LK_BAYER_COLOURS]; /* Only a Bayer frame uses more than the first. */
    /* The arguments of `add_plane`. */
    lk_shift shift;
    lk_brightness brightness[LK_BAYER_COLOURS];
} stack_state;

typedef struct stack_group {
    phase phase;
    lk_frame_choice choice;
    lk_sensor_correction *correction; /* on the CPU's back end, like the frames that it gets */
    lk_workspace *workspace;          /* of the current step */
} stack_group;

static int colour_count(const lk_workspace *workspace)
{
    return workspace->bayer ? LK_BAYER_COLOURS : 1;
}

static bool reset(lk_workspace *workspace, lk_error *error)
{
    lk_stacker **stackers = ((stack_state *)workspace->state)->stackers;
    for (int i = 0; i < colour_count(workspace); i++) {
        if (stackers[i])
            lk_stacker_reset(stackers[i]);
        else if (!(stackers[i] = lk_stacker_new(workspace->backend, workspace->params,
                                                lk_workspace_kernel_shape(workspace), error)))
            return false;
    }
    return true;
}

static void release(void *state)
{
    for (int i = 0; i < LK_BAYER_COLOURS; i++)
        lk_stacker_free(((stack_state *)state)->stackers[i]);
}

static bool add_plane(lk_workspace *workspace, lk_error *error)
{
    const stack_state *state = workspace->state;
    float *input = workspace->bayer ? workspace->bayer_scratch : workspace->plane;
    const double spacing = workspace->bayer ? 2 : 1; /* between the pixels of one colour */
    const lk_shift shift = {state->shift.rows / spacing, state->shift.cols / spacing};
    for (int i = 0; i < colour_count(workspace); i++) {
        if (workspace->bayer)
            lk_bayer_extract_plane(input, workspace->plane, workspace->shape, i);
        if (!lk_stacker_add(state->stackers[i], input, shift, state->brightness[i], error))
            return false;
    }
    return true;
}

/* Puts the mean of the added frames in `plane`. */
static bool take_mean(lk_workspace *workspace, lk_error *error)
{
    const stack_state *state = workspace->state;
    float *output = workspace->bayer ? workspace->bayer_scratch : workspace->plane;
    for (int i = 0; i < colour_count(workspace); i++) {
        if (!lk_stacker_finish(state->stackers[i], output, error))
            return false;
        if (workspace->bayer)
            lk_bayer_insert_plane(output, workspace->plane, workspace->shape, i);
    }
    return true;
}

static bool warm_up(lk_workspace *workspace, lk_error *error)
{
    ((stack_state *)workspace->state)->brightness[0] = (lk_brightness){1, 0};
    return add_plane(workspace, error) && take_mean(workspace, error);
}

/* The arguments of `begin_learning`. */
typedef struct begin_task {
    lk_sensor_correction *correction;
    lk_frame_set frames;
} begin_task;

static bool begin_learning(void *argument, lk_error *error)
{
    const begin_task *task = argument;
    return lk_sensor_correction_begin(task->correction, &task->frames, error);
}

static bool start_correction(const lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    const lk_frame_choice *choice = &self->choice;
    lk_shift *shifts = calloc((unsigned)choice->count, sizeof *shifts);
    if (!shifts)
        return lk_fail_memory(error);
    int reference = 0;
    for (int i = 0; i < choice->count; i++) {
        shifts[i] = choice->by_time[i]->shift;
        reference = choice->by_time[i] == choice->reference ? i : reference;
    }
    const lk_shape shape = context->burst->format.shape;
    lk_backend *cpu = lk_engine_backend(context->request.devices->cpu, error);
    self->correction = cpu ? lk_sensor_correction_new(cpu, shape, context->bayer, error) : NULL;
    begin_task task = {self->correction,
                       {{shape, LK_FLOAT32},
                        shape.cols * sizeof(float),
                        choice->count,
                        .shifts = shifts,
                        .reference = reference}};
    const bool ok = self->correction && lk_stage_run_on_cpu(context, begin_learning, &task, error);
    free(shifts);
    return ok;
}

static bool choose_frames(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    if (!lk_frame_choice_step(&self->choice, context, error))
        return false;
    if (!self->choice.is_done)
        return true;
    self->phase = self->choice.reference ? LEARN_SENSOR : ADD_FRAMES;
    return !self->choice.reference || start_correction(context, error);
}

/* The arguments of `learn_from_plane`. */
typedef struct learn_task {
    lk_sensor_correction *correction;
    float *plane; /* NULL for a corrupt frame */
} learn_task;

static bool learn_from_plane(void *argument, lk_error *error)
{
    const learn_task *task = argument;
    return lk_sensor_correction_learn(task->correction, task->plane, error);
}

static bool learn_from_next_frame(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    float *plane = self->workspace->plane;
    lk_post_frame *frame = self->choice.by_time[lk_sensor_correction_wanted(self->correction)];
    const lk_load_result result = lk_stage_read(context, frame, plane, error);
    learn_task task = {self->correction, result == LK_LOADED ? plane : NULL};
    if (result == LK_LOAD_FAILED || !lk_stage_run_on_cpu(context, learn_from_plane, &task, error))
        return false;
    if (lk_sensor_correction_wanted(self->correction) < 0)
        self->phase = ADD_FRAMES;
    return true;
}

static bool correct_plane(void *group, lk_error *error)
{
    const stack_group *self = group;
    stack_state *state = self->workspace->state;
    const void *pixels = self->workspace->plane;
    return lk_sensor_correction_measure(self->correction, &pixels, &state->shift, 1,
                                        &state->brightness, error) &&
           lk_sensor_correction_apply(self->correction, self->workspace->plane, error);
}

static lk_step_result add_frame(lk_stage_context *context, lk_post_frame *frame, lk_error *error)
{
    stack_group *self = context->group;
    if (frame->skip_reason)
        return LK_STEP_DONE;
    const lk_load_result result = lk_stage_read(context, frame, self->workspace->plane, error);
    if (result != LK_LOADED)
        return result == LK_LOAD_CORRUPT ? LK_STEP_DONE : LK_STEP_FAILED;
    ((stack_state *)self->workspace->state)->shift = frame->shift;
    json_t *cards = NULL;
    if (!lk_stage_run_on_cpu(context, correct_plane, self, error) ||
        !(cards = lk_stage_cards(context, frame, error)))
        return LK_STEP_FAILED;
    lk_exposures_add(&self->choice.exposures, cards);
    json_decref(cards);
    frame->is_used = lk_stage_run(context, add_plane, 1, error);
    return frame->is_used ? LK_STEP_DONE : LK_STEP_ENGINE_FAILED;
}

static lk_step_result step(lk_stage_context *context, lk_post_frame *frame, lk_error *error)
{
    static bool (*const prepare[ADD_FRAMES])(lk_stage_context *, lk_error *) = {
        [CHOOSE_FRAMES] = choose_frames,
        [LEARN_SENSOR] = learn_from_next_frame,
    };
    stack_group *self = context->group;
    if (!(self->workspace = lk_stage_workspace(context, error)))
        return LK_STEP_ENGINE_FAILED;
    if (self->phase == ADD_FRAMES)
        return add_frame(context, frame, error);
    return prepare[self->phase](context, error) ? LK_STEP_AGAIN : LK_STEP_FAILED;
}

static bool restore_masked_pixels(void *group, lk_error *error)
{
    const stack_group *self = group;
    return lk_sensor_correction_restore(self->correction, self->workspace->plane, error);
}

static lk_step_result finish_group(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    if (self->choice.exposures.frames == 0)
        return LK_STEP_DONE;
    if (!lk_stage_run(context, take_mean, 0, error))
        return LK_STEP_ENGINE_FAILED;
    const bool ok =
        lk_stage_run_on_cpu(context, restore_masked_pixels, self, error) &&
        lk_stage_write_product(context, self->choice.reference, self->workspace->plane,
                               lk_frame_choice_finish(&self->choice, "SPATIAL-ALIGNMENT,AVERAGING"),
                               error);
    return ok ? LK_STEP_DONE : LK_STEP_FAILED;
}

static void release_group(void *group)
{
    stack_group *self = group;
    lk_frame_choice_release(&self->choice);
    lk_sensor_correction_free(self->correction);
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
