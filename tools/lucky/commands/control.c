/* `lucky control`: turns its options into requests to a daemon's control socket. */
#include <ctype.h>
#include <stdlib.h>

#include "daemon/util/text.h"
#include "tools/lucky/client/control_request.h"
#include "tools/lucky/display.h"

/* Values are sent as text: the daemon parses them as it parses --set, and validates them. */
static bool add_setting(json_t *settings, lk_given_option given)
{
    static const char *const shorthands[] = {"keep", "metric", "region", NULL};
    const char *equals = strchr(given.value, '=');
    if (strcmp(given.name, "region") == 0 && isdigit((unsigned char)given.value[0]))
        return json_object_set_new(settings, "region", json_sprintf("[%s]", given.value)) == 0;
    if (lk_name_find(shorthands, given.name) >= 0)
        return json_object_set_new(settings, given.name, json_string(given.value)) == 0;
    return strcmp(given.name, "set") != 0 ||
           (equals && json_object_setn_new(settings, given.value, equals - given.value,
                                           json_string(equals + 1)) == 0);
}

/* A reload goes first, since it would undo the settings. */
static bool build_requests(json_t *requests, json_t *settings, const lk_args *args)
{
    const char *channel = lk_args_get(args, "channel");
    double minutes = -1;
    for (const lk_given_option *given = args->options; given < args->options + args->option_count;
         given++)
        if (!add_setting(settings, *given))
            return lk_fail_logged("--%s %s: a setting is NAME=VALUE, in UTF-8", given->name,
                                  given->value);
    if (!lk_args_real(args, "keep-all", 0, 1e6, &minutes))
        return false;
    if (channel && !lk_is_id(channel))
        return lk_fail_logged("--channel must be " LK_ID_RULE);
    if (lk_args_get(args, "reload"))
        json_array_append_new(requests, json_pack("{s:s}", "command", "reload"));
    if (json_object_size(settings) > 0)
        json_array_append_new(requests, json_pack("{s:s, s:s*, s:O}", "command", "set", "channel",
                                                  channel, "settings", settings));
    if (minutes >= 0)
        json_array_append_new(requests, json_pack("{s:s, s:s*, s:f}", "command", "keep_all",
                                                  "channel", channel, "minutes", minutes));
    return json_array_size(requests) > 0 ||
           lk_fail_logged("say what to change; see lucky control --help");
}

static void show_message(const json_t *reply)
{
    lk_show_line(lk_json_string_at(reply, "message"));
}

static int run(const lk_args *args)
{
    json_t *requests = json_array(), *settings = json_object();
    int status = build_requests(requests, settings, args) ? EXIT_SUCCESS : LK_EXIT_USAGE;
    for (size_t i = 0; status == EXIT_SUCCESS && i < json_array_size(requests); i++)
        status = lk_control_request(args, json_array_get(requests, i),
                                    lk_args_get(args, "json") ? lk_show_json : show_message);
    json_decref(settings);
    json_decref(requests);
    return status;
}

const lk_command lk_control_command = {
    .name = "control",
    .operands = "[ENDPOINT]",
    .summary = "Change how a running daemon selects, from its next burst on",
    .details = LK_REQUEST_HELP "\n--reload is done first, then the settings, then --keep-all; a "
                               "refusal stops the rest.",
    .options =
        (const lk_option[]){
            {"channel", "NAME", "change this channel only (default: all)"},
            {"keep", "SHARE", "the share of each burst to keep, such as 0.7"},
            {"metric", "NAME", "how sharpness is measured"},
            {"region", "R,C,H,W",
             "first row, first column, rows and columns to score; auto; [] for none"},
            {"set", "NAME=VALUE", "any setting that can change between bursts; may be repeated"},
            {"keep-all", "MINUTES", "keep every frame for this long; 0 ends that"},
            {"reload", NULL, "read the settings file again, for all channels"},
            {"json", NULL, "print each answer as JSON, one a line"},
            LK_REQUEST_OPTIONS,
            {0},
        },
    .max_operands = 1,
    .run = run,
};
