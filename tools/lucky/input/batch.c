#include "tools/lucky/input/batch.h"

#include <stdlib.h>

#include "daemon/util/log.h"
#include "tools/lucky/display.h"
#include "tools/lucky/input/file_source.h"

typedef struct batch {
    lk_inputs *inputs;
    const lk_channel_settings *settings;
    lk_device device;
    lk_file_source *file_source;
    lk_memory_limit memory;
    int64_t frames_done, frames_total;

    lk_batch_hooks hooks;
    bool follow_up_failed;
    bool json, warned_of_row_order;
    int64_t seq;
} batch;

static bool next_burst(const batch *self, lk_input_burst *burst)
{
    while (lk_inputs_next(self->inputs, burst))
        if (!self->hooks.accepts || self->hooks.accepts(burst, self->hooks.context))
            return true;
    return false;
}

static bool check_size(const batch *self, const lk_input_burst *burst, lk_error *error)
{
    if (burst->count > LK_MAX_FRAMES)
        return lk_fail(error, "it has %d frames and a burst may have %d; set --frames",
                       burst->count, LK_MAX_FRAMES);
    const lk_frame like = {.format = burst->format, .pixel_layout = burst->pixel_layout};
    return lk_burst_can_be_held(&like, burst->count, &self->settings->params, self->memory, error);
}

static bool read_frame(void *inputs, const lk_input_burst *input, int index, void *pixels,
                       lk_frame *frame)
{
    return lk_inputs_read(inputs, input, index, pixels, frame);
}

static void report_change(void *inputs, const lk_frame *frame)
{
    lk_inputs_report_error(inputs, frame->source, "it changed while it was being read");
}

/* Takes only the memory that the largest burst needs, since pinning it takes time. */
static bool open_file_source(const lk_device *device, void *context, lk_error *error)
{
    batch *self = context;
    const lk_channel_settings *settings = self->settings;
    const lk_file_source_options options = {
        .read = read_frame,
        .on_changed = report_change,
        .context = self->inputs,
        .ranker = {.backend = device->backend, .fallback = device->fallback},
        .params = &settings->params,
        .memory = self->memory,
        .keeps_pixels = self->hooks.stores};
    size_t bytes = 1;
    self->frames_total = 0;
    for (lk_input_burst burst = {0}; next_burst(self, &burst);) {
        self->frames_total += burst.count;
        if (check_size(self, &burst, error))
            bytes = LK_MAX(bytes, lk_file_source_bytes(&options, &burst));
    }
    self->file_source = lk_file_source_new(&options, bytes, error);
    return self->file_source != NULL;
}

static bool matches_calibration(batch *self, const lk_burst *burst)
{
    const lk_calibration *maps = burst->params.scoring.calibration;
    if (!maps)
        return true;
    const lk_row_order own = burst->pixel_layout.row_order;
    const bool clash = lk_row_orders_clash(own, maps->row_order);
    /* Most files without ROWORDER are bottom-up, but not those of every camera program. */
    if (!clash && (own == LK_TOP_DOWN) != (maps->row_order == LK_TOP_DOWN) &&
        !self->warned_of_row_order) {
        lk_log(LK_WARNING,
               "burst %s: ROWORDER is %s in the frames and %s in the dark, flat or mask; their "
               "rows are taken to be in the same order",
               burst->id, lk_row_order_name(own), lk_row_order_name(maps->row_order));
        self->warned_of_row_order = true;
    }
    return !clash && lk_shape_equal(maps->shape, burst->format.shape);
}

/* Prints the manifest, runs `follow_up`, and drops the reference to the manifest. */
static bool report(batch *self, lk_manifest *manifest, lk_burst *burst, lk_error *error)
{
    const bool stores = self->hooks.stores;
    json_t *event = NULL;
    if (self->json)
        event = stores ? lk_manifest_stored_event(manifest) : lk_manifest_ranked_event(manifest);
    else if (!self->hooks.is_one_burst)
        lk_show_table(manifest, stores ? "stored" : "ranked");
    if (event) {
        json_object_set_new(event, "seq", json_integer(++self->seq));
        lk_show_json(event);
    }
    const bool ok = event || !self->json || lk_fail_memory(error);
    json_decref(event);
    if (self->hooks.follow_up)
        self->follow_up_failed |= !self->hooks.follow_up(
            manifest, burst, self->device.fallback != NULL, self->hooks.context);
    lk_manifest_unref(manifest);
    return ok;
}

static bool run_burst(batch *self, const lk_input_burst *input, lk_error *error)
{
    lk_manifest *manifest;
    if (self->hooks.is_stored &&
        self->hooks.is_stored(input, self->hooks.context, &manifest, error)) {
        self->frames_done += input->count;
        return manifest && report(self, manifest, NULL, error);
    }
    bool was_read = check_size(self, input, error);
    for (int i = 0; was_read && i < input->count; i++) {
        lk_show_progress("frames ranked", self->frames_done++, self->frames_total);
        was_read = lk_file_source_read_frame(self->file_source, input, i, error);
    }
    lk_burst *burst = lk_file_source_finish(self->file_source);
    if (!burst)
        return was_read;
    if (burst->error.text[0])
        lk_log(LK_WARNING, "burst %s has no ranking to trust: %s", burst->id, burst->error.text);
    if (burst->failover.reason.text[0])
        lk_log(LK_WARNING, "burst %s was scored on the CPU: %s", burst->id,
               burst->failover.reason.text);
    const bool matches = matches_calibration(self, burst), refused = burst->refused;
    manifest = self->hooks.finish(input, burst, self->hooks.context, error);
    const bool reported = manifest && report(self, manifest, burst, error);
    lk_burst_unref(burst);
    return reported && was_read &&
           (matches || lk_fail(error, "the calibration is for other frames")) &&
           (!refused || lk_fail(error, "it was not ranked"));
}

static bool run_bursts(batch *self)
{
    bool ok = true;
    for (lk_input_burst burst = {0}; next_burst(self, &burst);) {
        lk_error error;
        if (!run_burst(self, &burst, &error))
            ok = lk_fail_logged("burst %s: %s", burst.id, error.text);
    }
    return ok && !self->follow_up_failed;
}

static bool check_one_burst(const batch *self, lk_error *error)
{
    static const char advice[] =
        "`lucky select --set post=reconstruct` makes an image of each burst";
    lk_input_burst first = {0};
    if (!next_burst(self, &first))
        return lk_fail(error, "the input has no frames");
    lk_input_burst second = first;
    if (next_burst(self, &second))
        return lk_fail(error, "%s starts a second sequence of frames; %s", second.source, advice);
    return first.count <= LK_MAX_FRAMES ||
           lk_fail(error, "the input has %d frames, and a burst may have %d; %s", first.count,
                   LK_MAX_FRAMES, advice);
}

int lk_batch_run(const lk_args *args, const lk_settings *settings, lk_batch_hooks hooks)
{
    const lk_channel_params *params = &settings->defaults.params;
    batch self = {
        .inputs = lk_inputs_open(args->operands, args->operand_count,
                                 (lk_input_options){hooks.is_one_burst ? 0 : params->frames,
                                                    lk_settings_read_options(&settings->defaults),
                                                    params->group_by, hooks.cache_folder}),
        .memory = lk_settings_memory(&settings->defaults, false),
        .settings = &settings->defaults,
        .hooks = hooks,
        .json = !hooks.is_one_burst && lk_args_get(args, "json"),
    };
    lk_error error = {"out of memory"};
    bool ok = self.inputs && (!hooks.is_one_burst || check_one_burst(&self, &error)) &&
              (!hooks.find_stored ||
               lk_inputs_keep_stored_bursts(self.inputs, hooks.find_stored, hooks.context)) &&
              lk_open_device(&self.device, settings, open_file_source, &self, &error);
    ok = ok ? run_bursts(&self) : lk_fail_logged("%s", error.text);
    ok &= lk_inputs_close(self.inputs);
    lk_file_source_free(self.file_source);
    lk_device_close(&self.device);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
