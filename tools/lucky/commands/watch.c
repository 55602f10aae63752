/* `lucky watch`: subscribes to one or more daemons, and prints the events that they publish. */
#include <signal.h>
#include <stdlib.h>

#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/lucky/client/keys.h"
#include "tools/lucky/display.h"

static const struct {
    int silence_s; /* a daemon publishes each second, so this long without an event is a fault */
    int poll_ms;   /* how soon a signal or a silence is noticed */
    int alarm_reminder_s; /* a lasting alarm is printed again after this long */
} timing = {.silence_s = 5, .poll_ms = 250, .alarm_reminder_s = 60};

/* What is known of one daemon. */
typedef struct source {
    const char *endpoint;
    int64_t seq, received_ns;
    bool quiet, rejected;
} source;

typedef struct watch {
    source *sources;
    bool json;
    json_t *alarms_shown; /* since `alarms_ns`, by source, channel and code */
    int64_t alarms_ns;
    int bursts;
    int rejections; /* the number of sources that now refuse the connection */
} watch;

static volatile sig_atomic_t interrupted;

static void interrupt(int signal)
{
    interrupted = signal;
}

static void track_sequence(source *self, const json_t *event)
{
    const int64_t seq = lk_json_integer_at(event, "seq");
    if (self->seq == 0 || self->quiet || seq <= self->seq)
        lk_log(LK_INFO, "listening to the daemon at %s", self->endpoint);
    if (self->seq > 0 && seq > self->seq + 1)
        lk_log(LK_WARNING, "missed %lld events from %s", (long long)(seq - self->seq - 1),
               self->endpoint);
    *self = (source){self->endpoint, seq, lk_clock_ns(), false, false};
}

static void warn_if_silent(source *self)
{
    if (!self->quiet && !self->rejected &&
        lk_clock_ns() - self->received_ns > timing.silence_s * LK_NS_PER_S) {
        lk_log(LK_WARNING, "nothing from %s for %d seconds", self->endpoint, timing.silence_s);
        self->quiet = true;
    }
}

/* An alarm repeats every second, which would scroll all else away. */
static void show_alarm(watch *self, int from, const json_t *event)
{
    char key[2 * LK_ID_SIZE];
    if (lk_clock_ns() - self->alarms_ns > timing.alarm_reminder_s * LK_NS_PER_S) {
        json_object_clear(self->alarms_shown);
        self->alarms_ns = lk_clock_ns();
    }
    snprintf(key, sizeof key, "%d %s %s", from, lk_json_string_at(event, "channel"),
             lk_json_string_at(event, "code"));
    if (!json_object_get(self->alarms_shown, key))
        lk_show_alarm(event);
    json_object_set(self->alarms_shown, key, json_true());
}

/* Previews come whenever a monitor runs, and their pictures would swamp a log. */
static void show_json(json_t *event)
{
    json_object_del(json_object_get(event, "best"), "png");
    json_object_del(json_object_get(event, "worst"), "png");
    json_object_del(json_object_get(event, "reconstruction"), "png");
    lk_show_json(event);
}

static void show_master(const json_t *event)
{
    char line[512];
    snprintf(line, sizeof line, "master %s %s: a %s of %d frames is in use",
             lk_json_string_at(event, "channel"), lk_json_string_at(event, "name"),
             lk_json_string_at(event, "kind"), (int)lk_json_integer_at(event, "combined"));
    lk_show_line(line);
}

static void show(watch *self, int from, json_t *event)
{
    const char *kind = lk_json_string_at(event, "event");
    self->bursts += strcmp(kind, "stored") == 0;
    if (self->json)
        show_json(event);
    else if (strcmp(kind, "stored") == 0)
        lk_show_stored(event, true);
    else if (strcmp(kind, "master") == 0)
        show_master(event);
    else if (strcmp(kind, "processed") == 0)
        lk_show_processed(event);
    else if (strcmp(kind, "alarm") == 0)
        show_alarm(self, from, event);
}

static void receive_event(watch *self, luckyd_watcher *watcher)
{
    luckyd_event next;
    luckyd_error error;
    const int outcome = luckyd_next_event(watcher, timing.poll_ms, &next, &error);
    source *from = &self->sources[next.source];
    if (outcome < 0 && !from->rejected) {
        lk_log(LK_ERROR, "%s", error.text);
        from->rejected = true;
        self->rejections++;
    }
    json_t *event = outcome > 0 ? json_loads(next.json, 0, NULL) : NULL;
    if (event) {
        self->rejections -= from->rejected;
        track_sequence(from, event);
        show(self, next.source, event);
    }
    json_decref(event);
}

static int run(const lk_args *args)
{
    int max_bursts = 0;
    luckyd_error error;
    lk_client_keys keys;
    if (!lk_args_int(args, "bursts", 1, INT32_MAX, &max_bursts) || !lk_args_keys(args, &keys))
        return LK_EXIT_USAGE;
    luckyd_watcher *watcher = luckyd_watcher_open((const char *const *)args->operands,
                                                  args->operand_count, &keys.options, &error);
    if (!watcher)
        return lk_usage_error(error.text);
    source *sources = calloc(args->operand_count, sizeof *sources);
    if (!sources) {
        luckyd_watcher_close(watcher);
        return EXIT_FAILURE;
    }
    for (int i = 0; i < args->operand_count; i++)
        sources[i] = (source){.endpoint = args->operands[i], .received_ns = lk_clock_ns()};
    watch self = {sources, .json = lk_args_get(args, "json") != NULL,
                  .alarms_shown = json_object()};
    signal(SIGINT, interrupt);
    signal(SIGTERM, interrupt);
    while (!interrupted && !ferror(stdout) && self.rejections < args->operand_count &&
           (max_bursts == 0 || self.bursts < max_bursts)) {
        receive_event(&self, watcher);
        for (int i = 0; i < args->operand_count; i++)
            warn_if_silent(&sources[i]);
    }
    json_decref(self.alarms_shown);
    free(sources);
    luckyd_watcher_close(watcher);
    return self.rejections == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

const lk_command lk_watch_command = {
    .name = "watch",
    .operands = "ENDPOINT...",
    .summary = "Print the bursts, products and alarms that daemons publish",
    .details = "An ENDPOINT is a daemon's `publish` setting. A burst's line ends with its "
               "scores,\nin time order.",
    .options =
        (const lk_option[]){
            {"bursts", "N", "stop after this many stored bursts (default: at Ctrl-C)"},
            {"json", NULL, "print every event, one a line"},
            LK_KEY_OPTIONS,
            {0},
        },
    .min_operands = 1,
    .max_operands = -1,
    .run = run,
};
