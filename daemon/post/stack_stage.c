/*
 * The stage `stack`, which moves the good frames of each group onto a reference frame and writes
 * their mean. The frames are calibrated first, since that cannot be done once they are moved. A
 * group goes through the phases below, reading about one frame in each step. See
 * docs/methods/stack.md.
 */
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/solarnet.h"
#include "daemon/post/product_cards.h"
#include "daemon/post/registration.h"
#include "daemon/post/sensor_correction.h"
#include "daemon/post/stage.h"
#include "daemon/util/text.h"
#include "kernels/post/stack/stacker.h"

typedef enum phase {
    START,
    REGISTER,         /* Finds the frames' shifts, if the manifest has none. */
    CHOOSE_REFERENCE, /* Also decides which frames go in, and how far each is moved. */
    LEARN_SENSOR,     /* Gives a sample of the frames to the sensor correction. */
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
    /* The frames in the order of time. From LEARN_SENSOR on, it lists only those that go in. */
    lk_post_frame **by_time;
    lk_registration *registration;
    lk_post_frame *reference;
    json_t *reference_cards;
    lk_sensor_correction *correction;
    lk_exposures exposures;  /* of the frames that were added */
    lk_workspace *workspace; /* of the current step */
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

static int compare_times(const void *left, const void *right)
{
    const lk_post_frame *const *a = left, *const *b = right;
    return (*a)->entry->index - (*b)->entry->index;
}

static bool start(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    if (!(self->by_time = calloc(context->frame_count, sizeof(lk_post_frame *))))
        return lk_fail_memory(error);
    self->phase = CHOOSE_REFERENCE;
    for (int i = 0; i < context->frame_count; i++) {
        lk_post_frame *frame = self->by_time[i] = &context->frames[i];
        frame->is_placed = frame->entry->placed;
        frame->shift = frame->entry->shift;
        if (!frame->entry->registered && context->frame_count > 1)
            self->phase = REGISTER;
    }
    qsort(self->by_time, context->frame_count, sizeof(lk_post_frame *), compare_times);
    return true;
}

static lk_load_result read_for_registration(void *argument, int number, void *raw, lk_error *error)
{
    lk_stage_context *context = argument;
    const stack_group *self = context->group;
    lk_post_frame *frame = self->by_time[number];
    const lk_load_result result = lk_stage_read(context, frame, self->workspace->plane, error);
    if (result == LK_LOADED)
        memcpy(raw, lk_burst_pixels(context->burst, frame->entry->index),
               lk_format_bytes(context->burst->format));
    return result;
}

static bool register_next_frame(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    if (!self->registration) {
        const lk_registration_options options = {
            .backend = lk_engine_backend(context->request.devices->cpu, error),
            .calibration = context->burst->params.scoring.calibration,
            .format = context->burst->format,
            .bayer = context->bayer,
            .count = context->frame_count,
            .read = read_for_registration,
            .context = context,
        };
        self->registration = options.backend ? lk_registration_new(&options, error) : NULL;
    }
    if (!self->registration || !lk_registration_step(self->registration, error))
        return false;
    if (!lk_registration_is_done(self->registration))
        return true;
    for (int i = 0; i < context->frame_count; i++) {
        const lk_alignment found = lk_registration_result(self->registration, i);
        self->by_time[i]->is_placed = found.placed;
        self->by_time[i]->shift = (lk_shift){found.rows, found.cols};
    }
    lk_registration_free(self->registration);
    self->registration = NULL;
    self->phase = CHOOSE_REFERENCE;
    return true;
}

/*
 * Returns the frame to try as the reference: the one that a leading channel chose, or else the best
 * that is placed, or else the best. Returns NULL if every frame was skipped.
 */
static lk_post_frame *reference_candidate(const lk_stage_context *context)
{
    lk_post_frame *best = NULL;
    for (int i = 0; i < context->frame_count; i++) {
        lk_post_frame *frame = &context->frames[i];
        if (frame->skip_reason)
            continue;
        if (frame->is_placed && frame->entry->reference == frame->entry->index)
            return frame;
        if (!best || (frame->is_placed && !best->is_placed))
            best = frame;
    }
    return best;
}

/* Returns why a frame at `shift` from the stack is left out of it, or NULL if it goes in. */
static const char *reason_to_reject(const lk_stage_context *context, lk_shift shift)
{
    const lk_shape shape = context->burst->format.shape;
    const int max_shift = context->request.post_params->stack.max_shift;
    if (!(fabs(shift.rows) < shape.rows && fabs(shift.cols) < shape.cols))
        return "it shows no part of the reference's scene";
    return max_shift && fmax(fabs(shift.rows), fabs(shift.cols)) > max_shift
               ? "it lies further from the reference than stack.max_shift"
               : NULL;
}

/*
 * Makes the shifts count from the stack, and skips the frames whose shift is unusable. A following
 * channel keeps its leader's origin, so that the two channels' stacks line up.
 */
static bool choose_frames(lk_stage_context *context, const lk_post_frame *reference,
                          lk_error *error)
{
    const bool follows = reference->is_placed && reference->entry->reference != LK_NO_REFERENCE &&
                         !reason_to_reject(context, reference->shift);
    const lk_shift origin = follows ? (lk_shift){0} : reference->shift;
    int left_out = 0;
    const char *first_reason = NULL;
    for (int i = 0; i < context->frame_count; i++) {
        lk_post_frame *frame = &context->frames[i];
        frame->shift = (lk_shift){frame->shift.rows - origin.rows, frame->shift.cols - origin.cols};
        const char *reason = frame->is_placed ? reason_to_reject(context, frame->shift)
                                              : "registration could not place it";
        if (!reason || frame == reference || frame->skip_reason)
            continue;
        if (!lk_post_frame_skip(frame, reason, error))
            return false;
        frame->is_intact = true;
        first_reason = left_out++ ? first_reason : reason;
    }
    if (left_out > 0)
        lk_warn(context->result.warnings, "the stack leaves out %d of %d good frames: %s", left_out,
                context->frame_count, first_reason);
    return true;
}

static bool start_correction(const lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    lk_shift *shifts = calloc((unsigned)context->frame_count, sizeof *shifts);
    if (!shifts)
        return lk_fail_memory(error);
    int count = 0, reference = 0;
    for (int i = 0; i < context->frame_count; i++) {
        lk_post_frame *frame = self->by_time[i];
        if (frame == self->reference)
            reference = count;
        if (!frame->skip_reason) {
            shifts[count] = frame->shift;
            self->by_time[count++] = frame;
        }
    }
    self->correction = lk_sensor_correction_new(context->burst->format.shape, context->bayer,
                                                shifts, count, reference);
    free(shifts);
    return self->correction || lk_fail_memory(error);
}

static bool choose_reference(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    lk_post_frame *frame = reference_candidate(context);
    if (!frame) {
        self->phase = ADD_FRAMES;
        return true;
    }
    const lk_load_result result = lk_stage_read(context, frame, self->workspace->plane, error);
    if (result != LK_LOADED)
        return result == LK_LOAD_CORRUPT;
    self->phase = LEARN_SENSOR;
    self->reference = frame;
    self->reference_cards = lk_stage_cards(context, frame, error);
    return self->reference_cards && choose_frames(context, frame, error) &&
           start_correction(context, error);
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

/* The first frame wanted is the reference, which is still loaded and so cannot be corrupt. */
static bool learn_from_next_frame(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    float *plane = self->workspace->plane;
    lk_post_frame *frame = self->by_time[lk_sensor_correction_wanted(self->correction)];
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
    (void)error;
    lk_sensor_correction_apply(self->correction, self->workspace->plane, state->shift,
                               state->brightness);
    return true;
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
    lk_exposures_add(&self->exposures, cards);
    json_decref(cards);
    frame->is_used = lk_stage_run(context, add_plane, 1, error);
    return frame->is_used ? LK_STEP_DONE : LK_STEP_ENGINE_FAILED;
}

static lk_step_result step(lk_stage_context *context, lk_post_frame *frame, lk_error *error)
{
    static bool (*const prepare[ADD_FRAMES])(lk_stage_context *, lk_error *) = {
        [START] = start,
        [REGISTER] = register_next_frame,
        [CHOOSE_REFERENCE] = choose_reference,
        [LEARN_SENSOR] = learn_from_next_frame,
    };
    stack_group *self = context->group;
    if (!(self->workspace = lk_stage_workspace(context, error)))
        return LK_STEP_ENGINE_FAILED;
    if (self->phase == ADD_FRAMES)
        return add_frame(context, frame, error);
    return prepare[self->phase](context, error) ? LK_STEP_AGAIN : LK_STEP_FAILED;
}

static void add_calibration_cards(json_t *cards, const lk_channel_params *params, json_t *warnings)
{
    const struct {
        const char *name, *path;
    } files[] = {{"STKDARK", params->dark}, {"STKFLAT", params->flat}, {"STKMASK", params->mask}};
    const bool applied = params->scoring.calibration != NULL;
    lk_cards_add(cards, "STKCALIB", json_boolean(applied), "whether frames were calibrated first");

    json_t *named = json_object();
    for (int i = 0; i < LK_LENGTH(files); i++) {
        json_object_del(cards, files[i].name);
        if (applied && files[i].path[0])
            json_object_set_new(named, files[i].name, lk_json_text(files[i].path));
    }
    json_object_update_new(cards, lk_cards_clean(named, warnings));
    json_decref(named);
}

/* Returns NULL if out of memory. It changes `reference_cards`, so it may be called only once. */
static json_t *product_cards(const lk_stage_context *context)
{
    const stack_group *self = context->group;
    const lk_channel_params *params = &context->burst->params;
    json_t *source = self->reference_cards, *warnings = context->result.warnings;
    if (params->scoring.calibration && params->dark[0])
        lk_solarnet_add_step(source, "DARK-SUBTRACTION", NULL, NULL);
    if (params->scoring.calibration && params->flat[0])
        lk_solarnet_add_step(source, "FLATFIELDING", NULL, NULL);

    const lk_manifest_frame *reference = self->reference->entry;
    json_t *cards = lk_product_cards(source, LK_STACK, "SPATIAL-ALIGNMENT,AVERAGING",
                                     context->request.post_params, warnings);
    lk_product_cards_add_source(cards, context->request.manifest, reference, true);
    lk_exposures_describe(&self->exposures, cards);
    lk_cards_add(cards, "NCOMBINE", json_integer(self->exposures.frames), "frames in this mean");
    lk_cards_add(cards, LK_STACK_REFERENCE, json_integer(reference->index),
                 "the frame that the others were moved to");
    if (reference->group != LK_NO_GROUP)
        lk_cards_add(cards, "SELGROUP", json_integer(reference->group),
                     "group of like frames in the burst, from 0");
    add_calibration_cards(cards, params, warnings);
    return cards;
}

static bool restore_masked_pixels(void *group, lk_error *error)
{
    const stack_group *self = group;
    (void)error;
    lk_sensor_correction_restore(self->correction, self->workspace->plane);
    return true;
}

static lk_step_result finish_group(lk_stage_context *context, lk_error *error)
{
    stack_group *self = context->group;
    if (self->exposures.frames == 0)
        return LK_STEP_DONE;
    if (!lk_stage_run(context, take_mean, 0, error))
        return LK_STEP_ENGINE_FAILED;
    self->reference->is_reference = true;
    const bool ok = lk_stage_run_on_cpu(context, restore_masked_pixels, self, error) &&
                    lk_stage_write_product(context, self->reference, self->workspace->plane,
                                           product_cards(context), error);
    return ok ? LK_STEP_DONE : LK_STEP_FAILED;
}

static void release_group(void *group)
{
    stack_group *self = group;
    lk_registration_free(self->registration);
    lk_sensor_correction_free(self->correction);
    json_decref(self->reference_cards);
    free(self->by_time);
}

const lk_stage_ops lk_stack_stage = {
    .is_calibrated = true,
    .combines_frames = true,
    .workspace = {sizeof(stack_state), reset, release, warm_up},
    .group_bytes = sizeof(stack_group),
    .step = step,
    .finish_group = finish_group,
    .release_group = release_group,
};
