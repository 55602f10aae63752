/*
 * A frame's setup is what its `group_by` FITS cards say, by default its filter, wavelength and
 * exposure. Frames with the same setup form a group, and are ranked only against each other.
 * docs/methods/groups.md gives the rules. The functions keep no state, so any thread may call them.
 */
#pragma once

#include <stdbool.h>

enum { LK_MAX_GROUP_BY = 8, LK_CARD_NAME_SIZE = 41 };

/* The `group_by` setting, in upper case. */
typedef struct lk_card_names {
    int count;
    char at[LK_MAX_GROUP_BY][LK_CARD_NAME_SIZE];
} lk_card_names;

typedef enum lk_card_kind {
    LK_CARD_UNSTATED, /* The frame omits the card, so the previous frame's value holds. */
    LK_CARD_TEXT,
    LK_CARD_NUMBER
} lk_card_kind;

typedef struct lk_card_value {
    lk_card_kind kind;
    double value; /* The number, or a hash of the text. */
} lk_card_value;

/* One value for each name in an `lk_card_names`. In a zeroed setup, no card is stated. */
typedef struct lk_setup {
    lk_card_value cards[LK_MAX_GROUP_BY];
} lk_setup;

/*
 * A callback that extracts a frame's setup from `source`. A burst calls it with the `names` that
 * applied when the burst opened, so the pipeline parses no cards itself. A zeroed reader states no
 * card.
 */
typedef struct lk_setup_reader {
    lk_setup (*read)(const void *source, const lk_card_names *names);
    const void *source;
} lk_setup_reader;

/* Returns a reader that gives `known`, which it borrows. */
lk_setup_reader lk_setup_reader_of(const lk_setup *known);

/*
 * Returns whether some card differs by more than jitter ever does. If it returns false, the two
 * setups may still turn out to be in different groups.
 */
bool lk_setups_differ_clearly(const lk_setup *a, const lk_setup *b, const lk_card_names *names);

/*
 * Writes a group number for each of `count` setups, which are in the order of their frames. Groups
 * are numbered from 0 as they first appear. Returns the number of groups, or 0 if out of memory.
 */
int lk_setups_group(const lk_setup *setups, int count, const lk_card_names *names, int *groups);

/* Instruments step through at most this many frames before their pattern of setups repeats. */
enum { LK_MAX_CYCLE_FRAMES = 256 };
