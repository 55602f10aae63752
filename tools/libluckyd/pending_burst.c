#include "tools/libluckyd/pending_burst.h"

#include <stdlib.h>
#include <zmq.h>

#include "daemon/util/text.h"

lk_pending_burst *lk_pending_burst_new(const lk_burst_ids_entry *burst)
{
    lk_pending_burst *self =
        calloc(1, sizeof *self + burst->count * sizeof(lk_pending_burst_frame));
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
    for (lk_pending_burst_frame *frame = self->frames; frame < self->frames + self->count;
         frame++) {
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

bool lk_pending_burst_is_of(const lk_pending_burst *self, const char *id, const char *run)
{
    return strcmp(self->id, id) == 0 && strcmp(self->run, run) == 0;
}

static void note_refusal(lk_pending_burst *self, const char *reason)
{
    if (!self->refusal.text[0])
        lk_error_set(&self->refusal, "%s", *reason ? reason : "no reason was given");
}

void lk_pending_burst_give_up(lk_pending_burst *self, const char *reason)
{
    note_refusal(self, reason);
    self->answered = true;
}

static bool is_wanted(const lk_pending_burst_frame *frame)
{
    return frame->header && !frame->refused;
}

static void dequeued(void *pixels, void *pending)
{
    (void)pixels;
    ((lk_pending_burst *)pending)->queued--;
}

void lk_pending_burst_send_frame(lk_pending_burst *self, int index, void *socket)
{
    const lk_pending_burst_frame *frame = &self->frames[index];
    zmq_msg_t pixels;
    if (zmq_msg_init_data(&pixels, (void *)frame->pixels, self->frame_bytes, dequeued, self) != 0)
        return;
    self->queued++;
    if (zmq_send(socket, frame->header, strlen(frame->header), ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0)
        zmq_msg_send(&pixels, socket, ZMQ_DONTWAIT);
    zmq_msg_close(&pixels);
}

void lk_pending_burst_send(lk_pending_burst *self, void *socket)
{
    for (int i = 0; i < self->count; i++)
        if (is_wanted(&self->frames[i]))
            lk_pending_burst_send_frame(self, i, socket);
}

static bool read_refused(lk_pending_burst *self, const json_t *reply)
{
    const int64_t index = lk_json_integer_at(reply, "index");
    if (json_is_true(json_object_get(reply, "retry")))
        return true;
    if (index < 0 || index >= self->count || !self->frames[index].header)
        return false;

    self->frames[index].refused = true;
    note_refusal(self, lk_json_string_at(reply, "reason"));
    self->answered = true;
    for (int i = 0; i < self->count; i++)
        self->answered &= !is_wanted(&self->frames[i]);
    return false;
}

static bool read_stored(lk_pending_burst *self, const json_t *reply, const char *text)
{
    const json_t *entries = json_object_get(reply, "frames");
    bool missing = false;
    for (int i = 0; i < self->count; i++) {
        const char *digest = lk_json_string_at(json_array_get(entries, i), "digest");
        if (!is_wanted(&self->frames[i]))
            continue;
        if (*digest && strcmp(digest, self->frames[i].digest) != 0)
            note_refusal(self, "a frame's pixels were changed before their release, and stored so");
        missing |= !*digest;
    }
    if (!missing)
        self->event = strdup(text);
    self->answered = self->event != NULL;
    return !self->answered;
}

bool lk_pending_burst_read_reply(lk_pending_burst *self, const json_t *reply, const char *text)
{
    const char *kind = lk_json_string_at(reply, "event");
    if (self->answered || !lk_pending_burst_is_of(self, lk_json_string_at(reply, "burst"),
                                                  lk_json_string_at(reply, "run")))
        return false;
    if (strcmp(kind, "refused") == 0)
        return read_refused(self, reply);
    self->spooled |= strcmp(kind, "spooled") == 0;
    return strcmp(kind, "stored") == 0 && read_stored(self, reply, text);
}
