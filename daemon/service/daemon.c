#include "daemon/service/daemon.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/statvfs.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/io/clock.h"
#include "daemon/io/event.h"
#include "daemon/io/log.h"
#include "daemon/service/channel.h"

typedef struct service {
    lk_channel_context shared;
    lk_channel *channels[LK_MAX_CHANNELS];
    int channel_count;
    int signal_fd;
    int64_t started_ns;
    bool stopping;
} service;

/* Before any thread starts, so that all of them leave these signals to the descriptor. */
static bool catch_signals(service *self, lk_error *error)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    self->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    return self->signal_fd >= 0 || lk_fail_errno(error, "cannot catch signals");
}

static bool open_shared(service *self, lk_error *error)
{
    lk_channel_context *shared = &self->shared;
    shared->ended_fd = eventfd(0, EFD_CLOEXEC);
    shared->zmq = zmq_ctx_new();
    /* An I/O thread for each channel, since one carries about 2 GB/s, and one for the events. */
    if (shared->ended_fd < 0 || !shared->zmq ||
        zmq_ctx_set(shared->zmq, ZMQ_IO_THREADS, 1 + shared->settings->channel_count) != 0)
        return lk_fail_errno(error, "cannot start ZeroMQ");

    lk_socket events = {0};
    const lk_socket_options options = {.type = ZMQ_PUB,
                                       .endpoint = shared->settings->publish,
                                       .bind = true,
                                       .most_part_bytes = 1024};
    if (options.endpoint[0] && !lk_socket_open(&events, shared->zmq, &options, error))
        return lk_fail_prefix(error, "publish");
    shared->reporter = lk_reporter_new(events);
    return shared->reporter || lk_fail_memory(error);
}

static bool start(service *self, lk_error *error)
{
    if (!catch_signals(self, error) || !open_shared(self, error))
        return false;
    for (; self->channel_count < self->shared.settings->channel_count; self->channel_count++) {
        self->channels[self->channel_count] =
            lk_channel_open(&self->shared, self->channel_count, error);
        if (!self->channels[self->channel_count])
            return false;
    }
    for (int i = 0; i < self->channel_count; i++)
        if (!lk_channel_start(self->channels[i], error))
            return false;
    return true;
}

static json_t *make_status(const service *self)
{
    char time[LK_TIME_SIZE];
    struct statvfs disk = {0};
    json_t *channels = json_array(), *status = lk_event_new("status", NULL);
    lk_clock_utc(time);
    statvfs(self->shared.settings->output.root, &disk);
    for (int i = 0; i < self->channel_count; i++)
        json_array_append_new(channels, lk_channel_status(self->channels[i]));

    /* clang-format off */
    json_object_update_new(status, json_pack("{s:s, s:s, s:I, s:b, s:{s:I}, s:o, s:o}",
        "version", LK_VERSION,
        "time", time,
        "uptime_s", (json_int_t)((lk_clock_ns() - self->started_ns) / LK_NS_PER_S),
        "stopping", self->stopping,
        "disk", "free_bytes", (json_int_t)disk.f_bavail * (json_int_t)disk.f_frsize,
        "channels", channels,
        "alarms", lk_reporter_alarms(self->shared.reporter)));
    /* clang-format on */
    return status;
}

static void report(const service *self)
{
    json_t *status = make_status(self);
    lk_reporter_publish(self->shared.reporter, status);
    lk_reporter_repeat(self->shared.reporter);
    json_decref(status);
}

static void handle_signal(service *self)
{
    struct signalfd_siginfo signal;
    if (read(self->signal_fd, &signal, sizeof signal) != sizeof signal)
        return;
    lk_log(LK_INFO, self->stopping ? "closing the open bursts now"
                                   : "stopping when the open bursts are stored");
    sd_notify(false, "STOPPING=1");
    self->stopping = true;
    for (int i = 0; i < self->channel_count; i++)
        lk_channel_stop(self->channels[i]);
}

static void serve(service *self)
{
    int64_t report_ns = lk_clock_ns();
    for (int ended = 0; ended < self->channel_count;) {
        if (lk_clock_ns() >= report_ns) {
            report(self);
            report_ns = LK_MAX(report_ns + LK_NS_PER_S, lk_clock_ns());
        }
        zmq_pollitem_t items[] = {
            {.fd = self->signal_fd, .events = ZMQ_POLLIN},
            {.fd = self->shared.ended_fd, .events = ZMQ_POLLIN},
        };
        eventfd_t more;
        zmq_poll(items, LK_LENGTH(items), lk_clock_ms_until(report_ns));
        if (items[0].revents)
            handle_signal(self);
        if (items[1].revents && eventfd_read(self->shared.ended_fd, &more) == 0)
            ended += (int)more;
    }
    report(self);
}

static bool finish(service *self)
{
    bool all_stored = true;
    for (int i = 0; i < self->channel_count; i++)
        all_stored &= lk_channel_close(self->channels[i]);
    lk_reporter_free(self->shared.reporter);
    if (self->shared.zmq)
        zmq_ctx_term(self->shared.zmq);
    if (self->shared.ended_fd >= 0)
        close(self->shared.ended_fd);
    if (self->signal_fd >= 0)
        close(self->signal_fd);
    return all_stored;
}

bool lk_daemon_run(const lk_settings *settings)
{
    service self = {.shared = {.settings = settings, .ended_fd = -1}, .started_ns = lk_clock_ns()};
    lk_error error;
    const bool started = start(&self, &error);
    if (started) {
        lk_log(LK_INFO, "ready");
        sd_notify(false, "READY=1");
        serve(&self);
    } else {
        lk_log(LK_ERROR, "%s", error.text);
    }
    return finish(&self) && started;
}
