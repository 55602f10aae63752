/* Events as JSON; docs/events.md defines them. Each function returns NULL if out of memory. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/burst.h"
#include "kernels/base/post_params.h"

/* The members that every event has, and `channel` unless that is NULL. */
json_t *lk_event_new(const char *kind, const char *channel);

/* Takes both, and gives the event with the members added, or NULL if either is NULL. */
json_t *lk_event_extend(json_t *event, json_t *members);

/* A `ranked` event. `name` is that of the burst's folders. */
json_t *lk_event_ranked(const lk_burst *burst, const char *channel, const char *name);

/* A `stored` event, but with null for every path. */
json_t *lk_event_stored(const lk_burst *burst, const char *channel, const char *name);

/* The `stored` event of a burst that a dry run throws away, which says so. */
json_t *lk_event_discarded(const lk_burst *burst, const char *channel);

/* The members of a `processed` event that name its stage, and the burst of a `stored` one. */
json_t *lk_event_processed(const json_t *stored, lk_stage stage);

/* The shape and type of a `stored` event's frames, unless they are damaged. */
bool lk_event_format(const json_t *stored, lk_format *format);
bool lk_event_has_good_frames(const json_t *stored);
/* How often its burst has been ranked: once, and again each time that late frames came. */
int lk_event_rankings(const json_t *stored);

/* Fails, in words, if a `processed` event skipped frames for a fault of their files. */
bool lk_event_check_skipped(const json_t *processed, lk_error *error);

/* Brings `counts` up to date with `frames`. */
bool lk_event_recount(json_t *event);

/* Whether an entry of `frames` is one that belongs in the bad folder. */
bool lk_entry_is_bad(const json_t *entry);
/* Whether it was selected, which an unranked one was not. */
bool lk_entry_is_good(const json_t *entry);
/* LK_NO_GROUP if it has none, as in a burst whose frames are all alike. */
int lk_entry_group(const json_t *entry);

int64_t lk_entry_plane(const json_t *entry);

/* False if registration did not place the frame. */
bool lk_entry_shift(const json_t *entry, lk_shift *shift);

/* The answer for frames that are safe in a spool, while `missing` more are waited for. */
json_t *lk_event_spooled(const char *channel, const lk_frame *frames, int count, int missing);

/* Names the frame, unless that is NULL, as far as it is known; see lk_header_parse. */
json_t *lk_event_refused(const char *channel, const lk_frame *frame, const char *reason,
                         bool retry);

void lk_event_log_processed(const json_t *processed);
/* Of a `stored` or `processed` event. */
void lk_event_log_warnings(const json_t *stored);

/* Appends "70 good, 29 bad, 1 missing; quality 0.41", for a `ranked` or `stored` event. */
void lk_event_append_counts(const json_t *event, char *text, size_t size);
