/*
 * Stores and restores the cards of each plane of a cube that luckyd writes. The cube's header has
 * the keywords that every plane has. A table after it has each plane's own cards for the keywords
 * in which planes differ, one header line in each row. All cards here are clean, as cards.h defines
 * it. One thread at a time may use an object.
 */
#pragma once

#include <fitsio.h>

#include "daemon/formats/fits/writer.h"

/* These are the EXTNAMEs of the two tables that follow a cube, in this order. */
#define LK_FRAMES_TABLE "FRAMES" /* has a row for each plane */
#define LK_CARDS_TABLE "CARDS"

/* Collects what the planes of a cube have in common. Initialise it with zeros. */
typedef struct lk_shared_cards {
    /* The cube's header. It has the first plane's values, but the last plane's for DATE-END. */
    json_t *header;
    json_t *identical; /* the cards that are equal in every plane */
} lk_shared_cards;

/* Takes account of the next plane's `cards`. It fails only if out of memory. */
bool lk_shared_cards_add(lk_shared_cards *self, json_t *cards, lk_error *error);
void lk_shared_cards_free(lk_shared_cards *self);

/* Begins the CARDS table at offset `start`. After a success, call `lk_card_table_end`. */
bool lk_card_table_begin(lk_fits_writer *table, int fd, size_t start, lk_error *error);
/*
 * Removes from `cards` those that are identical in every plane, and writes the others to the table.
 * The planes must be added in order.
 */
bool lk_card_table_add(lk_fits_writer *table, const lk_shared_cards *shared, int plane,
                       json_t *cards, lk_error *error);
/* Works like `lk_fits_end`. */
bool lk_card_table_end(lk_fits_writer *table, bool ok, lk_error *error);

/* Returns whether both tables follow the cube of `planes` planes in HDU number `hdu`. */
bool lk_cube_has_tables(fitsfile *file, int hdu, int64_t planes);

/*
 * Updates `cards`, the header of the cube in `hdu`, with the cards of one `plane`. Call it only if
 * `lk_cube_has_tables`.
 */
bool lk_card_table_read(fitsfile *file, int hdu, int64_t plane, json_t *cards, lk_error *error);
