/*
 * Deletes the bad frames of a stored burst, and records that in a new revision of its manifest. A
 * full disk has space for the revision only after the deletion, so the folder is renamed first.
 * After a crash, its name shows that a deletion had begun:
 *
 *     NAME renamed to NAME~CAUSE -> files removed -> manifest revised -> folder removed
 *
 * Any thread may call this.
 */
#pragma once

#include "daemon/archive/store.h"

/*
 * Removes only files that the manifest lists as bad or invalid, and none of a burst that has
 * `keep_all`. It also finishes a deletion for the same `cause` that was interrupted. If there was
 * anything to delete, it logs that and reports it to the store's `sink`.
 */
bool lk_store_delete_bad(lk_store *store, const lk_burst_address *address, lk_deletion_cause cause,
                         lk_error *error);
