/* luckyd's command line. It loads the settings and runs the daemon; see service/daemon.h. */
#include <getopt.h>
#include <stdlib.h>

#include "daemon/device/device.h"
#include "daemon/service/daemon.h"
#include "daemon/util/cleanup.h"
#include "daemon/util/log.h"

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "usage: luckyd --config FILE [--check]\n"
    "\n"
    "Receives bursts of frames over ZeroMQ, ranks them by sharpness, stores them as\n"
    "FITS and publishes the ranking. Runs in the foreground until SIGTERM or SIGINT.\n"
    "SIGHUP makes it read the settings again.\n"
    "\n"
    "  --config FILE   the settings\n"
    "  --check         only check the settings\n"
    "  --settings      list every setting, as Markdown\n"
    "  --version       print the version\n"
    "  --help          print this\n";

static int run(const char *path, bool only_check)
{
    static lk_settings settings;
    lk_error error;
    if (!lk_settings_load(&settings, path, LK_FOR_DAEMON, &error)) {
        lk_log_unprefixed(error.text);
        return EXIT_USAGE;
    }
    if (only_check) {
        printf("%s: the settings are valid\n", path);
        return EXIT_SUCCESS;
    }
    const int status = lk_daemon_run(&settings, path) ? EXIT_SUCCESS : EXIT_FAILURE;
    /* Exit handlers could hang on a thread that is stuck, or free what it still uses. */
    if (lk_cleanup_is_pending())
        _Exit(status);
    return status;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"check", no_argument, NULL, 'k'},
        {"settings", no_argument, NULL, 's'},     {"version", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},         {0},
    };
    const char *path = NULL;
    bool only_check = false;
    setvbuf(stderr, NULL, _IOLBF, 0);

    for (int option; (option = getopt_long(argc, argv, "c:h", options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            path = optarg;
            break;
        case 'k':
            only_check = true;
            break;
        case 's':
            lk_settings_print_reference(stdout);
            return EXIT_SUCCESS;
        case 'v':
            puts("luckyd " LK_VERSION);
            return EXIT_SUCCESS;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        default:
            fputs(usage, stderr);
            return EXIT_USAGE;
        }
    }
    if (!path || optind < argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    return run(path, only_check);
}
