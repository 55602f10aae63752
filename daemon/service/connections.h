/*
 * Counts a ZeroMQ socket's connections and finds out why they end, which ZeroMQ does not report. It
 * keeps a duplicate of each connection's descriptor, and inspects that when ZeroMQ closes its own.
 * Only the thread that uses the socket may use this.
 */
#pragma once

#include "daemon/protocol/socket.h"

typedef struct lk_watched_connection lk_watched_connection;

/* A zeroed struct is closed. */
typedef struct lk_connections {
    void *monitor;     /* a ZeroMQ socket that is readable when lk_connections_update has work */
    char endpoint[48]; /* of `monitor` */
    lk_watched_connection *watched;
    int count;             /* of `watched` */
    int64_t message_bytes; /* the latest message's size on the wire */
    bool retrying; /* ZeroMQ has connected, or tried to, since the latest connection ended. */

    /* These three count from the start. */
    int64_t ended;
    int64_t dropped; /* connections that ZeroMQ closed for an oversize part or a protocol error */
    /*
     * Messages that were sent but never delivered. ZeroMQ discards what an ipc peer leaves in the
     * kernel if the peer closes while the socket's queue is full. The number is estimated from the
     * unread bytes and `message_bytes`.
     */
    int64_t unread_messages;
} lk_connections;

/* Sets `options->monitor`. Call this before opening the socket with those options. */
bool lk_connections_open(lk_connections *self, void *context, lk_socket_options *options,
                         lk_error *error);

/* Call this before closing `socket`. */
void lk_connections_close(lk_connections *self, lk_socket *socket);

/* Processes ZeroMQ's connection events. Call this when `monitor` is readable. */
void lk_connections_update(lk_connections *self);

/* Call this for each message before reading the next, or `unread_messages` may come out too low. */
void lk_connections_record_message(lk_connections *self, const lk_message *message);

/* Forgets the connections that ended without a usable event. Call this a few times a second. */
void lk_connections_prune(lk_connections *self, const lk_socket *socket);
