/*
 * The cards of a cube's planes. Its header has those that every plane has, and a table has each
 * plane's own for the keywords in which they differ, a header's line to a row.
 */
#pragma once

#include <fitsio.h>

#include "daemon/formats/fits/writer.h"

/* A cube is followed by these two tables, the first with a row for each plane. */
#define LK_FRAMES_TABLE "FRAMES"
#define LK_CARDS_TABLE "CARDS"

/* What the planes have in common. Zeroed, it has met none. */
typedef struct lk_shared_cards {
    json_t *header; /* with the first plane's values, but the last one's for an end */
    json_t *alike;  /* those that are the same in every plane */
} lk_shared_cards;

/* Takes each plane's clean cards (see cards.h) in turn. */
bool lk_shared_cards_meet(lk_shared_cards *self, json_t *cards, lk_error *error);
void lk_shared_cards_free(lk_shared_cards *self);

/* Writes the table of cards at `start`, as lk_fits_begin and its kin write an image. */
bool lk_card_table_begin(lk_fits_writer *table, int fd, size_t start, lk_error *error);
/* Takes from `cards` those that are alike, and adds the rest. Planes must come in order. */
bool lk_card_table_add(lk_fits_writer *table, const lk_shared_cards *shared, int plane,
                       json_t *cards, lk_error *error);
bool lk_card_table_end(lk_fits_writer *table, bool ok, lk_error *error);

/* Whether both tables follow the image in that HDU, which has so many planes. */
bool lk_cube_has_tables(fitsfile *file, int hdu, int64_t planes);

/* If so, makes the cards of its header those of one plane. */
bool lk_card_table_read(fitsfile *file, int hdu, int64_t plane, json_t *cards, lk_error *error);
