/* The daemon's main thread: starts the channels, reports, and takes signals and requests. */
#pragma once

#include "daemon/config/settings.h"

/*
 * Runs until SIGTERM or SIGINT, with the settings that were read from `path`, which it changes as
 * it is told to. Returns whether it started, and stored all that it took.
 */
bool lk_daemon_run(lk_settings *settings, const char *path);
