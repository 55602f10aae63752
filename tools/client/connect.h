/* What the sender and the watcher share. */
#pragma once

#include <zmq.h>

#include "kernels/error.h"
#include "tools/client/luckyd.h"

/* Sets a socket up as every client's is, and connects it. `socket` may be NULL, with errno set. */
bool lk_client_connect(void *socket, const char *endpoint, const luckyd_options *options,
                       lk_error *error);

/* The next message's last part as a string to free, or NULL if there is none. Never waits. */
char *lk_client_receive(void *socket);

/* Passes an error out of the library. */
void lk_client_export(const lk_error *error, luckyd_error *to);
