#include <stdlib.h>

#include "daemon/util/clock.h"
#include "tools/libluckyd/connection.h"

/* A socket per daemon, since an event does not say whose it is and each counts its own `seq`. */
struct luckyd_watcher {
    void *context;
    char *event;
    zmq_pollitem_t *items; /* two for each link */
    int count, latest;
    lk_connection links[];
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
        ok = lk_connection_open(&self->links[self->count], self->context, ZMQ_SUB,
                                endpoints[self->count], options, &cause);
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
        lk_connection_close(&self->links[i]);
    lk_context_end(self->context);
    free(self->items);
    free(self->event);
    free(self);
}

static bool keep_up(lk_connection *link, lk_error *error)
{
    const lk_connection_news news = lk_connection_check(link, error);
    return news == LK_CONNECTION_STALLED ? lk_connection_renew(link, error)
                                         : news != LK_CONNECTION_REJECTED;
}

/* Asks the daemons in turn, so that a busy one cannot drown out another. */
static int take_event(luckyd_watcher *self, lk_error *error)
{
    for (int i = 0; i < self->count; i++) {
        self->latest = (self->latest + 1) % self->count;
        lk_connection *link = &self->links[self->latest];
        if (!keep_up(link, error))
            return -1;
        self->event = lk_connection_receive(link);
        if (self->event)
            return 1;
    }
    return 0;
}

/* False if a signal came. */
static bool sleep_until(luckyd_watcher *self, int64_t when_ns)
{
    zmq_pollitem_t *item = self->items;
    for (const lk_connection *link = self->links; link < self->links + self->count; link++) {
        *item++ = (zmq_pollitem_t){.socket = link->socket, .events = ZMQ_POLLIN};
        *item++ = (zmq_pollitem_t){.socket = link->monitor, .events = ZMQ_POLLIN};
        when_ns = LK_MIN(when_ns, link->retry_ns);
    }
    return zmq_poll(self->items, 2 * self->count, lk_clock_ms_until(when_ns)) >= 0;
}

int luckyd_next_event(luckyd_watcher *self, int timeout_ms, luckyd_event *event,
                      luckyd_error *error)
{
    const int64_t end_ns = timeout_ms < 0 ? INT64_MAX : lk_clock_ns() + timeout_ms * LK_NS_PER_MS;
    lk_error cause;
    int outcome;
    free(self->event);
    self->event = NULL;
    do
        outcome = take_event(self, &cause);
    while (outcome == 0 && lk_clock_ns() < end_ns && sleep_until(self, end_ns));
    *event = (luckyd_event){self->event, self->latest};
    if (outcome < 0)
        lk_client_export(&cause, error);
    return outcome;
}
