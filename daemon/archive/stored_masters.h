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

#include "daemon/archive/stored_bursts.h"
#include "daemon/formats/master_set.h"

/*
 * Numbers each series of consecutive dark and flat bursts. Within a series, bursts of one setup add
 * up to one master. A zeroed struct is at the start.
 */
typedef struct lk_master_series {
    int64_t number;
    double last_s; /* when its latest burst came */
    bool is_open;
} lk_master_series;

/*
 * Call this for every burst, in order. Returns the number of the latest series. A science burst or
 * a long pause ends a series.
 */
int64_t lk_master_series_add(lk_master_series *self, lk_kind kind, double time_s);

typedef struct lk_master_build {
    lk_master_set *set;
    /* If NULL, no master is saved, and the path of each is the folder of the burst's frames. */
    const lk_layout *layout;
    const lk_manifest *manifest; /* of a dark or flat burst, with its frames' current paths */
    int64_t series;
    double saturation;           /* the setting `saturation`, or 0 */
    const atomic_bool *stopping; /* or NULL; it makes the build fail */
    /*
     * Is called for each setup. If the master is unusable, `path` is NULL, and `result->remark`
     * says why.
     */
    void (*report)(const struct lk_master_build *build, const lk_master_result *result,
                   const char *path);
    void *context;
} lk_master_build;

/*
 * Builds a master for each setup in the burst, and adds it to `set`. Fails if a frame cannot be
 * read, if a master cannot be saved, or if out of memory.
 */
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
