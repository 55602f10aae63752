#include "tools/monitor/subscriber.h"

#include <stdlib.h>

#include "daemon/protocol/preview.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

static const struct {
    int poll_ms; /* how soon a finished scan or a stalled connection is noticed */
    /* A scan starts this long before a gap: manifests precede events, and clocks differ. */
    int overlap_s;
} timing = {.poll_ms = 250, .overlap_s = 60};

/* The connection takes every topic, but the daemon makes previews only if theirs are named. */
static void subscribe_to_previews(const lk_subscriber *self)
{
    for (const char *const *kind = lk_preview_kinds; *kind; kind++)
        zmq_setsockopt(self->connection.socket, ZMQ_SUBSCRIBE, *kind, strlen(*kind));
}

bool lk_subscriber_open(lk_subscriber *self, lk_monitor_state *state, const char *endpoint,
                        const luckyd_options *options, const lk_manifest_query *initial_query,
                        bool folder_is_fixed, lk_error *error)
{
    *self = (lk_subscriber){
        .state = state,
        .context = zmq_ctx_new(),
        .query = *initial_query,
        .folder_is_fixed = folder_is_fixed,
        .awaits_status = true,
        .scan_is_due = initial_query->channel_count > 0,
    };
    if (!lk_connection_open(&self->connection, self->context, ZMQ_SUB, endpoint, options, error))
        return false;
    subscribe_to_previews(self);
    return true;
}

void lk_subscriber_close(lk_subscriber *self)
{
    lk_manifest_scan_stop(self->scan);
    lk_connection_close(&self->connection);
    lk_context_terminate(self->context);
}

static void track_sequence(lk_subscriber *self, int64_t seq)
{
    const bool is_new_process = self->seq == 0 || seq <= self->seq;
    if (is_new_process)
        lk_log(LK_INFO, "listening to the daemon at %s", self->connection.endpoint);
    else if (seq - 1 > self->seq)
        lk_monitor_add_missed_events(self->state, seq - 1 - self->seq);

    if ((is_new_process || seq - 1 > self->seq) && !self->awaits_status) {
        if (!self->scan_is_due)
            self->query.since_ns = self->received_ns - timing.overlap_s * LK_NS_PER_S;
        self->awaits_status = true;
    }
    self->seq = seq;
    self->received_ns = lk_clock_epoch_ns();
}

static void update_query(lk_subscriber *self, const json_t *status)
{
    lk_manifest_query *query = &self->query;
    const lk_manifest_query before = *query;
    const char *folder = lk_json_string_at(status, "manifests");
    if (*folder && !self->folder_is_fixed)
        snprintf(query->manifests, sizeof query->manifests, "%s", folder);

    const json_t *channels = json_object_get(status, "channels");
    query->channel_count = 0;
    memset(query->channels, 0, sizeof query->channels);
    for (size_t i = 0; i < json_array_size(channels) && i < LK_MAX_CHANNELS; i++) {
        const char *name = lk_json_string_at(json_array_get(channels, i), "name");
        if (lk_is_id(name))
            snprintf(query->channels[query->channel_count++], LK_ID_SIZE, "%s", name);
    }
    if (strcmp(query->manifests, before.manifests) != 0 ||
        memcmp(query->channels, before.channels, sizeof before.channels) != 0)
        query->since_ns = 0;
    self->awaits_status = false;
    self->scan_is_due = true;
}

static void set_rejected(lk_subscriber *self, const char *reason)
{
    if (reason && !self->rejected)
        lk_log(LK_ERROR, "%s", reason);
    if (reason || self->rejected)
        lk_monitor_set_error(self->state, LK_MONITOR_CONNECTION_ERROR, reason);
    self->rejected = reason != NULL;
}

static void receive(lk_subscriber *self)
{
    char *text = lk_connection_receive(&self->connection);
    json_t *event = text ? json_loads(text, 0, NULL) : NULL;
    const int64_t seq = lk_json_integer_at(event, "seq");
    if (seq > 0) {
        set_rejected(self, NULL);
        track_sequence(self, seq);
        lk_monitor_add_event(self->state, event);
        if (self->awaits_status && strcmp(lk_json_string_at(event, "event"), "status") == 0)
            update_query(self, event);
    }
    json_decref(event);
    free(text);
}

static void poll_connection(lk_subscriber *self)
{
    lk_error error;
    const lk_connection_change change = lk_connection_check(&self->connection, &error);
    if (change == LK_CONNECTION_NEEDS_REOPEN && lk_connection_reopen(&self->connection, &error))
        subscribe_to_previews(self);
    else if (change == LK_CONNECTION_NEEDS_REOPEN || change == LK_CONNECTION_REJECTED)
        set_rejected(self, error.text);
}

static void poll_scan(lk_subscriber *self)
{
    if (self->scan && lk_manifest_scan_is_done(self->scan)) {
        lk_manifest_scan_stop(self->scan);
        self->scan = NULL;
    }
    if (self->scan_is_due && !self->scan && self->query.manifests[0]) {
        self->scan = lk_manifest_scan_start(&self->query, self->state);
        self->scan_is_due = !self->scan;
    }
}

void lk_subscriber_run(lk_subscriber *self, int stop_fd)
{
    for (;;) {
        poll_connection(self);
        poll_scan(self);
        zmq_pollitem_t items[] = {
            {.fd = stop_fd, .events = ZMQ_POLLIN},
            {.socket = self->connection.socket, .events = ZMQ_POLLIN},
            {.socket = self->connection.monitor, .events = ZMQ_POLLIN},
        };
        zmq_poll(items, self->connection.socket ? LK_LENGTH(items) : 1, timing.poll_ms);
        if (items[0].revents)
            return;
        if (items[1].revents)
            receive(self);
    }
}
