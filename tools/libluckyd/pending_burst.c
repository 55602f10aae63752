#include "tools/libluckyd/pending_burst.h"

#include <stdlib.h>
#include <zmq.h>

#include "daemon/util/clock.h"
#include "daemon/util/text.h"

/* A retry soon follows a brief refusal, and a daemon that stays full is not flooded. */
static const struct {
    int first_backoff_ms; /* before the first retry of a burst; it doubles with each further one */
    int max_doublings;
} limits = {.first_backoff_ms = 50, .max_doublings = 5};

lk_pending_burst *lk_pending_burst_new(const lk_burst_ids_entry *burst)
{
    lk_pending_burst *self = calloc(1, sizeof *self + burst->count * sizeof(lk_pending_frame));
    if (self) {
        memcpy(self->id, burst->id, sizeof self->id);
        memcpy(self->run, burst->run, sizeof self->run);
        self->tag = burst->tag;
        self->count = burst->count;
        self->frame_bytes = lk_format_bytes(burst->format);
    }
    return self;
}

void lk_pending_burst_release(lk_pending_burst *self)
{
    for (lk_pending_frame *frame = self->frames; frame < self->frames + self->count; frame++) {
        if (frame->release)
            frame->release(frame->context);
        free(frame->header);
    }
}

void lk_pending_burst_free(lk_pending_burst *self)
{
    if (!self)
        return;
    free(self->event);
    free(self);
}

bool lk_pending_burst_matches(const lk_pending_burst *self, const char *id, const char *run)
{
    return strcmp(self->id, id) == 0 && strcmp(self->run, run) == 0;
}

static void record_refusal(lk_pending_burst *self, const char *reason)
{
    if (!self->refusal.text[0])
        lk_error_set(&self->refusal, "%s", *reason ? reason : "no reason was given");
}

void lk_pending_burst_fail(lk_pending_burst *self, const char *reason)
{
    record_refusal(self, reason);
    self->answered = true;
}

static bool needs_storing(const lk_pending_frame *frame)
{
    return frame->header && !frame->refused;
}

/* ZeroMQ calls this, on any thread, once it has transmitted or dropped a frame. */
static void on_dequeued(void *pixels, void *burst)
{
    (void)pixels;
    ((lk_pending_burst *)burst)->queued--;
}

static void send_frame(lk_pending_burst *self, const lk_pending_frame *frame, void *socket)
{
    zmq_msg_t pixels;
    if (zmq_msg_init_data(&pixels, (void *)frame->pixels, self->frame_bytes, on_dequeued, self) !=
        0)
        return;
    self->queued++;
    if (zmq_send(socket, frame->header, strlen(frame->header), ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0)
        zmq_msg_send(&pixels, socket, ZMQ_DONTWAIT);
    zmq_msg_close(&pixels);
}

void lk_pending_burst_add(lk_pending_burst *self, const luckyd_frame *frame, char *header,
                          void *socket)
{
    lk_pending_frame *added = &self->frames[frame->index];
    added->header = header;
    added->pixels = frame->pixels;
    added->release = frame->release;
    added->context = frame->context;
    send_frame(self, added, socket); /* This comes first, so that hashing overlaps transmission. */
    lk_digest_text(lk_digest_of(added->pixels, self->frame_bytes), added->digest);
    self->last_sent_ns = lk_clock_ns();
}

void lk_pending_burst_resend(lk_pending_burst *self, void *socket)
{
    if (self->answered)
        return;
    for (int i = 0; i < self->count; i++)
        if (needs_storing(&self->frames[i]))
            send_frame(self, &self->frames[i], socket);
    self->retry_requested = self->spooled = false;
    self->last_sent_ns = lk_clock_ns();
}

static int64_t resend_delay_ms(const lk_pending_burst *self, int resend_ms)
{
    if (self->retry_requested)
        return limits.first_backoff_ms << (self->retries - 1);
    /* The daemon may wait that long for the rest of a spooled burst before it replies. */
    return resend_ms + (self->spooled ? LK_MAX_PAUSE_S * INT64_C(1000) : 0);
}

void lk_pending_burst_resend_if_due(lk_pending_burst *self, void *socket, int resend_ms)
{
    const int64_t now_ns = lk_clock_ns();
    if (self->queued > 0)
        self->last_sent_ns = now_ns;
    else if (now_ns - self->last_sent_ns >= resend_delay_ms(self, resend_ms) * LK_NS_PER_MS)
        lk_pending_burst_resend(self, socket);
}

static void request_retry(lk_pending_burst *self)
{
    if (!self->retry_requested && self->retries <= limits.max_doublings)
        self->retries++;
    self->retry_requested = true;
}

static void read_refused(lk_pending_burst *self, const json_t *reply)
{
    if (json_is_true(json_object_get(reply, "retry"))) {
        request_retry(self);
        return;
    }
    const int64_t index = lk_json_integer_at(reply, "index");
    if (index < 0 || index >= self->count || !self->frames[index].header)
        return;

    self->frames[index].refused = true;
    record_refusal(self, lk_json_string_at(reply, "reason"));
    self->answered = true;
    for (int i = 0; i < self->count; i++)
        self->answered &= !needs_storing(&self->frames[i]);
}

static bool pixels_changed(const lk_pending_burst *self, const lk_pending_frame *frame)
{
    char digest[LK_DIGEST_TEXT_SIZE];
    lk_digest_text(lk_digest_of(frame->pixels, self->frame_bytes), digest);
    return strcmp(digest, frame->digest) != 0;
}

/* A frame that is stored with a wrong digest is resent, unless its pixels no longer exist. */
static void read_stored(lk_pending_burst *self, const json_t *reply, const char *text)
{
    const json_t *entries = json_object_get(reply, "frames");
    bool complete = true;
    for (int i = 0; i < self->count; i++) {
        const lk_pending_frame *frame = &self->frames[i];
        const char *digest = lk_json_string_at(json_array_get(entries, i), "digest");
        if (!needs_storing(frame) || strcmp(digest, frame->digest) == 0)
            continue;
        if (*digest && pixels_changed(self, frame))
            record_refusal(self,
                           "a frame's pixels were changed before their release, and stored so");
        else
            complete = false;
    }
    self->event = complete ? strdup(text) : NULL;
    self->answered = self->event != NULL;
    if (!self->answered)
        request_retry(self);
}

void lk_pending_burst_read_reply(lk_pending_burst *self, const json_t *reply, const char *text)
{
    const char *kind = lk_json_string_at(reply, "event");
    if (self->answered || !lk_pending_burst_matches(self, lk_json_string_at(reply, "burst"),
                                                    lk_json_string_at(reply, "run")))
        return;
    if (strcmp(kind, "refused") == 0)
        read_refused(self, reply);
    else if (strcmp(kind, "spooled") == 0)
        self->spooled = true;
    else if (strcmp(kind, "stored") == 0)
        read_stored(self, reply, text);
}
