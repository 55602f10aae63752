/*
 * Finds what was stored under a burst's identity, in a time that does not grow with the archive.
 *
 * The ledger is a file per key, named by its hash, that holds an address, and when the burst's last
 * frame arrived and was taken. One key is a burst's run and id, and leads to the latest that used
 * them; another adds its digests, so that a burst is still recognised after its id was reused.
 * Entries are written before the manifest and only trusted as far as it bears them out, so a crash
 * between the two needs no repair. Any thread.
 */
#pragma once

#include "daemon/archive/layout.h"
#include "daemon/pipeline/burst.h"

typedef enum lk_novelty {
    LK_NEW,    /* a burst of its own */
    LK_REPEAT, /* every frame of it is stored already */
    LK_FULLER, /* it has the frames of a stored burst, and some that were missing */
    LK_REST,   /* it has some that were missing, and lacks some that are stored; see earlier.h */
} lk_novelty;

typedef struct lk_placement {
    lk_novelty novelty;
    lk_address address;
    int revision;    /* of the manifest to write */
    json_t *earlier; /* unless new, the latest manifest, with today's paths; the caller's */
} lk_placement;

/* Decides what a closed burst is and where it goes. Changes nothing. */
bool lk_index_place(const lk_layout *layout, const lk_burst *burst, lk_placement *placement,
                    lk_error *error);

/* Makes it a burst of its own after all. */
void lk_index_place_apart(const lk_layout *layout, const lk_burst *burst, lk_placement *placement);

/* Given only the address, finds `earlier` if there is one, and the revision to write next. */
bool lk_index_latest(const lk_layout *layout, lk_placement *found, lk_error *error);

/* The latest manifest of the latest burst with that id and no run, to be released; or NULL. */
json_t *lk_index_latest_of_id(const lk_layout *layout, const char *id);

/*
 * For a frame with a running number: its index in a recent burst of `count` such frames that was
 * stored without it and all that follow it. 0 if there is none, or the ledger cannot be read.
 */
int lk_index_find_paused(const lk_layout *layout, const lk_frame *frame, int count, int timeout_ms);

/* Enters a burst by its `stored` event. */
bool lk_index_enter(const lk_layout *layout, const lk_burst *burst, const json_t *event,
                    const lk_address *address, lk_error *error);
