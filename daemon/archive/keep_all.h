/* A note of how long a channel is to keep every frame, so that the order outlasts a crash. */
#pragma once

#include "daemon/archive/store.h"

/* `now_ns` is by the running clock; see clock_history.h. */

/* Durably notes the time that is left. 0 takes the note away. */
bool lk_keep_all_note(const lk_store *store, int64_t now_ns, int64_t left_ns, lk_error *error);

/* What is left of it; 0 if nothing, or if there is no note that can be read. */
int64_t lk_keep_all_left_ns(const lk_store *store, int64_t now_ns);
