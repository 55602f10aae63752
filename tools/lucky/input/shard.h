/*
 * Divides bursts among several `lucky` processes, which do not communicate. Only the main thread
 * uses this.
 */
#pragma once

#include "tools/lucky/input/inputs.h"

/* clang-format off */
#define LK_SHARD_OPTION {"shard", "K/N", "do only the Kth of N shares of the bursts; shards may share a folder"}
/* clang-format on */

typedef struct lk_shard {
    int index, count;     /* `index` counts from 0 */
    json_t *shard_of_key; /* maps each key seen so far to the index of its shard; or NULL */
} lk_shard;

/* Reads any --shard K/N. On failure it logs the reason. */
bool lk_shard_read(lk_shard *self, const lk_args *args);
void lk_shard_close(lk_shard *self);

/* Whether this process is to do a burst. Ask about all the bursts in order, as often as needed. */
bool lk_shard_has(lk_shard *self, const lk_input_burst *input);
