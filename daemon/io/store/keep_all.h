/* A note of how long a channel is to keep every frame, so that the order outlasts a crash. */
#pragma once

#include "daemon/io/store/store.h"

/* Durably notes the time that is left, from now. 0 takes the note away. */
bool lk_keep_all_note(const lk_store *store, int64_t left_ns, lk_error *error);

/* What is left of it by the time of day; 0 if nothing, or if there is no note that can be read. */
int64_t lk_keep_all_left_ns(const lk_store *store);
