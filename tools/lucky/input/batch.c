#include "tools/lucky/input/batch.h"

#include <stdlib.h>

#include "daemon/archive/leader_choice.h"
#include "daemon/util/log.h"
#include "tools/lucky/display.h"
#include "tools/lucky/input/file_source.h"
#include "tools/lucky/input/shard.h"
#include "tools/lucky/input/stored_settings.h"

typedef struct batch {
    lk_inputs *inputs;
    lk_shard shard;
    const lk_settings *given; /* the settings for bursts of files */
    lk_stored_settings *stored_settings;
    lk_channel_settings settings; /* of the current burst, with a reference to its calibration */
    lk_batch_item item;
    lk_device device;
    lk_file_source *file_source;
    lk_memory_limit memory;
    int64_t frames_done, frames_total;

    const lk_stored_burst *leader; /* the latest burst that followers may need, or NULL */
    lk_leader_choice *choice;      /* what it chose in this run */

    lk_batch_hooks hooks;
    bool follow_up_failed;
    bool json, warned_of_row_order, warned_of_latest;
    int64_t seq;
} batch;

static bool next_burst(batch *self, lk_input_burst *burst)
{
    while (lk_inputs_next(self->inputs, burst)) {
        const bool is_science = !burst->archived || burst->archived->stored->kind == LK_SCIENCE;
        if ((is_science || !self->hooks.makes_images) && lk_shard_has(&self->shard, burst))
            return true;
    }
    return false;
}

static lk_path label_of(const lk_input_burst *input)
{
    return input->archived ? lk_stored_burst_label(input->archived->stored)
                           : lk_path_of("%s", input->id);
}

static bool check_size(const batch *self, const lk_input_burst *burst, lk_error *error)
{
    if (burst->count > LK_MAX_FRAMES)
        return lk_fail(error, "it has %d frames and a burst may have %d; set --frames",
                       burst->count, LK_MAX_FRAMES);
    const lk_frame like = {.format = burst->format, .pixel_layout = burst->pixel_layout};
    return lk_burst_can_be_held(&like, burst->count, &self->settings.params, self->memory, error);
}

static bool find_calibration(const batch *self, int index, lk_calibration **maps, lk_error *error)
{
    return lk_stored_settings_calibration(self->stored_settings, self->item.input->archived->stored,
                                          self->item.original, index, maps, error);
}

/* Loads that of each group now, when a failure can be reported. Their cache keeps them. */
static bool load_calibrations(batch *self, lk_error *error)
{
    const lk_manifest *manifest = self->item.original;
    lk_calibration **maps = &self->settings.params.scoring.calibration;
    for (int i = 0, group = LK_NO_GROUP - 1; i < manifest->frame_count; i++) {
        if (!manifest->frames[i].path || manifest->frames[i].group == group)
            continue;
        group = manifest->frames[i].group;
        lk_calibration_unref(*maps);
        *maps = NULL;
        if (!find_calibration(self, i, maps, error))
            return false;
    }
    return true;
}

/* The ranker asks this for each group of a burst whose `dark` or `flat` is "latest". */
static lk_calibration *choose_calibration(void *context, const lk_burst *burst, int index)
{
    const batch *self = context;
    lk_calibration *maps = NULL;
    (void)burst;
    if (!self->item.original)
        return lk_calibration_ref(self->settings.params.scoring.calibration);
    find_calibration(self, index, &maps, &(lk_error){0});
    return maps;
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
    const lk_file_source_options options = {.read = read_frame,
                                            .on_changed = report_change,
                                            .context = self->inputs,
                                            .ranker = {.backend = device->backend,
                                                       .fallback = device->fallback,
                                                       .chooser = {choose_calibration, self}},
                                            .params = &self->settings.params,
                                            .memory = self->memory,
                                            .keeps_pixels = self->hooks.stores};
    size_t bytes = 1;
    self->frames_total = 0;
    for (lk_input_burst burst = {0}; next_burst(self, &burst);) {
        self->frames_total += burst.count;
        if (check_size(self, &burst, error))
            bytes = LK_MAX(bytes, lk_file_source_bytes(&options, &burst));
        if (burst.archived && burst.archived->leader) { /* The file source grows for the rest. */
            const lk_frame like = {.format = burst.archived->leader->format};
            bytes = LK_MAX(bytes, lk_burst_bytes(&like, 1));
        }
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

static void use_settings(batch *self, const lk_channel_settings *settings)
{
    lk_calibration_unref(self->settings.params.scoring.calibration);
    self->settings = *settings;
    lk_calibration_ref(settings->params.scoring.calibration);
}

static bool use_stored_settings(batch *self, lk_batch_item *item, bool is_other_camera,
                                lk_error *error)
{
    const lk_archive_burst *archived = item->input->archived;
    const lk_settings *settings =
        lk_stored_settings_find(self->stored_settings, item->original, is_other_camera, error);
    if (!settings)
        return false;
    use_settings(self, &settings->defaults);
    item->packing = settings->output.packing;
    lk_channel_params *params = &self->settings.params;
    snprintf(params->follow, sizeof params->follow, "%s",
             archived->follows ? archived->follows : "");
    self->item = *item;
    return item->original->kind != LK_SCIENCE || load_calibrations(self, error);
}

/* Makes `input` the current burst, and describes it in `item`. */
static bool begin_item(batch *self, const lk_input_burst *input, bool is_other_camera,
                       lk_batch_item *item, lk_error *error)
{
    *item = (lk_batch_item){input, LK_FILES_CHANNEL, input->id, &self->settings,
                            .packing = self->given->output.packing};
    if (!input->archived) {
        use_settings(self, &self->given->defaults);
        self->item = *item;
        if (lk_uses_latest_masters(&self->settings.params) && !self->warned_of_latest)
            lk_log(LK_WARNING,
                   "files have no latest dark or flat, and go without; lucky calibrate makes them");
        self->warned_of_latest = true;
        return true;
    }
    item->channel = input->archived->stored->channel;
    item->name = input->archived->stored->address.name;
    if (!(item->original = lk_inputs_manifest(self->inputs, input)))
        return lk_fail(error, "it is left out, for lack of a manifest");
    return use_stored_settings(self, item, is_other_camera, error);
}

/* Gives the ranked burst, or NULL if none of its frames could be read. It may do so and fail. */
static bool read_and_rank(batch *self, const lk_input_burst *input, bool counts_as_progress,
                          lk_burst **burst, lk_error *error)
{
    bool ok = check_size(self, input, error);
    for (int i = 0; ok && i < input->count; i++) {
        lk_show_progress("frames ranked", self->frames_done + (counts_as_progress ? i : 0),
                         self->frames_total);
        ok = lk_file_source_read_frame(self->file_source, input, i, error);
    }
    *burst = lk_file_source_finish(self->file_source);
    return ok;
}

/* A frame that the leader's archive has deleted was bad, and does not cut its burst short. */
static void remember_choice(batch *self, const lk_batch_item *item, const lk_manifest *manifest)
{
    lk_leader_choice_of(manifest, self->choice);
    for (int i = 0; i < LK_MIN(self->choice->count, item->original->frame_count); i++)
        self->choice->frames[i].missing &= !item->original->frames[i].deleted;
    self->leader = item->input->archived->stored;
}

/* Ranks a leader that this run does not process, only to learn its choice. */
static bool rank_leader(batch *self, const lk_archive_burst *follower, lk_error *error)
{
    const lk_archive_burst archived = {.stored = follower->leader};
    const lk_input_burst input = lk_input_burst_of(&archived);
    lk_batch_item item;
    lk_burst *burst = NULL;
    const bool was_read = begin_item(self, &input, !follower->leader_is_input, &item, error) &&
                          read_and_rank(self, &input, false, &burst, error) &&
                          (burst || lk_fail(error, "none of its frames can be read"));
    lk_manifest *manifest = was_read ? lk_manifest_new(burst, item.channel, item.name) : NULL;
    const bool ok = was_read && (manifest || lk_fail_memory(error));
    if (ok)
        remember_choice(self, &item, manifest);
    lk_manifest_unref(manifest);
    lk_burst_unref(burst);
    return ok || lk_fail_prefix(error, "without --no-follow it needs its leader, burst %s",
                                label_of(&input).text);
}

/* Does what only the daemon's pipeline would do to a ranked burst. */
static void follow(const batch *self, const lk_batch_item *item, lk_burst *burst)
{
    const lk_channel_params *params = &burst->params;
    burst->keep_all = item->original->keep_all && params->keep == 1 && !params->keep_count &&
                      params->min_quality == 0;
    if (!params->follow[0])
        return;
    burst->not_followed = lk_burst_why_not_followed(burst);
    if (lk_burst_would_follow(burst) && item->input->archived->leader)
        lk_burst_follow(burst, self->choice);
    else if (lk_burst_would_follow(burst))
        burst->not_followed = "the leader's burst is not in the archive";
    if (lk_burst_failed_to_follow(burst))
        lk_log(LK_WARNING, "burst %s chose its own frames, as %s", label_of(item->input).text,
               burst->not_followed);
}

/* Prints the manifest, runs `follow_up`, and drops the reference to the manifest. */
static bool report(batch *self, const lk_batch_item *item, lk_manifest *manifest, lk_burst *burst,
                   lk_error *error)
{
    const bool stores = self->hooks.stores;
    json_t *event = NULL;
    if (self->json)
        event = stores ? lk_manifest_stored_event(manifest) : lk_manifest_ranked_event(manifest);
    else if (!self->hooks.makes_images)
        lk_show_burst(manifest, stores ? "stored" : "ranked", self->hooks.shows_frames);
    if (event) {
        json_object_set_new(event, "seq", json_integer(++self->seq));
        lk_show_json(event);
    }
    const bool ok = event || !self->json || lk_fail_memory(error);
    json_decref(event);
    if (item->original && !item->input->archived->follows)
        remember_choice(self, item, manifest);
    if (self->hooks.follow_up)
        self->follow_up_failed |= !self->hooks.follow_up(
            item, manifest, burst, self->device.fallback != NULL, self->hooks.context);
    lk_manifest_unref(manifest);
    return ok;
}

static bool finish_burst(batch *self, const lk_batch_item *item, lk_burst *burst, lk_error *error)
{
    const lk_path label = label_of(item->input);
    if (item->original)
        follow(self, item, burst);
    if (burst->error.text[0])
        lk_log(LK_WARNING, "burst %s has no ranking to trust: %s", label.text, burst->error.text);
    if (burst->failover.reason.text[0])
        lk_log(LK_WARNING, "burst %s was scored on the CPU: %s", label.text,
               burst->failover.reason.text);
    const bool matches = matches_calibration(self, burst), refused = burst->refused;
    lk_manifest *manifest = self->hooks.finish(item, burst, self->hooks.context, error);
    return manifest && report(self, item, manifest, burst, error) &&
           (matches || lk_fail(error, "the calibration is for other frames")) &&
           (!refused || lk_fail(error, "it was not ranked"));
}

static bool run_burst(batch *self, const lk_input_burst *input, lk_error *error)
{
    const lk_archive_burst *archived = input->archived;
    lk_batch_item item;
    lk_manifest *manifest;
    if (!begin_item(self, input, false, &item, error))
        return false;
    if (archived)
        lk_inputs_warn_of_absent_frames(self->inputs, input);
    if (self->hooks.can_skip && self->hooks.can_skip(&item, self->hooks.context, &manifest, error))
        return manifest && report(self, &item, manifest, NULL, error);
    if (archived && archived->leader && archived->leader != self->leader &&
        !(rank_leader(self, archived, error) && begin_item(self, input, false, &item, error)))
        return false;
    lk_burst *burst;
    const bool was_read = read_and_rank(self, input, true, &burst, error);
    const bool ok = !burst || finish_burst(self, &item, burst, error);
    lk_burst_unref(burst);
    return ok && was_read;
}

static bool run_bursts(batch *self)
{
    bool ok = true;
    for (lk_input_burst burst = {0}; next_burst(self, &burst); self->frames_done += burst.count) {
        lk_error error;
        if (!run_burst(self, &burst, &error))
            ok = lk_fail_logged("burst %s: %s", label_of(&burst).text, error.text);
    }
    return ok && !self->follow_up_failed;
}

static bool check_one_burst(batch *self, lk_error *error)
{
    static const char advice[] =
        "`lucky select --set post=reconstruct` makes an image of each burst";
    lk_input_burst first = {0};
    if (!next_burst(self, &first))
        return lk_fail(error, "the input has no frames");
    lk_input_burst second = first;
    const bool has_second = next_burst(self, &second);
    if (has_second && second.archived)
        return lk_fail(error,
                       "the input has several bursts; give one manifest, or a folder as OUT");
    if (has_second)
        return lk_fail(error, "%s starts a second sequence of frames; %s", second.source, advice);
    return first.count <= LK_MAX_FRAMES ||
           lk_fail(error, "the input has %d frames, and a burst may have %d; %s", first.count,
                   LK_MAX_FRAMES, advice);
}

/* A channel's bursts need the memory that the settings give that channel. */
static lk_memory_limit memory_of(const lk_settings *settings, bool has_archive)
{
    lk_memory_limit limit = lk_settings_memory(&settings->defaults, false);
    for (int i = 0; has_archive && !settings->defaults.memory_mib && i < settings->channel_count;
         i++) {
        const lk_memory_limit own = lk_settings_memory(&settings->channels[i], false);
        if (lk_memory_pixel_bytes(own) > lk_memory_pixel_bytes(limit))
            limit.bytes = own.bytes;
    }
    return limit;
}

static bool open_batch(batch *self, const lk_args *args, lk_error *error)
{
    const lk_channel_settings *settings = &self->given->defaults;
    const lk_batch_hooks *hooks = &self->hooks;
    const bool has_archive = lk_args_have_archive(args);
    if (has_archive && lk_args_get(args, "frames"))
        lk_log(LK_WARNING, "--frames cuts only files into bursts; an archive's keep their lengths");
    use_settings(self, settings);
    self->memory = memory_of(self->given, has_archive);
    self->stored_settings = lk_stored_settings_new(args);
    self->choice = malloc(sizeof *self->choice);
    self->inputs = lk_inputs_open(
        args->operands, args->operand_count,
        (lk_input_options){hooks->makes_images ? 0 : settings->params.frames,
                           lk_settings_read_options(settings), settings->params.group_by,
                           hooks->cache_folder, args, self->given});
    if (!self->stored_settings || !self->choice || !self->inputs ||
        (hooks->find_stored &&
         !lk_inputs_keep_stored_bursts(self->inputs, hooks->find_stored, hooks->context)))
        return lk_fail_memory(error);
    return (!hooks->is_one_burst || check_one_burst(self, error)) &&
           lk_open_device(&self->device, self->given, open_file_source, self, error);
}

int lk_batch_run(const lk_args *args, const lk_settings *settings, lk_batch_hooks hooks)
{
    batch self = {.given = settings,
                  .hooks = hooks,
                  .json = !hooks.makes_images && lk_args_get(args, "json")};
    if (!lk_shard_read(&self.shard, args) || !lk_args_check_filter(args))
        return LK_EXIT_USAGE;
    if (lk_uses_latest_masters(&settings->defaults.params) && !lk_args_get(args, "config") &&
        !lk_args_have_archive(args))
        return lk_usage_error(
            "only an archive has a latest dark or flat; give the files that lucky calibrate makes");
    lk_error error;
    bool ok =
        open_batch(&self, args, &error) ? run_bursts(&self) : lk_fail_logged("%s", error.text);
    ok &= lk_inputs_close(self.inputs);
    lk_file_source_free(self.file_source);
    lk_device_close(&self.device);
    lk_calibration_unref(self.settings.params.scoring.calibration);
    lk_stored_settings_free(self.stored_settings);
    lk_shard_close(&self.shard);
    free(self.choice);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
