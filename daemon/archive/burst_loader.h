/*
 * Presents a stored burst as an `lk_burst` again, whether or not it is still in memory.
 *
 * The burst has a buffer for only one frame, and `lk_burst_load_stored` puts a frame there. The
 * pixels are copied from the burst cache if it has them. Otherwise they are read from the frame's
 * file and checked against the manifest's digest. The choice is made for each frame, since the
 * pipeline may evict a cached burst at any time.
 *
 * The cards always come from the file's header. Writing a header wraps, trims and reorders cards,
 * so using the sender's cards from the cache would give a different product.
 *
 * One thread at a time may use a loader. That thread takes cfitsio's lock and holds cached bursts,
 * which selection may wait for, so it must not have a low priority.
 */
#pragma once

#include "daemon/archive/layout.h"
#include "daemon/archive/manifest.h"
#include "daemon/pipeline/burst_cache.h"
#include "daemon/util/worker.h"

/* The caller sets the first four members, which are borrowed, and must not move an open loader. */
typedef struct lk_burst_loader {
    const lk_layout *layout; /* with its folders open */
    const lk_manifest *manifest;
    lk_burst_cache *cache; /* or NULL */
    lk_worker *worker;     /* reads pixels from files; with NULL, the calling thread does */

    lk_burst *burst; /* the result; its slots have verdicts, and `manifest` has the rest */
    int loaded;      /* the index of the frame in the buffer, or -1 */
} lk_burst_loader;

/*
 * Makes `burst`, with a copy of `params`. Reads no file, and fails only for lack of memory.
 * `lk_burst_loader_close` must follow either way.
 */
bool lk_burst_loader_open(lk_burst_loader *self, const lk_channel_params *params, lk_error *error);
void lk_burst_loader_close(lk_burst_loader *self);

typedef enum lk_load_result {
    LK_LOADED,
    LK_LOAD_CORRUPT, /* The frame's file is gone or damaged, so trying again will not help. */
    LK_LOAD_FAILED,  /* The frame cannot be read at present, perhaps because a disk is unmounted. */
} lk_load_result;

/*
 * Loads a frame of a loader's burst. Until another frame is loaded, `lk_burst_get` then gives its
 * pixels, its cards, its row order, and its file's path as `source`. Loading the same frame again
 * costs nothing. A corrupt frame's verdict becomes LK_MISSING.
 */
lk_load_result lk_burst_load_stored(const lk_burst *burst, int index, lk_error *error);
