#include "daemon/service/channel.h"

#include <stdlib.h>

#include "daemon/service/receiver.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"

struct lk_channel {
    const lk_channel_settings *settings; /* points into the main thread's current settings */
    const lk_store *store;
    lk_receiver *receiver;
    lk_writer *writer;
    int64_t keep_all_until_ns;
    int stop_requests;
    int64_t writer_heartbeat_ns;
};

lk_channel *lk_channel_open(const lk_channel_context *context, int number, lk_error *error)
{
    lk_channel *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->settings = &context->settings->channels[number];
    self->store = &context->stores[number];
    self->keep_all_until_ns = INT64_MIN;
    if ((self->writer = lk_writer_start(context, number, error)) &&
        (self->receiver = lk_receiver_open(context, number, self->writer, error)))
        return self;
    lk_error_prefix(error, "channel %s", self->settings->name);
    lk_writer_stop(self->writer);
    free(self);
    return NULL;
}

bool lk_channel_start(lk_channel *self, lk_error *error)
{
    const lk_channel_settings *settings = self->settings;
    self->writer_heartbeat_ns = lk_clock_ns();
    if (!lk_receiver_start(self->receiver, error))
        return false;
    lk_log(LK_INFO, "%s: %s socket %s %s", settings->name, lk_socket_names[settings->socket],
           settings->bind ? "listening on" : "connecting to", settings->endpoint);
    return true;
}

bool lk_channel_has_gpu(const lk_channel *self)
{
    return lk_receiver_has_gpu(self->receiver);
}

void lk_channel_update(lk_channel *self)
{
    lk_receiver_set_controls(self->receiver,
                             &(lk_receiver_controls){self->settings->params,
                                                     self->keep_all_until_ns, self->stop_requests});
}

void lk_channel_keep_all(lk_channel *self, int64_t until_ns)
{
    self->keep_all_until_ns = until_ns;
    lk_channel_update(self);
}

void lk_channel_stop(lk_channel *self)
{
    lk_writer_stop_retrying(self->writer);
    self->stop_requests++;
    lk_channel_update(self);
}

bool lk_channel_close(lk_channel *self)
{
    if (!self)
        return true;
    lk_channel_stop(self);
    lk_receiver_join(self->receiver);
    const bool all_stored = lk_receiver_get_status(self->receiver).counters.unstored_bursts == 0;
    lk_writer_stop(self->writer);
    lk_receiver_close(self->receiver);
    free(self);
    return all_stored;
}

json_t *lk_channel_status(lk_channel *self)
{
    lk_counters counters = lk_receiver_get_status(self->receiver).counters;
    counters.recovered_files = self->store->recovered_files;
    counters.deleted_frames = self->store->deleted_frames;

    const int64_t now_ns = lk_clock_ns();
    const int64_t keep_all_ns = LK_MAX(self->keep_all_until_ns, now_ns) - now_ns;
    json_t *status = lk_counters_to_json(&counters, self->settings->name);
    json_object_set_new(status, "keep_all_s", json_integer(LK_CEIL_DIV(keep_all_ns, LK_NS_PER_S)));
    json_object_set_new(status, "settings", lk_channel_params_to_json(&self->settings->params));
    return status;
}

lk_shape lk_channel_shape(lk_channel *self)
{
    return lk_receiver_get_status(self->receiver).counters.pipeline.shape;
}

int64_t lk_channel_heartbeat_ns(lk_channel *self, int64_t now_ns)
{
    if (lk_writer_is_alive(self->writer))
        self->writer_heartbeat_ns = now_ns;
    const int64_t receiver_heartbeat_ns = lk_receiver_get_status(self->receiver).heartbeat_ns;
    return LK_MIN(receiver_heartbeat_ns, self->writer_heartbeat_ns);
}
