/*
 * The state of the daemon's main thread, which only that thread may use. It is private to three
 * files: daemon.c starts, polls and stops; control.c changes settings; status.c reports.
 */
#pragma once

#include "daemon/service/connections.h"
#include "daemon/service/housekeeping.h"
#include "daemon/service/post_scheduler.h"
#include "daemon/service/receiver.h"
#include "daemon/util/log.h"

typedef struct lk_service {
    const char *settings_path;
    lk_settings *settings; /* the current ones, with a reference to each channel's calibration */
    lk_store *stores;      /* one for each channel */
    lk_channel_context contexts[LK_MAX_CHANNELS];
    lk_receiver *receivers[LK_MAX_CHANNELS];
    lk_post_scheduler *post_schedulers[LK_MAX_CHANNELS];
    int channel_count; /* It is lower than the settings' if starting has failed. */
    atomic_int pending_writes;
    lk_leader_mailbox leader_mailbox;
    lk_publisher *publisher;
    lk_housekeeping *housekeeping;
    void *zmq;
    lk_zap_auth zap_auth;
    lk_socket control; /* closed if the settings name no endpoint */
    lk_connections control_connections;
    int64_t control_drops_seen; /* `control_connections.dropped` when it was last checked */
    lk_log_limit control_log_limit;
    /* These, and the contexts' eventfds, stay open until the process ends. */
    int signal_fd, ended_fd;
    int64_t started_ns;
    bool stopping;
} lk_service;

/* status.c */

/* Returns a new `status` event. */
json_t *lk_service_status(lk_service *self);

/* Publishes a `status` event and repeats the active alarms. */
void lk_service_publish_status(lk_service *self);

/* Notifies systemd's watchdog if all channels are alive, and raises `stalled` for the others. */
void lk_service_check_heartbeats(lk_service *self);

/* control.c */

/* Loads each channel's calibration files into its `params`. On failure none stays loaded. */
bool lk_service_load_calibrations(lk_settings *settings, lk_error *error);
void lk_service_drop_calibrations(lk_settings *settings);

/* Reads the settings file again. `outcome` describes the result, on success too. */
bool lk_service_reload(lk_service *self, lk_error *outcome);

/* Continues any `keep_all` request that had not run out when the previous process ended. */
void lk_service_resume_keep_all(lk_service *self);

/* Answers one request on the control socket, if one is waiting. */
void lk_service_answer_request(lk_service *self);
