/*
 * The socket on which a channel receives frames, with its connection tracking and reconnection.
 * The main thread opens and closes it. In between, only the receiving thread uses it.
 */
#pragma once

#include "daemon/service/connections.h"
#include "daemon/service/zap_auth.h"

/* A zeroed struct is closed. */
typedef struct lk_ingest_socket {
    lk_socket socket;
    lk_connections connections;
    int64_t max_part_bytes;    /* ZeroMQ drops a peer that sends a larger message part. */
    const char *peer_endpoint; /* where the socket connects to, or NULL if it binds */
    int64_t reconnect_ns;      /* when to reconnect unless ZeroMQ does so first, or 0 */
    int64_t ended_before;      /* `connections.ended` at the latest lk_ingest_socket_maintain */
} lk_ingest_socket;

/* Opens the socket of channel `number`. It borrows `settings` until it is closed. */
bool lk_ingest_socket_open(lk_ingest_socket *self, const lk_channel_settings *settings, int number,
                           void *context, lk_zap_auth *zap_auth, lk_error *error);
void lk_ingest_socket_close(lk_ingest_socket *self);

/* Forgets ended connections, and reconnects if ZeroMQ gave up. Call this a few times a second. */
void lk_ingest_socket_maintain(lk_ingest_socket *self, int64_t now_ns);
