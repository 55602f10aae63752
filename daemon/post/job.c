#include "daemon/post/job.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/archive/relocate.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/post/frame_list.h"
#include "daemon/post/frame_reader.h"
#include "daemon/post/product_header.h"
#include "daemon/post/products.h"
#include "daemon/post/stack_preparation.h"
#include "daemon/protocol/event.h"
#include "daemon/util/text.h"
#include "kernels/post/noise/evidence.h"

struct lk_post_job {
    lk_post_job_options order;
    lk_post_params post_params;
    lk_channel_params params;
    lk_format format;
    bool bayer;
    void *raw;
    void *partner_raw;                 /* NULL unless the stage estimates noise */
    const lk_frame_list_item *partner; /* whose pixels those are, if any */
    lk_frame_list *roll;
    json_t *warnings;
    lk_post_job_progress progress;

    lk_engine *engine;
    bool begun, taught;  /* whether the engine has this group in hand, and has learnt from it */
    bool has_paired;     /* whether find_need_of_partners has been run on this group */
    bool needs_partners; /* what it found */
    lk_noise noise;      /* of the frame last denoised */
    lk_error failover;   /* why it is not the GPU */
    bool gpu_suspected;  /* until the CPU has shown that the work can be done */

    int first, end;                 /* the places in the roll of the group in hand */
    lk_stack_preparation *stacking; /* of that group, once its stack is begun */
    lk_exposures exposures;
};

/* How a step went. A failure of the engine may be made good by another. */
typedef enum outcome { DONE, PREPARING, FAILED, ENGINE_FAILED } outcome;

static const json_t *entry_of(const lk_post_job *self, const lk_frame_list_item *frame)
{
    return json_array_get(json_object_get(self->order.manifest, "frames"), frame->index);
}

/* See lk_layout_product. */
static int product_number(const lk_post_job *self, const lk_frame_list_item *frame)
{
    return self->order.stage == LK_STACK ? frame->group : frame->index;
}

static lk_path product_of(const lk_post_job *self, const lk_frame_list_item *frame)
{
    return lk_layout_product(self->order.layout, self->order.stage, &self->order.address,
                             product_number(self, frame));
}

static bool is_own_product(const lk_post_job *self, const lk_frame_list_item *frame,
                           lk_error *reason)
{
    const lk_path path = lk_path_through(&self->order.layout->opened, product_of(self, frame).text);
    return lk_product_belongs(path.text, self->order.manifest, self->order.stage == LK_STACK,
                              product_number(self, frame), reason);
}

/* Denoisers take the raw counts, whose noise is the sensor's own. */
static void take_calibration(lk_post_job *self)
{
    lk_calibration *maps = self->order.stage == LK_STACK ? self->params.scoring.calibration : NULL;
    if (maps && !lk_shape_equal(maps->shape, self->format.shape)) {
        lk_warn(self->warnings, "the stack is of raw frames: the calibration is for another shape");
        maps = NULL;
    }
    self->params.scoring.calibration = lk_calibration_hold(maps);
}

lk_post_job *lk_post_job_open(const lk_post_job_options *order, lk_error *error)
{
    lk_format format;
    if (!lk_event_format(order->manifest, &format)) {
        lk_error_set(error, "its manifest's shape or type is damaged");
        return NULL;
    }
    lk_post_job *self = calloc(1, sizeof *self);
    if (self) {
        self->order = *order;
        json_incref(order->manifest);
        self->post_params = *order->post_params;
        self->params = *order->params;
        self->format = format;
        self->bayer = json_is_true(json_object_get(order->manifest, "mosaic")) &&
                      LK_MIN(format.shape.rows, format.shape.cols) > 1;
        self->progress.product_bytes =
            (int64_t)lk_format_bytes((lk_format){format.shape, LK_FLOAT32});
        self->warnings = json_array();
        take_calibration(self);
        self->engine = lk_post_devices_choose(order->devices, order->stage, &self->failover);
        if (self->warnings && (self->roll = lk_frame_list_new(order->manifest)) &&
            (self->raw = malloc(lk_format_bytes(format))) &&
            (order->stage == LK_STACK || lk_noise_is_given(&self->post_params.noise) ||
             (self->partner_raw = malloc(lk_format_bytes(format))))) {
            self->progress.steps = self->roll->count;
            self->end = lk_frame_list_group_end(self->roll, 0);
            return self;
        }
    }
    lk_error_set(error, "out of memory");
    lk_post_job_close(self);
    return NULL;
}

/* Goes to the first frame of a group. Nothing that was learnt from other frames holds for it. */
static void begin_group(lk_post_job *self, int first)
{
    self->first = first;
    self->end = lk_frame_list_group_end(self->roll, first);
    lk_stack_preparation_free(self->stacking);
    self->stacking = NULL;
    self->exposures = (lk_exposures){0};
    self->begun = self->taught = self->has_paired = false;
    self->progress.steps_done = first;
}

void lk_post_job_close(lk_post_job *self)
{
    if (!self)
        return;
    lk_stack_preparation_free(self->stacking);
    lk_frame_list_free(self->roll);
    lk_calibration_drop(self->params.scoring.calibration);
    json_decref(self->order.manifest);
    json_decref(self->warnings);
    free(self->partner_raw);
    free(self->raw);
    free(self);
}

static lk_source_result read_frame(void *context, const lk_frame_list_item *frame, void *raw,
                                   float *plane, json_t **cards, lk_error *error)
{
    const lk_post_job *self = context;
    const lk_open_folders *in = &self->order.layout->opened;
    const lk_path path =
        lk_locate(self->order.layout, lk_json_string_at(entry_of(self, frame), "path"));
    const lk_source source = {
        in,  path.text, entry_of(self, frame), self->format, self->params.scoring.calibration,
        raw, plane};
    const lk_source_result result =
        lk_source_read(&source, self->order.devices->hand, cards, error);
    /* A frame is not gone if its whole disk or folder is. */
    return result == LK_READ || lk_open_folders_check(in, error) ? result : LK_UNREADABLE;
}

/* Of one frame's scene from another's. False unless the ranking has placed both. */
static bool find_shift(const lk_post_job *self, const lk_frame_list_item *from,
                       const lk_frame_list_item *to, lk_shift *shift)
{
    lk_shift start, end;
    if (!lk_entry_shift(entry_of(self, from), &start) || !lk_entry_shift(entry_of(self, to), &end))
        return false;
    *shift = (lk_shift){end.rows - start.rows, end.cols - start.cols};
    return true;
}

/* A bad frame is reported in its turn. */
static bool read_pixels(lk_post_job *self, const lk_frame_list_item *frame, float *plane)
{
    json_t *cards = NULL;
    const bool ok = read_frame(self, frame, self->raw, plane, &cards, &(lk_error){0}) == LK_READ;
    json_decref(cards);
    return ok;
}

/* Whether the group has a frame with no place, which would lose scene. Uses the engine's planes. */
static bool find_need_of_partners(lk_post_job *self, float *plane)
{
    const lk_frame_list_item *group = self->roll->items + self->first;
    const int count = self->end - self->first;
    float *other = lk_engine_partner(self->engine, &(lk_error){0});
    lk_shift shift;
    int placed = 0;
    while (placed < count && lk_entry_shift(entry_of(self, group + placed), &shift))
        placed++;
    for (int i = 0; other && placed < count && i < LK_MIN(count - 1, LK_PAIRS_TO_TRY); i++) {
        const lk_shift *known = find_shift(self, group + i, group + i + 1, &shift) ? &shift : NULL;
        if (read_pixels(self, group + i, plane) && read_pixels(self, group + i + 1, other) &&
            lk_frames_need_partners(plane, other, known, self->format.shape, self->bayer))
            return true;
    }
    return false;
}

/*
 * Gives the engine a frame's partner for the noise estimate: the nearest sound frame of its group
 * before it, or else after it. That depends on no product, so a resumed burst gets the same.
 */
static outcome load_partner(lk_post_job *self, const lk_frame_list_item *frame,
                            const lk_frame_list_item **found, lk_error *error)
{
    float *plane = lk_engine_partner(self->engine, error);
    if (!plane)
        return ENGINE_FAILED;
    const lk_frame_list_item *group = self->roll->items + self->first;
    const int before = (int)(frame - group), others = self->end - self->first - 1;
    lk_source_result result = LK_SPOILT;
    for (int i = 0; i < others && result == LK_SPOILT; i++) {
        const lk_frame_list_item *other = i < before ? frame - 1 - i : group + 1 + i;
        json_t *cards = NULL;
        if (other == self->partner) {
            lk_pixels_to_floats(plane, self->partner_raw, self->format);
            result = LK_READ;
        } else {
            self->partner = NULL;
            result = read_frame(self, other, self->partner_raw, plane, &cards, error);
        }
        json_decref(cards);
        *found = result == LK_READ ? other : NULL;
    }
    return result == LK_UNREADABLE ? FAILED : DONE;
}

/* Spares the next frame reading this one again. */
static void keep_as_partner(lk_post_job *self, const lk_frame_list_item *frame)
{
    void *spare = self->partner_raw;
    self->partner_raw = self->raw;
    self->raw = spare;
    self->partner = frame;
}

/* The engine's plane, with the stage begun on this group. NULL if the engine fails. */
static float *ready_plane(lk_post_job *self, lk_error *error)
{
    self->begun =
        self->begun || lk_engine_begin(self->engine, self->order.stage, &self->post_params,
                                       self->format.shape, self->bayer, error);
    return self->begun ? lk_engine_plane(self->engine, error) : NULL;
}

static outcome run_denoiser(lk_post_job *self, const lk_frame_list_item *frame, lk_error *error)
{
    const lk_frame_list_item *partner = NULL;
    if (self->partner_raw) {
        const outcome result = load_partner(self, frame, &partner, error);
        if (result != DONE)
            return result;
        keep_as_partner(self, frame);
    }
    lk_partner given = {0};
    if (partner) {
        given.pixels = lk_engine_partner(self->engine, error);
        given.must_match = !find_shift(self, frame, partner, &given.shift) && self->needs_partners;
    }
    if (!lk_engine_denoise(self->engine, self->order.stage, given, &self->noise, error))
        return ENGINE_FAILED;
    self->taught |= self->noise.sigma > 0;
    return DONE;
}

static outcome run_stacker(lk_post_job *self, const lk_frame_list_item *frame, float *plane,
                           lk_error *error)
{
    lk_brightness brightness[LK_COLOURS] = {0};
    if (!lk_stack_preparation_fit(self->stacking, frame, plane, brightness, error))
        return FAILED;
    return lk_engine_stack(self->engine, frame->shift, brightness, error) ? DONE : ENGINE_FAILED;
}

/* Puts a frame through the engine. `cards` are the frame's, or NULL if it was skipped. */
static outcome compute(lk_post_job *self, lk_frame_list_item *frame, json_t **cards,
                       lk_error *error)
{
    const lk_post_job_options *order = &self->order;
    *cards = NULL;
    float *plane = ready_plane(self, error);
    if (!plane)
        return ENGINE_FAILED;

    if (self->partner_raw && !self->has_paired)
        self->needs_partners = find_need_of_partners(self, plane);
    self->has_paired = true;
    const lk_source_result reading = read_frame(self, frame, self->raw, plane, cards, error);
    if (reading == LK_SPOILT)
        frame->skipped = lk_json_text(error->text);
    if (reading != LK_READ)
        return reading == LK_SPOILT ? DONE : FAILED;
    const outcome result = order->stage == LK_STACK ? run_stacker(self, frame, plane, error)
                                                    : run_denoiser(self, frame, error);
    if (result != DONE)
        return result;

    if (self->gpu_suspected)
        lk_post_devices_report_failure(order->devices, order->stage, &self->failover);
    self->gpu_suspected = false;
    self->progress.computed++;
    return DONE;
}

typedef struct writing {
    lk_product_file file;
    const float *plane;
} writing;

static bool fill(void *context, lk_error *error)
{
    writing *self = context;
    return lk_product_fill(&self->file, self->plane, error);
}

/* Writes the engine's plane as a frame's product, and frees the cards. */
static bool write_product(lk_post_job *self, const lk_frame_list_item *frame, json_t *cards,
                          lk_error *error)
{
    const lk_post_job_options *order = &self->order;
    const lk_path path = product_of(self, frame);
    const lk_shape shape = self->format.shape;
    const int64_t bytes = self->progress.product_bytes;
    writing task = {.plane = lk_engine_plane(self->engine, error)};
    bool ok = task.plane && (cards || lk_fail_memory(error)) &&
              order->may_write(order->context, order->stage, bytes, error) &&
              lk_product_begin(&task.file, order->layout, order->stage, shape, cards, error);
    json_decref(cards);
    if (!ok)
        return false;
    ok = lk_worker_run(order->devices->hand, fill, &task, (lk_deadline){0}, error);
    ok = lk_product_end(&task.file, ok, path.text, error);
    self->progress.written += ok;
    return ok || (errno == EEXIST && /* another process may have been quicker */
                  is_own_product(self, frame, &(lk_error){0}));
}

/* Whether a product is there already. So may another file be, of an earlier burst of that name. */
static bool is_taken(lk_post_job *self, lk_frame_list_item *frame, bool *own)
{
    const lk_path path = product_of(self, frame);
    lk_error reason;
    if (!lk_exists_in(&self->order.layout->opened, path.text))
        return false;
    *own = is_own_product(self, frame, &reason);
    if (!*own) {
        lk_error_prefix(&reason, "%s is in the way", path.text);
        frame->skipped = lk_json_text(reason.text);
    }
    return true;
}

/* So that a burst that is resumed gets the same dictionary as one that is not. */
static bool is_lesson(const lk_post_job *self, const lk_frame_list_item *frame)
{
    if (self->order.stage != LK_KSVD || self->taught)
        return false;
    for (const lk_frame_list_item *later = frame + 1; later < self->roll->items + self->end;
         later++)
        if (!lk_exists_in(&self->order.layout->opened, product_of(self, later).text))
            return true;
    return false;
}

static lk_product_header labels_of(const lk_post_job *self, const lk_frame_list_item *frame,
                                   const json_t *cards)
{
    return (lk_product_header){cards, self->order.manifest, entry_of(self, frame),
                               &self->post_params, self->warnings};
}

static outcome denoise(lk_post_job *self, lk_frame_list_item *frame, lk_error *error)
{
    const bool taken = is_taken(self, frame, &frame->used);
    if (taken && (frame->skipped || !is_lesson(self, frame)))
        return DONE;
    json_t *cards;
    outcome result = compute(self, frame, &cards, error);
    if (result == DONE && cards && !taken) {
        const lk_product_header labels = labels_of(self, frame, cards);
        const lk_noise *noise = self->bayer ? NULL : &self->noise; /* each colour has its own */
        frame->used = write_product(
            self, frame, lk_product_header_denoised(&labels, self->order.stage, noise), error);
        result = frame->used ? DONE : FAILED;
    }
    json_decref(cards);
    return result;
}

static outcome prepare_stack(lk_post_job *self, lk_error *error)
{
    const lk_stack_preparation_options options = {
        .devices = self->order.devices,
        .manifest = self->order.manifest,
        .frames = self->roll->items + self->first,
        .count = self->end - self->first,
        .format = self->format,
        .bayer = self->bayer,
        .max_shift = self->post_params.stack.max_shift,
        .calibration = self->params.scoring.calibration,
        .raw = self->raw,
        .read = read_frame,
        .context = self,
        .warnings = self->warnings,
    };
    float *plane = ready_plane(self, error);
    if (!plane)
        return ENGINE_FAILED;
    const bool ok = self->stacking || (self->stacking = lk_stack_preparation_new(&options)) ||
                    lk_fail_memory(error);
    return ok && lk_stack_preparation_prepare(self->stacking, plane, error) ? PREPARING : FAILED;
}

static outcome add_to_stack(lk_post_job *self, lk_frame_list_item *frame, lk_error *error)
{
    if (!self->stacking && is_taken(self, frame, &frame->has_stack)) {
        self->progress.steps_done = self->end - 1; /* this step is the group's last */
        return DONE;
    }
    if (!self->stacking || !lk_stack_preparation_is_ready(self->stacking))
        return prepare_stack(self, error);
    json_t *cards = NULL;
    const outcome result = frame->skipped ? DONE : compute(self, frame, &cards, error);
    frame->used = result == DONE && cards;
    if (frame->used)
        lk_exposures_add(&self->exposures, cards);
    json_decref(cards);
    return result;
}

static outcome finish_stack(lk_post_job *self, lk_error *error)
{
    if (self->exposures.frames == 0)
        return DONE;
    float *plane =
        lk_engine_finish(self->engine, error) ? lk_engine_plane(self->engine, error) : NULL;
    if (!plane)
        return ENGINE_FAILED;
    const json_t *cards;
    lk_frame_list_item *reference = lk_stack_preparation_reference(self->stacking, &cards);
    reference->is_reference = true;
    const lk_product_header labels = labels_of(self, reference, cards);
    lk_frame_list_item *first = &self->roll->items[self->first];
    first->has_stack =
        lk_stack_preparation_restore_areas(self->stacking, plane, error) &&
        write_product(self, reference,
                      lk_product_header_stack(&labels, &self->exposures, &self->params), error);
    return first->has_stack ? DONE : FAILED;
}

bool lk_post_job_step(lk_post_job *self, lk_error *error)
{
    lk_post_devices *devices = self->order.devices;
    lk_post_job_progress *progress = &self->progress;
    lk_frame_list_item *frame = &self->roll->items[progress->steps_done];
    outcome result = (self->order.stage == LK_STACK ? add_to_stack : denoise)(self, frame, error);
    if (result == DONE && progress->steps_done + 1 == self->end)
        result = finish_stack(self, error);
    const bool on_gpu = self->engine == devices->gpu;
    if (result == ENGINE_FAILED && on_gpu) {
        self->engine = devices->cpu;
        self->failover = *error;
        self->gpu_suspected = true;
        lk_frame_list_clear(self->roll, self->first);
        begin_group(self, self->first);
        return true;
    }
    if (result != DONE)
        return result == PREPARING;
    if (!lk_open_folders_check(&self->order.layout->opened,
                               error)) /* or its event would be false */
        return false;
    if (++progress->steps_done == self->end)
        begin_group(self, self->end);
    if (progress->steps_done == progress->steps && on_gpu && progress->computed > 0)
        lk_post_devices_report_failure(devices, self->order.stage, NULL);
    return true;
}

lk_post_job_progress lk_post_job_get_progress(const lk_post_job *self)
{
    return self->progress;
}

json_t *lk_post_job_event(const lk_post_job *self)
{
    const lk_post_job_options *order = &self->order;
    const bool on_gpu = self->engine == order->devices->gpu;
    json_t *event = lk_event_extend(
        lk_event_processed(order->manifest, order->stage),
        lk_frame_list_describe(self->roll, order->layout, order->stage, &order->address));
    /* clang-format off */
    return lk_event_extend(event, json_pack("{s:s, s:o, s:O}",
        "backend", lk_backend_names[on_gpu ? LK_CUDA : LK_CPU],
        "failover", lk_json_text(self->failover.text[0] ? self->failover.text : NULL),
        "warnings", self->warnings));
    /* clang-format on */
}
