/* The daemon's main thread: starts the channels, reports every second, and handles signals. */
#pragma once

#include "daemon/io/settings/settings.h"

/* Runs until SIGTERM or SIGINT. Returns whether it started, and stored all that it took. */
bool lk_daemon_run(const lk_settings *settings);
