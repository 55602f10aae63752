#include "tools/client/parcel.h"

#include <stdlib.h>
#include <zmq.h>

#include "daemon/io/text.h"

lk_parcel *lk_parcel_new(const luckyd_frame *frame, const char *run)
{
    lk_parcel *self = calloc(1, sizeof *self + frame->count * sizeof(lk_parcel_frame));
    if (self) {
        snprintf(self->id, sizeof self->id, "%s", frame->burst);
        snprintf(self->run, sizeof self->run, "%s", run);
        self->tag = frame->tag;
        self->count = frame->count;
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
    free(self->refusal);
    free(self);
}

bool lk_parcel_lacks(const lk_parcel *self, const luckyd_frame *frame)
{
    return frame->tag == self->tag && frame->count == self->count && frame->index >= 0 &&
           frame->index < self->count && !self->frames[frame->index].header;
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
    if (zmq_msg_init_data(&pixels, (void *)frame->pixels, frame->bytes, dequeued, self) != 0)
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
    if (!self->refusal)
        self->refusal = strdup(lk_json_string_at(reply, "reason"));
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
            return false; /* it is about another burst of this id */
        missing |= !*digest;
    }
    if (!missing) {
        self->answered = true;
        self->event = strdup(text);
    }
    return missing;
}

bool lk_parcel_read_reply(lk_parcel *self, const json_t *reply, const char *text)
{
    const char *kind = lk_json_string_at(reply, "event");
    if (self->answered || strcmp(self->id, lk_json_string_at(reply, "burst")) != 0 ||
        strcmp(self->run, lk_json_string_at(reply, "run")) != 0)
        return false;
    if (strcmp(kind, "refused") == 0)
        return read_refused(self, reply);
    return strcmp(kind, "stored") == 0 && read_stored(self, reply, text);
}
