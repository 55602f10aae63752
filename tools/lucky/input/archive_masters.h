/*
 * Implements `dark = "latest"` and `flat = "latest"` for a stored burst that is calibrated anew. It
 * builds masters as the daemon would, from the channel's earlier dark and flat bursts of that day
 * and of its previous day. If a master is still missing, it also uses the rest of that day's
 * bursts. Nothing is written. Only the main thread uses this.
 */
#pragma once

#include "daemon/archive/stored_bursts.h"
#include "daemon/config/settings.h"

/* A list with an element for each channel. NULL is an empty one. */
typedef struct lk_archive_masters lk_archive_masters;

void lk_archive_masters_free(lk_archive_masters *self);

/*
 * Returns a new reference to the calibration of the group that has frame `index`. `settings` has
 * the calibration from any files that `dark`, `flat` and `mask` name. If a master is lacking it
 * returns NULL.
 */
lk_calibration *lk_archive_masters_choose(lk_archive_masters **list, const lk_stored_burst *burst,
                                          int index, const lk_channel_settings *settings,
                                          lk_error *error);
