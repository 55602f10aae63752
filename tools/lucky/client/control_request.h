/*
 * Sends a request to a daemon's control socket, for `lucky status` and `lucky control`. Only the
 * main thread uses this.
 */
#pragma once

#include "tools/lucky/client/keys.h"

#define LK_DEFAULT_CONTROL "ipc:///run/luckyd/control"
#define LK_REQUEST_HELP                                                       \
    "ENDPOINT is the daemon's `control` setting. Without it or --config, it " \
    "is\n" LK_DEFAULT_CONTROL "."

/* clang-format off */
#define LK_REQUEST_OPTIONS                                                                        \
    {"config", "FILE", "take the endpoint from the daemon's settings"},                           \
    {"timeout", "SECONDS", "give up when no answer has come in this long (default 5)"},           \
    LK_KEY_OPTIONS
/* clang-format on */

/* Replaces the wildcard host of a bound `endpoint` by 127.0.0.1, in place, and returns it. */
const char *lk_connectable_endpoint(char endpoint[LK_ENDPOINT_SIZE]);

/*
 * Sends `request` to the daemon that `args` name, and passes the reply to `show` unless it is a
 * refusal. Logs any error, and returns the exit status.
 */
int lk_control_request(const lk_args *args, const json_t *request,
                       void (*show)(const json_t *reply));
