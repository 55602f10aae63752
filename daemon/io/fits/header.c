#include "daemon/io/fits/header.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/io/fits/cards.h"
#include "daemon/io/fits/library.h"

enum { MOST_OWN_CARDS = 12 /* those that lay out the file, the checksums and END */ };

static const struct {
    int bitpix;
    int64_t bzero;
} layouts[LK_PIXEL_TYPES] = {
    [LK_UINT8] = {8, 0},     [LK_UINT16] = {16, 1 << 15},          [LK_INT16] = {16, 0},
    [LK_INT32] = {32, 0},    [LK_UINT32] = {32, (int64_t)1 << 31}, [LK_FLOAT32] = {-32, 0},
    [LK_FLOAT64] = {-64, 0},
};

/* The fewest digits that read back as the same number, in a form that FITS takes for a real. */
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

/* Copies as much text as fits before `end`, doubling quotes. Returns what is left of it. */
static const char *quote(char **at, const char *end, const char *text)
{
    for (; *text && *at + (*text == '\'') < end; text++) {
        if (*text == '\'')
            *(*at)++ = '\'';
        *(*at)++ = *text;
    }
    return text;
}

/* Goes on in CONTINUE cards as needed. cfitsio's own would split a doubled quote between two. */
static void write_string(fitsfile *file, const char *key, const char *text, const char *comment,
                         int *status)
{
    char record[FLEN_CARD];
    char *at =
        record + snprintf(record, sizeof record, strlen(key) > 8 ? "%s = '" : "%-8s= '", key);
    for (bool continued = false;; continued = true) {
        char *start = at;
        const char *rest = quote(&at, record + LK_FITS_CARD - 1, text);
        /* A last & in a continued string would be taken for the mark that it goes on. */
        if (!*rest && !(continued && at[-1] == '&'))
            break;
        at = start;
        text = quote(&at, record + LK_FITS_CARD - 2, text);
        memcpy(at, "&'", sizeof "&'");
        fits_write_record(file, record, status);
        at = stpcpy(record, "CONTINUE  '");
    }
    snprintf(at, record + sizeof record - at, "'%s%s", *comment ? " / " : "", comment);
    fits_write_record(file, record, status);
}

static void write_card(fitsfile *file, const char *name, const json_t *card, int *status)
{
    const json_t *value = json_array_get(card, 0);
    const char *comment = json_string_value(json_array_get(card, 1));
    const bool standard = strlen(name) <= 8 && !strpbrk(name, " .:$");
    char key[FLEN_KEYWORD], text[FLEN_VALUE], record[FLEN_CARD];
    snprintf(key, sizeof key, "%s%s", standard ? "" : "HIERARCH ", name);

    if (json_is_string(value)) {
        write_string(file, key, json_string_value(value), comment, status);
        return;
    }
    if (json_is_real(value))
        format_real(json_real_value(value), text);
    else if (json_is_integer(value))
        snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else
        snprintf(text, sizeof text, "%c", json_is_true(value) ? 'T' : 'F');
    if (fits_make_key(key, text, comment, record, status) == 0)
        fits_write_record(file, record, status);
}

static void write_cards(fitsfile *file, json_t *cards, int *status)
{
    const char *name;
    json_t *card;
    json_object_foreach (cards, name, card) {
        if (!lk_card_is_commentary(name))
            write_card(file, name, card, status);
        else
            for (size_t i = 0; i < json_array_size(card); i++)
                (name[0] == 'C' ? fits_write_comment : fits_write_history)(
                    file, json_string_value(json_array_get(card, i)), status);
    }
}

/* Puts a card in the fixed format that the mandatory ones need. The header is blank already. */
static void put(char *at, const char *name, const char *value, const char *comment)
{
    char text[FLEN_VALUE], record[FLEN_CARD] = "";
    int status = 0;
    snprintf(text, sizeof text, "%s", value);
    fits_make_key(name, text, comment, record, &status);
    memcpy(at, record, strnlen(record, LK_FITS_CARD));
}

static char *put_integer(char *at, const char *name, int64_t value, const char *comment)
{
    char text[FLEN_VALUE];
    snprintf(text, sizeof text, "%" PRId64, value);
    put(at, name, text, comment);
    return at + LK_FITS_CARD;
}

static char *put_layout(char *at, lk_format format, int planes)
{
    put(at, "SIMPLE", "T", "conforms to the FITS standard");
    at = put_integer(at + LK_FITS_CARD, "BITPIX", layouts[format.type].bitpix, "bits per pixel");
    at = put_integer(at, "NAXIS", planes ? 3 : 2, "axes");
    at = put_integer(at, "NAXIS1", format.shape.cols, "columns");
    at = put_integer(at, "NAXIS2", format.shape.rows, "rows");
    if (planes)
        at = put_integer(at, "NAXIS3", planes, "frames");
    if (layouts[format.type].bzero) {
        at = put_integer(at, "BSCALE", 1, "");
        at = put_integer(at, "BZERO", layouts[format.type].bzero, "the pixels are unsigned");
    }
    return at;
}

static bool assemble(lk_fits_header *self, lk_format format, int planes, const char *records,
                     size_t count)
{
    const size_t capacity = LK_ROUND_UP((count + MOST_OWN_CARDS) * LK_FITS_CARD, LK_FITS_BLOCK);
    self->text = malloc(capacity);
    if (!self->text)
        return false;
    memset(self->text, ' ', capacity);

    char *at = mempcpy(put_layout(self->text, format, planes), records, count * LK_FITS_CARD);
    if (strstr(records, "CONTINUE  '")) {
        put(at, "LONGSTRN", "'OGIP 1.0'", "long strings go on in further cards");
        at += LK_FITS_CARD;
    }
    self->checksum_at = at - self->text;
    at = mempcpy(at + (size_t)2 * LK_FITS_CARD, "END", 3);
    self->bytes = LK_ROUND_UP((size_t)(at - self->text), LK_FITS_BLOCK);
    return true;
}

/*
 * cfitsio formats the cards, in a file in memory that has no pixels: with the real axes it would
 * fill them with zeros when the file is closed.
 */
bool lk_fits_header_make(lk_fits_header *self, lk_format format, int planes, json_t *cards,
                         lk_error *error)
{
    fitsfile *file = NULL;
    char *records = NULL;
    int status = 0, ignored = 0, first = 0, end = 0;
    *self = (lk_fits_header){0};

    lk_fits_start();
    fits_create_file(&file, "mem://", &status);
    fits_create_img(file, BYTE_IMG, 0, NULL, &status);
    fits_get_hdrspace(file, &first, NULL, &status);
    write_cards(file, cards, &status);
    fits_get_hdrspace(file, &end, NULL, &status);
    fits_hdr2str(file, false, NULL, 0, &records, &ignored, &status);

    const bool ok =
        lk_fits_check(status, "cannot make a FITS header", error) &&
        (assemble(self, format, planes, records + (size_t)first * LK_FITS_CARD, end - first) ||
         lk_fail_memory(error));
    status = 0;
    fits_free_memory(records, &status);
    fits_close_file(file, &status);
    return ok;
}

void lk_fits_header_seal(lk_fits_header *self, uint64_t data_sum)
{
    enum { VALUE_COLUMN = 11, ENCODED_LENGTH = 16 };
    char *checksum = self->text + self->checksum_at, text[FLEN_VALUE];
    snprintf(text, sizeof text, "'%-8" PRIu32 "'", lk_fits_fold(data_sum));
    put(checksum, "CHECKSUM", "'0000000000000000'", "of the header and data");
    put(checksum + LK_FITS_CARD, "DATASUM", text, "of the data");

    const uint64_t header_sum = lk_fits_sum(self->text, self->bytes / 4);
    fits_encode_chksum(lk_fits_fold(header_sum + lk_fits_fold(data_sum)), true, text);
    memcpy(checksum + VALUE_COLUMN, text, ENCODED_LENGTH);
}
