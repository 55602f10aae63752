/*
 * Stores bursts in the archive. A burst that has a manifest is complete and durable, and no burst
 * is stored twice. The order of a commit is:
 *
 *     calibration -> journal entry -> frames -> index -> backlog -> manifest -> entry removed
 *
 * Each operation works in folders that it holds open. If they are no longer at their paths once the
 * manifest is written, the write fails, since its event would name files that are not there. A new
 * burst is then removed again. A burst that replaced its earlier files stays, and the next attempt
 * reports it as stored.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/archive/backlog.h"
#include "daemon/archive/compressor.h"
#include "daemon/archive/index.h"
#include "daemon/archive/journal.h"
#include "daemon/archive/volumes.h"

/* The start of the warning in the manifest of a burst that the GPU should have compressed. */
#define LK_COMPRESSION_FAILOVER "the CPU compressed it in place of the GPU"

/*
 * One channel's part of the archive. One thread at a time may call `lk_store_write`, and any thread
 * the other functions. Several processes may share the files.
 */
typedef struct lk_store {
    lk_layout layout;
    lk_packing packing;
    lk_volumes volumes;
    lk_backlog backlog;
    lk_event_sink sink;
    _Atomic int64_t progress; /* It rises while a write makes progress, for the watchdog. */
    /* the space that a waiting burst needs on the bad folder's disk */
    _Atomic int64_t wanted_bytes;
    _Atomic uint64_t root_id;     /* the root's device and inode at the latest `lk_store_open` */
    _Atomic int64_t root_changes; /* how often another folder has taken the root's place */
    /* The burst whose write failed after its commit. Only `lk_store_write` uses this. */
    lk_burst_address unreported;
    lk_compression_gpu gpu; /* Only `lk_store_write` uses this too. */
    /* Before a write, the caller may set the day and name that the burst had in another archive. */
    lk_burst_address wanted;
} lk_store;

/* Sets up a zeroed store and creates the output folders. A full disk does not make it fail. */
bool lk_store_init(lk_store *self, const lk_output *output, const char *channel, lk_error *error);

/*
 * Fills `layout` with a copy of the store's layout in which every volume is open. An operation
 * reaches the archive's files through `layout->opened`. `lk_store_close` must follow a success,
 * and is harmless after a failure or a second time.
 */
bool lk_store_open(lk_store *self, lk_layout *layout, lk_error *error);
void lk_store_close(lk_layout *layout);

/* Recovers every burst that a crash interrupted; see `lk_journal_recover`. */
bool lk_store_recover(lk_store *self, lk_error *error);

/*
 * Stores a closed burst and returns a new reference to its manifest, which has `repeat` set if the
 * burst was stored already. An LK_MATCH_SUPERSET burst replaces the stored files. An
 * LK_MATCH_CONTINUATION burst is stored as a burst of its own, so the caller first merges it with
 * the stored frames; see partial_burst.h. Files that a crash left under the same id are recovered
 * first. On failure it returns NULL, and can be called again.
 */
lk_manifest *lk_store_write(lk_store *store, const lk_burst *burst, lk_error *error);

/*
 * Tells whether a failed write is worth trying again: whether the volumes are there and have space
 * for `burst`. It also sets `wanted_bytes`, so that bad frames are deleted to make that space.
 */
bool lk_store_has_space(lk_store *self, const lk_burst *burst, lk_error *error);
