#include "daemon/formats/fits/cube_cards.h"

#include <stdlib.h>
#include <strings.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/cfitsio.h"
#include "daemon/formats/fits/header_reader.h"
#include "daemon/formats/fits/wcs.h"

enum { PLANE_COLUMN = 1, PLANE_BYTES = 4, ROW_BYTES = PLANE_BYTES + LK_FITS_CARD };

static void add_first_plane(lk_shared_cards *self, json_t *cards)
{
    /* Selected frames are not evenly spaced along a third axis, so its cards go in the table. */
    self->header = json_copy(cards);
    lk_wcs_remove_extra_axes(self->header);
    self->identical = json_copy(self->header);
    const char *name = lk_cards_text(cards, "EXTNAME");
    if (strcasecmp(name, LK_FRAMES_TABLE) == 0 || strcasecmp(name, LK_CARDS_TABLE) == 0) {
        lk_cards_add(self->header, "EXTNAME", json_string("CUBE"), "");
        json_object_del(self->identical, "EXTNAME");
    }
}

bool lk_shared_cards_add(lk_shared_cards *self, json_t *cards, lk_error *error)
{
    const char *name;
    json_t *card;
    void *next;
    if (!self->header)
        add_first_plane(self, cards);
    json_object_foreach_safe (self->header, next, name, card) {
        json_t *other = json_object_get(cards, name);
        if (json_equal(card, other))
            continue;
        json_object_del(self->identical, name);
        /* One plane's statistics or mean time would be wrong for the whole cube. */
        if (!other || lk_card_matches("@(DATA*|*[-_]AVG)", name))
            json_object_del(self->header, name);
        else if (lk_card_matches("*[-_]END", name))
            json_object_set(self->header, name, other);
    }
    return (self->header && self->identical) || lk_fail_memory(error);
}

void lk_shared_cards_free(lk_shared_cards *self)
{
    json_decref(self->header);
    json_decref(self->identical);
}

static void make_preamble(lk_preamble *preamble, size_t rows)
{
    static const lk_fits_column columns[] = {
        {"PLANE", "1J", "of the cube, from 0"},
        {"CARD", "80A", "holds for it in place of the cube's"},
    };
    lk_preamble_of_table(preamble, columns, LK_LENGTH(columns),
                         (lk_table_size){ROW_BYTES, (int64_t)rows, 0});
    lk_preamble_add_text(preamble, "EXTNAME", LK_CARDS_TABLE, "the cards in which frames differ");
}

bool lk_card_table_begin(lk_fits_writer *table, int fd, size_t start, lk_error *error)
{
    lk_preamble preamble;
    make_preamble(&preamble, 0);
    return lk_fits_begin_hdu(table, fd, start, &preamble, NULL, error);
}

bool lk_card_table_add(lk_fits_writer *table, const lk_shared_cards *shared, int plane,
                       json_t *cards, lk_error *error)
{
    const char *name;
    json_t *card;
    json_object_foreach (shared->identical, name, card)
        json_object_del(cards, name);
    char *records = lk_fits_records(cards, error);
    if (!records)
        return false;

    const size_t count = strlen(records) / LK_FITS_CARD;
    char *rows = lk_alloc_zeroed(count * ROW_BYTES + 1, error);
    for (size_t i = 0; rows && i < count; i++)
        memcpy(lk_fits_put_integer(rows + i * ROW_BYTES, plane, PLANE_BYTES),
               records + i * LK_FITS_CARD, LK_FITS_CARD);
    const bool ok =
        rows && lk_fits_put_bytes(table, table->data_bytes, rows, count * ROW_BYTES, error);
    free(rows);
    free(records);
    return ok;
}

bool lk_card_table_end(lk_fits_writer *table, bool ok, lk_error *error)
{
    lk_preamble preamble;
    make_preamble(&preamble, table->data_bytes / ROW_BYTES);
    lk_fits_header_set_preamble(&table->header, &preamble);
    return lk_fits_end(table, ok, error);
}

/*
 * Moves to `hdu` and returns its number of rows. Returns -1 unless it is a complete table with the
 * EXTNAME `name` whose first column is `column`.
 */
static LONGLONG move_to_table(fitsfile *file, int hdu, const char *name, const char *column)
{
    char found[FLEN_VALUE] = "", first[FLEN_VALUE] = "";
    LONGLONG rows = 0, end = 0;
    int status = 0;
    fits_movabs_hdu(file, hdu, NULL, &status);
    fits_read_key_str(file, "EXTNAME", found, NULL, &status);
    fits_read_key_str(file, "TTYPE1", first, NULL, &status);
    fits_get_num_rowsll(file, &rows, &status);
    fits_get_hduaddrll(file, NULL, NULL, &end, &status);
    if (status != 0)
        fits_clear_errmsg();
    const bool matches = status == 0 && strcmp(found, name) == 0 && strcmp(first, column) == 0;
    return matches && end <= file->Fptr->logfilesize ? rows : -1;
}

bool lk_cube_has_tables(fitsfile *file, int hdu, int64_t planes)
{
    return move_to_table(file, hdu + 1, LK_FRAMES_TABLE, "INDEX") == planes &&
           move_to_table(file, hdu + 2, LK_CARDS_TABLE, "PLANE") >= 0 &&
           file->Fptr->rowlength == ROW_BYTES;
}

/* Returns how many rows belong to planes before `plane`, by binary search. */
static LONGLONG rows_before(fitsfile *file, LONGLONG rows, int64_t plane, int *status)
{
    LONGLONG low = 0;
    while (low < rows && *status == 0) {
        const LONGLONG middle = low + (rows - low) / 2;
        int found = 0;
        fits_read_col_int(file, PLANE_COLUMN, middle + 1, 1, 1, 0, &found, NULL, status);
        if (found < plane)
            low = middle + 1;
        else
            rows = middle;
    }
    return low;
}

/* Parses rows of the table by making them the header of a FITS file in memory. */
static json_t *read_rows(fitsfile *file, LONGLONG first, LONGLONG count, lk_error *error)
{
    lk_preamble preamble;
    lk_preamble_of_empty_primary(&preamble);
    size_t size = LK_ROUND_UP((size_t)(preamble.count + count + 1) * LK_FITS_CARD, LK_FITS_BLOCK);
    void *header = lk_alloc_zeroed(size, error);
    if (!header)
        return NULL;
    memset(header, ' ', size);
    unsigned char *at = mempcpy(header, preamble.cards, (size_t)preamble.count * LK_FITS_CARD);
    int status = 0;
    for (LONGLONG row = first + 1; row <= first + count; row++, at += LK_FITS_CARD)
        fits_read_tblbytes(file, row, PLANE_BYTES + 1, LK_FITS_CARD, at, &status);
    memcpy(at, (char[]){'E', 'N', 'D'}, 3);

    fitsfile *copy = NULL;
    fits_open_memfile(&copy, "cards", READONLY, &header, &size, 0, NULL, &status);
    json_t *cards = lk_cfitsio_check(status, "cannot read its table of cards", error)
                        ? lk_fits_read_cards(copy, 1, NULL, error)
                        : NULL;
    if (copy)
        fits_close_file(copy, &(int){0});
    free(header);
    return cards;
}

bool lk_card_table_read(fitsfile *file, int hdu, int64_t plane, json_t *cards, lk_error *error)
{
    LONGLONG rows = 0;
    int status = 0;
    fits_movabs_hdu(file, hdu + 2, NULL, &status);
    fits_get_num_rowsll(file, &rows, &status);
    const LONGLONG first = rows_before(file, rows, plane, &status);
    const LONGLONG count = rows_before(file, rows, plane + 1, &status) - first;
    if (!lk_cfitsio_check(status, "cannot read its table of cards", error))
        return false;
    json_t *plane_cards = read_rows(file, first, LK_MAX(count, 0), error);
    return plane_cards &&
           (json_object_update_new(cards, plane_cards) == 0 || lk_fail_memory(error));
}
