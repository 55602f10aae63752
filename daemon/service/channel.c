#include "daemon/service/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/service/receiver.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"

struct lk_channel {
    const lk_channel_settings *settings;
    const lk_store *store;
    lk_desk desk;
    lk_receiver *receiver;
    pthread_t thread; /* the receiver's */
    bool started;
    lk_writer *writer;
    int64_t writer_alive_ns;
};

lk_channel *lk_channel_open(const lk_channel_context *context, int number, lk_error *error)
{
    lk_channel *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    self->settings = &context->settings->channels[number];
    self->store = &context->stores[number];
    lk_desk *desk = &self->desk;
    pthread_mutex_init(&desk->lock, NULL);
    desk->orders = (lk_orders){.params = self->settings->params, .keep_all_until_ns = INT64_MIN};
    lk_calibration_hold(desk->orders.params.scoring.calibration);
    desk->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if ((desk->wake_fd >= 0 || lk_fail_errno(error, "cannot make an eventfd")) &&
        (self->writer = lk_writer_start(context, number, desk->wake_fd, error)) &&
        (self->receiver = lk_receiver_open(context, number, desk, self->writer, error)))
        return self;
    lk_error_prefix(error, "channel %s", self->settings->name);
    lk_channel_close(self);
    return NULL;
}

bool lk_channel_start(lk_channel *self, lk_error *error)
{
    const lk_channel_settings *settings = self->settings;
    self->desk.alive_ns = self->writer_alive_ns = lk_clock_ns();
    errno = pthread_create(&self->thread, NULL, lk_receiver_run, self->receiver);
    self->started = errno == 0;
    if (!self->started)
        return lk_fail_errno(error, "cannot start the thread of channel %s", settings->name);
    lk_log(LK_INFO, "%s: %s socket %s %s", settings->name, lk_socket_names[settings->socket],
           settings->bind ? "listening on" : "connecting to", settings->endpoint);
    return true;
}

bool lk_channel_has_gpu(const lk_channel *self)
{
    return lk_receiver_has_gpu(self->receiver);
}

/* Ends a change to the orders, which began with taking the lock. */
static void send_orders(lk_channel *self)
{
    self->desk.orders.serial++;
    pthread_mutex_unlock(&self->desk.lock);
    eventfd_write(self->desk.wake_fd, 1);
}

void lk_channel_set_params(lk_channel *self, const lk_channel_params *params)
{
    pthread_mutex_lock(&self->desk.lock);
    lk_calibration_hold(params->scoring.calibration);
    lk_calibration_drop(self->desk.orders.params.scoring.calibration);
    self->desk.orders.params = *params;
    send_orders(self);
}

void lk_channel_keep_all(lk_channel *self, int64_t until_ns)
{
    pthread_mutex_lock(&self->desk.lock);
    self->desk.orders.keep_all_until_ns = until_ns;
    send_orders(self);
}

void lk_channel_stop(lk_channel *self)
{
    lk_writer_hurry(self->writer);
    pthread_mutex_lock(&self->desk.lock);
    self->desk.orders.stop_requests++;
    send_orders(self);
}

bool lk_channel_close(lk_channel *self)
{
    if (!self)
        return true;
    if (self->started) {
        lk_channel_stop(self);
        pthread_join(self->thread, NULL);
    }
    const bool all_stored = self->desk.counters.unstored_bursts == 0;
    lk_writer_stop(self->writer);
    lk_receiver_close(self->receiver);
    lk_calibration_drop(self->desk.orders.params.scoring.calibration);
    if (self->desk.wake_fd >= 0)
        close(self->desk.wake_fd);
    pthread_mutex_destroy(&self->desk.lock);
    free(self);
    return all_stored;
}

json_t *lk_channel_status(lk_channel *self)
{
    pthread_mutex_lock(&self->desk.lock);
    lk_counters counters = self->desk.counters;
    const lk_orders given = self->desk.orders;
    pthread_mutex_unlock(&self->desk.lock);
    counters.recovered_files = self->store->recovered_files;
    counters.deleted_frames = self->store->deleted_frames;

    const int64_t now_ns = lk_clock_ns();
    const int64_t keep_all_ns = LK_MAX(given.keep_all_until_ns, now_ns) - now_ns;
    json_t *status = lk_counters_to_json(&counters, self->settings->name);
    json_object_set_new(status, "keep_all_s", json_integer(LK_CEIL_DIV(keep_all_ns, LK_NS_PER_S)));
    json_object_set_new(status, "settings", lk_channel_params_to_json(&given.params));
    return status;
}

lk_shape lk_channel_shape(lk_channel *self)
{
    pthread_mutex_lock(&self->desk.lock);
    const lk_shape shape = self->desk.counters.pipeline.shape;
    pthread_mutex_unlock(&self->desk.lock);
    return shape;
}

int64_t lk_channel_pulse(lk_channel *self, int64_t now_ns)
{
    if (lk_writer_is_alive(self->writer))
        self->writer_alive_ns = now_ns;
    pthread_mutex_lock(&self->desk.lock);
    const int64_t alive_ns = self->desk.alive_ns;
    pthread_mutex_unlock(&self->desk.lock);
    return LK_MIN(alive_ns, self->writer_alive_ns);
}
