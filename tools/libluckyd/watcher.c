/*
 * Implements `luckyd_watcher` of luckyd.h. It has one socket for each daemon, since an event does
 * not name its daemon and each daemon counts its own `seq`.
 */
#include <stdlib.h>

#include "daemon/util/clock.h"
#include "tools/libluckyd/connection.h"

struct luckyd_watcher {
    void *context;
    char *event;           /* the text that the latest `luckyd_next_event` returned */
    zmq_pollitem_t *items; /* for `zmq_poll`: each connection's socket and monitor */
    int count;
    int current; /* the index of the connection that was read last */
    lk_connection connections[];
};

luckyd_watcher *luckyd_watcher_open(const char *const *endpoints, int count,
                                    const luckyd_options *options, luckyd_error *error)
{
    lk_error cause = {"a watcher needs an endpoint, and memory"};
    luckyd_watcher *self =
        count > 0 ? calloc(1, sizeof *self + count * sizeof(lk_connection)) : NULL;
    bool ok = self && (self->items = calloc(count, 2 * sizeof *self->items));
    if (ok)
        self->context = zmq_ctx_new();
    for (; ok && self->count < count; self->count++)
        ok = lk_connection_open(&self->connections[self->count], self->context, ZMQ_SUB,
                                endpoints[self->count], options, &cause);
    if (ok)
        return self;
    lk_export_error(&cause, error);
    luckyd_watcher_close(self);
    return NULL;
}

void luckyd_watcher_close(luckyd_watcher *self)
{
    if (!self)
        return;
    for (int i = 0; i < self->count; i++)
        lk_connection_close(&self->connections[i]);
    lk_context_terminate(self->context);
    free(self->items);
    free(self->event);
    free(self);
}

/* Reconnects if that is due. Returns false if it fails, or if the daemon rejects this client. */
static bool maintain_connection(lk_connection *connection, lk_error *error)
{
    const lk_connection_change change = lk_connection_check(connection, error);
    return change == LK_CONNECTION_NEEDS_REOPEN ? lk_connection_reopen(connection, error)
                                                : change != LK_CONNECTION_REJECTED;
}

/*
 * Reads the connections in turn, so that a busy daemon cannot starve another. It never waits, and
 * returns 1, 0 or -1 as `luckyd_next_event` does.
 */
static int receive_event(luckyd_watcher *self, lk_error *error)
{
    for (int i = 0; i < self->count; i++) {
        self->current = (self->current + 1) % self->count;
        lk_connection *connection = &self->connections[self->current];
        if (!maintain_connection(connection, error))
            return -1;
        self->event = lk_connection_receive(connection);
        if (self->event)
            return 1;
    }
    return 0;
}

/* Waits for input, a retry or `deadline_ns`. Returns false if a signal interrupted the wait. */
static bool wait_for_input(luckyd_watcher *self, int64_t deadline_ns)
{
    zmq_pollitem_t *item = self->items;
    for (int i = 0; i < self->count; i++) {
        const lk_connection *connection = &self->connections[i];
        *item++ = (zmq_pollitem_t){.socket = connection->socket, .events = ZMQ_POLLIN};
        *item++ = (zmq_pollitem_t){.socket = connection->monitor, .events = ZMQ_POLLIN};
        deadline_ns = LK_MIN(deadline_ns, connection->retry_ns);
    }
    return zmq_poll(self->items, 2 * self->count, lk_clock_ms_until(deadline_ns)) >= 0;
}

int luckyd_next_event(luckyd_watcher *self, int timeout_ms, luckyd_event *event,
                      luckyd_error *error)
{
    const int64_t deadline_ns =
        timeout_ms < 0 ? INT64_MAX : lk_clock_ns() + timeout_ms * LK_NS_PER_MS;
    lk_error cause;
    int outcome;
    free(self->event);
    self->event = NULL;
    do
        outcome = receive_event(self, &cause);
    while (outcome == 0 && lk_clock_ns() < deadline_ns && wait_for_input(self, deadline_ns));
    *event = (luckyd_event){self->event, self->current};
    if (outcome < 0)
        lk_export_error(&cause, error);
    return outcome;
}
