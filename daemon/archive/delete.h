/*
 * Deletes the bad frames of a stored burst, and records it. A full disk has room for the record
 * only afterwards, so the folder's name carries the intent across a crash:
 *
 *     NAME renamed to NAME~cause -> files removed -> manifest revised -> folder removed
 */
#pragma once

#include "daemon/archive/store.h"

/*
 * Removes only files that the manifest lists as bad or invalid, and none of a burst that was kept
 * whole. Finishes what an earlier call for that cause began. Adds a `deleted` event to the array
 * `reports` if there was anything to delete.
 */
bool lk_store_delete_bad(lk_store *store, const lk_address *address, lk_cause cause,
                         json_t *reports, lk_error *error);
