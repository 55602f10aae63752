/*
 * Which of a sender's keywords a stored frame can carry. Cards are a JSON object in which a value
 * is a string, number or boolean, or [value, "comment"]; COMMENT and HISTORY take a list of lines.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "kernels/base/common.h"

/* The pattern is in fnmatch's extended syntax. */
bool lk_card_matches(const char *pattern, const char *name);

/* Whether an upper-case keyword describes the file's layout, or is one that the writer sets. */
bool lk_card_is_reserved(const char *name);

bool lk_card_is_commentary(const char *name);

/* Whether a header can hold a keyword of that name. */
bool lk_card_name_is_usable(const char *name);

/* Names that no card can have, under which a header's faults reach the writer's warnings. */
#define LK_UNUSABLE_TIME "(time)"
#define LK_UNUSABLE_CARDS "(cards)"
#define LK_BROKEN_CARDS "(json)"

/*
 * The cards that are sure to pass fitsverify, in printable ASCII, each as [value, "comment"] or a
 * list of lines. What it changes or leaves out it explains in `warnings`. Takes any JSON, or NULL.
 */
json_t *lk_cards_clean(const json_t *cards, json_t *warnings);

/* Adds a card of our own to clean ones, unless it has no value. Takes the value over. */
void lk_cards_add(json_t *cards, const char *name, json_t *value, const char *comment);
/* The same, unless they have a card of that name. */
void lk_cards_offer(json_t *cards, const char *name, json_t *value, const char *comment);
/* Adds to COMMENT or HISTORY. Takes the line over. */
void lk_cards_add_line(json_t *cards, const char *name, json_t *line);

/* For a value that is wrong for its keyword, but may still tell a reader something. */
void lk_cards_add_as_comment(json_t *cards, const char *name, const json_t *value,
                             json_t *warnings);

/* The value of a card that is [value, "comment"], or NULL; and that as text, or "". */
const json_t *lk_cards_value(const json_t *cards, const char *name);
const char *lk_cards_text(const json_t *cards, const char *name);

/* Adds a line to a JSON array of warnings, unless it is there or the array is long already. */
void lk_warn(json_t *warnings, const char *format, ...) LK_PRINTF(2, 3);
