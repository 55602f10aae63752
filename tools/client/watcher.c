#include <stdlib.h>

#include "tools/client/connect.h"

/* A socket per daemon, since an event does not say whose it is and each counts its own `seq`. */
struct luckyd_watcher {
    void *context;
    char *event;
    int count, latest;
    zmq_pollitem_t items[];
};

luckyd_watcher *luckyd_watcher_open(const char *const *endpoints, int count,
                                    const luckyd_options *options, luckyd_error *error)
{
    lk_error cause = {"a watcher needs an endpoint, and memory"};
    luckyd_watcher *self =
        count > 0 ? calloc(1, sizeof *self + count * sizeof(zmq_pollitem_t)) : NULL;
    bool ok = self && (self->context = zmq_ctx_new());
    for (; ok && self->count < count; self->count++) {
        void *socket = zmq_socket(self->context, ZMQ_SUB);
        self->items[self->count] = (zmq_pollitem_t){.socket = socket, .events = ZMQ_POLLIN};
        zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "", 0);
        ok = lk_client_connect(socket, endpoints[self->count], options, &cause);
    }
    if (ok)
        return self;
    lk_client_export(&cause, error);
    luckyd_watcher_close(self);
    return NULL;
}

void luckyd_watcher_close(luckyd_watcher *self)
{
    if (!self)
        return;
    for (int i = 0; i < self->count; i++)
        zmq_close(self->items[i].socket);
    zmq_ctx_term(self->context);
    free(self->event);
    free(self);
}

const char *luckyd_next_event(luckyd_watcher *self, int timeout_ms, int *source)
{
    if (zmq_poll(self->items, self->count, timeout_ms) <= 0)
        return NULL;
    do /* in turn, so that a busy daemon cannot drown out another */
        self->latest = (self->latest + 1) % self->count;
    while (!self->items[self->latest].revents);

    free(self->event);
    self->event = lk_client_receive(self->items[self->latest].socket);
    if (source)
        *source = self->latest;
    return self->event;
}
