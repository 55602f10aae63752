/*
 * Reads from a frame's cards what the pipeline needs to know: the Bayer pattern and row order
 * (`lk_pixel_layout`), and the instrument's setup (`lk_setup`). `cards` may be in either form of
 * fits/cards.h, any other JSON, or NULL. Any thread may call these functions.
 */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

/* Reads BAYERPAT or COLORTYP, and ROWORDER. */
lk_pixel_layout lk_pixel_layout_of_cards(const json_t *cards);

enum { LK_PATTERN_SIZE = sizeof "RGGB" };

/* Writes the colours that BAYERPAT or COLORTYP gives 2 x 2 pixels, or "". `cards` must be clean. */
void lk_bayer_pattern_of_cards(const json_t *cards, char pattern[LK_PATTERN_SIZE]);

/*
 * Returns a reader of the setup in a sender's `cards`, which it borrows. A sender need not repeat a
 * card that has not changed, so an absent card is `LK_CARD_UNSTATED`.
 */
lk_setup_reader lk_setup_reader_of_cards(const json_t *cards);

/*
 * Reads the setup in a file's header. A header is complete, so an absent card counts as a value of
 * its own, the empty string.
 */
lk_setup lk_setup_of_header(const json_t *cards, const lk_card_names *names);
