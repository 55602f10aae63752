#include "daemon/formats/fits/preamble.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "daemon/formats/fits/library.h"

static const struct {
    int bitpix;
    int64_t bzero;
} layouts[LK_PIXEL_TYPES] = {
    [LK_UINT8] = {8, 0},     [LK_UINT16] = {16, 1 << 15},          [LK_INT16] = {16, 0},
    [LK_INT32] = {32, 0},    [LK_UINT32] = {32, (int64_t)1 << 31}, [LK_FLOAT32] = {-32, 0},
    [LK_FLOAT64] = {-64, 0},
};

void lk_fits_put_card(char *at, const char *name, const char *value, const char *comment)
{
    char text[FLEN_VALUE], record[FLEN_CARD] = "";
    int status = 0;
    snprintf(text, sizeof text, "%s", value);
    fits_make_key(name, text, comment, record, &status);
    memset(at, ' ', LK_FITS_CARD);
    memcpy(at, record, strnlen(record, LK_FITS_CARD));
}

static void add(lk_preamble *self, const char *name, const char *value, const char *comment)
{
    assert(self->count < LK_PREAMBLE_CARDS);
    lk_fits_put_card(self->cards[self->count++], name, value, comment);
}

void lk_preamble_add_integer(lk_preamble *self, const char *name, int64_t value,
                             const char *comment)
{
    char text[FLEN_VALUE];
    snprintf(text, sizeof text, "%" PRId64, value);
    add(self, name, text, comment);
}

void lk_preamble_add_text(lk_preamble *self, const char *name, const char *text,
                          const char *comment)
{
    char quoted[FLEN_VALUE];
    snprintf(quoted, sizeof quoted, "'%-8s'", text);
    add(self, name, quoted, comment);
}

void lk_preamble_add_true(lk_preamble *self, const char *name, const char *comment)
{
    add(self, name, "T", comment);
}

static void add_prefixed(lk_preamble *self, const char *prefix, const char *root, int value,
                         const char *comment)
{
    char name[FLEN_KEYWORD];
    snprintf(name, sizeof name, "%s%s", prefix, root);
    lk_preamble_add_integer(self, name, value, comment);
}

void lk_preamble_add_image(lk_preamble *self, const char *prefix, lk_format format, int planes)
{
    add_prefixed(self, prefix, "BITPIX", layouts[format.type].bitpix, "bits per pixel");
    add_prefixed(self, prefix, "NAXIS", planes ? 3 : 2, "axes");
    add_prefixed(self, prefix, "NAXIS1", format.shape.cols, "columns");
    add_prefixed(self, prefix, "NAXIS2", format.shape.rows, "rows");
    if (planes)
        add_prefixed(self, prefix, "NAXIS3", planes, "frames");
    if (planes && !*prefix)
        lk_preamble_add_true(self, "EXTEND", "tables may follow");
    if (layouts[format.type].bzero) {
        lk_preamble_add_integer(self, "BSCALE", 1, "");
        lk_preamble_add_integer(self, "BZERO", layouts[format.type].bzero,
                                "the pixels are unsigned");
    }
}

static void start_primary(lk_preamble *self)
{
    self->count = 0;
    lk_preamble_add_true(self, "SIMPLE", "conforms to the FITS standard");
}

void lk_preamble_of_nothing(lk_preamble *self)
{
    start_primary(self);
    lk_preamble_add_integer(self, "BITPIX", 8, "");
    lk_preamble_add_integer(self, "NAXIS", 0, "no data here");
    lk_preamble_add_true(self, "EXTEND", "the image is in the first extension");
}

void lk_preamble_of_image(lk_preamble *self, lk_format format, int planes)
{
    start_primary(self);
    lk_preamble_add_image(self, "", format, planes);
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
