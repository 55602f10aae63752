/*
 * The members that every event has, and the events that answer a sender about single frames.
 * docs/reference/events.md and docs/reference/protocol.md define them. Events about a whole burst
 * are made in archive/manifest.h. Each function returns a new event, or NULL if out of memory, and
 * any thread may call it.
 */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

/* Starts an event with `schema`, `event` and, unless it is NULL, `channel`. */
json_t *lk_event_new(const char *kind, const char *channel);

/* Adds `members` to `event` and returns it. It takes ownership of both, and either may be NULL. */
json_t *lk_event_extend(json_t *event, json_t *members);

/* Says that `count` frames of one burst are safe in a spool, and `missing` have yet to come. */
json_t *lk_event_spooled(const char *channel, const lk_frame *frames, int count, int missing);

/*
 * Says that a message was refused, and with `retry` that it may be sent again. Unless `frame` is
 * NULL, the event names the frame as far as `lk_wire_header_parse` could read it.
 */
json_t *lk_event_refused(const char *channel, const lk_frame *frame, const char *reason,
                         bool retry);
