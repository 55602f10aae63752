/*
 * The folders that the settings name: the root, and any that lie elsewhere. They are made once, at
 * the start. If one is missing later its disk may be too, and making it again would put the night's
 * frames on the system disk, hidden as soon as the real one is back.
 */
#pragma once

#include "daemon/io/store/layout.h"

enum { LK_SITE_FOLDERS = 4 }; /* the root, and those for good frames, bad frames and manifests */

/* Read-only once made. */
typedef struct lk_site {
    int count;
    lk_path folders[LK_SITE_FOLDERS], mount_points[LK_SITE_FOLDERS];
} lk_site;

/* Makes the folders, and notes on what they are mounted. */
bool lk_site_init(lk_site *self, const lk_layout *layout, lk_error *error);

/* Whether they are all there, and still mounted. */
bool lk_site_check(const lk_site *self, lk_error *error);

/* Keeps other daemons out of a site. It ends with the process. */
typedef struct lk_claim {
    int count;
    int fds[LK_SITE_FOLDERS];
} lk_claim;

/* Takes a zeroed claim, or renews it for a folder that was replaced or mounted again. */
bool lk_claim_take(lk_claim *self, const lk_site *site, lk_error *error);
void lk_claim_drop(lk_claim *self);

/* Of the file system that holds a folder. */
typedef struct lk_space {
    uint64_t device;
    int64_t free_bytes, total_bytes; /* nothing is free if no file can be made */
    bool read_only;
} lk_space;

bool lk_space_of(const char *folder, lk_space *space);
