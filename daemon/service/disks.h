/* How full the output's file systems are, and how fast they fill. One thread at a time. */
#pragma once

#include "daemon/archive/volumes.h"

enum { LK_DISK_SAMPLES = 120 }; /* a second apart; enough to span the pauses between bursts */

typedef struct lk_disk {
    const char *path; /* of the first folder on it */
    lk_space space;
    int64_t samples;
    struct lk_disk_sample {
        int64_t at_ns, free_bytes;
    } history[LK_DISK_SAMPLES];
} lk_disk;

/* Zeroed, it is ready. */
typedef struct lk_disks {
    int count;
    lk_disk at[LK_MAX_VOLUMES + 2]; /* and the post-stages' two */
    bool was_short;
} lk_disks;

/* Call it once a second. Borrows the site. */
void lk_disks_sample(lk_disks *self, const lk_volumes *site, int64_t now_ns);

/* Fails if one is read-only, or short of room or of time by the output's settings. */
bool lk_disks_check(lk_disks *self, const lk_output *output, lk_error *error);

/* The members `disk` and `disks` of the `status` event. */
json_t *lk_disks_to_json(const lk_disks *self);
