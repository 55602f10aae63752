/*
 * Fills the monitor's state from the events that a daemon publishes, and from its manifests after
 * any gap in the events. The main thread of `lucky monitor` runs it.
 */
#pragma once

#include "tools/libluckyd/connection.h"
#include "tools/monitor/manifest_scan.h"

typedef struct lk_subscriber {
    lk_monitor_state *state;
    void *context;
    lk_connection connection;
    int64_t seq, received_ns; /* of the latest event; `received_ns` counts from 1970 */
    bool rejected;            /* the daemon refuses the connection */

    lk_manifest_query query;
    bool folder_is_fixed; /* the folder that the daemon reports is ignored */
    bool awaits_status;   /* after a gap, the next `status` event updates `query` */
    bool scan_is_due;
    lk_manifest_scan *scan; /* NULL unless one is running */
} lk_subscriber;

/*
 * Connects to `endpoint`, where the daemon need not be running yet. `initial_query` says which
 * manifests can be read before the first event, and its folder may be empty. Borrows `state`. Call
 * `lk_subscriber_close` after a failure too.
 */
bool lk_subscriber_open(lk_subscriber *self, lk_monitor_state *state, const char *endpoint,
                        const luckyd_options *options, const lk_manifest_query *initial_query,
                        bool folder_is_fixed, lk_error *error);
void lk_subscriber_close(lk_subscriber *self);

/* Receives events until `stop_fd` becomes readable. */
void lk_subscriber_run(lk_subscriber *self, int stop_fd);
