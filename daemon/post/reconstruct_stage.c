/*
 * The stage `reconstruct`, which makes a diffraction-limited image from all the valid frames of
 * each group. See docs/methods/reconstruction.md.
 *
 * The reconstructor needs all the raw frames in its back end's memory at once. They are used where
 * they lie if that is a block of the device pool, or a cache that nothing waits for. Otherwise they
 * are copied, one in each step, from the burst cache or from their files.
 */
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/telescope_cards.h"
#include "daemon/pipeline/arena.h"
#include "daemon/post/frame_choice.h"
#include "daemon/post/product_cards.h"
#include "kernels/post/reconstruct/reconstructor.h"

/* The `state` of a workspace. */
typedef struct reconstruct_state {
    lk_backend *backend;
    lk_reconstructor *reconstructor;

    /* The memory for copies of the frames. It only grows, since freeing it stalls a GPU. */
    char *copies; /* in the back end's memory */
    size_t copies_bytes;
    void *staging; /* one frame of any type, in host memory */

    /* The arguments and results of the tasks. */
    lk_frame_set set;
    int copy_number;
    const void *pixels[LK_MAX_FRAMES];
    lk_shift shifts[LK_MAX_FRAMES];
    lk_reconstruct_options options;
    lk_reconstruct_report report;
    /* Each task drops this reference itself, since one that hangs outlasts its group. */
    lk_calibration *calibration;
} reconstruct_state;

typedef struct reconstruct_group {
    lk_frame_choice choice;
    bool has_memory; /* One of the next two is set, or else `copies` has room for the frames. */
    lk_device_frames *block;
    lk_burst *cached;
    int frames_read;
    lk_exposures *exposures; /* of each of the context's frames */
    bool has_begun;
    lk_telescope telescope;
} reconstruct_group;

/* Tasks, which run on the engine's worker */

static bool reset(lk_workspace *workspace, lk_error *error)
{
    reconstruct_state *state = workspace->state;
    state->backend = workspace->backend;
    if (!state->reconstructor)
        state->reconstructor =
            lk_reconstructor_new(workspace->backend, workspace->shape, workspace->bayer, error);
    return state->reconstructor != NULL;
}

static void free_copies(reconstruct_state *state)
{
    if (state->copies)
        state->backend->ops->free(state->backend, state->copies);
    state->copies = NULL;
    state->copies_bytes = 0;
}

static void release(void *argument)
{
    reconstruct_state *state = argument;
    lk_reconstructor_free(state->reconstructor);
    free_copies(state);
    free(state->staging);
}

static char *copy_address(const reconstruct_state *state, int number)
{
    return state->copies + number * lk_arena_stride(state->set.format);
}

/* Makes room for the frames of `set`. */
static bool reserve_copies(lk_workspace *workspace, lk_error *error)
{
    reconstruct_state *state = workspace->state;
    const size_t bytes = state->set.count * lk_arena_stride(state->set.format);
    if (!state->staging &&
        !(state->staging = malloc(lk_format_bytes((lk_format){workspace->shape, LK_FLOAT64}))))
        return lk_fail_memory(error);
    if (bytes <= state->copies_bytes)
        return true;
    free_copies(state);
    if (!(state->copies = state->backend->ops->alloc(state->backend, bytes, error)))
        return false;
    state->copies_bytes = bytes;
    return true;
}

static bool copy_staged_frame(lk_workspace *workspace, lk_error *error)
{
    const reconstruct_state *state = workspace->state;
    return state->backend->ops->copy(state->backend, copy_address(state, state->copy_number),
                                     state->staging, lk_format_bytes(state->set.format), error);
}

static bool drop_calibration(reconstruct_state *state, bool ok)
{
    lk_calibration_unref(state->calibration);
    state->calibration = NULL;
    return ok;
}

static bool run_begin(lk_workspace *workspace, lk_error *error)
{
    reconstruct_state *state = workspace->state;
    return drop_calibration(
        state, lk_reconstructor_begin(state->reconstructor, &state->set, &state->options, error));
}

static bool run_step(lk_workspace *workspace, lk_error *error)
{
    reconstruct_state *state = workspace->state;
    return drop_calibration(state, lk_reconstructor_step(state->reconstructor, error));
}

/* Puts the reconstruction in `plane`. */
static bool take_image(lk_workspace *workspace, lk_error *error)
{
    reconstruct_state *state = workspace->state;
    return lk_reconstructor_finish(state->reconstructor, workspace->plane, &state->report, error);
}

static void begin_set(reconstruct_state *state, lk_format format, int count)
{
    state->set = (lk_frame_set){.format = format,
                                .pitch_bytes = format.shape.cols * lk_pixel_bytes(format.type),
                                .count = count,
                                .pixels = state->pixels,
                                .shifts = state->shifts};
}

/* Reconstructs a burst whose frames are all the same one. */
static bool warm_up(lk_workspace *workspace, lk_error *error)
{
    enum { WARM_UP_FRAMES = 16 };
    reconstruct_state *state = workspace->state;
    const lk_format format = {workspace->shape, LK_FLOAT32};
    begin_set(state, format, 1);
    bool ok = reserve_copies(workspace, error) &&
              state->backend->ops->copy(state->backend, state->copies, workspace->plane,
                                        lk_format_bytes(format), error);
    state->set.count = WARM_UP_FRAMES;
    for (int i = 0; i < WARM_UP_FRAMES; i++) {
        state->pixels[i] = state->copies;
        state->shifts[i] = (lk_shift){0};
    }
    ok = ok && run_begin(workspace, error);
    while (ok && !lk_reconstructor_is_done(state->reconstructor))
        ok = run_step(workspace, error);
    return ok && take_image(workspace, error);
}

/* Steps, which run on the job's thread */

static bool has_all_frames(const lk_stage_context *context, const lk_burst *cached,
                           const lk_device_frames *block)
{
    const lk_frame_choice *choice = &((const reconstruct_group *)context->group)->choice;
    for (int i = 0; i < choice->count; i++) {
        const int index = choice->by_time[i]->entry->index;
        if (!lk_burst_has_stored_frame(cached, context->request.manifest, index) ||
            (block && !block->is_uploaded[index]))
            return false;
    }
    return true;
}

/* Sets `block` or `cached`, if the back end can read the frames there. */
static void find_frames(const lk_stage_context *context)
{
    reconstruct_group *self = context->group;
    const lk_post_request *request = &context->request;
    lk_burst *cached = lk_burst_cache_get(request->cache, request->manifest->name);
    if (!cached)
        return;
    if (!context->result.device.on_gpu) {
        if (request->is_cache_stable && has_all_frames(context, cached, NULL))
            self->cached = lk_burst_ref(cached);
    } else if (!cached->pixel_layout.bayer) { /* The pool has only a Bayer frame's cells. */
        lk_device_frames *block = lk_device_frames_borrow(cached->device_copy);
        if (block && has_all_frames(context, cached, block))
            self->block = lk_device_frames_ref(block);
        lk_device_frames_release(block);
    }
    lk_burst_unref(cached);
}

static bool needs_copies(const reconstruct_group *self)
{
    return !self->block && !self->cached;
}

static bool find_memory(lk_stage_context *context, reconstruct_state *state, lk_error *error)
{
    reconstruct_group *self = context->group;
    self->has_memory = true;
    begin_set(state, context->burst->format, context->frame_count);
    find_frames(context);
    return !needs_copies(self) || lk_stage_run(context, reserve_copies, 0, error);
}

static lk_step_result step(lk_stage_context *context, lk_post_frame *frame, lk_error *error)
{
    reconstruct_group *self = context->group;
    if (!self->choice.is_done)
        return lk_frame_choice_step(&self->choice, context, error) ? LK_STEP_AGAIN : LK_STEP_FAILED;
    if (frame->skip_reason)
        return LK_STEP_DONE;
    /* Two frames cannot tell whose detail is right, so the blurrier one would spoil the other. */
    if (self->choice.count == 2 && frame != self->choice.reference)
        return lk_frame_choice_leave_out(frame, "sharpening takes at least three frames", error)
                   ? LK_STEP_DONE
                   : LK_STEP_FAILED;
    if (!self->exposures &&
        !(self->exposures = lk_alloc_zeroed(context->frame_count * sizeof *self->exposures, error)))
        return LK_STEP_FAILED;
    const lk_workspace *workspace = lk_stage_workspace(context, error);
    if (!workspace || (!self->has_memory && !find_memory(context, workspace->state, error)))
        return LK_STEP_ENGINE_FAILED;

    reconstruct_state *state = workspace->state;
    state->copy_number = (int)(frame - context->frames);
    const lk_load_result result =
        lk_stage_read_raw(context, frame, needs_copies(self) ? state->staging : NULL,
                          &self->exposures[state->copy_number], error);
    if (result != LK_LOADED)
        return result == LK_LOAD_CORRUPT ? LK_STEP_DONE : LK_STEP_FAILED;
    self->frames_read++;
    frame->is_used = !needs_copies(self) || lk_stage_run(context, copy_staged_frame, 0, error);
    return frame->is_used ? LK_STEP_DONE : LK_STEP_ENGINE_FAILED;
}

static const void *address_of(const lk_stage_context *context, const reconstruct_state *state,
                              const lk_post_frame *frame)
{
    const reconstruct_group *self = context->group;
    return self->block    ? lk_device_frames_view(self->block, frame->entry->index).pixels
           : self->cached ? lk_burst_pixels(self->cached, frame->entry->index)
                          : copy_address(state, (int)(frame - context->frames));
}

/* Fills in the arguments of `run_begin`. */
static void describe_frames(const lk_stage_context *context, reconstruct_state *state)
{
    reconstruct_group *self = context->group;
    const lk_channel_params *params = &context->burst->params;
    lk_frame_set *set = &state->set;
    set->count = 0;
    for (int i = 0; i < self->choice.count; i++) {
        const lk_post_frame *frame = self->choice.by_time[i];
        if (!frame->is_used)
            continue;
        if (frame == self->choice.reference)
            set->reference = set->count;
        state->pixels[set->count] = address_of(context, state, frame);
        const bool has_shift = frame->is_placed || frame == self->choice.reference;
        state->shifts[set->count++] = has_shift ? frame->shift : (lk_shift){NAN, NAN};
    }
    if (self->block)
        set->pitch_bytes = lk_device_frames_view(self->block, 0).pitch_bytes;
    set->calibration = params->scoring.calibration;
    set->stray_level = context->stray_level;
    self->telescope = lk_telescope_of_cards(params->telescope, self->choice.reference_cards);
    state->options =
        (lk_reconstruct_options){lk_telescope_optics(self->telescope),
                                 context->request.post_params->reconstruct.remove_telescope};
}

/* Begins the reconstruction, or does its next step. */
static bool advance(lk_stage_context *context, reconstruct_state *state, lk_error *error)
{
    reconstruct_group *self = context->group;
    lk_workspace_task *task = self->has_begun ? run_step : run_begin;
    if (!self->has_begun)
        describe_frames(context, state);
    self->has_begun = true;
    context->block = lk_device_frames_ref(self->block);
    state->calibration = lk_calibration_ref(context->burst->params.scoring.calibration);
    return lk_stage_run(context, task, 0, error);
}

/* Records where the frames went, and leaves out those that the reconstructor could not place. */
static bool record_frames(const lk_stage_context *context, const reconstruct_state *state,
                          lk_error *error)
{
    reconstruct_group *self = context->group;
    for (int i = 0, position = 0; i < self->choice.count; i++) {
        lk_post_frame *frame = self->choice.by_time[i];
        if (!frame->is_used)
            continue;
        frame->shift = lk_reconstructor_shift(state->reconstructor, position++);
        if (!isnan(frame->shift.rows))
            lk_exposures_merge(&self->choice.exposures, &self->exposures[frame - context->frames]);
        else if (!lk_frame_choice_leave_out(frame, LK_NOT_PLACED, error))
            return false;
    }
    return true;
}

/* Returns NULL if out of memory. */
static json_t *product_cards(reconstruct_group *self, const lk_reconstruct_report *report)
{
    json_t *cards =
        lk_frame_choice_finish(&self->choice, "SPATIAL-ALIGNMENT,SPECKLE-DECONVOLUTION");
    lk_product_cards_add_telescope(cards, self->telescope);
    lk_cards_add(cards, "RECCUTOF", json_real(report->cutoff),
                 "[1/pixel] diffraction cutoff that was assumed");
    lk_cards_add(cards, "RECGUESS", json_boolean(lk_telescope_optics(self->telescope).cutoff == 0),
                 "whether the cutoff was guessed from the frames");
    lk_cards_add(cards, "RECDR0", json_real(report->seeing.d_over_r0),
                 "D / r0 that was undone, for that cutoff");
    return cards;
}

static void let_go_of_frames(reconstruct_group *self)
{
    lk_device_frames_release(self->block);
    lk_burst_unref(self->cached);
    self->block = NULL;
    self->cached = NULL;
}

static lk_step_result finish_group(lk_stage_context *context, lk_error *error)
{
    reconstruct_group *self = context->group;
    if (self->frames_read == 0)
        return LK_STEP_DONE;
    const lk_workspace *workspace = lk_stage_workspace(context, error);
    if (!workspace || !advance(context, workspace->state, error))
        return LK_STEP_ENGINE_FAILED;
    const reconstruct_state *state = workspace->state;
    if (!lk_reconstructor_is_done(state->reconstructor))
        return LK_STEP_AGAIN;
    let_go_of_frames(self); /* Writing may have to wait for the disk. */
    if (!lk_stage_run(context, take_image, state->set.count, error))
        return LK_STEP_ENGINE_FAILED;
    return record_frames(context, state, error) &&
                   lk_stage_write_product(context, self->choice.reference, workspace->plane,
                                          product_cards(self, &state->report), error)
               ? LK_STEP_DONE
               : LK_STEP_FAILED;
}

static void release_group(void *group)
{
    reconstruct_group *self = group;
    let_go_of_frames(self);
    lk_frame_choice_release(&self->choice);
    free(self->exposures);
}

const lk_stage_ops lk_reconstruct_stage = {
    .product_name = "reconstruction",
    .is_calibrated = true,
    .takes_bad_frames = true,
    .places_frames = true,
    .workspace = {sizeof(reconstruct_state), reset, release, warm_up},
    .group_bytes = sizeof(reconstruct_group),
    .step = step,
    .finish_group = finish_group,
    .release_group = release_group,
};
