/*
 * Builds the FITS header of a stored frame; docs/reference/files.md lists the keywords. Cards are
 * JSON objects, as in formats/fits/cards.h. Any thread may call these functions.
 */
#pragma once

#include "daemon/archive/manifest.h"

/*
 * Returns new cards for `frame`: the sender's cards, cleaned, and the SOLARNET keywords, but not
 * those of `lk_cards_add_selection`. Each change to the sender's cards is described in the array
 * `warnings`. Returns NULL if out of memory.
 */
json_t *lk_frame_header_new(const lk_burst *burst, const lk_manifest_frame *frame, bool compressed,
                            json_t *warnings);

/* Adds BURST and SELMETR, and the index, group, score, rank and verdict of any `frame`. */
void lk_cards_add_selection(json_t *cards, const lk_manifest *manifest,
                            const lk_manifest_frame *frame);
