/*
 * Presents a stored burst as an `lk_burst` again, whether or not it is still in memory.
 *
 * The burst has a buffer for only one frame, and `lk_burst_load_stored` puts a frame there. The
 * pixels are copied from the burst cache if it has them. Otherwise they are read from the frame's
 * file and checked against the manifest's digest. The choice is made for each frame, since the
 * pipeline may evict a cached burst at any time.
 *
 * The cards come from the file's header. Writing a header wraps, trims and reorders cards, so using
 * the sender's cards from the cache would give a different product. Only a frame that has no file,
 * such as a discarded one, takes its cards from the cache.
 *
 * One thread at a time may use a loader. That thread takes cfitsio's lock and holds cached bursts,
 * which the receiving thread may wait for, so it must not have a low priority.
 */
#pragma once

#include "daemon/archive/layout.h"
#include "daemon/archive/manifest.h"
#include "daemon/pipeline/burst_cache.h"
#include "daemon/util/worker.h"

/* The caller sets the first four members, which are borrowed, and must not move an open loader. */
typedef struct lk_burst_loader {
    const lk_layout *layout; /* with its folders open; NULL if no frame has a file */
    const lk_manifest *manifest;
    lk_burst_cache *cache; /* or NULL */
    lk_worker *worker;     /* reads pixels from files; with NULL, the calling thread does */

    lk_burst *burst; /* the result; its slots have verdicts, and `manifest` has the rest */
    int loaded;      /* the index of the frame whose cards are in its slot, or -1 */
    bool has_pixels; /* That frame's pixels are in the buffer. */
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
 * pixels, its cards, its row order, and any file's path as `source`. Loading the same frame again
 * costs nothing. A corrupt frame's verdict becomes LK_MISSING.
 */
lk_load_result lk_burst_load_stored(const lk_burst *burst, int index, lk_error *error);

/* Does the same, but may leave out the pixels. It is for a caller that has them elsewhere. */
lk_load_result lk_burst_load_stored_cards(const lk_burst *burst, int index, lk_error *error);

/* Whether `burst`, which may be NULL, has the pixels of the manifest's frame `index`. */
bool lk_burst_has_stored_frame(const lk_burst *burst, const lk_manifest *manifest, int index);

/*
 * Returns the cards that `lk_frame_header_new` builds for frame `index` of `cached`, without
 * reading its file; or NULL. `lk_burst_has_stored_frame` must be true of that frame.
 */
json_t *lk_cached_frame_cards(const lk_burst *cached, const lk_manifest *manifest, int index);
