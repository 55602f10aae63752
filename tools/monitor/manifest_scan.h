/*
 * Reads from the archive the manifests of bursts that were stored while the monitor was not
 * listening. A scan runs on its own thread, so that a slow disk is not mistaken for a silent
 * daemon. The subscriber's thread calls these functions.
 */
#pragma once

#include "daemon/config/settings.h"
#include "tools/monitor/state.h"

typedef struct lk_manifest_query {
    char manifests[LK_FOLDER_SIZE]; /* the folder that holds the manifests */
    int channel_count;
    char channels[LK_MAX_CHANNELS][LK_ID_SIZE];
    /* Bursts from before this time, since 1970, are skipped, except each channel's latest. */
    int64_t since_ns;
} lk_manifest_query;

typedef struct lk_manifest_scan lk_manifest_scan;

/*
 * Copies `query` and borrows `state`, which receives the manifests and any error. Returns NULL if
 * the thread cannot be started.
 */
lk_manifest_scan *lk_manifest_scan_start(const lk_manifest_query *query, lk_monitor_state *state);

bool lk_manifest_scan_is_done(const lk_manifest_scan *self);

/* Cancels the scan if it is still running, waits for its thread, and frees it. Accepts NULL. */
void lk_manifest_scan_stop(lk_manifest_scan *self);
