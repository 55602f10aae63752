/* `lucky monitor`: serves a web page and Prometheus metrics for a daemon, with tools/monitor. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "daemon/archive/layout.h"
#include "daemon/util/log.h"
#include "tools/lucky/client/control_request.h"
#include "tools/monitor/server.h"
#include "tools/monitor/subscriber.h"

#define DEFAULT_PUBLISH "tcp://127.0.0.1:5551"
#define DEFAULT_LISTEN "127.0.0.1:5580"

typedef struct monitor_options {
    const char *endpoint;
    lk_client_keys keys;
    lk_web_address address;
    lk_manifest_query initial_query;
    bool folder_is_fixed;
} monitor_options;

static bool read_config(monitor_options *self, const char *path, lk_error *error)
{
    static lk_settings settings;
    static lk_layout layout;
    if (!lk_settings_load(&settings, path, LK_FOR_DAEMON, error) ||
        !lk_layout_init(&layout, &settings.output, "", error))
        return false;
    if (!settings.publish[0])
        return lk_fail(error, "%s has no `publish` setting, so its daemon tells nothing", path);
    self->endpoint = lk_connectable_endpoint(settings.publish);

    lk_manifest_query *initial_query = &self->initial_query;
    snprintf(initial_query->manifests, sizeof initial_query->manifests, "%s",
             layout.folders[LK_MANIFESTS].text);
    initial_query->channel_count = settings.channel_count;
    for (int i = 0; i < settings.channel_count; i++)
        snprintf(initial_query->channels[i], LK_ID_SIZE, "%s", settings.channels[i].name);
    return true;
}

static bool read_options(monitor_options *self, const lk_args *args)
{
    const char *config = lk_args_get(args, "config"), *listen = lk_args_get(args, "listen"),
               *manifests = lk_args_get(args, "manifests");
    lk_error error;
    *self = (monitor_options){.endpoint = DEFAULT_PUBLISH, .folder_is_fixed = manifests != NULL};
    if (config && !read_config(self, config, &error)) {
        lk_log_unprefixed(error.text);
        return false;
    }
    if (args->operand_count > 0)
        self->endpoint = args->operands[0];

    if (manifests && (!*manifests || snprintf(self->initial_query.manifests, LK_FOLDER_SIZE, "%s",
                                              manifests) >= LK_FOLDER_SIZE))
        return lk_fail_logged("--manifests: a folder's path has 1 to %d bytes", LK_FOLDER_SIZE - 1);
    if (!lk_web_address_parse(&self->address, listen ? listen : DEFAULT_LISTEN, &error))
        return lk_fail_logged("--listen: %s", error.text);
    return lk_args_keys(args, &self->keys);
}

/* Call this before any thread starts, so that every thread blocks these signals. */
static int open_signal_fd(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

static bool serve(lk_web_address *address, lk_subscriber *subscriber, int stop_fd, lk_error *error)
{
    lk_web_server *server = lk_web_server_start(address, subscriber->state, error);
    if (!server)
        return false;
    char url[LK_URL_SIZE];
    if (!lk_web_address_is_loopback(address))
        lk_log(LK_WARNING, "whoever can reach this host may see the page: it has no password");
    printf("The page is at %s\n", lk_web_address_url(address, url));
    fflush(stdout);
    lk_subscriber_run(subscriber, stop_fd);
    lk_web_server_stop(server);
    return true;
}

static int run(const lk_args *args)
{
    monitor_options self;
    if (!read_options(&self, args))
        return LK_EXIT_USAGE;
    lk_error error;
    const int stop_fd = open_signal_fd();
    lk_monitor_state *state = stop_fd < 0 ? NULL : lk_monitor_state_new(self.endpoint);
    if (!state)
        return lk_exit_status(lk_fail_errno(&error, "cannot start"), &error);

    lk_subscriber subscriber;
    const int status =
        lk_subscriber_open(&subscriber, state, self.endpoint, &self.keys.options,
                           &self.initial_query, self.folder_is_fixed, &error)
            ? lk_exit_status(serve(&self.address, &subscriber, stop_fd, &error), &error)
            : lk_usage_error(error.text);
    lk_subscriber_close(&subscriber);
    lk_monitor_state_free(state);
    close(stop_fd);
    return status;
}

const lk_command lk_monitor_command = {
    .name = "monitor",
    .operands = "[ENDPOINT]",
    .summary = "Serve a live web page and Prometheus metrics for a daemon",
    .details = "ENDPOINT is the daemon's `publish` setting. Without it or --config, it "
               "is\n" DEFAULT_PUBLISH ". The metrics are at /metrics.",
    .options =
        (const lk_option[]){
            {"config", "FILE", "take the endpoint and the manifests from the daemon's settings"},
            {"listen", "ADDRESS:PORT",
             "where to serve (default " DEFAULT_LISTEN "; port 0 for any)"},
            {"manifests", "FOLDER", "where this host has them, if not where the daemon does"},
            LK_KEY_OPTIONS,
            {0},
        },
    .max_operands = 1,
    .run = run,
};
