/*
 * Publishes the daemon's events in one numbered sequence, and keeps the list of active alarms. Any
 * thread may call it. Its lock is never held over anything that waits.
 */
#pragma once

#include "daemon/protocol/socket.h"

typedef struct lk_publisher lk_publisher;

/*
 * The alarms that stay active until their cause ends; docs/reference/events.md describes them. Each
 * channel, and the daemon as a whole, has at most one of each.
 */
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

/*
 * Takes ownership of an XPUB socket, even on failure. If `socket` is closed, events are numbered
 * but not sent. Returns NULL on failure.
 */
lk_publisher *lk_publisher_new(lk_socket socket, lk_error *error);

/* Accepts NULL. */
void lk_publisher_free(lk_publisher *self);

/* Sets the `seq` member of `event` and publishes it. Takes over `event`, which may be NULL. */
void lk_publisher_publish(lk_publisher *self, json_t *event);

/*
 * Subscriptions to previews are numbered from 1. Returns the latest that covers the channel's
 * events of `kind`, one of `lk_preview_kinds`, or 0 if they have no subscriber. A subscription to
 * the empty topic does not count.
 */
int64_t lk_publisher_latest_subscription(lk_publisher *self, const char *kind, const char *channel);

/*
 * Starts an alarm or changes its `reason`. A NULL `reason` ends the alarm. `channel` is NULL for an
 * alarm about the whole daemon.
 */
void lk_publisher_set_alarm(lk_publisher *self, const char *channel, lk_alarm alarm,
                            const char *reason);

/* Publishes one `alarm` event about something that is already over. No alarm stays active. */
void lk_publisher_alarm_once(lk_publisher *self, const char *channel, const char *code,
                             const char *reason);

/* Publishes every active alarm again, for subscribers that have joined since it started. */
void lk_publisher_repeat_alarms(lk_publisher *self);

/* Returns the active alarms as a new array of events. */
json_t *lk_publisher_alarms(lk_publisher *self);
