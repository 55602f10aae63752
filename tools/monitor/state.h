/*
 * Holds all that the monitor knows about one daemon, in bounded memory. Any thread may call these
 * functions. They borrow the JSON that they are given, and return copies that the caller releases.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* The daemon counts as down when no `status` event has come for this long. */
enum { LK_STATUS_TIMEOUT_S = 5 };

typedef struct lk_monitor_state lk_monitor_state;

/* Returns NULL if out of memory. */
lk_monitor_state *lk_monitor_state_new(const char *endpoint);
void lk_monitor_state_free(lk_monitor_state *self);

/* Accepts any event that the daemon publishes. */
void lk_monitor_add_event(lk_monitor_state *self, const json_t *event);
void lk_monitor_add_missed_events(lk_monitor_state *self, int64_t events);

/*
 * Adds a burst that was stored at `stored_ns`, since 1970. A `manifest` without `frames` adds only
 * to the histories of quality and seeing.
 */
void lk_monitor_add_manifest(lk_monitor_state *self, const json_t *manifest, int64_t stored_ns);

typedef enum lk_monitor_error {
    LK_MONITOR_CONNECTION_ERROR,
    LK_MONITOR_MANIFESTS_ERROR,
    LK_MONITOR_ERRORS
} lk_monitor_error;

/* Sets an error for the page to show. A NULL `reason` clears it. */
void lk_monitor_set_error(lk_monitor_state *self, lk_monitor_error which, const char *reason);

/*
 * Returns what changes every second: the latest `status`; `up`, which says whether it is recent;
 * `earlier`, its channels as they were `span_s` before; `notices`, the last hour's alarms; and
 * `channels`, each with a `version` that changes when `lk_monitor_channel` has something new.
 */
json_t *lk_monitor_overview(lk_monitor_state *self);

/* Returns a channel's latest burst, previews and histories, or NULL for an unknown channel. */
json_t *lk_monitor_channel(lk_monitor_state *self, const char *name);
