#include "daemon/io/wire.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/io/clock.h"
#include "daemon/io/fits/cards.h"
#include "daemon/io/mend.h"
#include "daemon/io/raster.h"
#include "daemon/io/setup.h"
#include "daemon/io/text.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "pixels are used as the wire has them");

static const lk_header unread = {.frame = {.number = -1, .index = -1}};

static json_t *load(const char *text, size_t size, lk_error *error)
{
    /* Senders in C count the terminator, and those on Windows lead with a byte-order mark. */
    while (size > 0 && text[size - 1] == '\0')
        size--;
    if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0)
        text += 3, size -= 3;

    json_error_t problem;
    json_t *json = json_loadb(text, size, JSON_DECODE_ANY, &problem);
    if (!json) {
        char *mended = lk_json_mend(text, size);
        json = mended ? json_loads(mended, 0, NULL) : NULL;
        free(mended);
    }
    if (!json)
        lk_error_set(error, "the header is not JSON: %s at byte %d", problem.text,
                     problem.position);
    return json;
}

/* Null counts as absent. */
static json_t *field(const json_t *header, const char *name)
{
    json_t *value = json_object_get(header, name);
    return json_is_null(value) ? NULL : value;
}

/* Takes 3.0 for 3, since some languages write every number so. Sets `whole` only on success. */
static bool to_whole(const json_t *value, int64_t low, int64_t high, int64_t *whole)
{
    const double real = json_real_value(value);
    if (json_is_real(value) ? real != floor(real) || fabs(real) >= 0x1p53 : !json_is_integer(value))
        return false;
    const int64_t number = json_is_real(value) ? (int64_t)real : json_integer_value(value);
    if (number < low || number > high)
        return false;
    *whole = number;
    return true;
}

static bool read_int(const json_t *header, const char *name, int low, int high, int *to,
                     lk_error *error)
{
    int64_t whole;
    if (!field(header, name))
        return true;
    if (!to_whole(field(header, name), low, high, &whole))
        return lk_fail(error, "%s must be a whole number from %d to %d", name, low, high);
    *to = (int)whole;
    return true;
}

static bool read_choice(const json_t *header, const char *name, const char *const *choices, int *to,
                        lk_error *error)
{
    *to = lk_name_find(choices, json_string_value(field(header, name)));
    if (*to >= 0)
        return true;
    lk_error_set(error, "%s must be ", name);
    lk_append_names(error->text, sizeof error->text, choices);
    return false;
}

static bool read_place(const json_t *header, lk_frame *frame, lk_error *error)
{
    const json_t *burst = field(header, "burst"), *run = field(header, "run");
    int64_t number;
    frame->run = json_string_value(run);

    if (to_whole(burst, INT64_MIN, INT64_MAX, &number))
        snprintf(frame->burst, sizeof frame->burst, "%" PRId64, number);
    else if (json_is_string(burst) && lk_is_id(json_string_value(burst)))
        snprintf(frame->burst, sizeof frame->burst, "%s", json_string_value(burst));
    else if (burst)
        return lk_fail(error, "burst must be a whole number, or " LK_ID_RULE);
    else if (!field(header, "frame"))
        return lk_fail(error, "the header needs burst and index, or frame");
    else if (!to_whole(field(header, "frame"), 0, INT64_MAX, &frame->number))
        return lk_fail(error, "frame must be a whole number from 0");

    if (burst && !field(header, "index"))
        return lk_fail(error, "a header with burst needs index too");
    if (burst && !read_int(header, "index", 0, LK_MAX_FRAMES - 1, &frame->index, error))
        return false;
    if (run && !frame->run)
        return lk_fail(error,
                       "run must be a string of well-formed JSON, in UTF-8 and without zeros");
    return read_int(header, "count", 1, LK_MAX_FRAMES, &frame->count, error);
}

static bool read_format(const json_t *header, size_t pixel_bytes, lk_format *format,
                        lk_error *error)
{
    const json_t *shape = field(header, "shape");
    int64_t rows, cols;
    int type;
    if (json_array_size(shape) != 2 || !to_whole(json_array_get(shape, 0), 1, LK_MAX_SIDE, &rows) ||
        !to_whole(json_array_get(shape, 1), 1, LK_MAX_SIDE, &cols))
        return lk_fail(error, "shape must be [rows, columns], each from 1 to %d", LK_MAX_SIDE);
    if (!read_choice(header, "type", lk_pixel_type_names, &type, error))
        return false;

    *format = (lk_format){{(int)rows, (int)cols}, type};
    return pixel_bytes == lk_format_bytes(*format) ||
           lk_fail(error, "the pixels are %zu bytes, but shape [%d, %d] of type %s is %zu bytes",
                   pixel_bytes, (int)rows, (int)cols, lk_pixel_type_names[type],
                   lk_format_bytes(*format));
}

static bool read_kind(const json_t *header, lk_frame *frame, lk_error *error)
{
    int kind = LK_SCIENCE;
    if (field(header, "kind") && !read_choice(header, "kind", lk_kind_names, &kind, error))
        return false;
    frame->kind = kind;
    return true;
}

static json_t *add_unusable_time(json_t *cards, json_t *time)
{
    if (!json_is_object(cards))
        cards = json_pack("{s: o*}", LK_UNUSABLE_CARDS, cards);
    json_object_set(cards, LK_UNUSABLE_TIME, time);
    return cards;
}

/* Cards are kept as they came: the writer judges them, where it delays nothing. */
static bool read_time_and_cards(lk_header *self, lk_error *error)
{
    json_t *cards = field(self->json, "cards"), *attributes = field(self->json, "ndattr");
    if (json_is_object(cards) && json_is_object(attributes))
        json_object_update_missing(cards, attributes);
    cards = json_incref(cards ? cards : attributes);
    self->frame.raster = lk_raster_of(cards);
    self->frame.setup = lk_setup_reader_of_cards(cards); /* which last as long as `json` */

    json_t *time = field(self->json, "time");
    if (time && !lk_time_parse(lk_json_string_at(self->json, "time"), self->frame.time))
        cards = add_unusable_time(cards, time);
    else if (!cards)
        return true;
    self->frame.cards = self->cards = json_dumps(cards, JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(cards);
    return self->cards || lk_fail_memory(error);
}

bool lk_header_parse(lk_header *self, const void *text, size_t size, size_t pixel_bytes,
                     lk_error *error)
{
    *self = unread;
    if (size > LK_MAX_HEADER_BYTES)
        return lk_fail(error, "the header is %zu bytes; the limit is 64 KiB", size);
    self->json = load(text, size, error);
    if (!self->json)
        return false;
    if (!json_is_object(self->json))
        return lk_fail(error, "the header must be a JSON object");
    return read_place(self->json, &self->frame, error) &&
           read_format(self->json, pixel_bytes, &self->frame.format, error) &&
           read_kind(self->json, &self->frame, error) && read_time_and_cards(self, error);
}

void lk_header_clear(lk_header *self)
{
    json_decref(self->json);
    free(self->cards);
    *self = unread;
}
