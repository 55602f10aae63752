/* A channel's socket, and the watch over its connections. One thread at a time. */
#pragma once

#include "daemon/service/connections.h"
#include "daemon/service/gate.h"

/* Zeroed, it is closed. */
typedef struct lk_inlet {
    lk_socket socket;
    lk_connections connections;
    int64_t most_part_bytes;
    const char *connects_to; /* or NULL if it binds */
    int64_t reconnect_ns;    /* when to do it ourselves, or 0 */
    int64_t ended_before;    /* `connections.ended` when it was last tended */
} lk_inlet;

/* Borrows the settings, those of channel `number`. */
bool lk_inlet_open(lk_inlet *self, const lk_channel_settings *settings, int number, void *context,
                   lk_gate *gate, lk_error *error);
void lk_inlet_close(lk_inlet *self);

/* Call it a few times a second. */
void lk_inlet_tend(lk_inlet *self, int64_t now_ns);
