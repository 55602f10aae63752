#include "daemon/protocol/wire.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/frame_cards.h"
#include "daemon/protocol/area_detector.h"
#include "daemon/protocol/lenient_json.h"
#include "daemon/util/text.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "pixels are used as the wire has them");

static const lk_wire_header empty_header = {.frame = {.number = -1, .index = -1}};

static json_t *parse_json(const char *text, size_t size, bool *broken_cards, lk_error *error)
{
    /* Senders in C include the terminator, and those on Windows start with a byte-order mark. */
    while (size > 0 && text[size - 1] == '\0')
        size--;
    if (size >= 3 && memcmp(text, LK_BYTE_ORDER_MARK, 3) == 0)
        text += 3, size -= 3;

    json_error_t problem;
    json_t *json = json_loadb(text, size, JSON_DECODE_ANY, &problem);
    /* A backslash in `ndattr` may belong to a path, even where it reads as an escape. */
    const bool suspect = !json || (json_object_get(json, "ndattr") && memchr(text, '\\', size));
    json_t *repaired = suspect ? lk_lenient_json_parse(text, size, broken_cards) : NULL;
    if (repaired) {
        json_decref(json);
        return repaired;
    }
    *broken_cards = false;
    if (!json)
        lk_error_set(error, "the header is not JSON: %s at byte %d", problem.text,
                     problem.position);
    return json;
}

/* Returns a member of the header, or NULL if it is absent or null. */
static json_t *field(const json_t *header, const char *name)
{
    json_t *value = json_object_get(header, name);
    return json_is_null(value) ? NULL : value;
}

/* Accepts 3.0 for 3, since some languages write every number so. Sets `whole` only on success. */
static bool to_integer(const json_t *value, int64_t low, int64_t high, int64_t *whole)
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
    if (!to_integer(field(header, name), low, high, &whole))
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

static bool read_burst_and_index(const json_t *header, lk_frame *frame, lk_error *error)
{
    const json_t *burst = field(header, "burst"), *run = field(header, "run");
    int64_t number;
    frame->run = json_string_value(run);

    if (to_integer(burst, INT64_MIN, INT64_MAX, &number))
        snprintf(frame->burst, sizeof frame->burst, "%" PRId64, number);
    else if (json_is_string(burst) && lk_is_id(json_string_value(burst)))
        snprintf(frame->burst, sizeof frame->burst, "%s", json_string_value(burst));
    else if (burst)
        return lk_fail(error, "burst must be a whole number, or " LK_ID_RULE);
    else if (!field(header, "frame"))
        return lk_fail(error, "the header needs burst and index, or frame");
    else if (!to_integer(field(header, "frame"), 0, INT64_MAX, &frame->number))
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

/* `cmpr` is chunk-1.0's name for `encoding`, and array-1.0's own example has `endianess`. */
static bool read_encoding(lk_wire_header *self, lk_error *error)
{
    static const char *const orders[] = {"little", "big", NULL};
    const char *codec = field(self->json, "encoding") ? "encoding" : "cmpr";
    const char *order = field(self->json, "endianess") ? "endianess" : "endianness";
    const json_t *encoding = field(self->json, codec);
    if (encoding && !lk_text_equal(json_string_value(encoding), ""))
        return lk_fail(error,
                       "%s is \"%.20s\", but pixels must come uncompressed: turn the codec off, or "
                       "take the frames from before it",
                       codec,
                       lk_is_id(lk_json_string_at(self->json, codec)) ? json_string_value(encoding)
                                                                      : "?");
    int is_big = 0;
    if (field(self->json, order) && !read_choice(self->json, order, orders, &is_big, error))
        return false;
    self->conversion = is_big ? LK_SWAP_BYTES : LK_NO_CONVERSION;
    return true;
}

/* Axes beyond two must have length 1. They come first, or with an `htype` at either end. */
static bool read_shape(const json_t *header, lk_shape *shape, lk_error *error)
{
    const json_t *axes = field(header, "shape");
    size_t first = 0, end = json_array_size(axes);
    int64_t one, slow, fast;
    while (end - first > 2 && field(header, "htype") &&
           to_integer(json_array_get(axes, end - 1), 1, 1, &one))
        end--;
    while (end - first > 2 && to_integer(json_array_get(axes, first), 1, 1, &one))
        first++;
    if (end - first != 2 || !to_integer(json_array_get(axes, first), 1, LK_MAX_SIDE, &slow) ||
        !to_integer(json_array_get(axes, first + 1), 1, LK_MAX_SIDE, &fast))
        return lk_fail(error, "shape must be [rows, columns], each from 1 to %d%s", LK_MAX_SIDE,
                       end - first > 2 ? ": one frame, mono or Bayer and not RGB" : "");
    *shape = lk_area_detector_columns_first(header) ? (lk_shape){(int)fast, (int)slow}
                                                    : (lk_shape){(int)slow, (int)fast};
    return true;
}

static bool read_format(lk_wire_header *self, size_t pixel_bytes, lk_error *error)
{
    const char *name = lk_json_string_at(self->json, "type");
    const bool is_int8 = strcmp(name, "int8") == 0;
    lk_shape shape;
    int type = LK_INT16;
    if (!read_shape(self->json, &shape, error) ||
        (!is_int8 && !read_choice(self->json, "type", lk_pixel_type_names, &type, error)))
        return false;

    self->frame.format = (lk_format){shape, type};
    if (is_int8 || type == LK_UINT8)
        self->conversion = is_int8 ? LK_WIDEN_INT8 : LK_NO_CONVERSION;
    const size_t bytes = lk_format_bytes((lk_format){shape, is_int8 ? LK_UINT8 : type});
    return pixel_bytes == bytes ||
           lk_fail(error, "the pixels are %zu bytes, but shape [%d, %d] of type %s is %zu bytes",
                   pixel_bytes, shape.rows, shape.cols, name, bytes);
}

/* Returns a new object with `cards` and `ndattr`, where `cards` wins, or NULL without memory. */
static json_t *merge_cards(const json_t *header)
{
    json_t *cards = json_object();
    json_t *const given[] = {field(header, "cards"), field(header, "ndattr")};
    for (int i = 0; i < LK_LENGTH(given); i++)
        if (json_is_object(given[i]))
            json_object_update_missing(cards, given[i]);
        else if (given[i])
            json_object_set(cards, LK_UNUSABLE_CARDS, json_true());
    return cards;
}

/* Cards are not checked here, but when the frame is stored, where that delays no receiving. */
static bool read_time_and_cards(lk_wire_header *self, bool broken_cards, lk_error *error)
{
    lk_frame *frame = &self->frame;
    json_t *cards = self->merged_cards = merge_cards(self->json), *time = field(self->json, "time");
    if (!cards)
        return lk_fail_memory(error);
    frame->pixel_layout = lk_pixel_layout_of_cards(cards);
    frame->setup = lk_setup_reader_of_cards(cards);
    lk_area_detector_describe(self->json, cards, frame);
    if (time && !lk_time_parse(lk_json_string_at(self->json, "time"), frame->time))
        json_object_set(cards, LK_UNUSABLE_TIME, time);
    if (broken_cards)
        json_object_set(cards, LK_BROKEN_CARDS, json_true());
    if (json_object_size(cards) == 0)
        return true;
    frame->cards = self->cards = json_dumps(cards, JSON_COMPACT);
    return self->cards || lk_fail_memory(error);
}

bool lk_wire_header_parse(lk_wire_header *self, const void *text, size_t size, size_t pixel_bytes,
                          lk_error *error)
{
    *self = empty_header;
    if (size > LK_MAX_HEADER_BYTES)
        return lk_fail(error, "the header is %zu bytes; the limit is 64 KiB", size);
    bool broken_cards = false;
    self->json = parse_json(text, size, &broken_cards, error);
    if (!self->json)
        return false;
    if (!json_is_object(self->json))
        return lk_fail(error, "the header must be a JSON object");
    int kind = LK_SCIENCE;
    if (!read_burst_and_index(self->json, &self->frame, error) || !read_encoding(self, error) ||
        !read_format(self, pixel_bytes, error) ||
        (field(self->json, "kind") &&
         !read_choice(self->json, "kind", lk_kind_names, &kind, error)))
        return false;
    self->frame.kind = kind;
    return read_time_and_cards(self, broken_cards, error);
}

/* This is inlined so that each pixel size gets a loop of its own. */
static inline void swap_each(char *pixels, size_t bytes, size_t pixel_bytes)
{
    for (char *pixel = pixels; pixel < pixels + bytes; pixel += pixel_bytes) {
        uint64_t word = 0;
        memcpy(&word, pixel, pixel_bytes);
        word = __builtin_bswap64(word) >> 8 * (sizeof word - pixel_bytes);
        memcpy(pixel, &word, pixel_bytes);
    }
}

void lk_wire_swap_bytes(void *pixels, lk_format format)
{
    const size_t bytes = lk_format_bytes(format);
    if (lk_pixel_bytes(format.type) == 2)
        swap_each(pixels, bytes, 2);
    else if (lk_pixel_bytes(format.type) == 4)
        swap_each(pixels, bytes, 4);
    else
        swap_each(pixels, bytes, 8);
}

void lk_wire_widen_int8(int16_t *to, const int8_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = from[i]; /* NOLINT(*-char-*,cert-str34-c): these are numbers */
}

void lk_wire_header_clear(lk_wire_header *self)
{
    json_decref(self->json);
    json_decref(self->merged_cards);
    free(self->cards);
    *self = empty_header;
}
