/*
 * The volumes of the archive: the root, and each output folder that lies outside it or on another
 * disk. They are created once, at the start. If one is missing later its disk may be unmounted, and
 * creating it again would put new frames on the system disk, where they would be hidden as soon as
 * the real disk is back. Any thread may read volumes once they are initialised.
 */
#pragma once

#include "daemon/archive/layout.h"

enum { LK_MAX_VOLUMES = 4 }; /* the root, and those for good frames, bad frames and manifests */

/* A folder, and the mount point of its disk at the start. */
typedef struct lk_volume {
    lk_path folder, mount_point;
} lk_volume;

/* Fails if the folder is gone or its disk is no longer mounted. */
bool lk_volume_check(const lk_volume *self, lk_error *error);

/* Adds the folder to `opened`, and then fails if `lk_volume_check` does. */
bool lk_volume_open(const lk_volume *self, lk_open_folders *opened, lk_error *error);

typedef struct lk_volumes {
    int count;
    lk_volume storage[LK_MAX_VOLUMES]; /* those that storing a burst needs; the root is the first */
    lk_volume products[LK_PRODUCT_FOLDERS]; /* Bursts are stored even while these are gone. */
} lk_volumes;

/* Creates the folders and finds their mount points. Fails on an unsuitable file system. */
bool lk_volumes_init(lk_volumes *self, const lk_layout *layout, lk_error *error);

/* Checks every volume that storing a burst needs. */
bool lk_volumes_check(const lk_volumes *self, lk_error *error);

/* Returns the volume of a stage's products, which may be the root. */
const lk_volume *lk_volumes_products(const lk_volumes *self, lk_stage stage);

/*
 * Keeps other daemons out of the volumes, even daemons on other hosts. The lock ends with the
 * process. One thread owns it, and a zeroed lock holds nothing.
 */
typedef struct lk_archive_lock {
    int count;
    int folder_fds[LK_MAX_VOLUMES], file_fds[LK_MAX_VOLUMES]; /* Each holds a lock, or is -1. */
} lk_archive_lock;

/*
 * Locks each folder in `opened`. Calling it again renews the lock on a folder that was replaced or
 * remounted. Fails if another daemon holds one of the locks.
 */
bool lk_archive_lock_acquire(lk_archive_lock *self, const lk_open_folders *opened, lk_error *error);
void lk_archive_lock_release(lk_archive_lock *self);

/* The size and free space of a file system. */
typedef struct lk_disk_space {
    uint64_t device;
    int64_t free_bytes, total_bytes; /* `free_bytes` is 0 if no inode is left. */
    bool read_only;
} lk_disk_space;

/* Describes the file system that holds `folder`. On failure it leaves errno set. */
bool lk_disk_space_of(const char *folder, lk_disk_space *space);
