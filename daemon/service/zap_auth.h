/*
 * Answers ZeroMQ's question whether a peer may connect (ZAP, RFC 27). Without it ZeroMQ admits
 * everybody, so it opens before any other socket and closes after them. The main thread's.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/protocol/socket.h"
#include "daemon/util/log.h"

/* Zeroed, it is closed. */
typedef struct lk_zap_auth {
    void *zmq; /* to poll */
    int count;
    struct lk_door {
        char domain[8];
        const char *endpoint;
        const lk_access *access;
        bool checks_address;
    } doors[LK_MAX_CHANNELS + 2];
    lk_log_limit log_limit;
} lk_zap_auth;

bool lk_zap_auth_open(lk_zap_auth *self, void *context, lk_error *error);
void lk_zap_auth_close(lk_zap_auth *self);

/* Gives the options their `zap_domain`. Their endpoint and access must outlast the gate. */
void lk_zap_auth_guard(lk_zap_auth *self, lk_socket_options *options);

/* Answers one question, if there is one. */
void lk_zap_auth_serve(lk_zap_auth *self);
