/* `lucky send`: replays FITS and SER files, or an archive, to a daemon. */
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
    if (burst->archived)
        lk_inputs_warn_of_absent_frames(inputs, burst);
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

/* An endpoint is one channel, where another camera's bursts would get the wrong settings. */
static bool check_one_channel(const lk_inputs *inputs)
{
    const char *first = NULL;
    for (lk_input_burst burst = {0}; lk_inputs_next(inputs, &burst);) {
        const char *channel = burst.archived ? burst.archived->stored->channel : first;
        if (first && strcmp(channel, first) != 0)
            return lk_fail_logged("the archive has channels %s and %s; choose one with --channel",
                                  first, channel);
        first = channel;
    }
    return true;
}

static int run(const lk_args *args)
{
    const char *order_name = lk_args_get(args, "byte-order");
    const int order = lk_name_find(lk_byte_order_names, order_name ? order_name : "auto");
    if (order < 0)
        return lk_usage_error("--byte-order must be auto, little or big");
    lk_args input_args = *args;
    input_args.operands++;
    input_args.operand_count--;
    lk_input_options options = {
        .args = &input_args,
        .frames = 100,
        .reading = {order, .max_decompressed_bytes = LK_DEFAULT_PIXEL_BYTES}};
    lk_paced_sender sender;
    lk_kind kind = LK_KINDS;
    if (!lk_args_check_filter(&input_args) || !lk_args_kind(args, LK_OTHER, &kind) ||
        !lk_args_int(args, "frames", 0, LK_MAX_FRAMES, &options.frames) ||
        !read_group_by(args, &options.group_by) ||
        !lk_paced_sender_open(&sender, args->operands[0], args))
        return LK_EXIT_USAGE;

    lk_inputs *inputs = lk_inputs_open(input_args.operands, input_args.operand_count, options);
    const int64_t total = inputs ? lk_inputs_frame_count(inputs) : 0;
    int64_t done = 0;
    const bool may_send = inputs && check_one_channel(inputs);
    bool ok = may_send;
    for (lk_input_burst burst = {0}; may_send && lk_inputs_next(inputs, &burst) &&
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
    .summary = "Replay bursts to a daemon's router channel, and wait until they are stored",
    .details = LK_INPUT_HELP,
    .options =
        (const lk_option[]){
            {"frames", "N", "frames in a burst (default 100); 0 makes each sequence one burst"},
            {"kind", "KIND",
             "science (default), or dark, flat or other, which are stored unranked"},
            {"group-by", "CARDS", "cards whose change ends a sequence, as in the setting group_by"},
            LK_ARCHIVE_OPTIONS,
            LK_BYTE_ORDER_OPTION,
            LK_PACED_SENDER_OPTIONS,
            {0},
        },
    .min_operands = 2,
    .max_operands = -1,
    .run = run,
};
