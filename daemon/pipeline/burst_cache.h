/*
 * Keeps a channel's stored bursts in memory for the post-stages, so that they need not read the
 * frames back from disk.
 *
 *     the writing thread   lk_burst_cache_put, once the burst is stored
 *     a post-stage         lk_burst_cache_get and lk_burst_unref for each frame, and
 *                          lk_burst_cache_release when it has finished with the burst
 *     the pipeline         lk_burst_cache_evict, when it needs the memory
 *
 * The pipeline waits for an evicted burst's last reference before it reuses the memory. So hold a
 * reference only briefly, never on a low-priority thread, and not after the pipeline is freed.
 *
 * Any thread. Every function accepts a NULL cache, which holds nothing.
 */
#pragma once

#include "daemon/pipeline/burst.h"

typedef struct lk_burst_cache lk_burst_cache;

/* Returns NULL if out of memory. */
lk_burst_cache *lk_burst_cache_new(void);
void lk_burst_cache_free(lk_burst_cache *self);

/*
 * Adds a reference to `burst` under `key`, which names it in the archive, and replaces any burst
 * with that key. If memory is short, the burst is not added.
 */
void lk_burst_cache_put(lk_burst_cache *self, const char *key, lk_burst *burst);

/*
 * Returns a new reference, or NULL. A burst that gains late frames is stored again under its key,
 * so check that a frame's slot has the digest that its manifest lists.
 */
lk_burst *lk_burst_cache_get(lk_burst_cache *self, const char *key);

/*
 * Records that `stages`, a bit mask of `lk_stage`, do not need the burst any more. The burst is
 * removed once that is true of all the `post_stages` in its `params`.
 */
void lk_burst_cache_release(lk_burst_cache *self, const char *key, unsigned stages);

/* Removes `burst`, whatever its key. Returns whether it was there. */
bool lk_burst_cache_evict(lk_burst_cache *self, const lk_burst *burst);
