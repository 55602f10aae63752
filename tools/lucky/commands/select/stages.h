/* Runs the post-stages on bursts that `lucky select` has stored. */
#pragma once

#include "daemon/archive/store.h"
#include "daemon/post/devices.h"

/* With these two borrowed and the rest zeroed, it is ready. */
typedef struct lk_stages {
    lk_store *store;
    const lk_channel_settings *settings;
    lk_post_devices devices;
} lk_stages;

/* Makes the products that a burst lacks, and logs each stage's outcome. Says if all are there. */
bool lk_stages_run(lk_stages *self, json_t *stored, bool has_gpu);

void lk_stages_close(lk_stages *self);
