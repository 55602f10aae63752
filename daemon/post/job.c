#include "daemon/post/job.h"

#include <stdlib.h>

#include "daemon/archive/stored_calibration.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/pipeline/pixel_range.h"
#include "daemon/pipeline/warmup.h"

static const lk_stage_ops *const stage_table[LK_STAGES] = {
    [LK_WAVELET] = &lk_denoise_stage,
    [LK_PERONA_MALIK] = &lk_denoise_stage,
    [LK_KSVD] = &lk_denoise_stage,
    [LK_STACK] = &lk_stack_stage,
    [LK_RECONSTRUCT] = &lk_reconstruct_stage,
};

struct lk_post_job {
    lk_stage_context context;
    lk_post_params post_params; /* the copy that `context.request` points to */
    lk_burst_loader loader;
    lk_calibration *current_calibration; /* the request's, with a reference held; or NULL */
};

/* Orders by group, then good before bad, then by rank. A frame without a rank comes last. */
static int compare_frames(const void *left, const void *right)
{
    const lk_manifest_frame *a = ((const lk_post_frame *)left)->entry,
                            *b = ((const lk_post_frame *)right)->entry;
    const int a_rank = a->rank ? a->rank : INT_MAX, b_rank = b->rank ? b->rank : INT_MAX;
    if (a->group != b->group)
        return a->group < b->group ? -1 : 1;
    if (a->verdict != b->verdict)
        return a->verdict == LK_GOOD ? -1 : 1;
    if (a_rank != b_rank)
        return a_rank < b_rank ? -1 : 1;
    return a->index - b->index;
}

/* Drops the groups that have no good frame, from a sorted list. */
static void drop_bad_groups(lk_post_result *result)
{
    const int count = result->frame_count;
    result->frame_count = 0;
    for (int i = 0; i < count; i++) {
        const lk_manifest_frame *entry = result->frames[i].entry;
        const int kept = result->frame_count;
        if (entry->verdict == LK_GOOD ||
            (kept > 0 && result->frames[kept - 1].entry->group == entry->group))
            result->frames[result->frame_count++].entry = entry;
    }
}

static bool list_frames(lk_post_result *result, bool with_bad_frames, lk_error *error)
{
    const lk_manifest *manifest = result->manifest;
    if (!(result->frames = lk_alloc_zeroed(manifest->frame_count * sizeof(lk_post_frame), error)))
        return false;
    for (int i = 0; i < manifest->frame_count; i++) {
        const lk_manifest_frame *entry = &manifest->frames[i];
        if (entry->verdict == LK_GOOD ||
            (with_bad_frames && entry->verdict == LK_BAD && entry->rank))
            result->frames[result->frame_count++].entry = entry;
    }
    qsort(result->frames, result->frame_count, sizeof *result->frames, compare_frames);
    drop_bad_groups(result);
    return true;
}

static bool open_burst(lk_post_job *self, lk_error *error)
{
    lk_stage_context *context = &self->context;
    const lk_post_request *request = &context->request;
    const lk_shape shape = request->manifest->format.shape;
    lk_channel_params params = *request->params;
    self->current_calibration = lk_calibration_ref(params.scoring.calibration);
    params.scoring.calibration = NULL;
    self->loader = (lk_burst_loader){request->layout, request->manifest, request->cache,
                                     .worker = request->devices->cpu_worker};
    if (!lk_burst_loader_open(&self->loader, &params, error))
        return false;
    context->burst = self->loader.burst;
    context->request.params = &context->burst->params;
    context->bayer = request->manifest->bayer && LK_MIN(shape.rows, shape.cols) > 1;
    return true;
}

static void drop_group_state(lk_stage_context *context)
{
    /* Any are pending only if the group is given up. One that fails is made again with it. */
    lk_stage_end_products(context, 0, &(lk_error){0});
    if (context->group && context->ops->release_group)
        context->ops->release_group(context->group);
    free(context->group);
    context->group = NULL;
    context->has_workspace = context->is_finishing = false;
}

/* Makes the group that starts at `result.frames[first]` the current one, with none of it done. */
static void go_to_group(lk_stage_context *context, int first)
{
    lk_post_result *result = &context->result;
    drop_group_state(context);
    int end = first;
    while (end < result->frame_count &&
           result->frames[end].entry->group == result->frames[first].entry->group)
        end++;
    context->frames = result->frames + first;
    context->frame_count = end - first;
    result->frames_done = first;
}

static lk_failover *failover_of(const lk_stage_context *context)
{
    return &context->request.devices->failover[context->request.stage];
}

lk_post_job *lk_post_job_open(const lk_post_request *request, lk_error *error)
{
    lk_post_job *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    lk_stage_context *context = &self->context;
    self->post_params = *request->post_params;
    context->ops = stage_table[request->stage];
    context->request = *request;
    context->scale = 1;
    context->request.post_params = &self->post_params;
    context->result = (lk_post_result){
        .stage = request->stage,
        .combines_frames = lk_stage_combines_frames(request->stage),
        .manifest = lk_manifest_ref(request->manifest),
        .layout = request->layout,
        .address = request->address,
        .device = lk_failover_begin(failover_of(context), request->devices->gpu != NULL),
        .warnings = json_array(),
    };
    if ((context->result.warnings || lk_fail_memory(error)) && open_burst(self, error) &&
        list_frames(&context->result, context->ops->takes_bad_frames, error)) {
        go_to_group(context, 0);
        return self;
    }
    lk_post_job_close(self);
    return NULL;
}

/* Forgets what was made of the frames. */
static void clear_frames(lk_post_frame *frames, int count)
{
    for (int i = 0; i < count; i++) {
        free(frames[i].skip_reason);
        frames[i] = (lk_post_frame){.entry = frames[i].entry};
    }
}

void lk_post_job_close(lk_post_job *self)
{
    if (!self)
        return;
    lk_post_result *result = &self->context.result;
    drop_group_state(&self->context);
    clear_frames(result->frames, result->frame_count);
    free(result->frames);
    json_decref(result->warnings);
    lk_burst_loader_close(&self->loader);
    lk_calibration_unref(self->current_calibration);
    lk_calibration_unref(self->context.unscaled_calibration);
    lk_manifest_unref(self->context.request.manifest);
    free(self);
}

static bool is_recorded(const lk_calibration *maps, const lk_calibration_record *record)
{
    bool is_same = maps && strcmp(maps->digest, record->digest) == 0;
    for (int i = 0; i < LK_CALIBRATION_PARTS; i++)
        is_same = is_same && lk_text_equal(maps->files[i], record->files[i]);
    return is_same;
}

/* Returns a new reference to the calibration of `record` if that is in memory, and else NULL. */
static lk_calibration *find_in_memory(const lk_post_job *self, const lk_calibration_record *record)
{
    const lk_post_request *request = &self->context.request;
    lk_burst *cached = lk_burst_cache_get(request->cache, request->manifest->name);
    lk_calibration *found = self->current_calibration;
    for (int i = 0; cached && i < cached->group_count && !is_recorded(found, record); i++)
        found = lk_burst_calibration(cached, i);
    found = is_recorded(found, record) ? lk_calibration_ref(found) : NULL;
    lk_burst_unref(cached);
    return found;
}

/*
 * Gives the current group the calibration that it was ranked with. If it had none, it gets that of
 * the files which the settings name now.
 */
static bool calibrate_group(lk_post_job *self, lk_error *error)
{
    const lk_stage_context *context = &self->context;
    const lk_post_request *request = &context->request;
    const lk_shape shape = request->manifest->format.shape;
    const lk_calibration_record *record =
        lk_manifest_calibration_of(request->manifest, context->frames->entry);
    lk_calibration *maps = NULL;
    if (record->digest) {
        if (!(maps = find_in_memory(self, record)) &&
            !(maps = lk_stored_calibration_read(request->layout, record, shape, error)))
            return false;
    } else if (!self->current_calibration ||
               lk_shape_equal(self->current_calibration->shape, shape)) {
        maps = lk_calibration_ref(self->current_calibration);
    } else {
        lk_warn(context->result.warnings,
                "the %s is of raw frames: the calibration is for another shape",
                context->ops->product_name);
    }
    lk_burst_set_calibration(self->loader.burst, maps);
    return true;
}

/*
 * Sets the group's `scale` and `stray_level` from its best frame that can be read, and adds the
 * scale to the calibration.
 */
static bool measure_magnitude(lk_post_job *self, lk_error *error)
{
    lk_stage_context *context = &self->context;
    const lk_format format = context->burst->format;
    lk_calibration_unref(context->unscaled_calibration);
    context->unscaled_calibration = lk_calibration_ref(context->burst->params.scoring.calibration);
    context->scale = 1;
    context->stray_level = 0;
    if (lk_pixel_is_narrow(format.type))
        return true;

    lk_load_result result = LK_LOAD_CORRUPT;
    for (int i = 0; result == LK_LOAD_CORRUPT && i < context->frame_count; i++) {
        lk_post_frame *frame = &context->frames[i];
        if ((result = lk_stage_read(context, frame, NULL, error)) != LK_LOADED)
            continue;
        const lk_view best =
            lk_view_of(lk_burst_pixels(context->burst, frame->entry->index), format);
        context->scale = lk_pixel_range_scale(best);
        context->stray_level = lk_stray_level(best);
    }
    if (context->scale == 1)
        return result != LK_LOAD_FAILED;
    lk_calibration *maps =
        lk_pixel_range_calibration(context->unscaled_calibration, format.shape, context->scale);
    lk_burst_set_calibration(self->loader.burst, maps);
    return maps || lk_fail_memory(error);
}

/* Gives the next frame to the stage. `*count` is how many frames are done if the step is. */
static lk_step_result step_stage(lk_post_job *self, int *count, lk_error *error)
{
    lk_stage_context *context = &self->context;
    const lk_stage_ops *ops = context->ops;
    lk_post_frame *frame = &context->result.frames[context->result.frames_done];
    if (!context->group && context->result.combines_frames &&
        lk_stage_product_exists(context, frame)) {
        *count = context->frame_count;
        return lk_stage_accept_product(context, frame, error) ? LK_STEP_DONE : LK_STEP_FAILED;
    }
    if (!context->group && ops->is_calibrated &&
        !(calibrate_group(self, error) && measure_magnitude(self, error)))
        return LK_STEP_FAILED;
    if (!context->group && !(context->group = lk_alloc_zeroed(ops->group_bytes, error)))
        return LK_STEP_FAILED;
    *count = 1;
    const lk_step_result outcome =
        context->is_finishing ? LK_STEP_DONE : ops->step(context, frame, error);
    context->is_finishing =
        outcome == LK_STEP_DONE && frame == &context->frames[context->frame_count - 1];
    return context->is_finishing && ops->finish_group ? ops->finish_group(context, error) : outcome;
}

bool lk_post_job_step(lk_post_job *self, lk_error *error)
{
    lk_stage_context *context = &self->context;
    lk_post_result *result = &context->result;
    const int first = (int)(context->frames - result->frames), computed = result->frames_computed;
    int count = 0;
    const lk_step_result outcome = step_stage(self, &count, error);
    lk_stage_release_block(context);
    if (result->frames_computed > computed)
        lk_failover_report_progress(failover_of(context), &result->device);
    if (outcome == LK_STEP_ENGINE_FAILED && lk_failover_switch_to_cpu(&result->device, error)) {
        go_to_group(context, first);
        clear_frames(context->frames, context->frame_count);
        return true;
    }
    if (outcome != LK_STEP_DONE)
        return outcome == LK_STEP_AGAIN;
    const bool ends_group = result->frames_done + count == first + context->frame_count;
    if (ends_group &&
        !(lk_stage_end_products(context, 0, error) && lk_stage_sync_products(context, error)))
        return false;
    /* If the archive's folders have moved, the result would name products that are not there. */
    if (result->layout && !lk_open_folders_check(&result->layout->opened, error))
        return false;
    result->frames_done += count;
    if (ends_group)
        go_to_group(context, result->frames_done);
    if (lk_post_job_is_done(self) && result->frames_computed > 0)
        lk_failover_report_success(failover_of(context), &result->device);
    return true;
}

bool lk_post_job_is_done(const lk_post_job *self)
{
    return self->context.result.frames_done == self->context.result.frame_count;
}

const lk_post_result *lk_post_job_result(const lk_post_job *self)
{
    return &self->context.result;
}

bool lk_post_warm_up(lk_engine *engine, lk_stage stage, const lk_post_params *params,
                     lk_shape shape, lk_error *error)
{
    const lk_workspace_ops *ops = &stage_table[stage]->workspace;
    const lk_workspace *workspace = lk_engine_begin(engine, stage, ops, params, shape, false, error)
                                        ? lk_engine_workspace(engine, stage, error)
                                        : NULL;
    if (!workspace)
        return false;
    lk_warmup_fill_frame(workspace->plane, (lk_format){shape, LK_FLOAT32});
    return lk_engine_run(engine, stage, ops->warm_up, NULL, error);
}
