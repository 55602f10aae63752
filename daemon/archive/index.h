/*
 * The burst index finds what was stored under a burst's identity, in a time that does not grow with
 * the archive. It is how a burst that is sent again, or continued after a pause, is recognised.
 *
 * The index is the folder .luckyd/CHANNEL/ledger in the root, with one file per key, named by the
 * key's hash. A file holds a burst's address, and when its last frame arrived and was exposed. Each
 * burst has two keys. The first is its `run` and id, and leads to the latest burst that used them.
 * The second adds the frames' digests, so that a burst is still found after its id was reused.
 * Entries are written before the manifest and are trusted only as far as the manifest confirms
 * them, so a crash between the two needs no repair.
 *
 * Any thread may call these functions. All of them do file I/O.
 */
#pragma once

#include "daemon/archive/layout.h"
#include "daemon/archive/manifest.h"

/* How a burst relates to what is stored. */
typedef enum lk_burst_match {
    LK_MATCH_NONE,     /* It matches no stored burst. */
    LK_MATCH_REPEAT,   /* Every frame of it is stored already. */
    LK_MATCH_SUPERSET, /* It has all the stored frames of a burst, and some that were missing. */
    LK_MATCH_CONTINUATION, /* It has missing frames of a stored burst, but lacks others. */
} lk_burst_match;

/* Where a burst is stored, or is to be stored. */
typedef struct lk_placement {
    lk_burst_match match;
    lk_burst_address address;
    int revision; /* of the next manifest to write */
    /*
     * The latest manifest at `address`, with the frames' current paths, or NULL if there is none.
     * The caller drops it with `lk_manifest_unref`, even after a failure.
     */
    lk_manifest *earlier;
} lk_placement;

/* Decides how a closed burst relates to the stored ones, and where it goes. It writes nothing. */
bool lk_index_place(const lk_layout *layout, const lk_burst *burst, lk_placement *placement,
                    lk_error *error);

/* Changes `placement` to LK_MATCH_NONE, with the next free name for the burst's id. */
void lk_index_place_as_new(const lk_layout *layout, const lk_burst *burst, lk_placement *placement);

/* Changes `placement` to LK_MATCH_NONE at `wanted`, or if that is taken, at the next free name. */
void lk_index_place_at(const lk_layout *layout, const lk_burst *burst,
                       const lk_burst_address *wanted, lk_placement *placement);

/*
 * Sets `earlier` and `revision` for `found->address`. A damaged manifest is skipped in favour of
 * the revision before it. Fails only if a file is there and cannot be read.
 */
bool lk_index_latest(const lk_layout *layout, lk_placement *found, lk_error *error);

/* Returns a new reference to the latest manifest with that id and no run, or NULL. */
lk_manifest *lk_index_latest_of_id(const lk_layout *layout, const char *id);

/*
 * `frame` has a running number. Looks for a recent stored burst of `count` frames that lacks
 * `frame` and every later frame. Returns the index of `frame` in that burst. Returns 0 if there is
 * no such burst or the index cannot be read.
 */
int lk_index_find_paused(const lk_layout *layout, const lk_frame *frame, int count, int timeout_ms);

/* Durably writes both index entries of a burst that is about to be committed with `manifest`. */
bool lk_index_add(const lk_layout *layout, const lk_burst *burst, const lk_manifest *manifest,
                  const lk_burst_address *address, lk_error *error);
