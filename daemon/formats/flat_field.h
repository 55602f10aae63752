/*
 * Turns a master flat into a flat field: removes its dark, and scales its lit pixels to a mean
 * of 1. Each colour of a Bayer flat is scaled by itself, so that the field does not change the
 * colour of the frames that are divided by it. Any thread may call these functions.
 */
#pragma once

#include "daemon/formats/master_frame.h"

enum { LK_FLAT_COLOURS = 4 };

/*
 * The dark to subtract from a flat: a weighted mean of two darks, of a `shorter` and a `longer`
 * exposure. Both are NULL if there is none.
 */
typedef struct lk_flat_dark {
    const float *shorter, *longer;
    float longer_share;
    bool has_other_exposure; /* No dark has the flat's exposure, and no two lie on either side. */
} lk_flat_dark;

/*
 * Chooses among `count` masters, of which a later is preferred and flats are ignored. It takes a
 * dark of the flat's exposure, or else interpolates, or else takes the nearest exposure.
 */
lk_flat_dark lk_flat_dark_choose(const lk_master_setup *flat, const lk_master_frame *masters,
                                 int count);

typedef struct lk_flat_field {
    float *pixels; /* from malloc; 0 where no light falls, and NaN where it is unknown */
    /* Each colour's light before the scaling, over the brightest's, row by row within a cell. */
    double colour_levels[LK_FLAT_COLOURS];
} lk_flat_field;

/* Fails if the flat has no light beyond its dark. The caller frees `pixels` either way. */
bool lk_flat_field_make(lk_flat_field *self, const lk_master_frame *flat, lk_flat_dark dark,
                        lk_error *error);

/* Adds the cards that tell `lk_flat_field_read_cards` about the field. */
void lk_flat_field_add_cards(const lk_flat_field *self, json_t *cards);

/*
 * Sets `colour_levels` from a file's clean cards. Returns whether they say that the flat's dark has
 * been subtracted.
 */
bool lk_flat_field_read_cards(const json_t *cards, double colour_levels[LK_FLAT_COLOURS]);
