/*
 * A frame's setup is what its `group_by` cards say: its filter, wavelength and exposure. Frames of
 * one setup form a group, and only they can be compared. docs/groups.md gives the rules.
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
    LK_CARD_UNSTATED, /* the frame does not repeat it: it is as in the frame before */
    LK_CARD_TEXT,
    LK_CARD_NUMBER
} lk_card_kind;

typedef struct lk_card_value {
    lk_card_kind kind;
    double value; /* the number, or a hash of the text */
} lk_card_value;

/* A value for each of the names. Zeroed, none is stated. */
typedef struct lk_setup {
    lk_card_value cards[LK_MAX_GROUP_BY];
} lk_setup;

/*
 * How a burst gets a frame's setup, by the names that held when the burst opened. The core reads no
 * JSON itself. Zeroed, it states nothing.
 */
typedef struct lk_setup_reader {
    lk_setup (*read)(const void *source, const lk_card_names *names);
    const void *source;
} lk_setup_reader;

/* A reader for a setup that is known already, which it borrows. */
lk_setup_reader lk_setup_reader_of(const lk_setup *known);

/* Whether a card differs by more than jitter ever does. If not, they may still be of two groups. */
bool lk_setups_differ_plainly(const lk_setup *a, const lk_setup *b, const lk_card_names *names);

/*
 * Gives each of `count` frames, in the order of their indices, a group. Groups are numbered from 0
 * as they first appear. Returns how many there are, or 0 if out of memory.
 */
int lk_setups_group(const lk_setup *setups, int count, const lk_card_names *names, int *groups);

/* Instruments step through at most this many frames before their pattern of setups repeats. */
enum { LK_LONGEST_CYCLE = 256 };
