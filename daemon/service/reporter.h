/*
 * Tells the outside what happens: publishes events in one numbered order, and keeps the alarms
 * that last. Any thread; its lock is held over nothing that waits.
 */
#pragma once

#include "daemon/io/socket.h"

typedef struct lk_reporter lk_reporter;

/* What an alarm is about. A channel, or the daemon as a whole, has at most one of each. */
typedef enum lk_alarm { LK_ALARM_STORE, LK_ALARMS } lk_alarm;

/* Takes the socket over. If that is closed, events are numbered and go nowhere. */
lk_reporter *lk_reporter_new(lk_socket socket);
void lk_reporter_free(lk_reporter *self);

/* Gives the event its `seq` and publishes it. Accepts NULL. */
void lk_reporter_publish(lk_reporter *self, json_t *event);

/* Starts an alarm or changes its reason. `channel` is NULL for the daemon's own. */
void lk_reporter_raise(lk_reporter *self, const char *channel, lk_alarm alarm, const char *reason);
void lk_reporter_clear(lk_reporter *self, const char *channel, lk_alarm alarm);

/* Publishes, once, an alarm about something that is already over. */
void lk_reporter_alert(lk_reporter *self, const char *channel, const char *code,
                       const char *reason);

/* Publishes every lasting alarm again. */
void lk_reporter_repeat(lk_reporter *self);

/* The lasting alarms, as a new array of events. */
json_t *lk_reporter_alarms(lk_reporter *self);

/* Logs and publishes the `recovered` events in an array, and empties it. */
void lk_reporter_recovered(lk_reporter *self, json_t *reports);
