/*
 * The daemon's main thread. It starts the channels, publishes `status`, and handles signals and
 * control requests.
 */
#pragma once

#include "daemon/config/settings.h"

/*
 * Runs the daemon until SIGTERM or SIGINT. `settings` were read from `path`; reloads and control
 * requests change them. Returns true if the daemon started and stored every burst that it accepted.
 * A process may call this only once.
 */
bool lk_daemon_run(lk_settings *settings, const char *path);
