/*
 * The settings and calibration with which a stored burst is processed again. Each of these
 * overrides those before it: the defaults, the burst's manifest, the top level of --config, that
 * file's channel of the same name, and the other options. Only the main thread uses this.
 */
#pragma once

#include "daemon/archive/stored_bursts.h"
#include "tools/lucky/command.h"

typedef struct lk_stored_settings lk_stored_settings;

/* It borrows `args`, which `lk_args_settings` must have accepted. Returns NULL if out of memory. */
lk_stored_settings *lk_stored_settings_new(const lk_args *args);
/* Accepts NULL. */
void lk_stored_settings_free(lk_stored_settings *self);

/*
 * Returns the burst's settings in `defaults` and `output`, without a calibration; or NULL. They are
 * valid until the next call. Set `is_other_camera` for a leader's burst that is ranked only for its
 * follower: options that describe a sensor, such as --set dark, then do not apply.
 */
const lk_settings *lk_stored_settings_find(lk_stored_settings *self, const lk_manifest *manifest,
                                           bool is_other_camera, lk_error *error);

/*
 * Gives a new reference to the calibration of the group that has frame `index`, or NULL if it has
 * none. Unless the settings name other files, it is the one that the group was ranked with. Call it
 * after `lk_stored_settings_find` for the same manifest.
 */
bool lk_stored_settings_calibration(lk_stored_settings *self, const lk_stored_burst *burst,
                                    const lk_manifest *manifest, int index, lk_calibration **maps,
                                    lk_error *error);
