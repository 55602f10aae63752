/*
 * `lucky select`: does the daemon's whole job on files. It ranks each burst, stores it, and runs
 * the post-stages. A later run skips what is stored already, and --shard shares the work among
 * runs.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/archive/store.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/lucky/commands/select/digest_cache.h"
#include "tools/lucky/commands/select/same_settings.h"
#include "tools/lucky/commands/select/stages.h"
#include "tools/lucky/input/batch.h"
#include "tools/lucky/input/inputs.h"

enum { MAX_SHARDS = 1000000 };

typedef struct selection {
    /* This run is one of several shards, which divide the bursts without communicating. */
    int shard_index, shard_count; /* `shard_index` counts from 0 */
    json_t *shard_of_id;          /* maps each id seen so far to the index of its shard */

    lk_store store;
    lk_stage_runner stages;
    lk_path cache_folder;
    json_t *settings; /* as a manifest has them */
    int64_t repeats;
} selection;

/* Reads --shard K/N. On failure it logs the reason. */
static bool read_shard(const lk_args *args, selection *self)
{
    const char *text = lk_args_get(args, "shard");
    if (!text)
        return true;
    char *slash, *end = NULL;
    const long number = strtol(text, &slash, 10);
    const long count = slash > text && *slash == '/' ? strtol(slash + 1, &end, 10) : 0;
    if (count < 1 || count > MAX_SHARDS || *end || number < 0 || number > count)
        return lk_fail_logged(
            "--shard must be K/N, such as 3/16, with K from 1 to N and N up to %d", MAX_SHARDS);
    /* 0 stands for N, so that tasks may be numbered from 0 or from 1. */
    self->shard_index = (int)((number + count - 1) % count);
    self->shard_count = (int)count;
    return true;
}

/*
 * Ids go to the shards in turn, as they first appear. Bursts with one id stay in one shard, because
 * their order decides which of them is named ID and which ID~2.
 */
static bool is_in_shard(const lk_input_burst *input, void *context)
{
    const selection *self = context;
    json_t *shards = self->shard_of_id;
    if (self->shard_count > 1 && !json_object_get(shards, input->id))
        json_object_set_new(shards, input->id,
                            json_integer((json_int_t)json_object_size(shards) % self->shard_count));
    return lk_json_integer_at(shards, input->id) == self->shard_index;
}

/* Takes the manifest of a burst that was stored before, and returns it if its settings match. */
static lk_manifest *check_repeat(selection *self, lk_manifest *manifest, lk_error *error)
{
    if (!lk_check_same_settings(manifest, self->settings, error)) {
        lk_manifest_unref(manifest);
        return NULL;
    }
    self->repeats++;
    return manifest;
}

static lk_manifest *store(const lk_input_burst *input, const lk_burst *burst, void *context,
                          lk_error *error)
{
    selection *self = context;
    lk_manifest *manifest = lk_store_write(&self->store, burst, error);
    if (!manifest)
        return NULL;
    lk_digest_cache_write(self->cache_folder.text, input, burst);
    if (manifest->repeat)
        return check_repeat(self, manifest, error);
    lk_manifest_log_warnings(manifest);
    return manifest;
}

static bool is_stored(const lk_input_burst *input, void *context, lk_manifest **manifest,
                      lk_error *error)
{
    selection *self = context;
    lk_manifest *found = lk_digest_cache_find(self->cache_folder.text, input, &self->store.layout);
    if (!found)
        return false;
    found->repeat = true;
    *manifest = check_repeat(self, found, error);
    return true;
}

static lk_manifest *find_stored(lk_inputs *inputs, const lk_input_burst *start, void *context)
{
    selection *self = context;
    return lk_find_stored_by_first_frame(self->cache_folder.text, inputs, start,
                                         &self->store.layout);
}

static bool run_stages(lk_manifest *manifest, lk_burst *burst, bool has_gpu, void *context)
{
    selection *self = context;
    return lk_stage_runner_run(&self->stages, manifest, burst, has_gpu);
}

static int run(const lk_args *args)
{
    selection self = {.shard_count = 1};
    const lk_settings *settings = read_shard(args, &self) ? lk_args_settings(args) : NULL;
    if (!settings)
        return LK_EXIT_USAGE;
    lk_error error = {"say where the frames go, with --out DIR"};
    if (!settings->output.root[0] ||
        !lk_layout_init(&self.store.layout, &settings->output, LK_FILES_CHANNEL, &error))
        return lk_usage_error(error.text);
    if (!lk_store_init(&self.store, &settings->output, LK_FILES_CHANNEL, &error) ||
        !lk_store_recover(&self.store, &error))
        return lk_exit_status(false, &error);
    self.shard_of_id = json_object();
    self.stages = (lk_stage_runner){.store = &self.store, .settings = &settings->defaults};
    self.cache_folder =
        lk_path_of("%s/memos", lk_layout_channel(&self.store.layout, LK_RECORDS).text);
    self.settings = lk_manifest_settings(&settings->defaults.params, settings->output.packing);
    const lk_batch_hooks hooks = {.finish = store,
                                  .follow_up = run_stages,
                                  .context = &self,
                                  .is_stored = is_stored,
                                  .find_stored = find_stored,
                                  .cache_folder = self.cache_folder.text,
                                  .accepts = is_in_shard,
                                  .stores = true};
    const int status = lk_batch_run(args, settings, hooks);
    if (self.repeats > 0)
        lk_log(LK_INFO, "bursts that are already stored there, with these settings: %" PRId64,
               self.repeats);
    json_decref(self.settings);
    json_decref(self.shard_of_id);
    lk_post_devices_close(&self.stages.devices);
    return status;
}

const lk_command lk_select_command = {
    .name = "select",
    .operands = "INPUT... --out DIR",
    .summary = "Rank frames in files and store them in good/ and bad/, as the daemon would",
    .details = LK_INPUT_HELP
    "\n\nWith --set post=wavelet,stack,reconstruct those stages run on each burst,\n"
    "also on one that was stored before and lacks their products.",
    .options =
        (const lk_option[]){
            {"out", "DIR", "the folder for good/, bad/, manifests/ and the post-stages' products"},
            {"shard", "K/N", "do only the Kth of N shares of the bursts; shards may share DIR"},
            LK_SETTINGS_OPTIONS,
            {"json", NULL, "print each burst's `stored` event, one a line"},
            {0},
        },
    .min_operands = 1,
    .max_operands = -1,
    .run = run,
};
