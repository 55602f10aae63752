/*
 * Decides which peers may connect, by answering ZeroMQ's authentication requests (ZAP, RFC 27).
 * Without this handler ZeroMQ admits everybody, so it must be opened before every other socket and
 * closed after them. Only the main thread may use it.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/protocol/socket.h"
#include "daemon/util/log.h"

/* A zeroed struct is closed. */
typedef struct lk_zap_auth {
    void *zmq; /* a ZeroMQ socket that is readable when lk_zap_auth_serve has work */
    int count; /* of `domains` */
    struct lk_zap_domain {
        char name[8]; /* with which a request says what socket it is about */
        const char *endpoint;
        const lk_access *access;
        bool checks_address;
    } domains[LK_MAX_CHANNELS + 2]; /* one for each channel, `control` and `publish` */
    lk_log_limit log_limit;
} lk_zap_auth;

bool lk_zap_auth_open(lk_zap_auth *self, void *context, lk_error *error);
void lk_zap_auth_close(lk_zap_auth *self);

/*
 * Registers a socket that is about to be opened, and sets `options->zap_domain`. It borrows the
 * options' `endpoint` and `access` until lk_zap_auth_close.
 */
void lk_zap_auth_register(lk_zap_auth *self, lk_socket_options *options);

/* Answers one authentication request, if one is waiting. */
void lk_zap_auth_serve(lk_zap_auth *self);
