/* Reads a frame's header member by member, so that a card that is not JSON costs only itself. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/*
 * The header as an object, or NULL if its own members cannot be told apart. Spare commas are
 * ignored. A broken string in `cards` or `ndattr` is taken as it stands, with no escapes. Any other
 * broken value, such as NaN, becomes an empty object, which no field or card takes.
 * `*broken_cards` is set if a string was so taken, or text with no name was passed over.
 */
json_t *lk_lenient_json_parse(const char *text, size_t size, bool *broken_cards);
