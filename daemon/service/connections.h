/*
 * Finds out why a ZeroMQ socket's connections end, which ZeroMQ does not tell. It keeps a duplicate
 * of each connection's descriptor, and looks at what is left there when ZeroMQ closes its own.
 * One thread at a time: the socket's.
 */
#pragma once

#include "daemon/protocol/socket.h"

typedef struct lk_watched_connection lk_watched_connection;

/* Zeroed, it is closed. */
typedef struct lk_connections {
    void *monitor; /* to poll: it is readable when lk_connections_update has work */
    char endpoint[48];
    lk_watched_connection *watched;
    int count;
    int64_t message_bytes; /* of the latest message, on the wire */
    bool retrying;         /* something has happened since the latest connection ended */

    /* Since the start. */
    int64_t ended;
    int64_t dropped; /* by ZeroMQ, for a part over the size limit or a breach of its protocol */
    /*
     * Sent, but thrown away by ZeroMQ. It does that to what an ipc peer leaves in the kernel if it
     * closes while the socket's queue is full. Reckoned from the bytes, by `message_bytes`.
     */
    int64_t unread_messages;
} lk_connections;

/* Before the socket is opened with these options, whose `monitor` it sets. */
bool lk_connections_open(lk_connections *self, void *context, lk_socket_options *options,
                         lk_error *error);
/* Before the socket is closed. */
void lk_connections_close(lk_connections *self, lk_socket *socket);

/* Takes in the news. Call it when `monitor` is readable. */
void lk_connections_update(lk_connections *self);

/* Call it for each message, before the next is read: only then is no unread message missed. */
void lk_connections_hear(lk_connections *self, const lk_message *message);

/* Call it a few times a second. */
void lk_connections_sweep(lk_connections *self, const lk_socket *socket);
