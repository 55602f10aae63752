/* Serves the page, its data and the metrics, on a thread of its own. It changes nothing. */
#pragma once

#include "tools/monitor/address.h"
#include "tools/monitor/state.h"

typedef struct lk_server lk_server;

/* Borrows the state. Fills in the address's port if that is 0. */
lk_server *lk_server_start(lk_web_address *address, lk_state *state, lk_error *error);

/* Accepts NULL. */
void lk_server_stop(lk_server *self);
