#include "daemon/post/stage.h"

#include <errno.h>

#include "daemon/pipeline/dark_check.h"
#include "daemon/pipeline/pixel_range.h"

/* The arguments of `convert`. */
typedef struct convert_task {
    const lk_burst *burst;
    int index;
    float *plane;
} convert_task;

static bool convert(void *context, lk_error *error)
{
    const convert_task *self = context;
    (void)error;
    lk_pixels_to_floats(self->plane, lk_burst_pixels(self->burst, self->index),
                        self->burst->format);
    return true;
}

/* A burst that was ranked without a calibration gets the current one, which may not fit it. */
static bool check_calibration(const lk_stage_context *self, const lk_burst *source,
                              const lk_manifest_frame *entry, lk_error *error)
{
    const lk_calibration *maps = self->burst->params.scoring.calibration;
    const lk_view raw = lk_view_of(lk_burst_pixels(source, entry->index), source->format);
    const bool ok =
        lk_pixel_range_check(raw, error) &&
        (!maps || (lk_row_orders_clash(maps->row_order, source->pixel_layout.row_order)
                       ? lk_fail(error, "its ROWORDER is not that of the dark, flat or mask")
                       : lk_dark_check(maps, raw, error)));
    const char *path = source == self->burst ? source->slots[entry->index].source : entry->path;
    return ok || (path && lk_fail_prefix(error, "%s", path));
}

/* `error` holds the reason. */
static lk_load_result skip_corrupt(lk_post_frame *frame, lk_error *error)
{
    frame->is_corrupt = lk_post_frame_skip(frame, error->text, error);
    return frame->is_corrupt ? LK_LOAD_CORRUPT : LK_LOAD_FAILED;
}

/* Records in `frame` that loading it has shown it to be corrupt, if it has. */
static lk_load_result note_loading(lk_post_frame *frame, lk_load_result result, lk_error *error)
{
    if (result != LK_LOAD_CORRUPT)
        return result;
    /* A bad frame that was discarded or deleted is missing by the operator's choice. */
    frame->is_intact |= frame->entry->verdict == LK_BAD && frame->entry->deleted;
    return skip_corrupt(frame, error);
}

lk_load_result lk_stage_read(lk_stage_context *self, lk_post_frame *frame, float *plane,
                             lk_error *error)
{
    if (frame->is_corrupt)
        return LK_LOAD_CORRUPT;
    const lk_manifest_frame *entry = frame->entry;
    const lk_load_result result = lk_burst_load_stored(self->burst, entry->index, error);
    if (result != LK_LOADED)
        return note_loading(frame, result, error);
    if (!check_calibration(self, self->burst, entry, error))
        return skip_corrupt(frame, error);
    convert_task task = {self->burst, entry->index, .plane = plane};
    return !plane || lk_stage_run_on_cpu(self, convert, &task, error) ? LK_LOADED : LK_LOAD_FAILED;
}

/*
 * Whether `block` has frame `index` of `cached`, after borrowing it if need be. It is borrowed for
 * only one task, so that the next burst can have it. The pool has only a Bayer frame's cells.
 */
static bool borrow_block(lk_stage_context *self, const lk_burst *cached, int index)
{
    if (!self->result.device.on_gpu ||
        !lk_burst_has_stored_frame(cached, self->request.manifest, index) ||
        cached->pixel_layout.bayer)
        return false;
    if (!self->block)
        self->block = lk_device_frames_borrow(cached->device_copy);
    return self->block && self->block->serial == cached->device_copy.serial &&
           self->block->is_uploaded[index];
}

void lk_stage_release_block(lk_stage_context *self)
{
    lk_device_frames_release(self->block);
    self->block = NULL;
}

lk_load_result lk_stage_read_input(lk_stage_context *self, lk_post_frame *frame,
                                   lk_task_input *input, lk_error *error)
{
    const int index = frame->entry->index;
    lk_burst *cached = lk_burst_cache_get(self->request.cache, self->request.manifest->name);
    /* `lk_stage_read` reports a frame that is unfit. */
    const bool is_resident = !frame->is_corrupt && borrow_block(self, cached, index) &&
                             check_calibration(self, cached, frame->entry, error);
    lk_burst_unref(cached);
    input->resident = is_resident ? lk_device_frames_view(self->block, index) : (lk_view){0};
    return is_resident
               ? note_loading(frame, lk_burst_load_stored_cards(self->burst, index, error), error)
               : lk_stage_read(self, frame, input->plane, error);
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
    const bool ok = lk_engine_run(engine_of(self), self->request.stage, task, self->block, error);
    lk_stage_release_block(self); /* Writing may have to wait for the disk. */
    if (ok)
        self->result.frames_computed += frame_count;
    return ok;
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

/* Counts one more product, and those that may not have taken their space on the disk yet. */
static int64_t bytes_to_write(const lk_stage_context *self)
{
    int count = 1;
    for (int n = self->products_ended; n < self->products_begun; n++)
        count += !self->pending[n % LK_MAX_PENDING_PRODUCTS].write.has_read_pixels;
    return count * lk_product_bytes(self->burst->format.shape);
}

bool lk_stage_begin_product(lk_stage_context *self, lk_post_frame *frame, const float *pixels,
                            json_t *cards, lk_error *error)
{
    const lk_post_request *request = &self->request;
    const lk_product product = {request->stage, self->burst->format.shape, pixels, cards};
    const lk_worker_kind kind =
        request->devices->cpu_worker ? LK_WORKER_LOW_PRIORITY : LK_WORKER_NORMAL;
    lk_pending_product *next = &self->pending[self->products_begun % LK_MAX_PENDING_PRODUCTS];
    const bool ok =
        (cards || lk_fail_memory(error)) &&
        lk_stage_end_products(self, LK_MAX_PENDING_PRODUCTS - 1, error) &&
        request->may_write(request->context, product.stage, bytes_to_write(self), error) &&
        lk_product_write_begin(&next->write, &product, request->layout, kind, error);
    json_decref(cards);
    if (ok) {
        next->frame = frame;
        self->products_begun++;
    }
    return ok;
}

void lk_stage_release_pixels(lk_stage_context *self, int max_borrowed)
{
    for (int n = self->products_ended; n < self->products_begun - max_borrowed; n++)
        lk_product_write_release_pixels(&self->pending[n % LK_MAX_PENDING_PRODUCTS].write);
}

static lk_pending_product *oldest_product(lk_stage_context *self)
{
    return &self->pending[self->products_ended % LK_MAX_PENDING_PRODUCTS];
}

static bool end_oldest_product(lk_stage_context *self, lk_error *error)
{
    lk_pending_product *oldest = oldest_product(self);
    self->products_ended++;
    const lk_path path = lk_post_result_product_path(&self->result, oldest->frame);
    const bool is_written = lk_product_write_end(&oldest->write, path.text, error);
    /* Another process may have written the same product meanwhile. */
    if (!is_written && !(errno == EEXIST && check_product(self, oldest->frame, &(lk_error){0})))
        return false;
    self->result.products_written += is_written;
    record_product(self, oldest->frame);
    return true;
}

bool lk_stage_end_products(lk_stage_context *self, int max_pending, lk_error *error)
{
    bool ok = true;
    while (self->products_ended < self->products_begun &&
           (!ok || self->products_begun - self->products_ended > max_pending ||
            oldest_product(self)->write.is_done))
        ok &= end_oldest_product(self, ok ? error : &(lk_error){0});
    return ok;
}

/* A group's products lie in one folder. A job that was cut short may not have synced it. */
bool lk_stage_sync_products(const lk_stage_context *self, lk_error *error)
{
    for (int i = 0; self->request.layout && i < self->frame_count; i++)
        if (self->frames[i].has_product)
            return lk_sync_folder_in(
                &self->request.layout->opened,
                lk_path_parent(lk_post_result_product_path(&self->result, &self->frames[i]).text)
                    .text,
                error);
    return true;
}

static bool save_product(const lk_stage_context *self, lk_post_frame *frame, const float *pixels,
                         json_t *cards, lk_error *error)
{
    const lk_post_request *request = &self->request;
    const lk_product product = {request->stage, self->burst->format.shape, pixels, cards};
    const bool ok = (cards || lk_fail_memory(error)) &&
                    request->save(request->context, &product, frame->entry->group, error);
    json_decref(cards);
    if (ok)
        record_product(self, frame);
    return ok;
}

bool lk_stage_write_product(lk_stage_context *self, lk_post_frame *frame, float *pixels,
                            json_t *cards, lk_error *error)
{
    const lk_post_request *request = &self->request;
    for (size_t i = 0; self->scale != 1 && i < lk_pixel_count(self->burst->format.shape); i++)
        pixels[i] /= self->scale;
    const bool ok = request->save ? save_product(self, frame, pixels, cards, error)
                                  : lk_stage_begin_product(self, frame, pixels, cards, error) &&
                                        lk_stage_end_products(self, 0, error);
    if (ok && request->on_product)
        request->on_product(request->context, self, pixels);
    return ok;
}
