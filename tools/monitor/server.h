/*
 * Serves the web page, its JSON data and the Prometheus metrics, on a thread of its own. It only
 * reads the monitor's state. One thread starts and stops it.
 */
#pragma once

#include "tools/asset.h"
#include "tools/monitor/address.h"
#include "tools/monitor/state.h"

extern const lk_asset lk_monitor_assets[]; /* the files in page/ */

typedef struct lk_web_server lk_web_server;

/* Borrows `state`. A port of 0 in `address` becomes the chosen one. Returns NULL on failure. */
lk_web_server *lk_web_server_start(lk_web_address *address, lk_monitor_state *state,
                                   lk_error *error);
void lk_web_server_stop(lk_web_server *self);
