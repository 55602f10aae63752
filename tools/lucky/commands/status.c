/* `lucky status`: asks a daemon for its `status` event, and prints it as tables. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/util/text.h"
#include "tools/lucky/client/control_request.h"
#include "tools/lucky/display.h"

typedef struct cell {
    char text[32];
} cell;

static const struct {
    const char *title, *member;
} counters[] = {
    {"bursts", "stored_bursts"}, {"good", "good"},         {"bad", "bad"},
    {"invalid", "invalid"},      {"unranked", "unranked"}, {"missing", "missing"},
    {"refused", "refused"},      {"open", "open_bursts"},  {"queued", "queued_bursts"},
};

static cell format_duration(const json_t *seconds)
{
    const double s = json_number_value(seconds);
    cell out = {"-"};
    if (s >= 2 * 86400)
        snprintf(out.text, sizeof out.text, "%.0f days", s / 86400);
    else if (s >= 2 * 3600)
        snprintf(out.text, sizeof out.text, "%.1f h", s / 3600);
    else if (s >= 2 * 60)
        snprintf(out.text, sizeof out.text, "%.0f min", s / 60);
    else if (json_is_number(seconds))
        snprintf(out.text, sizeof out.text, "%.0f s", s);
    return out;
}

static cell format_size(const json_t *bytes)
{
    const double mib = json_number_value(bytes) / LK_MIB;
    cell out = {"-"};
    if (json_is_number(bytes))
        snprintf(out.text, sizeof out.text, "%.1f %s", mib < 1024 ? mib : mib / 1024,
                 mib < 1024 ? "MiB" : "GiB");
    return out;
}

static cell format_keep(const json_t *settings)
{
    const int64_t count = lk_json_integer_at(settings, "keep_count");
    cell out;
    if (count > 0)
        snprintf(out.text, sizeof out.text, "%" PRId64, count);
    else
        snprintf(out.text, sizeof out.text, "%.4g%%",
                 100 * json_number_value(json_object_get(settings, "keep")));
    return out;
}

/* Prints text from the daemon, escaped and padded to `width`. */
static void print_padded(const char *text, int width)
{
    lk_print_text(stdout, text);
    printf("%*s", LK_MAX(width - (int)strlen(text), 0), "");
}

static void show_channel(const json_t *channel, int name_width)
{
    const json_t *settings = json_object_get(channel, "settings"),
                 *keep_all_s = json_object_get(channel, "keep_all_s");
    print_padded(lk_json_string_at(channel, "name"), name_width + 2);
    print_padded(lk_json_string_at(channel, "backend"), 9);
    print_padded(lk_json_string_at(settings, "metric"), 14);
    printf(" %6s", format_keep(settings).text);
    for (int i = 0; i < LK_LENGTH(counters); i++)
        printf(" %8" PRId64, lk_json_integer_at(channel, counters[i].member));
    if (json_number_value(keep_all_s) > 0)
        printf("  keeping all for %s", format_duration(keep_all_s).text);
    puts(json_is_true(json_object_get(channel, "waiting")) ? "  waiting for memory" : "");
}

static int widest_name(const json_t *channels)
{
    int width = (int)strlen("channel");
    for (size_t i = 0; i < json_array_size(channels); i++)
        width = LK_MAX(width, (int)strlen(lk_json_string_at(json_array_get(channels, i), "name")));
    return width;
}

static void show_channels(const json_t *channels)
{
    const int width = widest_name(channels);
    printf("\n%-*s  %-9s%-14s %6s", width, "channel", "backend", "metric", "keep");
    for (int i = 0; i < LK_LENGTH(counters); i++)
        printf(" %8s", counters[i].title);
    putchar('\n');
    for (size_t i = 0; i < json_array_size(channels); i++)
        show_channel(json_array_get(channels, i), width);
}

static void show_stages(const json_t *channels)
{
    const int width = widest_name(channels);
    bool has_header = false;
    for (size_t i = 0; i < json_array_size(channels); i++) {
        const char *name;
        json_t *stage, *channel = json_array_get(channels, i);
        json_object_foreach (json_object_get(channel, "post"), name, stage) {
            if (!has_header)
                printf("\n%-*s  %-14s%-9s%-7s %8s %8s\n", width, "channel", "post-stage", "backend",
                       "state", "backlog", "done");
            has_header = true;
            print_padded(lk_json_string_at(channel, "name"), width + 2);
            print_padded(name, 14);
            print_padded(lk_json_string_at(stage, "backend"), 9);
            print_padded(lk_json_string_at(stage, "state"), 7);
            printf(" %8" PRId64 " %8" PRId64 "\n", lk_json_integer_at(stage, "backlog"),
                   lk_json_integer_at(stage, "bursts"));
        }
    }
}

static void show_disks(const json_t *disks)
{
    printf("\n%12s %12s %10s  %s\n", "free", "of", "full in", "disk");
    for (size_t i = 0; i < json_array_size(disks); i++) {
        const json_t *disk = json_array_get(disks, i);
        printf("%12s %12s %10s  ", format_size(json_object_get(disk, "free_bytes")).text,
               format_size(json_object_get(disk, "total_bytes")).text,
               format_duration(json_object_get(disk, "seconds_to_full")).text);
        print_padded(lk_json_string_at(disk, "path"), 0);
        putchar('\n');
    }
}

static void show_status(const json_t *status)
{
    const json_t *alarms = json_object_get(status, "alarms");
    fputs("luckyd ", stdout);
    print_padded(lk_json_string_at(status, "version"), 0);
    printf(", up %s%s\n", format_duration(json_object_get(status, "uptime_s")).text,
           json_is_true(json_object_get(status, "stopping")) ? ", stopping" : "");
    show_channels(json_object_get(status, "channels"));
    show_stages(json_object_get(status, "channels"));
    show_disks(json_object_get(status, "disks"));
    puts(json_array_size(alarms) > 0 ? "" : "\nno alarms");
    for (size_t i = 0; i < json_array_size(alarms); i++)
        lk_show_alarm(json_array_get(alarms, i));
}

static int run(const lk_args *args)
{
    json_t *request = json_pack("{s:s}", "command", "status");
    const int status =
        lk_control_request(args, request, lk_args_get(args, "json") ? lk_show_json : show_status);
    json_decref(request);
    return status;
}

const lk_command lk_status_command = {
    .name = "status",
    .operands = "[ENDPOINT]",
    .summary = "Print a running daemon's channels, backlog, disks and alarms",
    .details = LK_REQUEST_HELP,
    .options =
        (const lk_option[]){
            {"json", NULL, "print the `status` event"},
            LK_REQUEST_OPTIONS,
            {0},
        },
    .max_operands = 1,
    .run = run,
};
