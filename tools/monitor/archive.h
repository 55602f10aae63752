/*
 * Recalls the bursts that were stored while the monitor was not listening. It reads on a thread of
 * its own, since a slow disk must not pass for a quiet daemon.
 */
#pragma once

#include "daemon/config/settings.h"
#include "tools/monitor/state.h"

typedef struct lk_archive_query {
    char manifests[LK_FOLDER_SIZE]; /* the folder */
    int channel_count;
    char channels[LK_MAX_CHANNELS][LK_ID_SIZE];
    int64_t since_ns; /* since 1970. Each channel's latest burst is read however old it is */
} lk_archive_query;

typedef struct lk_archive_reading lk_archive_reading;

/* Copies the query and borrows the state, which is also told of any trouble. NULL on failure. */
lk_archive_reading *lk_archive_read(const lk_archive_query *query, lk_state *state);

bool lk_archive_is_done(const lk_archive_reading *self);

/* Cuts it short if need be, and frees it. Accepts NULL. */
void lk_archive_end(lk_archive_reading *self);
