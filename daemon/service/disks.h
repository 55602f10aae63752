/*
 * Tracks how full the archive's file systems are and how fast they are filling. Only the
 * housekeeping thread samples them, since that waits for the disks.
 */
#pragma once

#include "daemon/archive/volumes.h"

/* The samples are a second apart. Two minutes of them span the pauses between bursts. */
enum { LK_DISK_SAMPLES = 120 };

typedef struct lk_disk {
    const char *path;     /* of the first volume on this file system */
    lk_disk_space space;  /* at the latest sample */
    int64_t sample_count; /* since the start; `history` is a ring of the latest */
    struct lk_disk_sample {
        int64_t at_ns, free_bytes;
    } history[LK_DISK_SAMPLES];
} lk_disk;

/* A zeroed struct is ready for use. It owns nothing, so it may be copied to another thread. */
typedef struct lk_disks {
    int count;
    lk_disk at[LK_MAX_VOLUMES + LK_PRODUCT_FOLDERS];
    bool last_check_failed;
} lk_disks;

/* Measures each file system. Call this once a second. It borrows the paths in `volumes`. */
void lk_disks_sample(lk_disks *self, const lk_volumes *volumes, int64_t now_ns);

/*
 * Fails if a file system is read-only, has less than `min_free_mib` free, or will be full within
 * `warn_minutes`.
 */
bool lk_disks_check(lk_disks *self, const lk_output *output, lk_error *error);

/* Returns a new object with the members `disk` and `disks` of the `status` event. */
json_t *lk_disks_to_json(const lk_disks *self);
