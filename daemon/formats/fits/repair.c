#include "daemon/formats/fits/repair.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/header.h"

enum { NAME_BYTES = 8, ABSENT = INT32_MIN };

/* The layout cards describe the data. They are listed in the order that the standard wants. */
enum { BITPIX, NAXIS, NAXIS1, PCOUNT = NAXIS1 + LK_FITS_MAX_AXES, GCOUNT, TFIELDS, LAYOUT_CARDS };
static const char *const layout_names[LAYOUT_CARDS] = {
    "BITPIX", "NAXIS",  "NAXIS1", "NAXIS2", "NAXIS3", "NAXIS4", "NAXIS5",
    "NAXIS6", "NAXIS7", "NAXIS8", "NAXIS9", "PCOUNT", "GCOUNT", "TFIELDS"};

/* A larger value would overflow the `int64_t` that holds it. */
static const long double max_layout_value = 1e18L;

typedef char card[LK_FITS_CARD];

typedef struct header {
    card *cards;
    size_t count; /* the number of cards before END */
    int64_t layout[LAYOUT_CARDS];
} header;

bool lk_fits_parse_number(const char *text, long double *value)
{
    char copy[LK_FITS_CARD + 1], *end;
    snprintf(copy, sizeof copy, "%.*s", LK_FITS_CARD, text);
    char *start = copy + strcspn(copy, "=");
    start += strspn(start, "= \t'");
    for (char *at = start; (at = strpbrk(at, ",Dd"));)
        *at = *at == ',' ? '.' : 'E';
    *value = strtold(start, &end);
    return end > start && strchr(" \t'/", *end) && isfinite(*value);
}

static bool is_named(const char *text, const char *name)
{
    const size_t length = strlen(name);
    return strncasecmp(text, name, length) == 0 && strchr(" =\t\r\n", text[length]);
}

static int layout_index(const char *text)
{
    for (int i = 0; i < LAYOUT_CARDS; i++)
        if (is_named(text, layout_names[i]))
            return i;
    return -1;
}

static bool is_end(const char *text)
{
    return is_named(text, "END") && !memchr(text, '=', NAME_BYTES + 1);
}

/* Finds END and reads the layout cards. Of two cards with one name, the first counts. */
static bool scan_header(header *self, size_t max_cards)
{
    for (int i = 0; i < LAYOUT_CARDS; i++)
        self->layout[i] = ABSENT;
    for (; self->count < max_cards && !is_end(self->cards[self->count]); self->count++) {
        const int index = layout_index(self->cards[self->count]);
        long double value;
        if (index >= 0 && self->layout[index] == ABSENT &&
            lk_fits_parse_number(self->cards[self->count], &value) && value == floorl(value) &&
            fabsl(value) < max_layout_value)
            self->layout[index] = (int64_t)value;
    }
    const int64_t axes = self->layout[NAXIS];
    if (self->count == max_cards || self->layout[BITPIX] == ABSENT || axes < 0 ||
        axes > LK_FITS_MAX_AXES)
        return false;
    for (int i = 0; i < LK_FITS_MAX_AXES; i++) {
        if (i >= axes)
            self->layout[NAXIS1 + i] = ABSENT;
        else if (self->layout[NAXIS1 + i] < 0)
            return false;
    }
    return true;
}

static void put_card(char *at, const char *name, const char *value)
{
    char text[LK_FITS_CARD + 1];
    snprintf(text, sizeof text, "%-8s%-72s", name, value);
    memcpy(at, text, LK_FITS_CARD);
}

static void rewrite(const header *self, bool primary)
{
    /* Move the other cards toward END, which leaves space before them for the layout cards. */
    card *cards = self->cards;
    size_t first_other = self->count, at = 1;
    for (size_t i = self->count - 1; i > 0; i--)
        if (layout_index(cards[i]) < 0 && !is_named(cards[i], "SIMPLE"))
            memmove(cards[--first_other], cards[i], sizeof(card));

    if (primary)
        put_card(cards[0], "SIMPLE", "=                    T");
    else if (is_named(cards[0], "SIMPLE")) /* Two files were concatenated. */
        put_card(cards[0], "XTENSION", "= 'IMAGE   '");
    /* The space runs out only if the file has changed since `scan_header`. */
    for (int i = 0; i < LAYOUT_CARDS && at < first_other; i++) {
        char value[32];
        snprintf(value, sizeof value, "= %20lld", (long long)self->layout[i]);
        if (self->layout[i] != ABSENT)
            put_card(cards[at++], layout_names[i], value);
    }
    memset(cards[at], ' ', (first_other - at) * sizeof(card));
    put_card(cards[self->count], "END", "");
}

static lk_hdu_extent extent_of(const header *self, bool primary)
{
    const int64_t *layout = self->layout;
    long double values = layout[NAXIS] > 0;
    const bool has_groups = primary && layout[NAXIS] > 1 && layout[NAXIS1] == 0;
    for (int i = has_groups; i < layout[NAXIS]; i++)
        values *= layout[NAXIS1 + i];
    values = (values + LK_MAX(layout[PCOUNT], 0)) * LK_MAX(layout[GCOUNT], 1);
    return (lk_hdu_extent){LK_ROUND_UP((self->count + 1) * LK_FITS_CARD, LK_FITS_BLOCK),
                           values * llabs(layout[BITPIX]) / 8};
}

static bool find_header(header *self, const char *file, size_t size, size_t at)
{
    *self = (header){.cards = (card *)(file + at)};
    return at + LK_FITS_CARD <= size &&
           (is_named(file + at, "SIMPLE") || (at > 0 && is_named(file + at, "XTENSION"))) &&
           scan_header(self, (size - at) / LK_FITS_CARD);
}

bool lk_fits_measure_hdu(const char *file, size_t size, size_t at, lk_hdu_extent *extent)
{
    header self;
    if (!find_header(&self, file, size, at))
        return false;
    *extent = extent_of(&self, at == 0);
    return true;
}

void lk_fits_repair(char *file, size_t size)
{
    header self;
    for (size_t at = 0; at < size && find_header(&self, file, size, at);) {
        const lk_hdu_extent extent = extent_of(&self, at == 0);
        for (size_t i = 0; i < extent.header_bytes; i++)
            if (i >= self.count * LK_FITS_CARD ||
                strchr("\r\n", file[at + i])) /* `strchr` matches a zero byte too. */
                file[at + i] = ' ';
        rewrite(&self, at == 0);
        if (extent.data_bytes > size)
            return;
        at += extent.header_bytes + LK_ROUND_UP((size_t)extent.data_bytes, LK_FITS_BLOCK);
    }
}
