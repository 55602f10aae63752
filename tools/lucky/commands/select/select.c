/*
 * `lucky select`: does the daemon's whole job on files, or again on an archive. It ranks each
 * burst, stores it, and runs the post-stages. A later run skips what is stored already, and --shard
 * shares the work among runs.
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
#include "tools/lucky/input/shard.h"

typedef struct channel_store {
    struct channel_store *next;
    lk_store store;
} channel_store;

typedef struct selection {
    const lk_output *output;
    channel_store *stores; /* of each channel that has had a burst, the latest first */
    lk_store *files;       /* that of LK_FILES_CHANNEL */
    lk_stage_runner stages;
    lk_path cache_folder;
    int64_t repeats;
} selection;

/* Returns the channel's store, which is set up at its first use; or NULL. */
static lk_store *store_of(selection *self, const char *channel, lk_error *error)
{
    for (channel_store *each = self->stores; each; each = each->next)
        if (strcmp(each->store.layout.channel, channel) == 0)
            return &each->store;
    channel_store *added = lk_alloc_zeroed(sizeof *added, error);
    if (!added || !lk_store_init(&added->store, self->output, channel, error) ||
        !lk_store_recover(&added->store, error)) {
        free(added);
        return NULL;
    }
    added->next = self->stores;
    self->stores = added;
    return &added->store;
}

/* Takes the manifest of a burst that was stored before, and returns it if its settings match. */
static lk_manifest *check_repeat(selection *self, const lk_batch_item *item, lk_manifest *manifest,
                                 lk_error *error)
{
    if (!lk_check_same_settings(manifest, &item->settings->params, item->packing, error)) {
        lk_manifest_unref(manifest);
        return NULL;
    }
    self->repeats++;
    return manifest;
}

static lk_manifest *store(const lk_batch_item *item, const lk_burst *burst, void *context,
                          lk_error *error)
{
    selection *self = context;
    const lk_archive_burst *archived = item->input->archived;
    lk_store *store = store_of(self, item->channel, error);
    if (!store)
        return NULL;
    store->packing = item->packing;
    store->wanted = archived ? archived->stored->address : (lk_burst_address){0};
    lk_manifest *manifest = lk_store_write(store, burst, error);
    if (!manifest)
        return NULL;
    lk_digest_cache_write(self->cache_folder.text, item->input, burst);
    if (manifest->repeat)
        return check_repeat(self, item, manifest, error);
    lk_manifest_log_warnings(manifest);
    return manifest;
}

static bool is_stored(const lk_batch_item *item, void *context, lk_manifest **manifest,
                      lk_error *error)
{
    selection *self = context;
    const lk_store *store = store_of(self, item->channel, error);
    *manifest = NULL;
    if (!store)
        return true;
    lk_manifest *found =
        item->original ? lk_find_stored_copy(item->original, &store->layout)
                       : lk_digest_cache_find(self->cache_folder.text, item->input, &store->layout);
    if (!found)
        return false;
    found->repeat = true;
    *manifest = check_repeat(self, item, found, error);
    return true;
}

static lk_manifest *find_stored(lk_inputs *inputs, const lk_input_burst *start, void *context)
{
    selection *self = context;
    return lk_find_stored_by_first_frame(self->cache_folder.text, inputs, start,
                                         &self->files->layout);
}

static bool run_stages(const lk_batch_item *item, lk_manifest *manifest, lk_burst *burst,
                       bool has_gpu, void *context)
{
    selection *self = context;
    self->stages.store = store_of(self, item->channel, &(lk_error){0});
    self->stages.settings = item->settings;
    return lk_stage_runner_run(&self->stages, manifest, burst, has_gpu);
}

static bool check_output(const lk_output *output, const lk_args *args, lk_error *error)
{
    lk_layout layout;
    if (!output->root[0])
        return lk_fail(error, "say where the frames go, with --out DIR");
    bool ok = lk_layout_init(&layout, output, LK_FILES_CHANNEL, error) &&
              lk_check_outside_archives(layout.root.text, args, error);
    for (lk_folder folder = 0; ok && folder < LK_FOLDERS; folder++)
        ok = !layout.named[folder] ||
             lk_check_outside_archives(layout.folders[folder].text, args, error);
    return ok;
}

static int run(const lk_args *args)
{
    lk_error error;
    const bool is_valid = lk_shard_read(&(lk_shard){0}, args) && lk_args_check_filter(args);
    const lk_settings *settings = is_valid ? lk_args_settings(args) : NULL;
    if (!settings)
        return LK_EXIT_USAGE;
    if (!check_output(&settings->output, args, &error))
        return lk_usage_error(error.text);
    selection self = {.output = &settings->output};
    if (!(self.files = store_of(&self, LK_FILES_CHANNEL, &error)))
        return lk_exit_status(false, &error);
    self.cache_folder = lk_layout_record(&self.files->layout, "memos");
    const lk_batch_hooks hooks = {.finish = store,
                                  .follow_up = run_stages,
                                  .context = &self,
                                  .can_skip = is_stored,
                                  .find_stored = find_stored,
                                  .cache_folder = self.cache_folder.text,
                                  .stores = true,
                                  .shows_frames = lk_args_get(args, "per-frame") != NULL};
    const int status = lk_batch_run(args, settings, hooks);
    if (self.repeats > 0)
        lk_log(LK_INFO, "bursts that are already stored there, with these settings: %" PRId64,
               self.repeats);
    lk_post_devices_close(&self.stages.devices);
    for (channel_store *each = self.stores, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    return status;
}

const lk_command lk_select_command = {
    .name = "select",
    .operands = "INPUT... --out DIR",
    .summary = "Rank frames and store them in good/ and bad/, as the daemon would",
    .details = LK_INPUT_HELP
    "\n\nWith --set post=wavelet,stack,reconstruct those stages run on each burst,\n"
    "also on one that was stored before and lacks their products.",
    .options =
        (const lk_option[]){
            {"out", "DIR", "the folder for good/, bad/, manifests/ and the post-stages' products"},
            LK_ARCHIVE_OPTIONS,
            LK_NO_FOLLOW_OPTION,
            LK_SHARD_OPTION,
            LK_SETTINGS_OPTIONS,
            {"per-frame", NULL, "print a line for each frame too"},
            {"json", NULL, "print each burst's `stored` event, one a line"},
            {0},
        },
    .min_operands = 1,
    .max_operands = -1,
    .run = run,
};
