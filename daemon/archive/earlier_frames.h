/*
 * Reads back the frames of a burst that were stored before the camera paused, so that they can be
 * ranked together with the frames that came after the pause. The storing thread calls this.
 */
#pragma once

#include "daemon/archive/store.h"

/*
 * If the index finds that `rest` continues a stored burst (LK_MATCH_CONTINUATION), this fills
 * `self` and reads the stored pixels into the empty slots of `rest`, changing nothing else there.
 * Otherwise it leaves `self->burst_length` 0. A damaged file also leaves that 0 and is logged, so
 * `rest` is then stored as a burst of its own. The caller must call `lk_earlier_frames_free`
 * afterwards, even after a failure.
 */
bool lk_earlier_frames_read(lk_earlier_frames *self, lk_store *store, const lk_burst *rest,
                            lk_error *error);
void lk_earlier_frames_free(lk_earlier_frames *self);
