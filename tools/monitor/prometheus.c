#include "tools/monitor/prometheus.h"

#include <stdlib.h>

#include "daemon/pipeline/burst.h"
#include "daemon/util/text.h"

/* Maps a member of an event to a metric: a counter if `name` ends in _total, or else a gauge. */
typedef struct metric {
    const char *member, *name, *help;
} metric;

/* clang-format off */
static const metric monitor_metrics[] = {
    {"up", "up", "Whether the daemon has been heard in the last 5 seconds."},
    {"missed_events", "monitor_missed_events_total", "Events that did not reach the monitor."},
    {0},
}, burst_metrics[] = {
    {"quality", "burst_quality", "The quality of the latest burst."},
    {"r0_m", "seeing_r0_meters", "The Fried parameter r0 of the latest burst, at 500 nm."},
    {"d_over_r0", "seeing_aperture_over_r0", "D/r0 of the latest burst, at the observed wavelength."},
    {"lambda_over_r0_px", "seeing_lambda_over_r0_pixels", "The width of the latest burst's seeing disk."},
    {"stored_s", "burst_stored_timestamp_seconds", "When the latest burst was stored."},
    {0},
}, daemon_metrics[] = {
    {"uptime_s", "uptime_seconds", "Time since the daemon started."},
    {"stopping", "stopping", "Whether the daemon has been told to stop."},
    {0},
}, disk_metrics[] = {
    {"free_bytes", "disk_free_bytes", "Free space on a disk of the output."},
    {"total_bytes", "disk_size_bytes", "The size of a disk of the output."},
    {"seconds_to_full", "disk_full_in_seconds", "Time until a disk is full, if it is filling."},
    {0},
}, channel_metrics[] = {
    {"frames", "received_frames_total", "Frames taken in."},
    {"bytes", "received_bytes_total", "Bytes of pixels taken in."},
    {"refused", "refused_messages_total", "Messages refused for good."},
    {"deferred", "deferred_messages_total", "Messages refused with retry."},
    {"repeated_frames", "repeated_frames_total", "Frames that came twice to an open burst."},
    {"late_frames", "late_frames_total", "Frames that came after their burst closed."},
    {"missing", "missing_frames", "Frames that are still missing from stored bursts."},
    {"stored_bursts", "stored_bursts_total", "Bursts written."},
    {"repeated_bursts", "repeated_bursts_total", "Bursts answered again."},
    {"timed_out_bursts", "timed_out_bursts_total", "Bursts closed short by silence."},
    {"evicted_bursts", "evicted_bursts_total", "Bursts closed short to make room."},
    {"skipped_bursts", "skipped_bursts_total", "Bursts that running numbers passed over."},
    {"restarts", "camera_restarts_total", "Running numbers that started again."},
    {"disconnects", "disconnects_total", "Connections that ended."},
    {"dropped_connections", "dropped_connections_total", "Connections dropped for a part over the size limit."},
    {"unread_frames", "unread_frames_total", "Frames that a sender left behind when it closed."},
    {"recovered_files", "recovered_files_total", "Files that a crash left uncommitted."},
    {"deleted_frames", "deleted_frames_total", "Bad frames deleted for age or space."},
    {"open_bursts", "open_bursts", "Bursts being received."},
    {"queued_bursts", "queued_bursts", "Bursts waiting for a leader or the disk."},
    {"used_bytes", "memory_used_bytes", "The part of the channel's memory that holds bursts."},
    {"waiting", "waiting_for_memory", "Whether the channel has stopped reading for lack of room."},
    {"keep_all_s", "keep_all_seconds", "For how long yet every frame is kept."},
    {0},
}, stage_metrics[] = {
    {"backlog", "post_backlog_bursts", "Stored bursts that a post-stage still owes."},
    {"bursts", "post_bursts_total", "Bursts that a post-stage has done."},
    {"frames", "post_frames_total", "Frames that a post-stage has done."},
    {"busy_s", "post_busy_seconds_total", "Time that a post-stage has worked."},
    {0},
};
/* clang-format on */

static void print_declaration(FILE *out, const char *name, const char *help)
{
    fprintf(out, "# HELP luckyd_%s %s\n# TYPE luckyd_%s %s\n", name, help, name,
            lk_text_equal(strrchr(name, '_'), "_total") ? "counter" : "gauge");
}

static void print_escaped(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("\\\"\n", *text))
            fputc('\\', out);
        fputc(*text == '\n' ? 'n' : *text, out);
    }
}

/* `labels` alternates names and values, and ends with NULL. */
static void print_sample(FILE *out, const char *name, const char *const *labels, double value)
{
    fprintf(out, "luckyd_%s", name);
    for (int i = 0; labels[i]; i += 2) {
        fprintf(out, "%c%s=\"", i == 0 ? '{' : ',', labels[i]);
        print_escaped(out, labels[i + 1]);
        fputc('"', out);
    }
    fprintf(out, "%s %.16g\n", labels[0] ? "}" : "", value);
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Prints nothing if `value` is null or absent. */
static void print_json(FILE *out, const char *name, const char *const *labels, const json_t *value)
{
    if (json_is_number(value) || json_is_boolean(value))
        print_sample(out, name, labels, json_is_true(value) ? 1 : json_number_value(value));
}

static void print_object(FILE *out, const metric *metrics, const json_t *object)
{
    for (const metric *each = metrics; each->name; each++) {
        print_declaration(out, each->name, each->help);
        print_json(out, each->name, LABELS(NULL), json_object_get(object, each->member));
    }
}

/* Prints the `metrics` of each of `items`, with `label` set to the item's member `key`. */
static void print_array(FILE *out, const metric *metrics, const json_t *items, const char *label,
                        const char *key)
{
    size_t i;
    const json_t *item;
    for (const metric *each = metrics; each->name; each++) {
        print_declaration(out, each->name, each->help);
        json_array_foreach (items, i, item)
            print_json(out, each->name, LABELS(label, lk_json_string_at(item, key)),
                       json_object_get(item, each->member));
    }
}

/* The status subtracts late frames from `missing`. They are added back, as counters only rise. */
static void print_verdicts(FILE *out, const json_t *channel)
{
    for (lk_verdict verdict = 0; verdict < LK_VERDICTS; verdict++) {
        const char *name = lk_verdict_names[verdict];
        const json_t *count = json_object_get(channel, name);
        const int64_t late = verdict == LK_MISSING ? lk_json_integer_at(channel, "late_frames") : 0;
        if (json_is_number(count))
            print_sample(out, "frames_total",
                         LABELS("channel", lk_json_string_at(channel, "name"), "verdict", name),
                         json_number_value(count) + (double)late);
    }
}

static void print_channels(FILE *out, const json_t *channels)
{
    size_t i;
    const json_t *channel;
    print_array(out, channel_metrics, channels, "channel", "name");

    print_declaration(out, "channel_info", "A channel's back end and metric.");
    json_array_foreach (channels, i, channel)
        print_sample(out, "channel_info",
                     LABELS("channel", lk_json_string_at(channel, "name"), "backend",
                            lk_json_string_at(channel, "backend"), "metric",
                            lk_json_string_at(json_object_get(channel, "settings"), "metric")),
                     1);

    print_declaration(out, "frames_total",
                      "Frames by their verdict. Missing ones include those that came late.");
    json_array_foreach (channels, i, channel)
        print_verdicts(out, channel);
}

static void print_stages(FILE *out, const json_t *channels)
{
    size_t i;
    const char *name;
    const json_t *channel, *stage;
    for (const metric *each = stage_metrics; each->name; each++) {
        print_declaration(out, each->name, each->help);
        json_array_foreach (channels, i, channel)
            json_object_foreach (json_object_get(channel, "post"), name, stage)
                print_json(out, each->name,
                           LABELS("channel", lk_json_string_at(channel, "name"), "stage", name),
                           json_object_get(stage, each->member));
    }
}

static void print_alarms(FILE *out, const json_t *alarms)
{
    size_t i;
    const json_t *alarm;
    print_declaration(out, "alarms", "The number of lasting alarms.");
    print_sample(out, "alarms", LABELS(NULL), (double)json_array_size(alarms));
    print_declaration(out, "alarm", "A lasting alarm. The daemon's own have an empty channel.");
    json_array_foreach (alarms, i, alarm)
        print_sample(out, "alarm",
                     LABELS("channel", lk_json_string_at(alarm, "channel"), "code",
                            lk_json_string_at(alarm, "code")),
                     1);
}

static void print_status(FILE *out, const json_t *status)
{
    print_declaration(out, "info", "The daemon's version.");
    print_sample(out, "info", LABELS("version", lk_json_string_at(status, "version")), 1);
    print_object(out, daemon_metrics, status);
    print_alarms(out, json_object_get(status, "alarms"));
    print_array(out, disk_metrics, json_object_get(status, "disks"), "path", "path");
    print_channels(out, json_object_get(status, "channels"));
    print_stages(out, json_object_get(status, "channels"));
}

char *lk_prometheus_text(const json_t *overview)
{
    char *text = NULL;
    size_t size;
    FILE *out = overview ? open_memstream(&text, &size) : NULL;
    if (!out)
        return NULL;
    print_object(out, monitor_metrics, overview);
    print_array(out, burst_metrics, json_object_get(overview, "channels"), "channel", "name");
    /* A silent daemon's last figures are left out, or they would be recorded as current. */
    if (json_is_true(json_object_get(overview, "up")))
        print_status(out, json_object_get(overview, "status"));

    const bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}
