#include "daemon/post/stage.h"

#include <errno.h>

#include "daemon/pipeline/dark_check.h"

/* The arguments of `convert`. */
typedef struct convert_task {
    const lk_burst *burst;
    int index;
    float *plane;
} convert_task;

static bool convert(void *context, lk_error *error)
{
    const convert_task *self = context;
    const lk_format format = self->burst->format;
    const lk_calibration *maps = self->burst->params.scoring.calibration;
    float *plane = self->plane;
    const size_t count = lk_pixel_count(format.shape);
    (void)error;
    lk_pixels_to_floats(plane, lk_burst_pixels(self->burst, self->index), format);
    for (size_t i = 0; maps && i < count; i++)
        plane[i] = (plane[i] - maps->dark[i]) * maps->gain[i];
    return true;
}

/* A burst that was ranked without a calibration gets the current one, which may not fit it. */
static bool check_calibration(const lk_stage_context *self, const lk_burst *source,
                              const lk_manifest_frame *entry, lk_error *error)
{
    const lk_calibration *maps = self->burst->params.scoring.calibration;
    if (!maps)
        return true;
    const lk_view raw = lk_view_of(lk_burst_pixels(source, entry->index), source->format);
    const bool ok = lk_row_orders_clash(maps->row_order, source->pixel_layout.row_order)
                        ? lk_fail(error, "its ROWORDER is not that of the dark, flat or mask")
                        : lk_dark_check(maps, raw, error);
    const char *path = source == self->burst ? source->slots[entry->index].source : entry->path;
    return ok || (path && lk_fail_prefix(error, "%s", path));
}

/* `error` holds the reason. */
static lk_load_result skip_corrupt(lk_post_frame *frame, lk_error *error)
{
    frame->is_corrupt = lk_post_frame_skip(frame, error->text, error);
    return frame->is_corrupt ? LK_LOAD_CORRUPT : LK_LOAD_FAILED;
}

lk_load_result lk_stage_read(lk_stage_context *self, lk_post_frame *frame, float *plane,
                             lk_error *error)
{
    if (frame->is_corrupt)
        return LK_LOAD_CORRUPT;
    const lk_manifest_frame *entry = frame->entry;
    const lk_load_result result = lk_burst_load_stored(self->burst, entry->index, error);
    if (result == LK_LOAD_FAILED)
        return result;
    /* A bad frame that was discarded or deleted is missing by the operator's choice. */
    frame->is_intact |= result == LK_LOAD_CORRUPT && entry->verdict == LK_BAD && entry->deleted;
    if (result == LK_LOAD_CORRUPT || !check_calibration(self, self->burst, entry, error))
        return skip_corrupt(frame, error);
    convert_task task = {self->burst, entry->index, .plane = plane};
    return !plane || lk_stage_run_on_cpu(self, convert, &task, error) ? LK_LOADED : LK_LOAD_FAILED;
}

/* Takes `cards` over, and accepts NULL as a sign that memory ran out. */
static lk_load_result take_raw(const lk_burst *source, int index, json_t *cards, void *raw,
                               lk_exposures *exposures, lk_error *error)
{
    if (!cards) {
        lk_error_set(error, "out of memory");
        return LK_LOAD_FAILED;
    }
    lk_exposures_add(exposures, cards);
    json_decref(cards);
    if (raw)
        memcpy(raw, lk_burst_pixels(source, index), lk_format_bytes(source->format));
    return LK_LOADED;
}

lk_load_result lk_stage_read_raw(lk_stage_context *self, lk_post_frame *frame, void *raw,
                                 lk_exposures *exposures, lk_error *error)
{
    const lk_manifest *manifest = self->request.manifest;
    const int index = frame->entry->index;
    lk_burst *cached = lk_burst_cache_get(self->request.cache, manifest->name);
    if (lk_burst_has_stored_frame(cached, manifest, index)) {
        const lk_load_result result =
            check_calibration(self, cached, frame->entry, error)
                ? take_raw(cached, index, lk_cached_frame_cards(cached, manifest, index), raw,
                           exposures, error)
                : skip_corrupt(frame, error);
        lk_burst_unref(cached);
        return result;
    }
    lk_burst_unref(cached);
    const lk_load_result result = lk_stage_read(self, frame, NULL, error);
    return result == LK_LOADED ? take_raw(self->burst, index, lk_stage_cards(self, frame, error),
                                          raw, exposures, error)
                               : result;
}

json_t *lk_stage_cards(const lk_stage_context *self, const lk_post_frame *frame, lk_error *error)
{
    json_t *cards = json_loads(self->burst->slots[frame->entry->index].cards, 0, NULL);
    if (!cards)
        lk_error_set(error, "out of memory");
    return cards;
}

static lk_engine *engine_of(const lk_stage_context *self)
{
    return self->result.device.on_gpu ? self->request.devices->gpu : self->request.devices->cpu;
}

lk_workspace *lk_stage_workspace(lk_stage_context *self, lk_error *error)
{
    const lk_stage stage = self->request.stage;
    if (!self->has_workspace)
        self->has_workspace = lk_engine_begin(engine_of(self), stage, &self->ops->workspace,
                                              self->request.post_params, self->burst->format.shape,
                                              self->bayer, error);
    return self->has_workspace ? lk_engine_workspace(engine_of(self), stage, error) : NULL;
}

bool lk_stage_run(lk_stage_context *self, lk_workspace_task *task, int frame_count, lk_error *error)
{
    if (!lk_engine_run(engine_of(self), self->request.stage, task, error))
        return false;
    self->result.frames_computed += frame_count;
    return true;
}

bool lk_stage_run_on_cpu(const lk_stage_context *self, lk_task_fn *task, void *context,
                         lk_error *error)
{
    return lk_worker_run(self->request.devices->cpu_worker, task, context, (lk_deadline){0}, error);
}

bool lk_stage_product_exists(const lk_stage_context *self, const lk_post_frame *frame)
{
    return self->request.layout &&
           lk_exists_in(&self->request.layout->opened,
                        lk_post_result_product_path(&self->result, frame).text);
}

static bool check_product(const lk_stage_context *self, const lk_post_frame *frame, lk_error *error)
{
    const lk_post_result *result = &self->result;
    const lk_path path =
        lk_path_via_proc(&result->layout->opened, lk_post_result_product_path(result, frame).text);
    return lk_product_belongs(path.text, result->manifest, result->combines_frames,
                              lk_post_result_product_number(result, frame), error);
}

static void record_product(const lk_stage_context *self, lk_post_frame *frame)
{
    frame->has_product = true;
    frame->is_used |= !self->result.combines_frames;
}

bool lk_stage_accept_product(const lk_stage_context *self, lk_post_frame *frame, lk_error *error)
{
    lk_error reason;
    if (check_product(self, frame, &reason)) {
        record_product(self, frame);
        return true;
    }
    lk_error_prefix(&reason, "%s is in the way",
                    lk_post_result_product_path(&self->result, frame).text);
    return lk_post_frame_skip(frame, reason.text, error);
}

static bool write_to_archive(lk_stage_context *self, const lk_post_frame *frame,
                             const lk_product *product, lk_error *error)
{
    const lk_post_request *request = &self->request;
    const lk_path path = lk_post_result_product_path(&self->result, frame);
    if (!request->may_write(request->context, product->stage, lk_product_bytes(product->shape),
                            error))
        return false;
    if (lk_product_write(product, request->layout, path.text, request->devices->cpu_worker,
                         error)) {
        self->result.products_written++;
        return true;
    }
    /* Another process may have written the same product meanwhile. */
    return errno == EEXIST && check_product(self, frame, &(lk_error){0});
}

bool lk_stage_write_product(lk_stage_context *self, lk_post_frame *frame, const float *pixels,
                            json_t *cards, lk_error *error)
{
    const lk_post_request *request = &self->request;
    const lk_product product = {request->stage, self->burst->format.shape, pixels, cards};
    const bool ok =
        (cards || lk_fail_memory(error)) &&
        (request->save ? request->save(request->context, &product, frame->entry->group, error)
                       : write_to_archive(self, frame, &product, error));
    json_decref(cards);
    if (ok)
        record_product(self, frame);
    if (ok && request->on_product)
        request->on_product(request->context, self, pixels);
    return ok;
}
