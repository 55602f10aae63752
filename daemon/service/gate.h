/*
 * Answers ZeroMQ's question whether a peer may connect (ZAP, RFC 27). Without it ZeroMQ admits
 * everybody, so it opens before any other socket and closes after them. The main thread's.
 */
#pragma once

#include "daemon/io/log.h"
#include "daemon/io/settings/settings.h"
#include "daemon/io/socket.h"

/* Zeroed, it is closed. */
typedef struct lk_gate {
    void *zmq; /* to poll */
    int count;
    struct lk_door {
        char domain[8];
        const char *endpoint;
        const lk_access *access;
        bool checks_address;
    } doors[LK_MAX_CHANNELS + 2];
    lk_log_limit log_limit;
} lk_gate;

bool lk_gate_open(lk_gate *self, void *context, lk_error *error);
void lk_gate_close(lk_gate *self);

/* Gives the options their `zap_domain`. Their endpoint and access must outlast the gate. */
void lk_gate_guard(lk_gate *self, lk_socket_options *options);

/* Answers one question, if there is one. */
void lk_gate_serve(lk_gate *self);
