/*
 * Tells the outside what happens: publishes events in one numbered order, and keeps the alarms
 * that last. Any thread; its lock is held over nothing that waits.
 */
#pragma once

#include "daemon/archive/report.h"
#include "daemon/protocol/socket.h"

typedef struct lk_publisher lk_publisher;

/* What an alarm is about. A channel, or the daemon as a whole, has at most one of each. */
typedef enum lk_alarm {
    LK_ALARM_STORE,
    LK_ALARM_DISK,
    LK_ALARM_RECOVERY,
    LK_ALARM_GPU,
    LK_ALARM_SETTINGS,
    LK_ALARM_RESTART,
    LK_ALARM_STALLED,
    LK_ALARM_POST,
    LK_ALARM_POST_GPU,
    LK_ALARM_DRY_RUN,
    LK_ALARM_FOLLOW,
    LK_ALARMS
} lk_alarm;

/* Takes the XPUB socket over. If that is closed, events are numbered and go nowhere. */
lk_publisher *lk_publisher_new(lk_socket socket);
void lk_publisher_free(lk_publisher *self);

/* Gives the event its `seq` and publishes it. Accepts NULL. */
void lk_publisher_publish(lk_publisher *self, json_t *event);

/* Whether anybody has asked for a channel's previews. Subscribing to everything does not count. */
bool lk_publisher_wants_preview(lk_publisher *self, const char *channel);

/* Starts an alarm, changes its reason, or with NULL ends it. The daemon's own have no channel. */
void lk_publisher_set(lk_publisher *self, const char *channel, lk_alarm alarm, const char *reason);

/* Publishes, once, an alarm about something that is already over. */
void lk_publisher_alert(lk_publisher *self, const char *channel, const char *code,
                        const char *reason);

/* Publishes every lasting alarm again. */
void lk_publisher_repeat(lk_publisher *self);

/* The lasting alarms, as a new array of events. */
json_t *lk_publisher_alarms(lk_publisher *self);

/* Logs and publishes a store's reports, and clears the list. */
void lk_publisher_tell(lk_publisher *self, lk_reports *reports);
