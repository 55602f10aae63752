/*
 * Builds masters from a channel's stored dark and flat bursts, and keeps them in the archive:
 *
 *     calibration/CHANNEL/DAY/NAME.dark.fits    or NAME.flat.fits, or NAME+g0.flat.fits and so on
 *     calibration/CHANNEL/latest.json           which of them are in use
 *     .luckyd/CHANNEL/masters/DAY/NAME          marks a burst that has been dealt with
 *
 * One thread at a time may call these functions for a channel.
 */
#pragma once

#include "daemon/archive/burst_list.h"
#include "daemon/formats/master_set.h"

/* Numbers the runs of dark and flat bursts that belong together. A zeroed one is at the start. */
typedef struct lk_master_series {
    int64_t number;
    double last_s; /* when its latest burst came */
    bool is_open;
} lk_master_series;

/* Call this for every burst, in order. A science burst or a long pause ends a series. */
int64_t lk_master_series_add(lk_master_series *self, lk_kind kind, double time_s);

typedef struct lk_master_build {
    lk_master_set *set;
    const lk_layout
        *layout; /* If NULL nothing is saved, and the burst's folder names its masters. */
    const lk_manifest *manifest; /* of a dark or flat burst, with its frames' current paths */
    int64_t series;
    double saturation;           /* the setting */
    const atomic_bool *stopping; /* or NULL; it makes the build fail */
    /* Gets each setup's result. `path` is NULL if it is unusable, and its `remark` then says why.
     */
    void (*report)(const struct lk_master_build *build, const lk_master_result *result,
                   const char *path);
    void *context;
} lk_master_build;

/* Builds a master for each setup in the burst, and adds it to the set. Fails if files do. */
bool lk_stored_masters_build(const lk_master_build *build, lk_error *error);

/* Durably records the set's masters, and then that the burst `done` has been dealt with. */
bool lk_stored_masters_save(const lk_layout *layout, const lk_master_set *set,
                            const lk_burst_address *done, lk_error *error);

/* Adds the recorded masters to `set`. If some are unreadable it fails, but adds the others. */
bool lk_stored_masters_load(const lk_layout *layout, lk_master_set *set, lk_error *error);

/* Whether `lk_stored_masters_save` has recorded this burst. */
bool lk_stored_masters_has_done(const lk_layout *layout, const lk_burst_address *address);

/*
 * Lists the last two days in a channel's `folder` of manifests, up to `last_day` unless that is
 * NULL. A burst without a `time` gets that of its manifest's file. `lk_stored_bursts_free` must
 * follow.
 */
void lk_stored_masters_list_recent(const char *folder, const char *last_day,
                                   lk_stored_bursts *bursts);
