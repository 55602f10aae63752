/*
 * A burst that times out is stored with frames missing. If those frames come later, this reads the
 * stored part back, so that both parts can be ranked as one burst (`lk_pipeline_merge`). The thread
 * that stores bursts calls this.
 */
#pragma once

#include "daemon/archive/store.h"

/*
 * `rest` is the burst of late frames. If the index finds that it continues a stored burst
 * (LK_MATCH_CONTINUATION), this fills `self` and reads the stored pixels into the empty slots of
 * `rest`, changing nothing else there. Otherwise it leaves `self->burst_length` 0. A damaged file
 * also leaves that 0 and is logged, so `rest` is then stored as a burst of its own. The caller must
 * call `lk_partial_burst_free` afterwards, even after a failure.
 */
bool lk_partial_burst_read(lk_partial_burst *self, lk_store *store, const lk_burst *rest,
                           lk_error *error);
void lk_partial_burst_free(lk_partial_burst *self);
