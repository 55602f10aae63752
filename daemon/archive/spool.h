/*
 * A spool saves the frames of a burst that stays open through its camera's pauses, at a cost that
 * does not grow with the burst. It is a file to which each frame is appended as one line of JSON
 * and the pixels. The file is removed once the burst is stored, so any spool that exists at a start
 * was left by a crash. Spools have positive numbers that rise in the order in which they were
 * begun. One thread at a time may use a spool.
 */
#pragma once

#include "daemon/archive/store.h"

/* Durably appends frames, creating the spool if needed. After a failure no more may be appended. */
bool lk_spool_append(lk_store *store, uint64_t number, const lk_frame *frames, int count,
                     lk_error *error);
void lk_spool_remove(lk_store *store, uint64_t number);

/* Advances `number` to that of the next spool, or to 0 if there is none. Start from 0. */
bool lk_spool_find_next(lk_store *store, uint64_t *number, lk_error *error);

/* Receives a frame, which is valid only during the call. */
typedef bool lk_frame_callback(void *context, const lk_frame *frame, lk_error *error);

/* Calls `callback` with each frame that was appended completely. Stops and fails if that fails. */
bool lk_spool_read(lk_store *store, uint64_t number, lk_frame_callback *callback, void *context,
                   lk_error *error);
