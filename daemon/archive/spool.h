/*
 * Saves the frames of a burst that stays open through its camera's pauses, at a cost that does not
 * grow with the burst. A spool is a file to which each frame is appended as a line of JSON and its
 * pixels. It goes once the burst is stored, so any that is there at a start was left by a crash.
 * Spools are numbered from 1, in the order in which they were begun.
 */
#pragma once

#include "daemon/archive/store.h"

/* Durably. After a failure nothing more may be appended. */
bool lk_spool_append(lk_store *store, uint64_t number, const lk_frame *frames, int count,
                     lk_error *error);
void lk_spool_remove(lk_store *store, uint64_t number);

/* Moves `number` on to that of the next spool, or to 0 if there is none. Start from 0. */
bool lk_spool_find_next(lk_store *store, uint64_t *number, lk_error *error);

typedef bool lk_frame_taker(void *context, const lk_frame *frame, lk_error *error);

/* Gives each frame that was appended whole, until `take` fails. */
bool lk_spool_read(lk_store *store, uint64_t number, lk_frame_taker *take, void *context,
                   lk_error *error);
