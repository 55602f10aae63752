#include <signal.h>
#include <stdlib.h>

#include "daemon/io/clock.h"
#include "daemon/io/log.h"
#include "daemon/io/text.h"
#include "tools/cli/command.h"
#include "tools/cli/display.h"
#include "tools/client/luckyd.h"

enum { QUIET_S = 5, POLL_MS = 250, ALARM_REMINDER_S = 60 };

/* What is known of one daemon. */
typedef struct source {
    const char *endpoint;
    int64_t seq, heard_ns;
    bool quiet;
} source;

typedef struct watch {
    source *sources;
    bool json;
    json_t *alarms_shown; /* since `alarms_ns`, by channel and code */
    int64_t alarms_ns;
    int bursts;
} watch;

static volatile sig_atomic_t interrupted;

static void interrupt(int signal)
{
    interrupted = signal;
}

static void follow(source *self, const json_t *event)
{
    const int64_t seq = lk_json_integer_at(event, "seq");
    if (self->seq == 0 || self->quiet || seq <= self->seq)
        lk_log(LK_INFO, "listening to the daemon at %s", self->endpoint);
    if (self->seq > 0 && seq > self->seq + 1)
        lk_log(LK_WARNING, "missed %lld events from %s", (long long)(seq - self->seq - 1),
               self->endpoint);
    *self = (source){self->endpoint, seq, lk_clock_ns(), false};
}

static void notice_silence(source *self)
{
    if (!self->quiet && lk_clock_ns() - self->heard_ns > QUIET_S * LK_NS_PER_S) {
        lk_log(LK_WARNING, "nothing from %s for %d seconds", self->endpoint, QUIET_S);
        self->quiet = true;
    }
}

/* An alarm repeats every second, which would scroll all else away. */
static void show_alarm(watch *self, const json_t *event)
{
    const char *channel = lk_json_string_at(event, "channel");
    char line[2048];
    if (lk_clock_ns() - self->alarms_ns > ALARM_REMINDER_S * LK_NS_PER_S) {
        json_object_clear(self->alarms_shown);
        self->alarms_ns = lk_clock_ns();
    }
    snprintf(line, sizeof line, "ALARM %s%s%s", channel, *channel ? " " : "",
             lk_json_string_at(event, "code"));
    if (json_object_get(self->alarms_shown, line))
        return;
    json_object_set(self->alarms_shown, line, json_true());
    lk_append(line, sizeof line, ": %s", lk_json_string_at(event, "reason"));
    lk_print_text(stdout, line);
    putchar('\n');
    fflush(stdout);
}

static void show(watch *self, const json_t *event)
{
    const char *kind = lk_json_string_at(event, "event");
    self->bursts += strcmp(kind, "stored") == 0;
    if (self->json)
        lk_show_json(event);
    else if (strcmp(kind, "stored") == 0)
        lk_show_summary(event);
    else if (strcmp(kind, "alarm") == 0)
        show_alarm(self, event);
}

static void listen_to(watch *self, luckyd_watcher *watcher, int source_count, int most_bursts)
{
    signal(SIGINT, interrupt);
    signal(SIGTERM, interrupt);
    while (!interrupted && !ferror(stdout) && (most_bursts == 0 || self->bursts < most_bursts)) {
        int from;
        const char *text = luckyd_next_event(watcher, POLL_MS, &from);
        json_t *event = text ? json_loads(text, 0, NULL) : NULL;
        if (event) {
            follow(&self->sources[from], event);
            show(self, event);
        }
        json_decref(event);
        for (int i = 0; i < source_count; i++)
            notice_silence(&self->sources[i]);
    }
}

static int run(const lk_args *args)
{
    int most_bursts = 0;
    luckyd_error error;
    if (!lk_args_int(args, "bursts", 1, INT32_MAX, &most_bursts))
        return LK_EXIT_USAGE;
    luckyd_watcher *watcher =
        luckyd_watcher_open((const char *const *)args->operands, args->operand_count, NULL, &error);
    if (!watcher) {
        lk_log(LK_ERROR, "%s", error.text);
        return LK_EXIT_USAGE;
    }
    watch self = {
        .sources = calloc(args->operand_count, sizeof(source)),
        .json = lk_args_get(args, "json") != NULL,
        .alarms_shown = json_object(),
    };
    const bool ok = self.sources != NULL;
    for (int i = 0; ok && i < args->operand_count; i++)
        self.sources[i] = (source){.endpoint = args->operands[i], .heard_ns = lk_clock_ns()};
    if (ok)
        listen_to(&self, watcher, args->operand_count, most_bursts);

    json_decref(self.alarms_shown);
    free(self.sources);
    luckyd_watcher_close(watcher);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const lk_command lk_watch_command = {
    .name = "watch",
    .operands = "ENDPOINT...",
    .summary = "Print the bursts and alarms that daemons publish",
    .details = "An ENDPOINT is a daemon's `publish` setting.",
    .options =
        (const lk_option[]){
            {"bursts", "N", "stop after this many stored bursts (default: at Ctrl-C)"},
            {"json", NULL, "print every event, one a line"},
            {0},
        },
    .least_operands = 1,
    .most_operands = -1,
    .run = run,
};
