/* One of several runs over the same inputs, which share the bursts out without talking. */
#pragma once

#include <jansson.h>

#include "tools/lucky/command.h"

typedef struct lk_shard {
    int place, count; /* `place` counts from 0 */
    json_t *owners;   /* the place that has each id so far */
} lk_shard;

/* From --shard K/N; without that, the only one. Logs what is wrong with it. */
bool lk_shard_open(lk_shard *self, const lk_args *args);
void lk_shard_close(lk_shard *self);

/*
 * Ids are dealt in turn as they first come, so every shard must ask about every burst, in order.
 * Bursts of one id stay together: their order decides which of them is ID and which ID~2.
 */
bool lk_shard_takes(lk_shard *self, const char *id);
