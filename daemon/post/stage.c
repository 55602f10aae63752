#include "daemon/post/stage.h"

#include <errno.h>

#include "daemon/pipeline/dark_check.h"
#include "daemon/post/products.h"

/* The arguments of `convert`. */
typedef struct convert_task {
    const lk_burst *burst;
    int index;
    float *plane;
    bool is_unsuitable; /* for the calibration */
} convert_task;

/* The calibration is the current one, which need not be the one that the burst was ranked with. */
static bool check_calibration(const lk_calibration *maps, const lk_burst *burst, const void *raw,
                              lk_error *error)
{
    if (lk_row_orders_clash(maps->row_order, burst->pixel_layout.row_order))
        return lk_fail(error, "its ROWORDER is not that of the dark, flat or mask");
    return lk_dark_check(maps, lk_view_of(raw, burst->format), error);
}

static bool convert(void *context, lk_error *error)
{
    convert_task *self = context;
    const lk_format format = self->burst->format;
    const lk_calibration *maps = self->burst->params.scoring.calibration;
    const void *raw = lk_burst_pixels(self->burst, self->index);
    self->is_unsuitable = maps && !check_calibration(maps, self->burst, raw, error);
    if (self->is_unsuitable)
        return lk_fail_prefix(error, "%s", self->burst->slots[self->index].source);

    float *plane = self->plane;
    const size_t count = (size_t)format.shape.rows * format.shape.cols;
    lk_pixels_to_floats(plane, raw, format);
    for (size_t i = 0; maps && i < count; i++)
        plane[i] = (plane[i] - maps->dark[i]) * maps->gain[i];
    return true;
}

lk_load_result lk_stage_read(lk_stage_context *self, lk_post_frame *frame, float *plane,
                             lk_error *error)
{
    if (frame->is_corrupt)
        return LK_LOAD_CORRUPT;
    convert_task task = {self->burst, frame->entry->index, .plane = plane};
    const lk_load_result result = lk_burst_load_stored(self->burst, task.index, error);
    if (result == LK_LOADED && lk_stage_run_on_cpu(self, convert, &task, error))
        return LK_LOADED;
    frame->is_corrupt = (result == LK_LOAD_CORRUPT || task.is_unsuitable) &&
                        lk_post_frame_skip(frame, error->text, error);
    return frame->is_corrupt ? LK_LOAD_CORRUPT : LK_LOAD_FAILED;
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
    return lk_exists_in(&self->request.layout->opened,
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
    frame->is_used |= !self->ops->combines_frames;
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

bool lk_stage_write_product(lk_stage_context *self, lk_post_frame *frame, const float *pixels,
                            json_t *cards, lk_error *error)
{
    const lk_post_request *request = &self->request;
    const lk_product product = {request->stage, self->burst->format.shape, pixels, cards};
    const lk_path path = lk_post_result_product_path(&self->result, frame);
    bool ok =
        (cards || lk_fail_memory(error)) &&
        request->may_write(request->context, product.stage, lk_product_bytes(product.shape), error);
    if (ok &&
        lk_product_write(&product, request->layout, path.text, request->devices->cpu_worker, error))
        self->result.products_written++;
    else if (ok) /* Another process may have written the same product meanwhile. */
        ok = errno == EEXIST && check_product(self, frame, &(lk_error){0});
    json_decref(cards);
    if (ok)
        record_product(self, frame);
    return ok;
}
