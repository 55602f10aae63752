/*
 * The stages `wavelet`, `perona_malik` and `ksvd`, which write a denoised copy of each good frame.
 * They take raw counts, since the noise is the sensor's own. Unless the settings give the noise, it
 * is estimated with the help of a second frame of the group, the partner. See
 * docs/methods/noise.md.
 */
#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/bayer.h"
#include "daemon/post/product_cards.h"
#include "daemon/post/stage.h"
#include "kernels/post/denoiser.h"
#include "kernels/post/noise/precheck.h"

/* Frames are denoised in turn in this many planes, while threads write the others to files. */
enum { PLANES = 3 };

/* The `state` of a workspace. */
typedef struct denoise_state {
    lk_denoiser *denoiser;
    lk_arena planes;

    /* The arguments and the result of `denoise_plane`. */
    lk_task_input frame, partner_frame;
    lk_partner partner;
    lk_noise noise;
} denoise_state;

typedef struct denoise_group {
    bool is_trained;        /* The denoiser has had a noisy frame, from which K-SVD learns. */
    bool has_checked_pairs; /* `needs_partners` is known. */
    bool needs_partners;    /* See `group_needs_partners`. */
} denoise_group;

static size_t plane_bytes(const lk_workspace *workspace)
{
    return lk_arena_stride((lk_format){workspace->shape, LK_FLOAT32});
}

static bool reset(lk_workspace *workspace, lk_error *error)
{
    denoise_state *state = workspace->state;
    if (state->denoiser) {
        lk_denoiser_reset(state->denoiser);
        return true;
    }
    lk_arena_close(&state->planes); /* An earlier attempt may have failed half way. */
    return lk_arena_open(&state->planes, workspace->backend, PLANES * plane_bytes(workspace),
                         error) &&
           (state->denoiser =
                lk_denoiser_new(workspace->backend, workspace->stage, workspace->params,
                                lk_workspace_kernel_shape(workspace), error));
}

static void release(void *argument)
{
    denoise_state *state = argument;
    lk_denoiser_free(state->denoiser);
    lk_arena_close(&state->planes);
}

/* The denoiser takes frames in host memory, where it first checks a sample of their pixels. */
static bool denoise_plane(lk_workspace *workspace, lk_error *error)
{
    denoise_state *state = workspace->state;
    float *plane = state->frame.plane;
    state->noise = (lk_noise){0};
    if (!lk_workspace_load_to_host(workspace, state->frame, error) ||
        (state->partner.pixels &&
         !lk_workspace_load_to_host(workspace, state->partner_frame, error)))
        return false;
    return workspace->bayer
               ? lk_bayer_denoise(state->denoiser, workspace->shape, plane, state->partner,
                                  workspace->bayer_scratch, &state->noise, error)
               : lk_denoiser_run(state->denoiser, plane, state->partner, plane, &state->noise,
                                 error);
}

/* The frame is put on the GPU first, so that the kernel which converts one there is loaded too. */
static bool warm_up(lk_workspace *workspace, lk_error *error)
{
    denoise_state *state = workspace->state;
    state->partner = (lk_partner){0};
    state->frame =
        (lk_task_input){workspace->plane, lk_view_of(workspace->device_plane,
                                                     (lk_format){workspace->shape, LK_FLOAT32})};
    return lk_workspace_load_to_device(workspace, (lk_task_input){.plane = workspace->plane},
                                       error) &&
           denoise_plane(workspace, error);
}

/* Finds how far the scene moved between two frames. Returns false unless both were placed. */
static bool find_shift(const lk_post_frame *from, const lk_post_frame *to, lk_shift *shift)
{
    const lk_manifest_frame *start = from->entry, *end = to->entry;
    if (!start->placed || !end->placed)
        return false;
    *shift = (lk_shift){end->shift.rows - start->shift.rows, end->shift.cols - start->shift.cols};
    return true;
}

/*
 * Whether the group has a frame without a shift, and its scene has detail that one frame alone
 * would mistake for noise. Overwrites both planes. A frame that cannot be read is reported later.
 */
static bool group_needs_partners(lk_stage_context *context, const lk_workspace *workspace)
{
    lk_post_frame *frames = context->frames;
    int placed = 0;
    while (placed < context->frame_count && frames[placed].entry->placed)
        placed++;
    if (placed == context->frame_count)
        return false;
    for (int i = 0; i < LK_MIN(context->frame_count - 1, LK_PAIRS_TO_TRY); i++) {
        lk_shift shift;
        lk_error ignored;
        const lk_shift *known = find_shift(&frames[i], &frames[i + 1], &shift) ? &shift : NULL;
        if (lk_stage_read(context, &frames[i], workspace->plane, &ignored) == LK_LOADED &&
            lk_stage_read(context, &frames[i + 1], workspace->second_plane, &ignored) ==
                LK_LOADED &&
            lk_frames_need_partners(workspace->plane, workspace->second_plane, known,
                                    workspace->shape, workspace->bayer))
            return true;
    }
    return false;
}

/*
 * Reads the partner of `frame`: the nearest readable frame of the group before it, or else after
 * it. The choice depends on no product, so a resumed burst gets the same partners. The state's
 * `partner` stays as it is if there is none.
 */
static bool read_partner(lk_stage_context *context, const lk_workspace *workspace,
                         lk_post_frame *frame, lk_error *error)
{
    denoise_state *state = workspace->state;
    lk_partner *partner = &state->partner;
    denoise_group *group = context->group;
    if (!group->has_checked_pairs)
        group->needs_partners = group_needs_partners(context, workspace);
    group->has_checked_pairs = true;

    const int before = (int)(frame - context->frames);
    lk_load_result result = LK_LOAD_CORRUPT;
    lk_post_frame *other = NULL;
    state->partner_frame.plane = workspace->second_plane;
    for (int i = 0; i < context->frame_count - 1 && result == LK_LOAD_CORRUPT; i++) {
        other = i < before ? frame - 1 - i : context->frames + 1 + i;
        result = lk_stage_read_input(context, other, &state->partner_frame, error);
    }
    if (result == LK_LOADED) {
        partner->pixels = workspace->second_plane;
        partner->must_match = !find_shift(frame, other, &partner->shift) && group->needs_partners;
    }
    return result != LK_LOAD_FAILED;
}

/*
 * Whether K-SVD must denoise a frame that already has its product, because a later frame lacks one.
 * A resumed burst then gets the same dictionary as one that ran through.
 */
static bool is_needed_for_training(const lk_stage_context *context, const lk_post_frame *frame)
{
    const denoise_group *group = context->group;
    if (context->request.stage != LK_KSVD || group->is_trained)
        return false;
    for (const lk_post_frame *later = frame + 1; later < context->frames + context->frame_count;
         later++)
        if (!lk_stage_product_exists(context, later))
            return true;
    return false;
}

static json_t *product_cards(const lk_stage_context *context, const lk_post_frame *frame,
                             const lk_noise *noise)
{
    const lk_post_request *request = &context->request;
    json_t *source = lk_stage_cards(context, frame, &(lk_error){0});
    /* Each colour of a Bayer frame has its own noise, so the header gives none. */
    json_t *cards = source
                        ? lk_denoised_cards(source, request->stage, request->post_params,
                                            context->bayer ? NULL : noise, context->result.warnings)
                        : NULL;
    json_decref(source);
    lk_product_cards_add_source(cards, request->manifest, frame->entry, false);
    return cards;
}

static lk_step_result denoise(lk_stage_context *context, lk_post_frame *frame, lk_error *error)
{
    lk_workspace *workspace = lk_stage_workspace(context, error);
    if (!workspace)
        return LK_STEP_ENGINE_FAILED;
    denoise_state *state = workspace->state;
    lk_stage_release_pixels(context, PLANES - 1);
    const int place = context->products_begun % PLANES;
    state->frame.plane = (float *)(state->planes.memory + place * plane_bytes(workspace));

    /* The partner comes first: it is usually the previous frame, which is still loaded. */
    state->partner = (lk_partner){0};
    if (!lk_noise_is_given(&workspace->params->noise) &&
        !read_partner(context, workspace, frame, error))
        return LK_STEP_FAILED;
    const lk_load_result result = lk_stage_read_input(context, frame, &state->frame, error);
    if (result != LK_LOADED)
        return result == LK_LOAD_CORRUPT ? LK_STEP_DONE : LK_STEP_FAILED;

    if (!lk_stage_run(context, denoise_plane, 1, error))
        return LK_STEP_ENGINE_FAILED;
    ((denoise_group *)context->group)->is_trained |= state->noise.sigma > 0;
    const bool ok = frame->has_product ||
                    lk_stage_begin_product(context, frame, state->frame.plane,
                                           product_cards(context, frame, &state->noise), error);
    return ok ? LK_STEP_DONE : LK_STEP_FAILED;
}

static lk_step_result step(lk_stage_context *context, lk_post_frame *frame, lk_error *error)
{
    if (lk_stage_product_exists(context, frame) && !lk_stage_accept_product(context, frame, error))
        return LK_STEP_FAILED;
    if (frame->skip_reason || (frame->has_product && !is_needed_for_training(context, frame)))
        return LK_STEP_DONE;
    return denoise(context, frame, error);
}

const lk_stage_ops lk_denoise_stage = {
    .workspace = {sizeof(denoise_state), reset, release, warm_up},
    .group_bytes = sizeof(denoise_group),
    .step = step,
};
