/* `lucky send`: replays FITS and SER files to a daemon. */
#include <stdlib.h>

#include "daemon/protocol/wire.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/lucky/client/paced_sender.h"
#include "tools/lucky/display.h"
#include "tools/lucky/input/inputs.h"

/* The other members of a frame's header on the wire need at most 512 bytes. */
enum { MAX_CARDS_BYTES = LK_MAX_HEADER_BYTES - 512 };

/* A `kind` of LK_KINDS leaves each frame its own. */
static bool send_burst(lk_paced_sender *sender, lk_inputs *inputs, const lk_input_burst *burst,
                       lk_kind kind, int64_t done, int64_t total)
{
    for (int i = 0; i < burst->count; i++) {
        lk_frame frame;
        void *pixels = malloc(lk_format_bytes(burst->format));
        lk_show_progress("frames sent", done + i, total);
        if (!pixels)
            return lk_fail_logged("burst %s: out of memory", burst->id);
        if (!lk_inputs_read(inputs, burst, i, pixels, &frame)) {
            free(pixels);
            continue;
        }
        frame.kind = kind == LK_KINDS ? frame.kind : kind;
        if (strlen(frame.cards) > MAX_CARDS_BYTES) {
            lk_log(LK_WARNING,
                   "%s: frame %d goes without its keywords, which pass the wire's 64 KiB",
                   frame.source, i);
            frame.cards = NULL;
        }
        if (!lk_paced_sender_send(sender, &frame, pixels))
            return false;
    }
    return true;
}

/* Reads --group-by, whose default is the daemon's. On failure it logs the reason. */
static bool read_group_by(const lk_args *args, lk_card_names *group_by)
{
    static lk_settings settings;
    lk_error error;
    const char *given = lk_args_get(args, "group-by");
    lk_settings_init(&settings);
    if (given && !lk_settings_set(&settings, "group_by", given, &error))
        return lk_fail_logged("%s", error.text);
    *group_by = settings.defaults.params.group_by;
    return true;
}

static int run(const lk_args *args)
{
    const char *order_name = lk_args_get(args, "byte-order");
    const int order = lk_name_find(lk_byte_order_names, order_name ? order_name : "auto");
    if (order < 0)
        return lk_usage_error("--byte-order must be auto, little or big");
    lk_input_options options = {.frames = 100, .reading = {order, LK_DEFAULT_PIXEL_BYTES}};
    lk_paced_sender sender;
    lk_kind kind = LK_KINDS;
    if (!lk_args_kind(args, LK_OTHER, &kind) ||
        !lk_args_int(args, "frames", 0, LK_MAX_FRAMES, &options.frames) ||
        !read_group_by(args, &options.group_by) ||
        !lk_paced_sender_open(&sender, args->operands[0], args))
        return LK_EXIT_USAGE;

    lk_inputs *inputs = lk_inputs_open(args->operands + 1, args->operand_count - 1, options);
    const int64_t total = inputs ? lk_inputs_frame_count(inputs) : 0;
    int64_t done = 0;
    bool ok = true;
    for (lk_input_burst burst = {0}; inputs && lk_inputs_next(inputs, &burst) &&
                                     lk_paced_sender_begin_burst(&sender, burst.source);
         done += burst.count)
        ok &= send_burst(&sender, inputs, &burst, kind, done, total);
    ok &= lk_paced_sender_close(&sender);
    ok &= lk_inputs_close(inputs);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const lk_command lk_send_command = {
    .name = "send",
    .operands = "ENDPOINT INPUT...",
    .summary = "Replay files to a daemon's router channel, and wait until they are stored",
    .details = LK_INPUT_HELP,
    .options =
        (const lk_option[]){
            {"frames", "N", "frames in a burst (default 100); 0 makes each sequence one burst"},
            {"kind", "KIND",
             "science (default), or dark, flat or other, which are stored unranked"},
            {"group-by", "CARDS", "cards whose change ends a sequence, as in the setting group_by"},
            LK_BYTE_ORDER_OPTION,
            LK_PACED_SENDER_OPTIONS,
            {0},
        },
    .min_operands = 2,
    .max_operands = -1,
    .run = run,
};
