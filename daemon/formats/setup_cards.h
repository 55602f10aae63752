/* What a frame's cards (see fits/cards.h) say of its setup. */
#pragma once

#include <jansson.h>

#include "daemon/formats/raster_cards.h"

/* For a sender's cards, which need not repeat what has not changed. Borrows any JSON, or NULL. */
lk_setup_reader lk_setup_reader_of_cards(const json_t *cards);

/* Of a file's header. That is complete, so to lack a card is a value like any other. */
lk_setup lk_setup_of_header(const json_t *cards, const lk_card_names *names);
