#include <inttypes.h>
#include <stdlib.h>

#include "daemon/archive/store.h"
#include "daemon/protocol/event.h"
#include "daemon/util/log.h"
#include "tools/lucky/commands/select/digest_cache.h"
#include "tools/lucky/commands/select/same_settings.h"
#include "tools/lucky/commands/select/stages.h"
#include "tools/lucky/input/batch.h"
#include "tools/lucky/input/inputs.h"

typedef struct selection {
    lk_store store;
    lk_stages stages;
    lk_path memos;
    json_t *settings; /* as a manifest has them */
    int64_t repeats;
} selection;

static void log_recovered(lk_reports *reports)
{
    for (const lk_report *report = reports->first; report; report = report->next)
        lk_report_log(report);
    lk_reports_clear(reports);
}

/* Takes a manifest and returns its `stored` event, unless this run would store it otherwise. */
static json_t *event_of(selection *self, lk_manifest *manifest, lk_error *error)
{
    json_t *event = NULL;
    if (!manifest->repeat || lk_check_same_settings(manifest, self->settings, error)) {
        self->repeats += manifest->repeat;
        if (!(event = lk_manifest_stored_event(manifest)))
            lk_error_set(error, "out of memory");
    }
    lk_manifest_unref(manifest);
    return event;
}

static json_t *store(const lk_input_burst *input, const lk_burst *burst, void *context,
                     lk_error *error)
{
    selection *self = context;
    lk_reports reports = {0};
    lk_manifest *manifest = lk_store_write(&self->store, burst, &reports, error);
    log_recovered(&reports);
    if (!manifest)
        return NULL;
    lk_digest_cache_write(self->memos.text, input, burst);
    if (!manifest->repeat)
        lk_manifest_log_warnings(manifest);
    return event_of(self, manifest, error);
}

static bool recall(const lk_input_burst *input, void *context, json_t **event, lk_error *error)
{
    selection *self = context;
    lk_manifest *manifest = lk_digest_cache_redeem(self->memos.text, input, &self->store.layout);
    if (manifest)
        manifest->repeat = true;
    *event = manifest ? event_of(self, manifest, error) : NULL;
    return manifest != NULL;
}

static json_t *find_stored(lk_inputs *inputs, const lk_input_burst *start, void *context)
{
    selection *self = context;
    lk_manifest *manifest =
        lk_stored_starting_like(self->memos.text, inputs, start, &self->store.layout);
    json_t *event = manifest ? lk_manifest_stored_event(manifest) : NULL;
    json_t *frames = json_incref(json_object_get(event, "frames"));
    json_decref(event);
    lk_manifest_unref(manifest);
    return frames;
}

static bool run_stages(json_t *stored, bool has_gpu, void *context)
{
    selection *self = context;
    return lk_stages_run(&self->stages, stored, has_gpu);
}

static int select_into(const lk_args *args, const lk_settings *settings, lk_shard *shard)
{
    lk_error error = {"say where the frames go, with --out DIR"};
    selection self = {.stages = {.store = &self.store, .settings = &settings->defaults}};
    if (!settings->output.root[0] ||
        !lk_layout_init(&self.store.layout, &settings->output, LK_FILES_CHANNEL, &error)) {
        lk_log(LK_ERROR, "%s", error.text);
        return LK_EXIT_USAGE;
    }
    lk_reports reports = {0};
    const bool prepared = lk_store_init(&self.store, &settings->output, LK_FILES_CHANNEL, &error) &&
                          lk_store_recover(&self.store, &reports, &error);
    log_recovered(&reports);
    if (!prepared) {
        lk_log(LK_ERROR, "%s", error.text);
        return EXIT_FAILURE;
    }
    self.memos = lk_path_of("%s/memos", lk_layout_channel(&self.store.layout, LK_RECORDS).text);
    self.settings = lk_manifest_settings(&settings->defaults.params, settings->output.packing);
    const lk_batch_steps steps = {.finish = store,
                                  .follow_up = run_stages,
                                  .context = &self,
                                  .recall = recall,
                                  .find_stored = find_stored,
                                  .memos = self.memos.text,
                                  .shard = shard};
    const int status = lk_batch_run(args, settings, steps);
    if (self.repeats > 0)
        lk_log(LK_INFO, "bursts that are already stored there, with these settings: %" PRId64,
               self.repeats);
    json_decref(self.settings);
    lk_stages_close(&self.stages);
    return status;
}

static int run(const lk_args *args)
{
    lk_shard shard;
    lk_settings *settings = lk_shard_open(&shard, args) ? lk_args_settings(args) : NULL;
    const int status = settings ? select_into(args, settings, &shard) : LK_EXIT_USAGE;
    lk_shard_close(&shard);
    lk_args_settings_free(settings);
    return status;
}

const lk_command lk_select_command = {
    .name = "select",
    .operands = "INPUT... --out DIR",
    .summary = "Rank frames in files and store them in good/ and bad/, as the daemon would",
    .details = LK_INPUT_HELP
    "\n\nWith --set post=wavelet,stack those stages run on each burst's good frames,\n"
    "also for a burst that was stored before and lacks their products.",
    .options =
        (const lk_option[]){
            {"out", "DIR", "the folder for good/, bad/, manifests/, denoised/ and stacked/"},
            {"shard", "K/N", "do only the Kth of N shares of the bursts; shards may share DIR"},
            LK_SETTINGS_OPTIONS,
            {"json", NULL, "print each burst's `stored` event, one a line"},
            {0},
        },
    .least_operands = 1,
    .most_operands = -1,
    .run = run,
};
