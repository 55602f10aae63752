#include "tools/monitor/feed.h"

#include <stdlib.h>

#include "daemon/protocol/preview.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

/* A manifest is older than its event, and a file server's clock may differ from ours. */
enum { POLL_MS = 250, OVERLAP_S = 60 };

/* The link subscribes to everything, but the daemon draws only for those who ask by name. */
static void ask_for_previews(const lk_feed *self)
{
    zmq_setsockopt(self->link.socket, ZMQ_SUBSCRIBE, LK_PREVIEW, strlen(LK_PREVIEW));
}

bool lk_feed_open(lk_feed *self, lk_state *state, const char *endpoint,
                  const luckyd_options *options, const lk_archive_query *known,
                  bool folder_is_fixed, lk_error *error)
{
    *self = (lk_feed){
        .state = state,
        .context = zmq_ctx_new(),
        .query = *known,
        .folder_is_fixed = folder_is_fixed,
        .in_doubt = true,
        .query_is_due = known->channel_count > 0,
    };
    if (!lk_connection_open(&self->link, self->context, ZMQ_SUB, endpoint, options, error))
        return false;
    ask_for_previews(self);
    return true;
}

void lk_feed_close(lk_feed *self)
{
    lk_archive_end(self->reading);
    lk_connection_close(&self->link);
    lk_context_end(self->context);
}

static void count(lk_feed *self, int64_t seq)
{
    const bool is_new_process = self->seq == 0 || seq <= self->seq;
    if (is_new_process)
        lk_log(LK_INFO, "listening to the daemon at %s", self->link.endpoint);
    else if (seq - 1 > self->seq)
        lk_state_miss(self->state, seq - 1 - self->seq);

    if ((is_new_process || seq - 1 > self->seq) && !self->in_doubt) {
        if (!self->query_is_due)
            self->query.since_ns = self->heard_ns - OVERLAP_S * LK_NS_PER_S;
        self->in_doubt = true;
    }
    self->seq = seq;
    self->heard_ns = lk_clock_epoch_ns();
}

static void update_query(lk_feed *self, const json_t *status)
{
    lk_archive_query *query = &self->query;
    const lk_archive_query before = *query;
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
    self->in_doubt = false;
    self->query_is_due = true;
}

static void set_rejected(lk_feed *self, const char *reason)
{
    if (reason && !self->rejected)
        lk_log(LK_ERROR, "%s", reason);
    if (reason || self->rejected)
        lk_state_set_trouble(self->state, LK_TROUBLE_LINK, reason);
    self->rejected = reason != NULL;
}

static void receive(lk_feed *self)
{
    char *text = lk_connection_receive(&self->link);
    json_t *event = text ? json_loads(text, 0, NULL) : NULL;
    const int64_t seq = lk_json_integer_at(event, "seq");
    if (seq > 0) {
        set_rejected(self, NULL);
        count(self, seq);
        lk_state_hear(self->state, event);
        if (self->in_doubt && strcmp(lk_json_string_at(event, "event"), "status") == 0)
            update_query(self, event);
    }
    json_decref(event);
    free(text);
}

static void tend_link(lk_feed *self)
{
    lk_error error;
    const lk_connection_news news = lk_connection_check(&self->link, &error);
    if (news == LK_CONNECTION_STALLED && lk_connection_renew(&self->link, &error))
        ask_for_previews(self);
    else if (news == LK_CONNECTION_STALLED || news == LK_CONNECTION_REJECTED)
        set_rejected(self, error.text);
}

static void tend_reading(lk_feed *self)
{
    if (self->reading && lk_archive_is_done(self->reading)) {
        lk_archive_end(self->reading);
        self->reading = NULL;
    }
    if (self->query_is_due && !self->reading && self->query.manifests[0]) {
        self->reading = lk_archive_read(&self->query, self->state);
        self->query_is_due = !self->reading;
    }
}

void lk_feed_run(lk_feed *self, int stop_fd)
{
    for (;;) {
        tend_link(self);
        tend_reading(self);
        zmq_pollitem_t items[] = {
            {.fd = stop_fd, .events = ZMQ_POLLIN},
            {.socket = self->link.socket, .events = ZMQ_POLLIN},
            {.socket = self->link.monitor, .events = ZMQ_POLLIN},
        };
        zmq_poll(items, self->link.socket ? LK_LENGTH(items) : 1, POLL_MS);
        if (items[0].revents)
            return;
        if (items[1].revents)
            receive(self);
    }
}
