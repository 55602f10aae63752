/*
 * Stores bursts, so that one with a manifest is whole and durable and none is stored twice:
 *
 *     journal entry -> frames -> ledger -> backlog -> manifest -> journal entry removed
 *
 * Each job works in folders that it holds open. If they are no longer at their paths once the
 * manifest is written, the write fails, since its event would name files that are not there. A new
 * burst is then taken back. One that replaced its earlier files stays, and the next try reports it.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/archive/backlog.h"
#include "daemon/archive/index.h"
#include "daemon/archive/journal.h"
#include "daemon/archive/volumes.h"

/* One channel's. Several threads may use it, and several processes its files. */
typedef struct lk_store {
    lk_layout layout;
    lk_packing packing;
    lk_volumes site;
    lk_backlog backlog;
    _Atomic int64_t steps;        /* a count that rises as long as a write gets anywhere */
    _Atomic int64_t wanted_bytes; /* by a burst that is held, on the disk of the bad folder */
    _Atomic int64_t recovered_files, deleted_frames;
    _Atomic uint64_t root_id;     /* its device and inode at the latest lk_store_open */
    _Atomic int64_t root_changes; /* rises when another folder has taken the root's place */
    lk_address unreported; /* of a write that failed after its commit; the writing thread's */
} lk_store;

/* Makes the output's folders, as far as there is room. */
bool lk_store_init(lk_store *self, const lk_output *output, const char *channel, lk_error *error);

/*
 * Gives a job its own copy of the layout, with the root and the other places open. Every use of the
 * archive's files goes through its `opened`. After a success, lk_store_close must follow.
 */
bool lk_store_open(lk_store *self, lk_layout *layout, lk_error *error);
void lk_store_close(lk_layout *layout);

/* lk_journal_open, which also counts the files that it recovers. */
bool lk_store_lock(lk_store *self, lk_journal_entry *entry, const lk_layout *layout, const char *id,
                   json_t *reports, lk_error *error);

/* Clears up after a crash; see lk_journal_recover. A write does the same for its own id. */
bool lk_store_recover(lk_store *self, json_t *reports, lk_error *error);

/*
 * Stores a closed burst and returns its `stored` event, which has "repeat": true if nothing had to
 * be written. One that has more frames than were stored of it replaces those. If it also lacks
 * some, it is stored apart; see earlier.h. After a failure the call can be made again.
 */
json_t *lk_store_write(lk_store *store, const lk_burst *burst, json_t *reports, lk_error *error);

/* After a failed write: notes what the burst needs, and says if another try could succeed. */
bool lk_store_has_room(lk_store *self, const lk_burst *burst, lk_error *error);
