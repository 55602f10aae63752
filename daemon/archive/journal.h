/*
 * The journal lists the files that a burst is about to create, so that after a crash they can be
 * found without searching the archive. An entry is a file that is named by the burst's id and
 * locked by its writer. So two threads or processes never work on one id at once, and an entry that
 * nobody has locked was left by a crash.
 *
 * A burst that is ranked again replaces its files. The new frames are written as part files (see
 * LK_PART), then the manifest is written as one, and then all are renamed. A crash before the
 * manifest's part file exists leaves the old ranking, and after that recovery completes the new
 * one. The folders mix the two rankings only for as long as the renaming takes.
 */
#pragma once

#include "daemon/archive/layout.h"
#include "daemon/archive/manifest.h"

/* Receives the archive's reports of recoveries and deletions. Any thread may use it. */
typedef struct lk_event_sink {
    /* Borrows each `recovered` or `deleted` event. Without this function they are only logged. */
    void (*publish)(void *context, json_t *event);
    void *context;
    _Atomic int64_t recovered_files, deleted_frames; /* totals since the start */
} lk_event_sink;

/* An entry that is open and locked. It belongs to one thread. */
typedef struct lk_journal_entry {
    const lk_layout *layout; /* borrowed from `lk_store_open` */
    int fd;
    lk_path path;
} lk_journal_entry;

/*
 * Locks the entry for `id`, waiting for whoever holds it, and recovers what a crash left in it. A
 * recovery that moves files is reported to `sink`. After a success `lk_journal_close` must follow.
 */
bool lk_journal_open(lk_journal_entry *self, const lk_layout *layout, const char *id,
                     lk_event_sink *sink, lk_error *error);

/*
 * Durably lists the files of `manifest`, and `manifest_path`, whose existence will mean that they
 * are committed. `earlier` is the manifest whose files they replace, or NULL.
 */
bool lk_journal_write(lk_journal_entry *self, const lk_burst_address *address,
                      const lk_manifest *manifest, const char *manifest_path,
                      const lk_manifest *earlier, lk_error *error);

/*
 * Renames the listed part files and the manifest's, then removes the replaced files and the
 * post-stages' products. Every part file must have been written.
 */
bool lk_journal_replace(const lk_journal_entry *self, lk_error *error);

/*
 * Unlocks the entry. `consistent` says that no listed file is left without its manifest, so that
 * the entry can be removed. Otherwise the entry stays for recovery.
 */
void lk_journal_close(lk_journal_entry *self, bool consistent);

/* Recovers every entry that is not locked, moving uncommitted frames to the recovered folder. */
bool lk_journal_recover(const lk_layout *layout, lk_event_sink *sink, lk_error *error);
