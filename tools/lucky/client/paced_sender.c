#include "tools/lucky/client/paced_sender.h"

#include <poll.h>
#include <stdlib.h>

#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "tools/lucky/display.h"

static const struct {
    int max_pending;     /* bursts: one arriving, one being written, and one being answered */
    int poll_ms;         /* how often the connection is checked during a wait */
    int max_catch_up_ms; /* after a stall, frames are rushed to make up no more than this */
} limits = {.max_pending = 3, .poll_ms = 100, .max_catch_up_ms = 100};

bool lk_paced_sender_open(lk_paced_sender *self, const char *endpoint, const lk_args *args)
{
    luckyd_error error;
    lk_client_keys keys;
    *self = (lk_paced_sender){
        .endpoint = endpoint, .json = lk_args_get(args, "json") != NULL, .timeout_s = 30};
    if (!lk_args_real(args, "rate", 0.001, 1e6, &self->rate_fps) ||
        !lk_args_real(args, "timeout", 0.1, 1e6, &self->timeout_s) || !lk_args_keys(args, &keys))
        return false;
    self->sender = luckyd_sender_open(endpoint, &keys.options, &error);
    return self->sender || lk_fail_logged("%s", error.text);
}

static bool was_refused(const lk_paced_sender *self, const char *id, const char *source)
{
    return source == self->refused.source && strcmp(id, self->refused.id) == 0;
}

static void log_failure(const char *id, const char *source, const char *what, const char *reason)
{
    lk_log(LK_ERROR, "%s%sburst %s %s: %s", source ? source : "", source ? ": " : "", id, what,
           reason);
}

static void show_result(lk_paced_sender *self, const luckyd_result *result)
{
    if (result->refusal && !was_refused(self, result->burst, result->tag)) {
        log_failure(result->burst, result->tag, "was refused", result->refusal);
        snprintf(self->refused.id, sizeof self->refused.id, "%s", result->burst);
        self->refused.source = result->tag;
        self->failed = true;
    }
    json_t *event = result->event ? json_loads(result->event, 0, NULL) : NULL;
    lk_manifest *manifest = event ? lk_manifest_parse(event, &(lk_error){""}) : NULL;
    if (manifest && !manifest->dry_run) /* libluckyd has warned of a dry run, once */
        lk_manifest_log_warnings(manifest);
    if (event && self->json)
        lk_show_json(event);
    else if (event)
        lk_show_stored(event, false);
    lk_manifest_unref(manifest);
    json_decref(event);
}

/* Waits up to `timeout_ms` for a reply, and shows it. Returns false once the daemon is gone. */
static bool poll_daemon(lk_paced_sender *self, int timeout_ms)
{
    luckyd_result result;
    luckyd_error error;
    if (self->gave_up)
        return false;
    const int results = luckyd_wait(self->sender, timeout_ms, &result, &error);
    if (results > 0)
        show_result(self, &result);
    else if (luckyd_pending(self->sender) == 0)
        poll(NULL, 0, timeout_ms);

    const int64_t now_ns = lk_clock_ns();
    if (luckyd_connected(self->sender) || luckyd_pending(self->sender) == 0 || !self->connected_ns)
        self->connected_ns = now_ns;
    self->gave_up =
        results < 0 || (double)(now_ns - self->connected_ns) > self->timeout_s * LK_NS_PER_S;
    if (results < 0)
        lk_log(LK_ERROR, "%s", error.text);
    else if (self->gave_up)
        lk_log(LK_ERROR, "no daemon answers at %s: is luckyd running, with a router channel there?",
               self->endpoint);
    return !self->gave_up;
}

bool lk_paced_sender_begin_burst(lk_paced_sender *self, const char *source)
{
    self->source = source;
    while (luckyd_pending(self->sender) >= limits.max_pending && poll_daemon(self, limits.poll_ms))
        continue;
    return !self->gave_up;
}

static bool wait_until_due(lk_paced_sender *self)
{
    const int64_t period_ns = self->rate_fps ? (int64_t)(LK_NS_PER_S / self->rate_fps) : 0;
    const int64_t now_ns = lk_clock_ns();
    self->due_ns = self->due_ns ? LK_MAX(self->due_ns + period_ns,
                                         now_ns - limits.max_catch_up_ms * LK_NS_PER_MS)
                                : now_ns;
    while (poll_daemon(self, LK_MIN(lk_clock_ms_until(self->due_ns), limits.poll_ms)))
        if (lk_clock_ns() >= self->due_ns)
            return true;
    return false;
}

bool lk_paced_sender_send(lk_paced_sender *self, const lk_frame *frame, void *pixels)
{
    const luckyd_frame outgoing = {
        .burst = frame->burst,
        .index = frame->index,
        .count = frame->count,
        .rows = frame->format.shape.rows,
        .columns = frame->format.shape.cols,
        .type = lk_pixel_type_names[frame->format.type],
        .kind = frame->kind == LK_SCIENCE ? NULL : lk_kind_names[frame->kind],
        .pixels = pixels,
        .time = frame->time[0] ? frame->time : NULL,
        .cards = frame->cards,
        .tag = self->source,
        .release = free,
        .context = pixels,
    };
    luckyd_error error;
    if (wait_until_due(self) && !was_refused(self, frame->burst, self->source)) {
        if (luckyd_send(self->sender, &outgoing, &error))
            return true;
        log_failure(frame->burst, self->source, "cannot be sent", error.text);
    }
    free(pixels);
    self->failed = true;
    return false;
}

bool lk_paced_sender_close(lk_paced_sender *self)
{
    while (luckyd_pending(self->sender) > 0 && poll_daemon(self, limits.poll_ms))
        lk_show_progress("bursts still to be stored", luckyd_pending(self->sender), 0);
    lk_hide_progress();
    luckyd_sender_close(self->sender);
    return !self->failed && !self->gave_up;
}
