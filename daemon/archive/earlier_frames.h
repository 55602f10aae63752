/* Reads back the frames of a burst that were stored before a pause, to rank them with the rest. */
#pragma once

#include "daemon/archive/store.h"

/*
 * Leaves `burst_length` 0 unless `rest` is that of a stored burst. The pixels go into its empty
 * places, and nothing else of it changes. If a file is damaged it does the same, and says so in the
 * log: the rest is then stored as a burst of its own. `reports` is as for lk_store_write. Whatever
 * the result, lk_earlier_frames_free must follow.
 */
bool lk_earlier_frames_read(lk_earlier_frames *self, lk_store *store, const lk_burst *rest,
                            json_t *reports, lk_error *error);
void lk_earlier_frames_free(lk_earlier_frames *self);
