/* Reads the dark, flat and mask that a channel's rules name. */
#pragma once

#include "daemon/config/settings.h"

/*
 * Gives a calibration to drop, or NULL if the rules name no file. On failure `culprit`, unless it
 * is NULL, is the name of the setting at fault.
 */
bool lk_calibration_load(const lk_channel_settings *channel, lk_calibration **loaded,
                         const char **culprit, lk_error *error);
