/* Fills the state from a daemon's events, and from the manifests wherever those leave a gap. */
#pragma once

#include "tools/libluckyd/connection.h"
#include "tools/monitor/archive.h"

typedef struct lk_feed {
    lk_state *state;
    void *context;
    lk_connection link;
    int64_t seq, heard_ns; /* of the latest event; the time is since 1970 */
    bool rejected;

    lk_archive_query query;
    bool folder_is_fixed; /* so the daemon's word on it does not count */
    bool in_doubt;        /* the query is due at the next status */
    bool query_is_due;
    lk_archive_reading *reading;
} lk_feed;

/*
 * `known` is what can be read before the daemon is heard; its folder may be empty. The daemon need
 * not be up. lk_feed_close must follow either way.
 */
bool lk_feed_open(lk_feed *self, lk_state *state, const char *endpoint,
                  const luckyd_options *options, const lk_archive_query *known,
                  bool folder_is_fixed, lk_error *error);
void lk_feed_close(lk_feed *self);

/* Goes on until `stop_fd` can be read. */
void lk_feed_run(lk_feed *self, int stop_fd);
