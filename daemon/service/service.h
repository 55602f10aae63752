/* What the daemon's main thread holds, for the three files that make it up. */
#pragma once

#include "daemon/service/connections.h"
#include "daemon/service/housekeeping.h"
#include "daemon/service/post_scheduler.h"
#include "daemon/util/log.h"

typedef struct lk_service {
    const char *settings_path;
    lk_settings *settings; /* as they hold now, with the channels' calibrations */
    lk_channel_context shared;
    lk_channel *channels[LK_MAX_CHANNELS];
    lk_post_scheduler *post_schedulers[LK_MAX_CHANNELS];
    int channel_count;
    lk_traffic traffic;
    lk_housekeeping *housekeeping;
    lk_zap_auth zap_auth;
    lk_socket control;
    lk_connections control_connections;
    int64_t control_drops_seen;
    lk_log_limit control_log_limit;
    int signal_fd;
    int64_t started_ns;
    bool stopping;
} lk_service;

/* status.c */

json_t *lk_service_status(lk_service *self);

/* Publishes the status and the lasting alarms. */
void lk_service_report(lk_service *self);

/* Feeds systemd's watchdog if every channel is alive, and raises an alarm for one that is not. */
void lk_service_check_pulse(lk_service *self);

/* control.c */

/* Gives the channels' rules their calibrations, all or none. */
bool lk_service_calibrate(lk_settings *settings, lk_error *error);
void lk_service_uncalibrate(lk_settings *settings);

/* Reads the settings file again. `outcome` says in words what came of it, either way. */
bool lk_service_reload(lk_service *self, lk_error *outcome);

/* Carries on with what an earlier process was told to keep. */
void lk_service_resume_keep_all(lk_service *self);

/* Answers one request on the control socket, if there is one. */
void lk_service_answer(lk_service *self);
