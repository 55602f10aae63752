#include <stdlib.h>

#include "daemon/protocol/event.h"
#include "tools/lucky/input/batch.h"
#include "tools/lucky/input/inputs.h"

static json_t *describe(const lk_input_burst *input, const lk_burst *burst, void *context,
                        lk_error *error)
{
    (void)input, (void)context;
    json_t *event = lk_event_ranked(burst, LK_FILES_CHANNEL, burst->id);
    if (!event)
        lk_error_set(error, "out of memory");
    return event;
}

static int run(const lk_args *args)
{
    lk_settings *settings = lk_args_settings(args);
    const lk_batch_steps steps = {.finish = describe, .needs_no_pixels = true};
    const int status = settings ? lk_batch_run(args, settings, steps) : LK_EXIT_USAGE;
    lk_args_settings_free(settings);
    return status;
}

const lk_command lk_rank_command = {
    .name = "rank",
    .operands = "INPUT...",
    .summary = "Print the scores and verdicts of frames in files, and write nothing",
    .details = LK_INPUT_HELP,
    .options =
        (const lk_option[]){
            LK_SETTINGS_OPTIONS,
            {"json", NULL, "print each burst's `ranked` event, one a line"},
            {0},
        },
    .least_operands = 1,
    .most_operands = -1,
    .run = run,
};
