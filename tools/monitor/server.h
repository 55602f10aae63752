/*
 * Serves the web page, its JSON data and the Prometheus metrics, on a thread of its own. It only
 * reads the monitor's state. One thread starts and stops it.
 */
#pragma once

#include "tools/monitor/address.h"
#include "tools/monitor/state.h"

typedef struct lk_asset {
    const char *name;
    const unsigned char *bytes;
    size_t size;
} lk_asset;

/* The files in page/, which embed.sh compiles into the program. The last has a NULL `name`. */
extern const lk_asset lk_assets[];

typedef struct lk_web_server lk_web_server;

/* Borrows `state`. A port of 0 in `address` becomes the chosen one. Returns NULL on failure. */
lk_web_server *lk_web_server_start(lk_web_address *address, lk_monitor_state *state,
                                   lk_error *error);
void lk_web_server_stop(lk_web_server *self);
