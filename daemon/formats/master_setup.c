#include "daemon/formats/master_setup.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/frame_cards.h"

/* As shares of the value. They follow the tolerances of groups; see instrument_setup.c. */
static const struct {
    double exposure_and_gain;
    double same_wavelength; /* 20 mA at H-alpha, which is the jitter of a measured wavelength */
    double near_wavelength; /* 0.2 A at H-alpha, for a scan that has no flat at every step */
} tolerances = {.exposure_and_gain = 0.02, .same_wavelength = 3e-6, .near_wavelength = 3e-5};

/* The mismatch for a card that only one side states. It exceeds that of any near wavelength. */
static const double unstated_mismatch = 1;

enum { XPOSURE, EXPTIME, EXPOSURE, GAIN, WAVELNTH, FILTER };
static const lk_card_names card_names = {
    FILTER + 1, {"XPOSURE", "EXPTIME", "EXPOSURE", "GAIN", "WAVELNTH", "FILTER"}};

lk_master_setup lk_master_setup_unstated(const lk_frame *frame)
{
    return (lk_master_setup){frame->format.shape,
                             frame->format.type == LK_UINT8,
                             frame->pixel_layout.row_order,
                             NAN,
                             NAN,
                             NAN,
                             ""};
}

/* The text is cleaned as for a header, so that a sender's filter equals that of its stored darks.
 */
static void read_filter(lk_master_setup *self, json_t *cards)
{
    const char *given;
    json_t *card;
    json_object_foreach (cards, given, card) {
        char name[LK_MAX_CARD_NAME + 1];
        if (!lk_card_clean_name(given, name) || strcmp(name, "FILTER") != 0)
            continue;
        json_t *one = json_pack("{s:O}", name, card), *warnings = json_array();
        json_t *clean = lk_cards_clean(one, warnings);
        const char *text = lk_cards_text(clean, name);
        snprintf(self->filter, sizeof self->filter, "%.*s",
                 (int)lk_text_trimmed_length(text, strlen(text)), text);
        json_decref(clean);
        json_decref(warnings);
        json_decref(one);
    }
}

static void read_number(double *member, lk_card_value card)
{
    if (card.kind == LK_CARD_NUMBER)
        *member = card.value;
}

void lk_master_setup_update(lk_master_setup *self, const char *cards)
{
    json_t *json = cards ? json_loads(cards, 0, NULL) : NULL;
    const lk_setup_reader reader = lk_setup_reader_of_cards(json);
    const lk_setup stated = reader.read(reader.source, &card_names);
    for (int card = EXPOSURE; card >= XPOSURE; card--)
        read_number(&self->exposure, stated.cards[card]);
    read_number(&self->gain, stated.cards[GAIN]);
    read_number(&self->wavelength, stated.cards[WAVELNTH]);
    if (stated.cards[FILTER].kind == LK_CARD_NUMBER)
        snprintf(self->filter, sizeof self->filter, "%.10g", stated.cards[FILTER].value);
    else if (stated.cards[FILTER].kind == LK_CARD_TEXT)
        read_filter(self, json);
    json_decref(json);
}

static int count_stated(const lk_master_setup *self)
{
    return !isnan(self->exposure) + !isnan(self->gain) + !isnan(self->wavelength) + !!*self->filter;
}

/* Most senders repeat all their cards, so two frames usually suffice. */
lk_master_setup lk_master_setup_of_frame(const lk_burst *burst, int index)
{
    const lk_frame frame = lk_burst_get(burst, index);
    lk_master_setup own = lk_master_setup_unstated(&frame), held = own;
    lk_master_setup_update(&own, frame.cards);
    int first = 0;
    while (first < index && !burst->slots[first].cards)
        first++;
    if (first == index)
        return own;
    lk_master_setup_update(&held, burst->slots[first].cards);
    if (count_stated(&own) >= count_stated(&held))
        first = index - 1;
    for (int i = first + 1; i <= index; i++)
        lk_master_setup_update(&held, burst->slots[i].cards);
    return held;
}

json_t *lk_master_setup_cards(const lk_master_setup *self)
{
    json_t *cards = json_object();
    /* `json_real` returns NULL for NaN, so an unstated value adds no card. */
    lk_cards_add(cards, "EXPTIME", json_real(self->exposure), "the frames' mean, in their unit");
    lk_cards_add(cards, "GAIN", json_real(self->gain), "");
    lk_cards_add(cards, "WAVELNTH", json_real(self->wavelength), "in the frames' unit");
    if (*self->filter)
        lk_cards_add(cards, "FILTER", json_string(self->filter), "");
    if (self->row_order != LK_ROWS_UNSTATED)
        lk_cards_add(cards, "ROWORDER", json_string(lk_row_order_name(self->row_order)), "");
    return cards;
}

static lk_card_value card_of_number(double value)
{
    return isnan(value) ? (lk_card_value){LK_CARD_TEXT, 0} : (lk_card_value){LK_CARD_NUMBER, value};
}

/* Returns a hash of what must be exactly equal within a group. */
static lk_card_value card_of_exact_parts(const lk_master_setup *self, lk_kind kind)
{
    char text[LK_SETUP_LABEL_SIZE];
    const int length =
        snprintf(text, sizeof text, "%d %d %d %d %s", self->shape.rows, self->shape.cols,
                 self->row_order == LK_TOP_DOWN, kind == LK_DARK && self->is_8_bit,
                 kind == LK_FLAT ? self->filter : "");
    return (lk_card_value){LK_CARD_TEXT, (double)lk_digest_of(text, length).low};
}

/* Flats of several exposures make one master, since their level does not matter. */
int lk_master_setups_group(const lk_master_setup *setups, int count, lk_kind kind, int *groups)
{
    static const lk_card_names for_darks = {3, {"", "GAIN", "EXPTIME"}},
                               for_flats = {3, {"", "GAIN", "WAVELNTH"}};
    lk_setup *values = calloc(count, sizeof *values);
    if (!values)
        return 0;
    for (int i = 0; i < count; i++)
        values[i] = (lk_setup){
            {card_of_exact_parts(&setups[i], kind), card_of_number(setups[i].gain),
             card_of_number(kind == LK_DARK ? setups[i].exposure : setups[i].wavelength)}};
    const int found =
        lk_setups_group(values, count, kind == LK_DARK ? &for_darks : &for_flats, groups);
    free(values);
    return found;
}

/* Numbers match up to the share `same`, and suit each other up to the share `near`. */
static double number_mismatch(double a, double b, double same, double near)
{
    if (isnan(a) || isnan(b))
        return isnan(a) == isnan(b) ? 0 : unstated_mismatch;
    const double share = a == b ? 0 : fabs(a - b) / fmax(fabs(a), fabs(b));
    return share <= same ? 0 : share <= near ? share : INFINITY;
}

double lk_master_mismatch(const lk_master_setup *master, const lk_master_setup *frames,
                          lk_kind kind)
{
    const double tolerance = tolerances.exposure_and_gain;
    if (!lk_shape_equal(master->shape, frames->shape) ||
        lk_row_orders_clash(master->row_order, frames->row_order) ||
        (kind == LK_DARK && master->is_8_bit != frames->is_8_bit))
        return INFINITY;
    if (kind == LK_DARK)
        return number_mismatch(master->exposure, frames->exposure, tolerance, tolerance) +
               number_mismatch(master->gain, frames->gain, tolerance, tolerance);
    const double by_filter = strcmp(master->filter, frames->filter) == 0 ? 0
                             : *master->filter && *frames->filter        ? INFINITY
                                                                         : unstated_mismatch;
    return by_filter + number_mismatch(master->wavelength, frames->wavelength,
                                       tolerances.same_wavelength, tolerances.near_wavelength);
}

bool lk_master_setups_equal(const lk_master_setup *a, const lk_master_setup *b, lk_kind kind)
{
    return lk_master_mismatch(a, b, kind) == 0;
}

void lk_master_setup_describe(const lk_master_setup *self, lk_kind kind,
                              char text[LK_SETUP_LABEL_SIZE])
{
    snprintf(text, LK_SETUP_LABEL_SIZE, "%d x %d pixels", self->shape.rows, self->shape.cols);
    if (kind == LK_DARK && !isnan(self->exposure))
        lk_append(text, LK_SETUP_LABEL_SIZE, ", exposure %.6g", self->exposure);
    if (kind == LK_DARK && !isnan(self->gain))
        lk_append(text, LK_SETUP_LABEL_SIZE, ", gain %.6g", self->gain);
    if (kind == LK_FLAT && !isnan(self->wavelength))
        lk_append(text, LK_SETUP_LABEL_SIZE, ", wavelength %.9g", self->wavelength);
    if (kind == LK_FLAT && *self->filter)
        lk_append(text, LK_SETUP_LABEL_SIZE, ", filter %s", self->filter);
}
