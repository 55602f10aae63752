/*
 * Says which files a burst is about to make, so that after a crash they can be found without a
 * walk through the archive. An entry is a file named by the burst's id and locked by its writer:
 * two processes never work on one id at once, and an entry that nobody holds was left by a crash.
 *
 * A burst that is ranked again replaces its files, and is never half one ranking and half the other
 * for longer than it takes to rename them. The new files are written as parts, and then so is the
 * manifest. A crash before that leaves the old ranking, and after it recovery completes the new.
 */
#pragma once

#include "daemon/archive/layout.h"

typedef struct lk_journal_entry {
    const lk_layout *layout; /* open, and borrowed */
    int fd;
    lk_path path;
} lk_journal_entry;

/*
 * Takes the entry for an id, waiting for any other process that holds it, and recovers what a
 * crash left in it. Each recovery adds a `recovered` event to the array `reports`.
 */
bool lk_journal_open(lk_journal_entry *self, const lk_layout *layout, const char *id,
                     json_t *reports, lk_error *error);

/*
 * Durably lists the frames' paths, and the manifest whose presence will make them committed.
 * `earlier` is the manifest whose files they replace, or NULL.
 */
bool lk_journal_write(lk_journal_entry *self, const lk_address *address, json_t *paths,
                      const char *manifest, const json_t *earlier, lk_error *error);

/* Once all the parts are there: names them, and removes the earlier files and their products. */
bool lk_journal_replace(const lk_journal_entry *self, lk_error *error);

/* Removes the entry if it is `settled`: if no listed file can be left without its manifest. */
void lk_journal_close(lk_journal_entry *self, bool settled);

/* Recovers every entry that nobody holds, moving uncommitted frames to the recovered folder. */
bool lk_journal_recover(const lk_layout *layout, json_t *reports, lk_error *error);
