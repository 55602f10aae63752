/*
 * Cards are the keywords of a FITS header, held as a JSON object from name to value.
 *
 * In the cards that a sender gives, a value is a string, a number, a boolean or [value, "comment"],
 * and COMMENT and HISTORY hold a line or a list of lines. `lk_cards_clean` turns those into clean
 * cards, which pass fitsverify: names are in upper case, text is printable ASCII, every value is
 * [value, "comment"], and COMMENT and HISTORY are lists. The other `lk_cards_` functions take that
 * form. One thread at a time may use an object of cards.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "kernels/base/common.h"

enum {
    LK_FITS_IMAGE_AXES = 2, /* columns and rows */
    LK_FITS_MAX_AXES = 9,   /* the most that a keyword such as CRPIXn can number with one digit */
    LK_MAX_CARD_NAME = 40, /* characters; it leaves a HIERARCH card enough columns for any number */
};

/* Matches `name` against `pattern`, which is in the syntax of `fnmatch` with `FNM_EXTMATCH`. */
bool lk_card_matches(const char *pattern, const char *name);

/* Returns whether the upper-case keyword describes the file's layout or is set by luckyd. */
bool lk_card_is_reserved(const char *name);

/* Returns whether the keyword is COMMENT or HISTORY. */
bool lk_card_is_commentary(const char *name);

/*
 * Writes `given` to `name` in upper case, without HIERARCH or padding. Returns false if no header
 * can hold a keyword of that name.
 */
bool lk_card_clean_name(const char *given, char name[LK_MAX_CARD_NAME + 1]);

/*
 * Returns the highest axis that a world coordinate (WCS) keyword refers to, such as 3 for PC1_3.
 * Returns 0 for any other keyword, and -1 if an axis is not from 1 to `LK_FITS_MAX_AXES`.
 */
int lk_card_wcs_axis(const char *name);

/*
 * The parser of wire headers adds members with these names to a frame's cards to record a problem,
 * and `lk_cards_clean` turns them into warnings. No real card can have such a name.
 */
#define LK_UNUSABLE_TIME "(time)"   /* holds a `time` that is not ISO 8601 */
#define LK_UNUSABLE_CARDS "(cards)" /* `cards` or `ndattr` was not an object */
#define LK_BROKEN_CARDS "(json)"    /* the cards were not valid JSON */

/*
 * Returns a new object of clean cards, made from any JSON or from NULL. It adds a line to the array
 * `warnings` for each card that it changes or leaves out.
 */
json_t *lk_cards_clean(const json_t *cards, json_t *warnings);

/*
 * Makes the WCS cards consistent without changing their meaning. It puts WCSAXES first, adds the
 * standard's defaults for axes that are partly described, and removes the cards that the standard
 * forbids or a reader would ignore. It frees `cards` and returns a new object. `lk_cards_clean`
 * already does this.
 */
json_t *lk_cards_complete_wcs(json_t *cards, json_t *warnings);

/* Sets a card, and takes ownership of `value`. If `value` is NULL or null, it does nothing. */
void lk_cards_add(json_t *cards, const char *name, json_t *value, const char *comment);
/* Works like `lk_cards_add`, but keeps any card of that name that is there already. */
void lk_cards_add_if_absent(json_t *cards, const char *name, json_t *value, const char *comment);
/* Appends `line` to COMMENT or HISTORY, and takes ownership of it. */
void lk_cards_add_line(json_t *cards, const char *name, json_t *line);

/* Adds the COMMENT "NAME was given as VALUE", to preserve a value that is wrong for its keyword. */
void lk_cards_add_as_comment(json_t *cards, const char *name, const json_t *value,
                             json_t *warnings);

/* Removes every card whose name matches `pattern`, as `lk_card_matches` defines it. */
void lk_cards_remove_matching(json_t *cards, const char *pattern);

/* Returns a borrowed reference to a card's value, or NULL if there is no such card. */
const json_t *lk_cards_value(const json_t *cards, const char *name);
/* Returns a card's string without leading blanks, or "" if it is absent or not a string. */
const char *lk_cards_text(const json_t *cards, const char *name);
/* Returns a card's number, or `if_absent` if it is absent or not a number. */
double lk_cards_number(const json_t *cards, const char *name, double if_absent);

/* Appends a line to the JSON array `warnings`, unless it has that line or 32 lines already. */
void lk_warn(json_t *warnings, const char *format, ...) LK_PRINTF(2, 3);

/* Calls `lk_warn` for each line of the JSON array `more`, which may be NULL. */
void lk_warn_of_each(json_t *warnings, const json_t *more);
