#include "tools/python/library/arrays.h"

#include <stdlib.h>
#include <time.h>

#include "daemon/formats/calibration_files.h"
#include "daemon/formats/frame_cards.h"
#include "daemon/post/combine.h"
#include "daemon/post/cube_denoiser.h"
#include "daemon/util/log.h"
#include "tools/lucky/input/file_source.h"

/* These name the burst and its channel, in events, cards and messages. */
#define BURST_NAME "array"
#define CHANNEL_NAME "arrays"

/* A zeroed one with its `call` set can be closed. */
typedef struct array_job {
    lk_call *call;
    lk_settings *settings;
    lk_reader *reader;
    lk_device device;

    lk_input_burst input;
    bool keeps_pixels;
    lk_file_source *source;
    const char *given_cards; /* what `setup` was read from */
    lk_setup setup;
    bool read_failed;
    lk_error read_error;

    lk_burst *burst;
    lk_manifest *manifest;
    json_t *product_cards;
} array_job;

static void close_job(array_job *self)
{
    json_decref(self->product_cards);
    lk_manifest_unref(self->manifest);
    lk_burst_unref(self->burst);
    lk_file_source_free(self->source);
    lk_device_close(&self->device);
    lk_reader_close(self->reader);
    if (self->settings)
        lk_calibration_unref(self->settings->defaults.params.scoring.calibration);
    free(self->settings);
}

static lk_read_options read_options(const array_job *self)
{
    lk_read_options options = lk_settings_read_options(&self->settings->defaults);
    memcpy(options.arrays, self->call->arrays, sizeof self->call->arrays);
    return options;
}

/* A failure after this is the machine's, and no longer the fault of the arguments. */
static bool open_device(array_job *self, lk_device_prepare *prepare, void *context, lk_error *error)
{
    self->call->exception = LK_RUNTIME_ERROR;
    return lk_open_device(&self->device, self->settings, prepare, context, error);
}

static bool check_calibration(const lk_calibration *maps, lk_file_info frames, lk_error *error)
{
    const lk_shape shape = frames.format.shape;
    if (maps && !lk_shape_equal(maps->shape, shape))
        return lk_fail(error, "the dark, flat or mask is %d x %d pixels, and the frames %d x %d",
                       maps->shape.rows, maps->shape.cols, shape.rows, shape.cols);
    return !maps || !lk_row_orders_clash(maps->row_order, frames.pixel_layout.row_order) ||
           lk_fail(error, "the frames' ROWORDER is not that of the dark, flat or mask");
}

/* Reads the settings and the calibration, and checks that they suit the frames. */
static bool open_burst(array_job *self, lk_error *error)
{
    if (!(self->settings = lk_call_settings(self->call, error)))
        return false;
    lk_channel_settings *channel = &self->settings->defaults;
    lk_calibration **maps = &channel->params.scoring.calibration;
    if (lk_uses_latest_masters(&channel->params))
        return lk_fail(error, "an array has no latest dark or flat; give an array or a path");
    if (!lk_calibration_read(&channel->params, read_options(self), maps, NULL, error) ||
        !(self->reader = lk_reader_open(BURST_NAME, LK_ROLE_FRAMES, read_options(self), error)))
        return false;
    const lk_file_info info = lk_reader_file_info(self->reader);
    self->input = (lk_input_burst){
        .format = info.format, .pixel_layout = info.pixel_layout, .count = (int)info.frames};
    const lk_frame like = {.format = info.format, .pixel_layout = info.pixel_layout};
    return check_calibration(*maps, info, error) &&
           lk_burst_can_be_held(&like, self->input.count, &channel->params,
                                lk_settings_memory(channel, false), error);
}

static const lk_setup *setup_of(array_job *self, const lk_frame *frame)
{
    const char *given = self->call->arrays[LK_ROLE_FRAMES]->frames[frame->index].cards;
    if (given != self->given_cards) {
        json_t *cards = json_loads(frame->cards, 0, NULL);
        self->setup = lk_setup_of_header(cards, &self->settings->defaults.params.group_by);
        self->given_cards = given;
        json_decref(cards);
    }
    return &self->setup;
}

static bool read_frame(void *context, const lk_input_burst *input, int index, void *pixels,
                       lk_frame *frame)
{
    array_job *self = context;
    *frame = (lk_frame){.format = input->format,
                        .pixel_layout = input->pixel_layout,
                        .burst = BURST_NAME,
                        .index = index,
                        .count = input->count,
                        .arrival_s = time(NULL)};
    self->read_failed = self->read_failed || !lk_call_may_go_on(self->call, &self->read_error) ||
                        !lk_reader_read(self->reader, index, pixels, frame, &self->read_error);
    if (!self->read_failed)
        frame->setup = lk_setup_reader_of(setup_of(self, frame));
    return !self->read_failed;
}

static void report_change(void *context, const lk_frame *frame)
{
    array_job *self = context;
    self->read_failed = true;
    lk_error_set(&self->read_error, "frame %d changed while it was being read", frame->index);
}

static bool open_source(const lk_device *device, void *context, lk_error *error)
{
    array_job *self = context;
    const lk_channel_settings *channel = &self->settings->defaults;
    const lk_file_source_options options = {
        .read = read_frame,
        .on_changed = report_change,
        .context = self,
        .ranker = {.backend = device->backend, .fallback = device->fallback},
        .params = &channel->params,
        .memory = lk_settings_memory(channel, false),
        .keeps_pixels = self->keeps_pixels};
    self->source =
        lk_file_source_new(&options, lk_file_source_bytes(&options, &self->input), error);
    return self->source != NULL;
}

/* Sets `burst` and `manifest`. It fails where `lucky rank` would exit with 1. */
static bool rank(array_job *self, lk_error *error)
{
    if (!open_burst(self, error) || !open_device(self, open_source, self, error))
        return false;
    bool has_memory = true;
    for (int i = 0; has_memory && i < self->input.count; i++)
        has_memory = lk_file_source_read_frame(self->source, &self->input, i, error);
    const lk_burst *burst = self->burst = lk_file_source_finish(self->source);
    if (self->read_failed)
        return lk_fail(error, "%s", self->read_error.text);
    self->call->exception = LK_VALUE_ERROR;
    if (!has_memory)
        return false;
    if (burst->refused)
        return lk_fail(error, "the frames were not ranked: %s", burst->error.text);
    if (burst->error.text[0])
        lk_log(LK_WARNING, "the frames have no ranking to trust: %s", burst->error.text);
    if (burst->failover.reason.text[0])
        lk_log(LK_WARNING, "the frames were scored on the CPU: %s", burst->failover.reason.text);
    return (self->manifest = lk_manifest_new(burst, CHANNEL_NAME, BURST_NAME)) ||
           lk_fail_memory(error);
}

json_t *lk_call_rank(lk_call *call, const json_t *arguments, lk_error *error)
{
    (void)arguments;
    array_job self = {.call = call};
    json_t *event =
        rank(&self, error) ? lk_call_result(lk_manifest_ranked_event(self.manifest), error) : NULL;
    close_job(&self);
    return event;
}

static bool allocate_products(array_job *self, lk_error *error)
{
    const lk_format format = {self->input.format.shape, LK_FLOAT32};
    const int count = LK_MAX(self->manifest->group_count, 1);
    if (!lk_call_allocate(self->call, format, count, error))
        return false;
    for (size_t i = 0; i < count * lk_pixel_count(format.shape); i++)
        ((float *)self->call->pixels)[i] = NAN;
    self->product_cards = json_array();
    for (int i = 0; i < count; i++)
        if (json_array_append_new(self->product_cards, json_null()) != 0)
            return lk_fail_memory(error);
    return true;
}

static bool check_cancelled(void *context, const lk_post_result *result, lk_error *error)
{
    (void)result;
    return lk_call_may_go_on(((const array_job *)context)->call, error);
}

static bool keep_product(void *context, const lk_product *product, int group, lk_error *error)
{
    (void)error;
    const array_job *self = context;
    const int plane = group == LK_NO_GROUP ? 0 : group;
    memcpy(lk_call_frame(self->call, plane), product->pixels, lk_product_bytes(product->shape));
    json_array_set(self->product_cards, plane, product->cards);
    return true;
}

static bool combine(array_job *self, lk_stage stage, lk_error *error)
{
    if (!rank(self, error) || !lk_combine_check(self->manifest, self->burst, stage, error) ||
        !allocate_products(self, error))
        return false;
    const lk_combine_options options = {.stage = stage,
                                        .settings = &self->settings->defaults,
                                        .has_gpu = self->device.fallback != NULL,
                                        .before_step = check_cancelled,
                                        .save = keep_product,
                                        .context = self};
    self->call->exception = LK_RUNTIME_ERROR;
    return lk_combine(self->manifest, self->burst, &options, error);
}

json_t *lk_call_combine(lk_call *call, const json_t *arguments, lk_error *error)
{
    const lk_stage stage = lk_name_find(lk_stage_names, lk_json_string_at(arguments, "stage"));
    array_job self = {.call = call, .keeps_pixels = true};
    json_t *cards = combine(&self, stage, error) ? json_incref(self.product_cards) : NULL;
    close_job(&self);
    return cards;
}

static bool denoise(array_job *self, lk_cube_denoiser *cube, lk_error *error)
{
    lk_call *call = self->call;
    if (!(self->settings = lk_call_settings(call, error)) ||
        !(self->reader = lk_reader_open_planes(BURST_NAME, read_options(self), error)))
        return false;
    cube->post_params = &self->settings->defaults.post;
    cube->reader = self->reader;
    if (!lk_cube_denoiser_open(cube, error) ||
        !open_device(self, lk_cube_denoiser_prepare, cube, error) ||
        !lk_call_allocate(call, (lk_format){cube->frame.format.shape, LK_FLOAT32}, cube->planes,
                          error))
        return false;
    for (int i = 0; i < cube->planes; i++) {
        if (!lk_call_may_go_on(call, error) || !lk_cube_denoiser_run(cube, i, error))
            return false;
        memcpy(lk_call_frame(call, i), cube->pixels, lk_format_bytes(call->format));
    }
    lk_cube_denoiser_log_unchanged(cube);
    return true;
}

json_t *lk_call_denoise(lk_call *call, const json_t *arguments, lk_error *error)
{
    const int method = lk_name_find(lk_stage_names, lk_json_string_at(arguments, "method"));
    if (method < 0 || method >= LK_DENOISERS) {
        lk_error_set(error, "method must be wavelet, perona_malik or ksvd");
        return NULL;
    }
    array_job self = {.call = call};
    lk_cube_denoiser cube = {.name = BURST_NAME, .method = method};
    const bool ok = denoise(&self, &cube, error);
    lk_cube_denoiser_close(&cube);
    close_job(&self);
    return ok ? json_null() : NULL;
}
