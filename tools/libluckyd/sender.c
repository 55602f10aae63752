#include <stdlib.h>

#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/libluckyd/connection.h"
#include "tools/libluckyd/header.h"
#include "tools/libluckyd/pending_burst.h"

enum {
    DEFAULT_RESEND_MS = 30000,
    FIRST_RETRY_MS = 50,   /* doubles with each refusal of a burst, up to 32 times this */
    POLL_MS = 10,          /* ZeroMQ wakes nobody when it has finished sending */
    SURELY_READ_MIB = 256, /* on a larger frame the daemon may hang up, with no reply */
    MOST_HANG_UPS = 3,
    MOST_SILENT_HANG_UPS = 20, /* a daemon that only crashes now and then answers in between */
};

struct luckyd_sender {
    void *context;
    lk_connection link;
    int resend_ms;
    int silent_hang_ups;       /* since the latest reply or result */
    bool dry_run;              /* the latest `stored` said so */
    lk_pending_burst *parcels; /* the oldest first */
    lk_pending_burst *reported;
    lk_burst_ids burst_ids;
};

static bool start(luckyd_sender *self, const char *endpoint, const luckyd_options *options,
                  lk_error *error)
{
    if (!lk_burst_ids_start(&self->burst_ids, error))
        return false;
    self->resend_ms = options && options->resend_ms > 0 ? options->resend_ms : DEFAULT_RESEND_MS;
    self->context = zmq_ctx_new();
    return lk_connection_open(&self->link, self->context, ZMQ_DEALER, endpoint, options, error);
}

luckyd_sender *luckyd_sender_open(const char *endpoint, const luckyd_options *options,
                                  luckyd_error *error)
{
    lk_error cause = {"out of memory"};
    luckyd_sender *self = calloc(1, sizeof *self);
    if (self && start(self, endpoint, options, &cause))
        return self;
    lk_client_export(&cause, error);
    luckyd_sender_close(self);
    return NULL;
}

void luckyd_sender_close(luckyd_sender *self)
{
    if (!self)
        return;
    lk_connection_close(&self->link);
    lk_context_end(self->context);
    for (lk_pending_burst *pending = self->parcels, *next; pending; pending = next) {
        next = pending->next;
        lk_pending_burst_release(pending);
        lk_pending_burst_free(pending);
    }
    lk_pending_burst_free(self->reported);
    free(self);
}

/* What was answered is closed, so the rest of a slow burst travels in a parcel of its own. */
static lk_pending_burst *pending_for(luckyd_sender *self, const lk_burst_ids_entry *burst)
{
    lk_pending_burst **link = &self->parcels;
    while (*link && ((*link)->answered || !lk_pending_burst_is_of(*link, burst->id, burst->run)))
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
        header ? lk_burst_ids_place(&self->burst_ids, &checked, frame->tag, &cause) : NULL;
    lk_pending_burst *pending = burst ? pending_for(self, burst) : NULL;
    if (!pending) {
        free(header);
        lk_client_export(&cause, error);
        return false;
    }
    lk_burst_ids_take(burst, frame->index);
    lk_header_set_run(header, burst->run);
    lk_pending_burst_frame *kept = &pending->frames[frame->index];
    *kept = (lk_pending_burst_frame){.header = header,
                                     .pixels = frame->pixels,
                                     .release = frame->release,
                                     .context = frame->context};
    lk_pending_burst_send_frame(pending, frame->index, self->link.socket);
    lk_digest_text(lk_digest_of(frame->pixels, pending->frame_bytes), kept->digest);
    pending->active_ns = lk_clock_ns();
    return true;
}

/* The one thing that the library prints: to its caller, such a burst looks as safe as any. */
static void notice_dry_run(luckyd_sender *self, const json_t *stored)
{
    const bool dry_run = json_is_true(json_object_get(stored, "dry_run"));
    if (dry_run && !self->dry_run)
        lk_log(LK_WARNING, "the channel at %s is set to dry_run: it throws every frame away",
               self->link.endpoint);
    self->dry_run = dry_run;
}

/* A channel names the burst in all that it says about our frames, since they were checked. */
static bool read_reply(luckyd_sender *self, const char *text, lk_error *error)
{
    json_t *reply = json_loads(text, 0, NULL);
    for (lk_pending_burst *pending = self->parcels; pending; pending = pending->next) {
        if (!lk_pending_burst_read_reply(pending, reply, text) || pending->wanted_again)
            continue;
        pending->wanted_again = true;
        pending->retries = LK_MIN(pending->retries + 1, 6);
    }
    const char *kind = lk_json_string_at(reply, "event");
    if (strcmp(kind, "stored") == 0)
        notice_dry_run(self, reply);
    const bool ok = strcmp(kind, "refused") != 0 || json_object_get(reply, "burst") ||
                    lk_fail(error, "%s is not a channel that takes frames: it answers \"%s\"",
                            self->link.endpoint, lk_json_string_at(reply, "reason"));
    json_decref(reply);
    return ok;
}

static bool read_replies(luckyd_sender *self, lk_error *error)
{
    bool ok = true;
    for (char *text; (text = lk_connection_receive(&self->link)); free(text)) {
        self->silent_hang_ups = 0;
        ok &= read_reply(self, text, error);
    }
    return ok;
}

static void resend(const luckyd_sender *self, lk_pending_burst *pending)
{
    lk_pending_burst_send(pending, self->link.socket);
    pending->wanted_again = pending->spooled = false;
    pending->active_ns = lk_clock_ns();
}

/* A burst's time runs only from when the last of it has left. */
static void resend_due(const luckyd_sender *self)
{
    const int64_t now_ns = lk_clock_ns();
    for (lk_pending_burst *pending = self->parcels; pending; pending = pending->next) {
        const int64_t waited_ms =
            pending->spooled ? LK_LONGEST_PAUSE_S * 1000 : 0; /* by the daemon */
        const int64_t timeout_ms = pending->wanted_again ? FIRST_RETRY_MS << (pending->retries - 1)
                                                         : self->resend_ms + waited_ms;
        if (pending->queued > 0)
            pending->active_ns = now_ns;
        else if (!pending->answered && now_ns - pending->active_ns >= timeout_ms * LK_NS_PER_MS)
            resend(self, pending);
    }
}

/* Resending such a frame for ever would hold up every burst behind it. */
static void suspect_size(luckyd_sender *self)
{
    lk_pending_burst *pending = self->parcels;
    while (pending && (pending->answered || pending->frame_bytes <= SURELY_READ_MIB * LK_MIB))
        pending = pending->next;
    if (!pending || ++pending->hang_ups < MOST_HANG_UPS)
        return;
    lk_error reason;
    lk_error_set(&reason,
                 "the daemon hung up %d times, as it does if memory_mib is less than a "
                 "frame's %zu MiB",
                 MOST_HANG_UPS, LK_CEIL_DIV(pending->frame_bytes, LK_MIB));
    lk_pending_burst_give_up(pending, reason.text);
}

static bool bear_hang_up(luckyd_sender *self, lk_error *error)
{
    suspect_size(self);
    if (self->parcels && self->silent_hang_ups < MOST_SILENT_HANG_UPS)
        self->silent_hang_ups++;
    return self->silent_hang_ups < MOST_SILENT_HANG_UPS ||
           lk_fail(error,
                   "%s keeps hanging up without an answer, as a `control` socket does on frames",
                   self->link.endpoint);
}

/* A new socket drops the torn remains of the queue, so that each burst starts whole. */
static bool start_again(luckyd_sender *self, lk_error *error)
{
    if (!lk_connection_renew(&self->link, error))
        return false;
    for (lk_pending_burst *pending = self->parcels; pending; pending = pending->next)
        if (!pending->answered)
            resend(self, pending);
    return true;
}

static bool keep_up(luckyd_sender *self, lk_error *error)
{
    const lk_connection_news news = lk_connection_check(&self->link, error);
    const bool understood = read_replies(self, error);
    const bool heard = news != LK_CONNECTION_LOST || bear_hang_up(self, error);
    if ((news == LK_CONNECTION_LOST || news == LK_CONNECTION_STALLED) && !start_again(self, error))
        return false;
    resend_due(self);
    return understood && heard && news != LK_CONNECTION_REJECTED;
}

static bool take_result(luckyd_sender *self, luckyd_result *result)
{
    for (lk_pending_burst **link = &self->parcels; *link; link = &(*link)->next) {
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
    const int64_t end_ns = timeout_ms < 0 ? INT64_MAX : lk_clock_ns() + timeout_ms * LK_NS_PER_MS;
    for (;;) {
        lk_error cause;
        if (!keep_up(self, &cause)) {
            lk_client_export(&cause, error);
            return -1;
        }
        if (take_result(self, result))
            return 1;
        const int64_t now_ns = lk_clock_ns();
        if (!self->parcels || now_ns >= end_ns)
            return 0;
        zmq_pollitem_t items[] = {{.socket = self->link.socket, .events = ZMQ_POLLIN},
                                  {.socket = self->link.monitor, .events = ZMQ_POLLIN}};
        zmq_poll(items, LK_LENGTH(items),
                 lk_clock_ms_until(LK_MIN(end_ns, now_ns + POLL_MS * LK_NS_PER_MS)));
    }
}

int luckyd_pending(const luckyd_sender *self)
{
    int count = 0;
    for (const lk_pending_burst *pending = self->parcels; pending; pending = pending->next)
        count++;
    return count;
}

bool luckyd_connected(const luckyd_sender *self)
{
    return self->link.connected;
}
