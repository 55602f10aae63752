#include "daemon/service/daemon.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <time.h>
#include <unistd.h>

#include "daemon/service/service.h"
#include "daemon/util/clock.h"

enum {
    TICKS_PER_S = 4, /* Heartbeats are checked at each tick; `status` goes out once a second. */
    MAX_REQUEST_KIB = 64, /* far more than any control request needs */
};

/* This runs before any thread starts, so that every thread leaves the signals to `signal_fd`. */
static bool catch_signals(lk_service *self, lk_error *error)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    self->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    return self->signal_fd >= 0 || lk_fail_errno(error, "cannot catch signals");
}

/* Each channel has up to a hundred files open. The default limit of 1024 is only for select(). */
static void raise_open_file_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static bool open_zmq(lk_service *self, lk_error *error)
{
    self->ended_fd = eventfd(0, EFD_CLOEXEC);
    self->zmq = zmq_ctx_new();
    /* An I/O thread for each channel, since one carries about 2 GB/s, and one for the rest. */
    if (self->ended_fd < 0 || !self->zmq ||
        zmq_ctx_set(self->zmq, ZMQ_IO_THREADS, 1 + self->settings->channel_count) != 0)
        return lk_fail_errno(error, "cannot start ZeroMQ");
    return lk_zap_auth_open(&self->zap_auth, self->zmq, error);
}

/* Leaves the socket closed if the setting `name` gives no endpoint. */
static bool listen_on(lk_service *self, lk_socket *socket, int type, const char *endpoint,
                      const char *name, lk_error *error)
{
    lk_socket_options options = {
        .type = type,
        .endpoint = endpoint,
        .bind = true,
        .max_part_bytes = MAX_REQUEST_KIB * 1024L,
        .access = &self->settings->defaults.access,
    };
    lk_zap_auth_register(&self->zap_auth, &options);
    if (!endpoint[0])
        return true;
    return ((socket != &self->control ||
             lk_connections_open(&self->control_connections, self->zmq, &options, error)) &&
            lk_socket_open(socket, self->zmq, &options, error)) ||
           lk_fail_prefix(error, "%s", name);
}

static bool open_sockets(lk_service *self, lk_error *error)
{
    lk_socket events = {0};
    return listen_on(self, &self->control, ZMQ_ROUTER, self->settings->control, "control", error) &&
           listen_on(self, &events, ZMQ_XPUB, self->settings->publish, "publish", error) &&
           (self->publisher = lk_publisher_new(events, error));
}

static void publish_archive_event(void *publisher, json_t *event)
{
    lk_publisher_publish(publisher, json_incref(event));
}

static bool open_output(lk_service *self, lk_error *error)
{
    const lk_settings *settings = self->settings;
    if (!(self->stores = lk_alloc_zeroed(settings->channel_count * sizeof(lk_store), error)))
        return false;
    for (int i = 0; i < settings->channel_count; i++) {
        self->stores[i].sink = (lk_event_sink){publish_archive_event, .context = self->publisher};
        if (!lk_store_init(&self->stores[i], &settings->output, settings->channels[i].name, error))
            return false;
    }
    self->housekeeping = lk_housekeeping_start(self->stores, settings, self->publisher, error);
    return self->housekeeping != NULL;
}

/* Fills in the context of channel `number`, and opens its receiver. */
static bool open_channel(lk_service *self, int number, lk_error *error)
{
    lk_channel_context *context = &self->contexts[number];
    *context = (lk_channel_context){
        .number = number,
        .name = self->stores[number].layout.channel,
        .store = &self->stores[number],
        .burst_cache = lk_burst_cache_new(),
        .receiver_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .post_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .settings = self->settings,
        .zmq = self->zmq,
        .zap_auth = &self->zap_auth,
        .publisher = self->publisher,
        .leader_mailbox = &self->leader_mailbox,
        .pending_writes = &self->pending_writes,
        .ended_fd = self->ended_fd,
    };
    if (context->receiver_fd < 0 || context->post_fd < 0)
        return lk_fail_errno(error, "cannot make an eventfd");
    const char *leader = self->settings->channels[number].params.follow;
    return (context->burst_cache || lk_fail_memory(error)) &&
           lk_leader_mailbox_follow(&self->leader_mailbox, number, leader, context->receiver_fd,
                                    error) &&
           (self->receivers[number] = lk_receiver_open(context, error));
}

static bool start(lk_service *self, lk_error *error)
{
    raise_open_file_limit();
    tzset(); /* Otherwise the receiving thread could be the first to need the time zone file. */
    if (!catch_signals(self, error) || !open_zmq(self, error) || !open_sockets(self, error) ||
        !open_output(self, error) || !lk_service_load_calibrations(self->settings, error))
        return false;
    for (int i = 0; i < self->settings->channel_count; i++, self->channel_count++)
        if (!open_channel(self, i, error))
            return lk_fail_prefix(error, "channel %s", self->contexts[i].name);
    /* These start after all the channels, so that scoring gets its GPU memory first. */
    for (int i = 0; i < self->channel_count; i++)
        if (!(self->post_schedulers[i] = lk_post_scheduler_start(
                  &self->contexts[i], lk_receiver_has_gpu(self->receivers[i]), error)))
            return lk_fail_prefix(error, "channel %s", self->contexts[i].name);
    lk_service_resume_keep_all(self);
    for (int i = 0; i < self->channel_count; i++)
        if (!lk_receiver_start(self->receivers[i], error))
            return false;
    return true;
}

static void handle_signal(lk_service *self)
{
    struct signalfd_siginfo signal;
    if (read(self->signal_fd, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo == SIGHUP) {
        lk_service_reload(self, &(lk_error){0});
        return;
    }
    lk_log(LK_INFO, self->stopping ? "closing the open bursts now"
                                   : "stopping when the open bursts are stored");
    sd_notify(false, "STOPPING=1");
    self->stopping = true;
    for (int i = 0; i < self->channel_count; i++) {
        lk_receiver_stop(self->receivers[i]);
        lk_post_scheduler_stop(self->post_schedulers[i]);
    }
}

/* Handles input, waiting for it until `until_ns` at most. Returns how many channels just ended. */
static int poll_once(lk_service *self, int64_t until_ns)
{
    zmq_pollitem_t items[] = {
        {.fd = self->signal_fd, .events = ZMQ_POLLIN},
        {.fd = self->ended_fd, .events = ZMQ_POLLIN},
        {.socket = self->zap_auth.zmq, .events = ZMQ_POLLIN},
        {.socket = self->control.zmq, .fd = -1, .events = ZMQ_POLLIN},
        {.socket = self->control_connections.monitor, .fd = -1, .events = ZMQ_POLLIN},
    };
    eventfd_t ended = 0;
    zmq_poll(items, LK_LENGTH(items) - (self->control.zmq ? 0 : 2), lk_clock_ms_until(until_ns));
    if (items[0].revents)
        handle_signal(self);
    if (items[1].revents)
        eventfd_read(self->ended_fd, &ended);
    if (items[2].revents)
        lk_zap_auth_serve(&self->zap_auth);
    if (items[3].revents)
        lk_service_answer_request(self);
    if (items[4].revents)
        lk_connections_update(&self->control_connections);
    return (int)ended;
}

static void log_control_drops(lk_service *self, int64_t now_ns)
{
    if (!self->control.zmq)
        return;
    lk_connections_prune(&self->control_connections, &self->control);
    if (self->control_connections.dropped > self->control_drops_seen &&
        lk_log_allows(&self->control_log_limit, "control"))
        lk_log(LK_WARNING,
               "control: dropped a connection, which sent a request larger than %d KiB or broke "
               "ZeroMQ's protocol",
               MAX_REQUEST_KIB);
    self->control_drops_seen = self->control_connections.dropped;
    lk_log_report_dropped(&self->control_log_limit, "control", now_ns);
}

static void run_main_loop(lk_service *self)
{
    int64_t next_tick_ns = lk_clock_ns(), ticks = 0;
    for (int ended = 0; ended < self->channel_count; ended += poll_once(self, next_tick_ns)) {
        const int64_t now_ns = lk_clock_ns();
        if (now_ns < next_tick_ns)
            continue;
        next_tick_ns = LK_MAX(next_tick_ns + LK_NS_PER_S / TICKS_PER_S, now_ns);
        lk_service_check_heartbeats(self);
        log_control_drops(self, now_ns);
        if (ticks++ % TICKS_PER_S == 0)
            lk_service_publish_status(self);
    }
    lk_service_publish_status(self);
}

/* Closes whatever `start` opened. Returns whether every burst was stored. */
static bool shut_down(lk_service *self)
{
    bool all_stored = true;
    for (int i = 0; i < self->channel_count; i++)
        lk_post_scheduler_close(self->post_schedulers[i]);
    for (int i = 0; i < self->channel_count; i++)
        all_stored &= lk_receiver_close(self->receivers[i]);
    for (int i = 0; i < self->settings->channel_count; i++)
        lk_burst_cache_free(self->contexts[i].burst_cache);
    lk_leader_mailbox_close(&self->leader_mailbox);
    lk_service_drop_calibrations(self->settings);
    lk_housekeeping_stop(self->housekeeping);
    free(self->stores);
    lk_connections_close(&self->control_connections, &self->control);
    lk_socket_close(&self->control);
    lk_publisher_free(self->publisher);
    lk_zap_auth_close(&self->zap_auth);
    if (self->zmq)
        zmq_ctx_term(self->zmq);
    return all_stored;
}

bool lk_daemon_run(lk_settings *settings, const char *path)
{
    lk_service self = {.settings_path = path, .settings = settings, .started_ns = lk_clock_ns()};
    lk_error error;
    const bool started = start(&self, &error);
    if (started) {
        lk_log(LK_INFO, "ready");
        sd_notify(false, "READY=1");
        run_main_loop(&self);
    } else {
        lk_log(LK_ERROR, "%s", error.text);
    }
    return shut_down(&self) && started;
}
