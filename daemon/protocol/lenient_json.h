/*
 * Parses a wire header that is not valid JSON member by member, so that a broken card loses only
 * itself and not the frame. Real senders write NaN, Latin-1 and unescaped Windows paths. Any thread
 * may call it.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/*
 * Returns the header as a new object, or NULL if its top-level members cannot be separated. Extra
 * commas are ignored. A broken string in `cards` or `ndattr` is taken literally, with no escapes.
 * Any other broken value, such as NaN, becomes an empty object, which no field or card accepts.
 * `*broken_cards` says whether a string was taken literally or text without a name was skipped.
 */
json_t *lk_lenient_json_parse(const char *text, size_t size, bool *broken_cards);
