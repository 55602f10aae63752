/*
 * Reads the wavelength and the pixel scale from a frame's cards, and writes the seeing to those of
 * a product. Cards are JSON objects, as in fits/cards.h. Any thread may call these functions.
 */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/burst.h"

/*
 * Returns `given`, which has passed lk_telescope_check, with what it lacks taken from `cards`. They
 * may be a sender's, clean or NULL. A card is ignored if its unit is uncertain, or if the result
 * would be impossible.
 */
lk_telescope lk_telescope_of_cards(lk_telescope given, const json_t *cards);

/*
 * Works like lk_telescope_of_cards on the burst's own settings and the first cards of a `group`.
 * The group of a burst that has only one is 0.
 */
lk_telescope lk_telescope_of_group(const lk_burst *burst, int group);

/*
 * Adds what is known of `seeing` to clean `cards`, in place of any that luckyd measured before. An
 * ATMOS_R0 that the observatory gave stays.
 */
void lk_cards_add_seeing(json_t *cards, lk_seeing seeing);
