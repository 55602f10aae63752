/*
 * Saves how long a channel is still to keep every frame, so that an operator's `keep_all` request
 * survives a crash. `now_ns` is by `lk_clock_history_running_ns`, which goes on across restarts.
 * One thread at a time may call these functions for a store.
 */
#pragma once

#include "daemon/archive/store.h"

/* Durably saves the time that is left. A `left_ns` of 0 removes the file. */
bool lk_keep_all_save(const lk_store *store, int64_t now_ns, int64_t left_ns, lk_error *error);

/* Returns the time that is still left, which is 0 if the file is absent or unreadable. */
int64_t lk_keep_all_left_ns(const lk_store *store, int64_t now_ns);
