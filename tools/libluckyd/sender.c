/*
 * Implements `luckyd_sender` of luckyd.h: a list of pending bursts and a connection to one channel.
 * It passes each reply to the bursts, and resends all of them when the connection is lost.
 */
#include <stdlib.h>

#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/libluckyd/connection.h"
#include "tools/libluckyd/header.h"
#include "tools/libluckyd/pending_burst.h"

static const struct {
    int default_resend_ms; /* well above a channel's default `timeout_ms` */
    int poll_ms;           /* ZeroMQ signals nothing when it has transmitted a frame */
    /* The daemon always reads a frame up to this size. On a larger one it may hang up instead. */
    int always_read_mib;
    int max_large_frame_hang_ups; /* before the burst fails; a single one may be a restart */
    int max_silent_hang_ups; /* before an error; a daemon that only crashes replies in between */
} limits = {
    .default_resend_ms = 30000,
    .poll_ms = 10,
    .always_read_mib = 256,
    .max_large_frame_hang_ups = 3,
    .max_silent_hang_ups = 20,
};

struct luckyd_sender {
    void *context;
    lk_connection connection;
    int resend_ms;
    int silent_hang_ups;        /* lost connections since the latest reply or result */
    bool dry_run;               /* The latest `stored` event had `dry_run`. */
    lk_pending_burst *bursts;   /* a linked list, with the oldest first */
    lk_pending_burst *reported; /* owns the strings of the latest `luckyd_result` */
    lk_burst_ids burst_ids;
};

static bool init(luckyd_sender *self, const char *endpoint, const luckyd_options *options,
                 lk_error *error)
{
    if (!lk_burst_ids_init(&self->burst_ids, error))
        return false;
    self->resend_ms =
        options && options->resend_ms > 0 ? options->resend_ms : limits.default_resend_ms;
    self->context = zmq_ctx_new();
    return lk_connection_open(&self->connection, self->context, ZMQ_DEALER, endpoint, options,
                              error);
}

luckyd_sender *luckyd_sender_open(const char *endpoint, const luckyd_options *options,
                                  luckyd_error *error)
{
    lk_error cause = {"out of memory"};
    luckyd_sender *self = calloc(1, sizeof *self);
    if (self && init(self, endpoint, options, &cause))
        return self;
    lk_export_error(&cause, error);
    luckyd_sender_close(self);
    return NULL;
}

void luckyd_sender_close(luckyd_sender *self)
{
    if (!self)
        return;
    lk_connection_close(&self->connection);
    lk_context_terminate(self->context);
    for (lk_pending_burst *pending = self->bursts, *next; pending; pending = next) {
        next = pending->next;
        lk_pending_burst_release(pending);
        lk_pending_burst_free(pending);
    }
    lk_pending_burst_free(self->reported);
    free(self);
}

/*
 * Returns the pending burst that a frame of `burst` joins, or NULL if out of memory. An `answered`
 * one accepts no more frames, so the rest of a paused burst gets a new one, with its own result.
 */
static lk_pending_burst *find_or_add_pending(luckyd_sender *self, const lk_burst_ids_entry *burst)
{
    lk_pending_burst **link = &self->bursts;
    while (*link && ((*link)->answered || !lk_pending_burst_matches(*link, burst->id, burst->run)))
        link = &(*link)->next;
    if (!*link)
        *link = lk_pending_burst_new(burst);
    return *link;
}

bool luckyd_send(luckyd_sender *self, const luckyd_frame *frame, luckyd_error *error)
{
    lk_error cause = {"out of memory"};
    lk_frame checked;
    char *header = lk_header_make(frame, &checked, &cause);
    lk_burst_ids_entry *burst =
        header ? lk_burst_ids_find_or_add(&self->burst_ids, &checked, frame->tag, &cause) : NULL;
    lk_pending_burst *pending = burst ? find_or_add_pending(self, burst) : NULL;
    if (!pending) {
        free(header);
        lk_export_error(&cause, error);
        return false;
    }
    lk_burst_ids_mark_used(burst, frame->index);
    lk_header_set_run(header, burst->run);
    lk_pending_burst_add(pending, frame, header, self->connection.socket);
    return true;
}

/* The library prints only this warning. Without it, a dry run's results would look successful. */
static void warn_of_dry_run(luckyd_sender *self, const json_t *stored)
{
    const bool dry_run = json_is_true(json_object_get(stored, "dry_run"));
    if (dry_run && !self->dry_run)
        lk_log(LK_WARNING, "the channel at %s is set to dry_run: it throws every frame away",
               self->connection.endpoint);
    self->dry_run = dry_run;
}

/*
 * Returns false for a refusal that names no burst. A channel can parse every header that
 * `luckyd_send` accepts, so such a refusal comes from another kind of socket.
 */
static bool read_reply(luckyd_sender *self, const char *text, lk_error *error)
{
    json_t *reply = json_loads(text, 0, NULL);
    for (lk_pending_burst *pending = self->bursts; pending; pending = pending->next)
        lk_pending_burst_read_reply(pending, reply, text);
    const char *kind = lk_json_string_at(reply, "event");
    if (strcmp(kind, "stored") == 0)
        warn_of_dry_run(self, reply);
    const bool ok = strcmp(kind, "refused") != 0 || json_object_get(reply, "burst") ||
                    lk_fail(error, "%s is not a channel that takes frames: it answers \"%s\"",
                            self->connection.endpoint, lk_json_string_at(reply, "reason"));
    json_decref(reply);
    return ok;
}

static bool read_replies(luckyd_sender *self, lk_error *error)
{
    bool ok = true;
    for (char *text; (text = lk_connection_receive(&self->connection)); free(text)) {
        self->silent_hang_ups = 0;
        ok &= read_reply(self, text, error);
    }
    return ok;
}

/*
 * Counts a hang-up against the oldest burst whose frames may be too large for the daemon, and fails
 * that burst after a few. Resending it for ever would block every burst behind it.
 */
static void count_large_frame_hang_up(luckyd_sender *self)
{
    lk_pending_burst *pending = self->bursts;
    while (pending &&
           (pending->answered || pending->frame_bytes <= limits.always_read_mib * LK_MIB))
        pending = pending->next;
    if (!pending || ++pending->hang_ups < limits.max_large_frame_hang_ups)
        return;
    lk_error reason;
    lk_error_set(&reason,
                 "the daemon hung up %d times, as it does if memory_mib is less than a "
                 "frame's %zu MiB",
                 limits.max_large_frame_hang_ups, LK_CEIL_DIV(pending->frame_bytes, LK_MIB));
    lk_pending_burst_fail(pending, reason.text);
}

/* Returns false once the peer has hung up too often without a reply. */
static bool count_hang_up(luckyd_sender *self, lk_error *error)
{
    count_large_frame_hang_up(self);
    if (self->bursts && self->silent_hang_ups < limits.max_silent_hang_ups)
        self->silent_hang_ups++;
    return self->silent_hang_ups < limits.max_silent_hang_ups ||
           lk_fail(error,
                   "%s keeps hanging up without an answer, as a `control` socket does on frames",
                   self->connection.endpoint);
}

/* A new socket drops the partly sent bursts in the old queue, so each is resent from its start. */
static bool reconnect_and_resend(luckyd_sender *self, lk_error *error)
{
    if (!lk_connection_reopen(&self->connection, error))
        return false;
    for (lk_pending_burst *pending = self->bursts; pending; pending = pending->next)
        lk_pending_burst_resend(pending, self->connection.socket);
    return true;
}

/* Reads replies, reconnects and resends, without waiting. */
static bool deliver(luckyd_sender *self, lk_error *error)
{
    const lk_connection_change change = lk_connection_check(&self->connection, error);
    const bool replies_ok = read_replies(self, error);
    const bool hang_ups_ok = change != LK_CONNECTION_LOST || count_hang_up(self, error);
    if ((change == LK_CONNECTION_LOST || change == LK_CONNECTION_NEEDS_REOPEN) &&
        !reconnect_and_resend(self, error))
        return false;
    for (lk_pending_burst *pending = self->bursts; pending; pending = pending->next)
        lk_pending_burst_resend_if_due(pending, self->connection.socket, self->resend_ms);
    return replies_ok && hang_ups_ok && change != LK_CONNECTION_REJECTED;
}

/* Removes the oldest burst that is answered and has left ZeroMQ's queue, if there is one. */
static bool pop_result(luckyd_sender *self, luckyd_result *result)
{
    for (lk_pending_burst **link = &self->bursts; *link; link = &(*link)->next) {
        lk_pending_burst *pending = *link;
        if (!pending->answered || pending->queued > 0)
            continue;
        *link = pending->next;
        lk_pending_burst_release(pending);
        lk_pending_burst_free(self->reported);
        self->reported = pending;
        self->silent_hang_ups = 0;
        *result = (luckyd_result){pending->id, pending->tag,
                                  pending->refusal.text[0] ? pending->refusal.text : NULL,
                                  pending->event};
        return true;
    }
    return false;
}

int luckyd_wait(luckyd_sender *self, int timeout_ms, luckyd_result *result, luckyd_error *error)
{
    const int64_t deadline_ns =
        timeout_ms < 0 ? INT64_MAX : lk_clock_ns() + timeout_ms * LK_NS_PER_MS;
    for (;;) {
        lk_error cause;
        if (!deliver(self, &cause)) {
            lk_export_error(&cause, error);
            return -1;
        }
        if (pop_result(self, result))
            return 1;
        const int64_t now_ns = lk_clock_ns();
        if (!self->bursts || now_ns >= deadline_ns)
            return 0;
        zmq_pollitem_t items[] = {{.socket = self->connection.socket, .events = ZMQ_POLLIN},
                                  {.socket = self->connection.monitor, .events = ZMQ_POLLIN}};
        zmq_poll(items, LK_LENGTH(items),
                 lk_clock_ms_until(LK_MIN(deadline_ns, now_ns + limits.poll_ms * LK_NS_PER_MS)));
    }
}

int luckyd_pending(const luckyd_sender *self)
{
    int count = 0;
    for (const lk_pending_burst *pending = self->bursts; pending; pending = pending->next)
        count++;
    return count;
}

bool luckyd_connected(const luckyd_sender *self)
{
    return self->connection.connected;
}
