#include "tools/client/parcel.h"

#include <stdlib.h>
#include <zmq.h>

#include "daemon/io/text.h"

lk_parcel *lk_parcel_new(const lk_roster_entry *burst)
{
    lk_parcel *self = calloc(1, sizeof *self + burst->count * sizeof(lk_parcel_frame));
    if (self) {
        memcpy(self->id, burst->id, sizeof self->id);
        memcpy(self->run, burst->run, sizeof self->run);
        self->tag = burst->tag;
        self->count = burst->count;
        self->frame_bytes = lk_format_bytes(burst->format);
    }
    return self;
}

void lk_parcel_release(lk_parcel *self)
{
    for (lk_parcel_frame *frame = self->frames; frame < self->frames + self->count; frame++) {
        if (frame->release)
            frame->release(frame->context);
        free(frame->header);
    }
}

void lk_parcel_free(lk_parcel *self)
{
    if (!self)
        return;
    free(self->event);
    free(self);
}

bool lk_parcel_is_of(const lk_parcel *self, const char *id, const char *run)
{
    return strcmp(self->id, id) == 0 && strcmp(self->run, run) == 0;
}

static void note_refusal(lk_parcel *self, const char *reason)
{
    if (!self->refusal.text[0])
        lk_error_set(&self->refusal, "%s", *reason ? reason : "no reason was given");
}

void lk_parcel_give_up(lk_parcel *self, const char *reason)
{
    note_refusal(self, reason);
    self->answered = true;
}

static bool is_wanted(const lk_parcel_frame *frame)
{
    return frame->header && !frame->refused;
}

static void dequeued(void *pixels, void *parcel)
{
    (void)pixels;
    ((lk_parcel *)parcel)->queued--;
}

void lk_parcel_send_frame(lk_parcel *self, int index, void *socket)
{
    const lk_parcel_frame *frame = &self->frames[index];
    zmq_msg_t pixels;
    if (zmq_msg_init_data(&pixels, (void *)frame->pixels, self->frame_bytes, dequeued, self) != 0)
        return;
    self->queued++;
    if (zmq_send(socket, frame->header, strlen(frame->header), ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0)
        zmq_msg_send(&pixels, socket, ZMQ_DONTWAIT);
    zmq_msg_close(&pixels);
}

void lk_parcel_send(lk_parcel *self, void *socket)
{
    for (int i = 0; i < self->count; i++)
        if (is_wanted(&self->frames[i]))
            lk_parcel_send_frame(self, i, socket);
}

static bool read_refused(lk_parcel *self, const json_t *reply)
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

static bool read_stored(lk_parcel *self, const json_t *reply, const char *text)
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

bool lk_parcel_read_reply(lk_parcel *self, const json_t *reply, const char *text)
{
    const char *kind = lk_json_string_at(reply, "event");
    if (self->answered ||
        !lk_parcel_is_of(self, lk_json_string_at(reply, "burst"), lk_json_string_at(reply, "run")))
        return false;
    if (strcmp(kind, "refused") == 0)
        return read_refused(self, reply);
    self->spooled |= strcmp(kind, "spooled") == 0;
    return strcmp(kind, "stored") == 0 && read_stored(self, reply, text);
}
