/* What must hold between settings that are each allowed by themselves. */
#pragma once

#include "daemon/config/settings.h"

/* On failure `culprit` is the name of the setting whose line is best to show. */

/* One of the settings' channels: by itself, and against the top and the channels before it. */
bool lk_check_channel(const lk_settings *settings, const lk_channel_settings *channel,
                      const char **culprit, lk_error *error);

/* A channel's `follow`, once all the channels are read. */
bool lk_check_leader(const lk_settings *settings, const lk_channel_settings *channel,
                     lk_error *error);

/* The top of the file. */
bool lk_check_top(const lk_settings *settings, lk_settings_use use, const char **culprit,
                  lk_error *error);
