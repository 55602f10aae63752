/* `lucky rank`: ranks the bursts in files or archives and prints the result, storing nothing. */
#include "tools/lucky/input/batch.h"

static lk_manifest *make_manifest(const lk_batch_item *item, const lk_burst *burst, void *context,
                                  lk_error *error)
{
    (void)context;
    lk_manifest *manifest = lk_manifest_new(burst, item->channel, item->name);
    if (!manifest)
        lk_error_set(error, "out of memory");
    return manifest;
}

static int run(const lk_args *args)
{
    const lk_settings *settings = lk_args_settings(args);
    const lk_batch_hooks hooks = {.finish = make_manifest, .shows_frames = true};
    return settings ? lk_batch_run(args, settings, hooks) : LK_EXIT_USAGE;
}

const lk_command lk_rank_command = {
    .name = "rank",
    .operands = "INPUT...",
    .summary = "Print the scores and verdicts of frames in files or an archive, and write nothing",
    .details = LK_INPUT_HELP,
    .options =
        (const lk_option[]){
            LK_ARCHIVE_OPTIONS,
            LK_NO_FOLLOW_OPTION,
            LK_SETTINGS_OPTIONS,
            {"json", NULL, "print each burst's `ranked` event, one a line"},
            {0},
        },
    .min_operands = 1,
    .max_operands = -1,
    .run = run,
};
