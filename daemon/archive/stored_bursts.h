/*
 * Lists the bursts of an archive in time order, each once and at its latest revision. It needs no
 * settings, changes nothing, and works on a moved or copied archive, or while a daemon writes to
 * it. Listing reads only the head of each manifest, and keeps about 500 bytes for a burst. Any
 * thread may call these functions.
 */
#pragma once

#include "daemon/archive/layout.h"
#include "daemon/archive/manifest.h"

/* What the head of a burst's manifest says. `lk_stored_burst_read` gives the rest. */
typedef struct lk_stored_burst {
    char *manifest_path; /* of the latest revision; absolute */
    int revision;
    char channel[LK_ID_SIZE];
    lk_burst_address address;
    char time[LK_TIME_SIZE]; /* of the earliest frame; or empty */
    lk_kind kind;
    lk_format format;
    bool bayer;
    char leader[LK_ID_SIZE]; /* the channel that it follows; or empty */
    bool was_not_followed;   /* It has a `leader`, but selected its own frames. */
    int group_count;         /* 0 unless it has several groups */
    lk_verdict_counts counts;
    double quality; /* NaN if unknown */
    lk_seeing seeing;
} lk_stored_burst;

typedef struct lk_stored_bursts {
    /* By time, then by name and channel. A burst without a time comes at the start of its day. */
    lk_stored_burst *at;
    size_t count, capacity;
    /*
     * A string "PATH: reason" for each manifest or folder that could not be read. If a burst's
     * latest revision is among them, the one before it is listed.
     */
    json_t *problems;
    bool is_empty; /* The listing failed only because it found no burst. */
} lk_stored_bursts;

/* Narrows a listing. A member that is NULL matches every burst. */
typedef struct lk_burst_filter {
    const char *channel;
    const char *day; /* YYYYMMDD, as in the folders' names */
} lk_burst_filter;

/*
 * Lists the bursts in `count` paths. Each is an output root, a folder of manifests, a channel's or
 * a day's folder below manifests/, good/ or another of a root's folders, or any revision of one
 * manifest. Fails if a path cannot be read or is none of those, or if no burst passes the filter
 * and there are no `problems`; the error then names the channels and days that are there.
 * `lk_stored_bursts_free` must follow either way.
 */
bool lk_stored_bursts_list(lk_stored_bursts *self, char *const *paths, int count,
                           lk_burst_filter filter, lk_error *error);
void lk_stored_bursts_free(lk_stored_bursts *self);

/*
 * Compares two `lk_stored_burst`s for `qsort`, to put the best first. The seeing decides, and where
 * that is unknown the quality, which also depends on the scene and the light.
 */
int lk_stored_bursts_best_first(const void *left, const void *right);

/* Whether `lk_stored_bursts_list` accepts `path`. It reads no manifest. */
bool lk_is_archive(const char *path);

/*
 * Gives the folder that holds the manifests of every channel, for a `path` as above. Returns false
 * if `path` has no manifest, or is one that was copied out of its archive.
 */
bool lk_find_manifests(const char *path, lk_path *manifests);

/*
 * If the absolute `folder` is a root, or lies in one like good/CHANNEL/DAY, this replaces it by its
 * counterpart among the manifests, and returns true.
 */
bool lk_find_in_root(lk_path *folder);

/* Whether `text` has the form of a day's folder, YYYYMMDD. */
bool lk_is_day(const char *text);

/*
 * Reads and validates the burst's whole manifest, and sets each frame's `path` to where its file is
 * now (see relocate.h). On failure it returns NULL, and the error names the manifest.
 */
lk_manifest *lk_stored_burst_read(const lk_stored_burst *self, lk_error *error);

/* Gives the paths of the burst's channel, taking every folder to have its default place. */
bool lk_stored_burst_layout(const lk_stored_burst *self, lk_layout *layout, lk_error *error);

/*
 * Works like `lk_load_json` on a manifest, but leaves out `frames`, which is nearly all of it. The
 * members after that, such as `revision`, `warnings` and `settings`, may be left out too.
 */
bool lk_load_manifest_head(const char *path, json_t **head, lk_error *error);
