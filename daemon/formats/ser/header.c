#include "daemon/formats/ser/header.h"

#include <stdlib.h>

#include "daemon/formats/fits/cards.h"

/*
 * These are the offsets of the fields. The signature and the camera's series id come before them.
 */
enum {
    COLOUR_AT = 18,
    ORDER_AT = 22,
    WIDTH_AT = 26,
    HEIGHT_AT = 30,
    DEPTH_AT = 34,
    FRAMES_AT = 38,
    OBSERVER_AT = 42,
    INSTRUMENT_AT = 82,
    TELESCOPE_AT = 122,
    LOCAL_AT = 162,
    UTC_AT = 170,
};

/* These are the colour ids that are not Bayer patterns. */
enum { MONO = 0, RGB = 100, BGR = 101 };

/* Time zones are whole quarters of an hour, and at most 14 hours from UTC. */
enum { ZONE_STEP_S = 900, MAX_ZONE_STEPS = 14 * 4 };

static const int64_t ticks_at_1970 = 621355968000000000, ticks_at_2200 = 693937152000000000;

static const char *const bayer_patterns_by_id[] = {
    [8] = "RGGB", "GRBG", "GBRG", "BGGR", [16] = "CYYM", "YCMY", "YMCY", "MYYC",
};

/* The header is little-endian, whatever the pixels are. */
static int32_t int_at(const uint8_t *bytes)
{
    int32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

int64_t lk_ser_ticks(const uint8_t stamp[LK_SER_STAMP_BYTES])
{
    int64_t ticks;
    memcpy(&ticks, stamp, sizeof ticks);
    ticks &= INT64_MAX >> 1; /* .NET keeps flags in the two highest bits */
    return ticks >= ticks_at_1970 && ticks < ticks_at_2200 ? ticks : 0;
}

void lk_ser_time(int64_t ticks, char time[LK_TIME_SIZE])
{
    const int64_t seconds = ticks / LK_SER_TICKS_PER_S - ticks_at_1970 / LK_SER_TICKS_PER_S;
    time[0] = '\0';
    if (ticks)
        lk_time_format(time, seconds, ticks % LK_SER_TICKS_PER_S, 7);
}

/* A text field is padded with zeros or with blanks. */
static void read_text(char text[LK_SER_TEXT_BYTES + 1], const uint8_t *bytes)
{
    const char *field = (const char *)bytes;
    const size_t length = lk_text_trimmed_length(field, strnlen(field, LK_SER_TEXT_BYTES));
    *(char *)mempcpy(text, field, length) = '\0';
}

static bool read_colour(lk_ser_header *self, int colour, lk_error *error)
{
    if (colour == RGB || colour == BGR)
        return lk_fail(error,
                       "it holds RGB frames (SER colour id %d, %s), and only mono and Bayer ones "
                       "can be read; capture raw frames, or split the colours first",
                       colour, colour == RGB ? "RGB" : "BGR");
    self->pattern = colour >= 0 && colour < LK_LENGTH(bayer_patterns_by_id)
                        ? bayer_patterns_by_id[colour]
                        : NULL;
    return self->pattern || colour == MONO ||
           lk_fail(error, "not a SER file that can be read: its colour id is %d", colour);
}

bool lk_ser_header_parse(lk_ser_header *self, const uint8_t bytes[LK_SER_HEADER_BYTES],
                         lk_error *error)
{
    const int rows = int_at(bytes + HEIGHT_AT), cols = int_at(bytes + WIDTH_AT);
    const int depth = int_at(bytes + DEPTH_AT);
    *self = (lk_ser_header){
        .format = {{rows, cols}, depth > 8 ? LK_UINT16 : LK_UINT8},
        .depth = depth,
        /* Early writers inverted the flag of the specification, and most others followed. */
        .flagged_order = int_at(bytes + ORDER_AT) ? LK_ORDER_BIG : LK_ORDER_LITTLE,
        .frames = int_at(bytes + FRAMES_AT),
        .local_ticks = lk_ser_ticks(bytes + LOCAL_AT),
        .utc_ticks = lk_ser_ticks(bytes + UTC_AT),
    };
    read_text(self->observer, bytes + OBSERVER_AT);
    read_text(self->instrument, bytes + INSTRUMENT_AT);
    read_text(self->telescope, bytes + TELESCOPE_AT);

    if (!read_colour(self, int_at(bytes + COLOUR_AT), error))
        return false;
    if (LK_MIN(rows, cols) < 1 || LK_MAX(rows, cols) > LK_MAX_SIDE)
        return lk_fail(error, "its SER header gives frames of %d x %d; a side has 1 to %d pixels",
                       rows, cols, LK_MAX_SIDE);
    return (depth >= 1 && depth <= 16) ||
           lk_fail(error, "its SER header gives %d bits a pixel; it may have 1 to 16", depth);
}

static void add_text(json_t *cards, const char *name, const char *text, const char *comment)
{
    if (text && *text)
        lk_cards_add(cards, name, lk_json_text_or_latin1(text), comment);
}

json_t *lk_ser_header_cards(const lk_ser_header *self)
{
    char local[LK_TIME_SIZE];
    lk_ser_time(self->local_ticks, local);
    json_t *cards = json_pack("{s:[i, s]}", "BITDEPTH", self->depth, "bits a pixel, as claimed");
    add_text(cards, "OBSERVER", self->observer, "");
    add_text(cards, "INSTRUME", self->instrument, "");
    add_text(cards, "TELESCOP", self->telescope, "");
    add_text(cards, "DATE-LOC", local, "start of the capture, local time");
    add_text(cards, "BAYERPAT", self->pattern, "colours, from the first pixel");
    add_text(cards, "ROWORDER", "TOP-DOWN", "the first row is the top one");
    return cards;
}

int64_t lk_ser_ticks_to_utc(const lk_ser_header *self, int64_t first_ticks)
{
    /* Writers read the two start times one after the other, so their difference needs rounding. */
    const double quarter_hour = (double)ZONE_STEP_S * LK_SER_TICKS_PER_S;
    const double quarters = round((double)(self->utc_ticks - self->local_ticks) / quarter_hour);
    const bool is_local =
        llabs(first_ticks - self->local_ticks) < llabs(first_ticks - self->utc_ticks);
    return is_local && fabs(quarters) <= MAX_ZONE_STEPS ? (int64_t)(quarters * quarter_hour) : 0;
}
