/* The header of a stored frame; docs/files.md lists the keywords. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/burst.h"

/*
 * New cards for an entry of the event's `frames`: the sender's, cleaned, and SOLARNET's, but not
 * yet those of lk_cards_add_selection. NULL if out of memory.
 */
json_t *lk_frame_header_new(const lk_burst *burst, const json_t *entry, bool compressed,
                            json_t *warnings);

/* Adds BURST and SELMETR, and what an entry of an event's `frames` says, unless that is NULL. */
void lk_cards_add_selection(json_t *cards, const char *burst, const char *metric,
                            const json_t *entry);
