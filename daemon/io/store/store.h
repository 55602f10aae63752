/*
 * Stores bursts, so that one with a manifest is whole and durable and none is stored twice:
 *
 *     journal entry -> frames -> ledger -> manifest -> journal entry removed
 */
#pragma once

#include "daemon/io/store/ledger.h"

/* Makes the output's folders, and recovers after a crash; see lk_journal_recover for `reports`. */
bool lk_store_prepare(const lk_layout *layout, json_t *reports, lk_error *error);

/*
 * Stores a closed burst and returns its `stored` event, which has "repeat": true if nothing had to
 * be written. After a failure nothing of the burst is committed, and the call can be made again.
 */
json_t *lk_store_write(const lk_layout *layout, const lk_burst *burst, json_t *reports,
                       lk_error *error);
