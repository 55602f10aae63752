/*
 * The folders that the settings name: the root, and any that lie elsewhere. They are made once, at
 * the start. If one is missing later its disk may be too, and making it again would put the night's
 * frames on the system disk, hidden as soon as the real one is back.
 */
#pragma once

#include "daemon/io/store/layout.h"

enum { LK_SITE_FOLDERS = 4 }; /* the root, and those for good frames, bad frames and manifests */

/* A folder, and what it was mounted on at the start. */
typedef struct lk_place {
    lk_path folder, mount_point;
} lk_place;

/* Whether it is there, and still mounted. */
bool lk_place_check(const lk_place *self, lk_error *error);

/* Adds it to the open folders if so. */
bool lk_place_open(const lk_place *self, lk_open_folders *opened, lk_error *error);

/* Read-only once made. */
typedef struct lk_site {
    int count;
    lk_place places[LK_SITE_FOLDERS];
    lk_place denoised, stacked; /* apart, since bursts are stored whatever becomes of these */
} lk_site;

/* Makes the folders, and notes on what they are mounted. Refuses a file system that cannot serve.
 */
bool lk_site_init(lk_site *self, const lk_layout *layout, lk_error *error);

/* Checks the places that storing a burst needs. */
bool lk_site_check(const lk_site *self, lk_error *error);

/* The place of LK_DENOISED or LK_STACKED, which may be the root's. */
const lk_place *lk_site_products(const lk_site *self, lk_folder folder);

/* Keeps other daemons out of a site, also those on other hosts. It ends with the process. */
typedef struct lk_claim {
    int count;
    int folder_fds[LK_SITE_FOLDERS], file_fds[LK_SITE_FOLDERS]; /* that hold the locks, or -1 */
} lk_claim;

/* Takes a zeroed claim, or renews it for a folder that was replaced or mounted again. */
bool lk_claim_take(lk_claim *self, const lk_open_folders *site, lk_error *error);
void lk_claim_drop(lk_claim *self);

/* Of the file system that holds a folder. */
typedef struct lk_space {
    uint64_t device;
    int64_t free_bytes, total_bytes; /* nothing is free if no file can be made */
    bool read_only;
} lk_space;

bool lk_space_of(const char *folder, lk_space *space);
