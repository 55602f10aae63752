/* Asks a daemon's control socket, for `status` and `control`. */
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

/* A daemon may listen on every address, which is none to connect to. Mends that in place. */
const char *lk_endpoint_to_reach(char endpoint[LK_ENDPOINT_SIZE]);

/*
 * Sends a request to the daemon that the command line names, and shows the answer unless it is a
 * refusal. Returns an exit status, and logs what is wrong.
 */
int lk_request(const lk_args *args, const json_t *request, void (*show)(const json_t *answer));
