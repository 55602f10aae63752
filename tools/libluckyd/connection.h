/*
 * A client's ZeroMQ socket to one daemon, with a monitor that tracks whether it is connected and
 * why a handshake failed. Only one thread at a time may use a connection.
 */
#pragma once

#include <zmq.h>

#include "daemon/config/access.h"
#include "tools/libluckyd/luckyd.h"

typedef struct lk_connection {
    void *context; /* the ZeroMQ context, which the caller owns */
    int type;      /* ZMQ_DEALER or ZMQ_SUB */
    char *endpoint;
    /* All three keys are empty without CURVE. */
    char server_key[LK_KEY_TEXT_SIZE], secret_key[LK_KEY_TEXT_SIZE], public_key[LK_KEY_TEXT_SIZE];

    /* To wait, poll both sockets until `retry_ns` at most. Then call `lk_connection_check`. */
    void *socket, *monitor;
    bool connected;
    int64_t retry_ns; /* when to replace the socket after a failed handshake, or INT64_MAX */

    /*
     * After the peer hangs up in the handshake, a raw socket that waits for ZeroMQ's greeting. A
     * daemon that rejects the key sends one, and a tunnel whose daemon is down does not.
     */
    void *probe;
    int hang_ups; /* such hang-ups in a row for which `probe` got a greeting */
} lk_connection;

/* What `lk_connection_check` found. */
typedef enum lk_connection_change {
    LK_CONNECTION_UNCHANGED,    /* The caller has nothing to do. */
    LK_CONNECTION_LOST,         /* An established connection broke. ZeroMQ reconnects by itself. */
    LK_CONNECTION_REJECTED,     /* The daemon rejected the handshake, and `error` says why. */
    LK_CONNECTION_NEEDS_REOPEN, /* The caller must call `lk_connection_reopen` to try again. */
} lk_connection_change;

/*
 * Starts connecting to `endpoint`, where no daemon need be running yet. `options` may be NULL. The
 * caller must call `lk_connection_close` even if this fails.
 */
bool lk_connection_open(lk_connection *self, void *context, int type, const char *endpoint,
                        const luckyd_options *options, lk_error *error);
void lk_connection_close(lk_connection *self);

/* Replaces the socket with a new one, which drops every message that was queued on the old one. */
bool lk_connection_reopen(lk_connection *self, lk_error *error);

/* Reads the monitor's events and updates `connected`, without waiting. */
lk_connection_change lk_connection_check(lk_connection *self, lk_error *error);

/*
 * Returns the last part of the next message as a string, which the caller frees. Returns NULL if no
 * message has arrived, without waiting.
 */
char *lk_connection_receive(lk_connection *self);

/*
 * Terminates a ZeroMQ context, and retries if a signal interrupts that. All its sockets must be
 * closed. `context` may be NULL.
 */
void lk_context_terminate(void *context);

/* Copies `error` to the public error type in `to`, unless `to` is NULL. */
void lk_export_error(const lk_error *error, luckyd_error *to);
