#include "daemon/formats/fits/header.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/cfitsio.h"

enum { MAX_TRAILING_CARDS = 4 /* LONGSTRN, CHECKSUM, DATASUM and END */ };

static const struct {
    int bitpix;
    int64_t bzero;
} pixel_encodings[LK_PIXEL_TYPES] = {
    [LK_UINT8] = {8, 0},     [LK_UINT16] = {16, 1 << 15},          [LK_INT16] = {16, 0},
    [LK_INT32] = {32, 0},    [LK_UINT32] = {32, (int64_t)1 << 31}, [LK_FLOAT32] = {-32, 0},
    [LK_FLOAT64] = {-64, 0},
};

/* Formats one card at `at`. `value` is already in the form that FITS writes. */
static void put_card(char *at, const char *name, const char *value, const char *comment)
{
    char text[FLEN_VALUE], record[FLEN_CARD] = "";
    int status = 0;
    snprintf(text, sizeof text, "%s", value);
    fits_make_key(name, text, comment, record, &status);
    memset(at, ' ', LK_FITS_CARD);
    memcpy(at, record, strnlen(record, LK_FITS_CARD));
}

static void add_card(lk_preamble *self, const char *name, const char *value, const char *comment)
{
    assert(self->count < LK_PREAMBLE_CARDS);
    put_card(self->cards[self->count++], name, value, comment);
}

void lk_preamble_add_integer(lk_preamble *self, const char *name, int64_t value,
                             const char *comment)
{
    char text[FLEN_VALUE];
    snprintf(text, sizeof text, "%" PRId64, value);
    add_card(self, name, text, comment);
}

void lk_preamble_add_text(lk_preamble *self, const char *name, const char *text,
                          const char *comment)
{
    char quoted[FLEN_VALUE];
    snprintf(quoted, sizeof quoted, "'%-8s'", text);
    add_card(self, name, quoted, comment);
}

void lk_preamble_add_true(lk_preamble *self, const char *name, const char *comment)
{
    add_card(self, name, "T", comment);
}

void lk_preamble_add_image(lk_preamble *self, bool compressed, lk_format format, int planes)
{
    const int bitpix = pixel_encodings[format.type].bitpix;
    const int64_t bzero = pixel_encodings[format.type].bzero;
    lk_preamble_add_integer(self, compressed ? "ZBITPIX" : "BITPIX", bitpix, "bits per pixel");
    lk_preamble_add_integer(self, compressed ? "ZNAXIS" : "NAXIS", planes ? 3 : 2, "axes");
    lk_preamble_add_integer(self, compressed ? "ZNAXIS1" : "NAXIS1", format.shape.cols, "columns");
    lk_preamble_add_integer(self, compressed ? "ZNAXIS2" : "NAXIS2", format.shape.rows, "rows");
    if (planes)
        lk_preamble_add_integer(self, compressed ? "ZNAXIS3" : "NAXIS3", planes, "frames");
    if (planes && !compressed)
        lk_preamble_add_true(self, "EXTEND", "tables may follow");
    if (bzero) {
        lk_preamble_add_integer(self, "BSCALE", 1, "");
        lk_preamble_add_integer(self, "BZERO", bzero, "the pixels are unsigned");
    }
}

static void start_primary(lk_preamble *self)
{
    self->count = 0;
    lk_preamble_add_true(self, "SIMPLE", "conforms to the FITS standard");
}

void lk_preamble_of_empty_primary(lk_preamble *self)
{
    start_primary(self);
    lk_preamble_add_integer(self, "BITPIX", 8, "");
    lk_preamble_add_integer(self, "NAXIS", 0, "no data here");
    lk_preamble_add_true(self, "EXTEND", "the image is in the first extension");
}

void lk_preamble_of_image(lk_preamble *self, lk_format format, int planes)
{
    start_primary(self);
    lk_preamble_add_image(self, false, format, planes);
}

void lk_preamble_of_table(lk_preamble *self, const lk_fits_column *columns, int count,
                          lk_table_size size)
{
    self->count = 0;
    lk_preamble_add_text(self, "XTENSION", "BINTABLE", "binary table");
    lk_preamble_add_integer(self, "BITPIX", 8, "");
    lk_preamble_add_integer(self, "NAXIS", 2, "");
    lk_preamble_add_integer(self, "NAXIS1", (int64_t)size.row_bytes, "bytes in a row");
    lk_preamble_add_integer(self, "NAXIS2", size.rows, "rows");
    lk_preamble_add_integer(self, "PCOUNT", (int64_t)size.heap_bytes, "bytes in the heap");
    lk_preamble_add_integer(self, "GCOUNT", 1, "");
    lk_preamble_add_integer(self, "TFIELDS", count, "columns");
    for (int i = 0; i < count; i++) {
        char name[FLEN_KEYWORD];
        snprintf(name, sizeof name, "TTYPE%d", i + 1);
        lk_preamble_add_text(self, name, columns[i].name, columns[i].comment);
        snprintf(name, sizeof name, "TFORM%d", i + 1);
        lk_preamble_add_text(self, name, columns[i].form, "");
    }
}

/* Prints the fewest digits that read back as `value`, in a form that FITS takes for a real. */
static void format_real(double value, char text[FLEN_VALUE])
{
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, FLEN_VALUE, "%.*G", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    if (!strchr(text, '.'))
        snprintf(text, FLEN_VALUE, strchr(text, 'E') ? "%#.14E" : "%.1f", value);
}

/* Copies as much of `text` as fits before `end`, doubling quotes. Returns the text that is left. */
static const char *copy_quoted(char **at, const char *end, const char *text)
{
    for (; *text && *at + (*text == '\'') < end; text++) {
        if (*text == '\'')
            *(*at)++ = '\'';
        *(*at)++ = *text;
    }
    return text;
}

/* Writes one card. Any character that a header cannot hold becomes a space, like the padding. */
static void write_record(FILE *file, const char *record)
{
    char card[LK_FITS_CARD];
    memset(card, ' ', sizeof card);
    for (int i = 0; i < LK_FITS_CARD && record[i]; i++)
        if (record[i] > ' ' && record[i] <= '~')
            card[i] = record[i];
    fwrite(card, 1, sizeof card, file);
}

/*
 * Writes a string, with CONTINUE cards as needed. cfitsio's own function for long strings would
 * split a doubled quote between two cards.
 */
static void write_string(FILE *file, const char *key, const char *text, const char *comment)
{
    char record[FLEN_CARD];
    char *at =
        record + snprintf(record, sizeof record, strlen(key) > 8 ? "%s = '" : "%-8s= '", key);
    for (bool continued = false;; continued = true) {
        char *start = at;
        const char *rest = copy_quoted(&at, record + LK_FITS_CARD - 1, text);
        /* A final & in a continued string would be read as the continuation mark. */
        if (!*rest && !(continued && at[-1] == '&'))
            break;
        at = start;
        text = copy_quoted(&at, record + LK_FITS_CARD - 2, text);
        memcpy(at, "&'", sizeof "&'");
        write_record(file, record);
        at = stpcpy(record, "CONTINUE  '");
    }
    snprintf(at, record + sizeof record - at, "'%s%s", *comment ? " / " : "", comment);
    write_record(file, record);
}

static void write_card(FILE *file, const char *name, const json_t *card, int *status)
{
    const json_t *value = json_array_get(card, 0);
    const char *comment = json_string_value(json_array_get(card, 1));
    const bool standard = strlen(name) <= 8 && !strpbrk(name, " .:$");
    char key[FLEN_KEYWORD], text[FLEN_VALUE], record[FLEN_CARD];
    snprintf(key, sizeof key, "%s%s", standard ? "" : "HIERARCH ", name);

    if (json_is_string(value)) {
        write_string(file, key, json_string_value(value), comment);
        return;
    }
    if (json_is_real(value))
        format_real(json_real_value(value), text);
    else if (json_is_integer(value))
        snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else
        snprintf(text, sizeof text, "%c", json_is_true(value) ? 'T' : 'F');
    if (fits_make_key(key, text, comment, record, status) == 0)
        write_record(file, record);
}

/* A line that is too long for one card goes on in the next. */
static void write_commentary(FILE *file, const char *name, const char *line)
{
    enum { NAME_COLUMNS = 8, TEXT_COLUMNS = LK_FITS_CARD - NAME_COLUMNS };
    const size_t length = strlen(line);
    char record[FLEN_CARD];
    for (size_t done = 0; done < length; done += TEXT_COLUMNS) {
        snprintf(record, sizeof record, "%-*s%.*s", NAME_COLUMNS, name, TEXT_COLUMNS, line + done);
        write_record(file, record);
    }
}

static void write_cards(FILE *file, json_t *cards, int *status)
{
    const char *name;
    json_t *card;
    json_object_foreach (cards, name, card) {
        if (!lk_card_is_commentary(name))
            write_card(file, name, card, status);
        else
            for (size_t i = 0; i < json_array_size(card); i++)
                write_commentary(file, name, json_string_value(json_array_get(card, i)));
    }
}

char *lk_fits_records(json_t *cards, lk_error *error)
{
    char *records = NULL;
    size_t size;
    int status = 0;
    lk_cfitsio_init();
    FILE *file = open_memstream(&records, &size);
    if (file)
        write_cards(file, cards, &status);
    const bool is_whole = file && !ferror(file);
    if (((file && fclose(file) == 0 && is_whole) || lk_fail_memory(error)) &&
        lk_cfitsio_check(status, "cannot make a FITS header", error))
        return records;
    free(records);
    return NULL;
}

static bool assemble(lk_fits_header *self, const lk_preamble *preamble, const char *records)
{
    const size_t preamble_bytes = (size_t)preamble->count * LK_FITS_CARD, bytes = strlen(records);
    const size_t capacity = LK_ROUND_UP(
        preamble_bytes + bytes + (size_t)MAX_TRAILING_CARDS * LK_FITS_CARD, LK_FITS_BLOCK);
    self->text = malloc(capacity);
    if (!self->text)
        return false;
    memset(self->text, ' ', capacity);

    char *at = mempcpy(mempcpy(self->text, preamble->cards, preamble_bytes), records, bytes);
    if (strstr(records, "CONTINUE  '")) {
        put_card(at, "LONGSTRN", "'OGIP 1.0'", "long strings go on in further cards");
        at += LK_FITS_CARD;
    }
    self->checksum_at = at - self->text;
    at = mempcpy(at + (size_t)2 * LK_FITS_CARD, "END", 3);
    self->bytes = LK_ROUND_UP((size_t)(at - self->text), LK_FITS_BLOCK);
    return true;
}

bool lk_fits_header_make(lk_fits_header *self, const lk_preamble *preamble, json_t *cards,
                         lk_error *error)
{
    *self = (lk_fits_header){0};
    char *records = lk_fits_records(cards, error);
    const bool ok = records && (assemble(self, preamble, records) || lk_fail_memory(error));
    free(records);
    return ok;
}

void lk_fits_header_set_preamble(lk_fits_header *self, const lk_preamble *preamble)
{
    memcpy(self->text, preamble->cards, (size_t)preamble->count * LK_FITS_CARD);
}

void lk_fits_header_set_checksums(lk_fits_header *self, uint64_t data_sum)
{
    enum { VALUE_COLUMN = 11, ENCODED_LENGTH = 16 };
    char *checksum = self->text + self->checksum_at, text[FLEN_VALUE];
    snprintf(text, sizeof text, "'%-8" PRIu32 "'", lk_fits_fold_sum(data_sum));
    put_card(checksum, "CHECKSUM", "'0000000000000000'", "of the header and data");
    put_card(checksum + LK_FITS_CARD, "DATASUM", text, "of the data");

    const uint64_t header_sum = lk_fits_sum(self->text, self->bytes / 4);
    fits_encode_chksum(lk_fits_fold_sum(header_sum + lk_fits_fold_sum(data_sum)), true, text);
    memcpy(checksum + VALUE_COLUMN, text, ENCODED_LENGTH);
}
