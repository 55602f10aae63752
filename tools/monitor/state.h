/*
 * All that the monitor knows of one daemon, in bounded memory. Any thread. What goes in is
 * borrowed, and what comes out is a copy of the caller's own.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* Without a `status` for this long, the daemon is quiet. */
enum { LK_QUIET_S = 5 };

typedef struct lk_state lk_state;

/* NULL if out of memory. */
lk_state *lk_state_new(const char *endpoint);
void lk_state_free(lk_state *self);

/* Takes in any published event. */
void lk_state_hear(lk_state *self, const json_t *event);
void lk_state_miss(lk_state *self, int64_t events);

/* Takes in a burst that was stored earlier. Without its `frames` it adds only to the history. */
void lk_state_recall(lk_state *self, const json_t *manifest, int64_t stored_ns);

typedef enum lk_trouble { LK_TROUBLE_LINK, LK_TROUBLE_MANIFESTS, LK_TROUBLES } lk_trouble;

/* Says what keeps the monitor from knowing more, or with NULL that nothing does. */
void lk_state_set_trouble(lk_state *self, lk_trouble trouble, const char *reason);

/*
 * What changes every second: the latest `status`, whether it is fresh (`up`), its channels as they
 * were `span_s` `earlier`, the last hour's alarms as `notices`, and a `version` of each channel.
 */
json_t *lk_state_overview(lk_state *self);

/* A channel's latest burst, preview and history, or NULL if there is no such channel. */
json_t *lk_state_channel(lk_state *self, const char *name);
