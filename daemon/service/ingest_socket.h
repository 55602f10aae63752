/* A channel's socket, and the watch over its connections. One thread at a time. */
#pragma once

#include "daemon/service/connections.h"
#include "daemon/service/zap_auth.h"

/* Zeroed, it is closed. */
typedef struct lk_ingest_socket {
    lk_socket socket;
    lk_connections connections;
    int64_t most_part_bytes;
    const char *connects_to; /* or NULL if it binds */
    int64_t reconnect_ns;    /* when to do it ourselves, or 0 */
    int64_t ended_before;    /* `connections.ended` when it was last tended */
} lk_ingest_socket;

/* Borrows the settings, those of channel `number`. */
bool lk_ingest_socket_open(lk_ingest_socket *self, const lk_channel_settings *settings, int number,
                           void *context, lk_zap_auth *zap_auth, lk_error *error);
void lk_ingest_socket_close(lk_ingest_socket *self);

/* Call it a few times a second. */
void lk_ingest_socket_tend(lk_ingest_socket *self, int64_t now_ns);
