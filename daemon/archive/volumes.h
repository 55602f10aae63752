/*
 * The folders that the settings name: the root, and any that lie elsewhere. They are made once, at
 * the start. If one is missing later its disk may be too, and making it again would put the night's
 * frames on the system disk, hidden as soon as the real one is back.
 */
#pragma once

#include "daemon/archive/layout.h"

enum { LK_MAX_VOLUMES = 4 }; /* the root, and those for good frames, bad frames and manifests */

/* A folder, and what it was mounted on at the start. */
typedef struct lk_volume {
    lk_path folder, mount_point;
} lk_volume;

/* Whether it is there, and still mounted. */
bool lk_volume_check(const lk_volume *self, lk_error *error);

/* Adds it to the open folders if so. */
bool lk_volume_open(const lk_volume *self, lk_open_folders *opened, lk_error *error);

/* Read-only once made. */
typedef struct lk_volumes {
    int count;
    lk_volume places[LK_MAX_VOLUMES];
    lk_volume denoised, stacked; /* apart, since bursts are stored whatever becomes of these */
} lk_volumes;

/* Makes the folders, and notes on what they are mounted. Refuses a file system that cannot serve.
 */
bool lk_volumes_init(lk_volumes *self, const lk_layout *layout, lk_error *error);

/* Checks the places that storing a burst needs. */
bool lk_volumes_check(const lk_volumes *self, lk_error *error);

/* The place of LK_DENOISED or LK_STACKED, which may be the root's. */
const lk_volume *lk_volumes_products(const lk_volumes *self, lk_folder folder);

/* Keeps other daemons out of a site, also those on other hosts. It ends with the process. */
typedef struct lk_archive_lock {
    int count;
    int folder_fds[LK_MAX_VOLUMES], file_fds[LK_MAX_VOLUMES]; /* that hold the locks, or -1 */
} lk_archive_lock;

/* Takes a zeroed claim, or renews it for a folder that was replaced or mounted again. */
bool lk_archive_lock_acquire(lk_archive_lock *self, const lk_open_folders *site, lk_error *error);
void lk_archive_lock_release(lk_archive_lock *self);

/* Of the file system that holds a folder. */
typedef struct lk_space {
    uint64_t device;
    int64_t free_bytes, total_bytes; /* nothing is free if no file can be made */
    bool read_only;
} lk_space;

bool lk_space_of(const char *folder, lk_space *space);
