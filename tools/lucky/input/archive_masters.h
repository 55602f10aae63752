/*
 * What `dark = "latest"` and `flat = "latest"` mean when a stored burst is calibrated anew. The
 * dark and flat bursts before it, of its day and of its channel's previous one, go through the
 * daemon's code in their order. If they lack a master, the rest of the day's count too. Nothing is
 * written. Only the main thread uses this.
 */
#pragma once

#include "daemon/archive/burst_list.h"
#include "daemon/config/settings.h"

/* A list with an element for each channel. NULL is an empty one. */
typedef struct lk_archive_masters lk_archive_masters;

void lk_archive_masters_free(lk_archive_masters *self);

/*
 * Returns a new reference to the calibration of the group that has frame `index`. The calibration
 * in `settings` is that of the settings which name files. If a master is lacking it returns NULL.
 */
lk_calibration *lk_archive_masters_choose(lk_archive_masters **list, const lk_stored_burst *burst,
                                          int index, const lk_channel_settings *settings,
                                          lk_error *error);
