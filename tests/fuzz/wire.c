/*
 * Fuzzes the wire header. Any input must be refused with a reason, or give a frame within the
 * limits and a FITS header whose structural cards the sender cannot affect. As the text of a card,
 * no input may lose the frame.
 */
#include "daemon/protocol/wire.h"

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/header.h"
#include "daemon/util/clock.h"
#include "daemon/util/text.h"
#include "tests/fuzz/fuzz.h"

enum { PIXEL_BYTES = 12, NAME_COLUMNS = 8 };

static void check_frame(const lk_frame *frame, lk_conversion conversion)
{
    char time[LK_TIME_SIZE] = "";
    const size_t widening = conversion == LK_WIDEN_INT8 ? 2 : 1;
    REQUIRE(lk_format_bytes(frame->format) == PIXEL_BYTES * widening);
    REQUIRE(frame->count >= 0 && frame->count <= LK_MAX_FRAMES);
    REQUIRE(frame->burst[0] ? frame->index >= 0 && frame->index < LK_MAX_FRAMES
                            : frame->number >= 0);
    lk_time_parse(frame->time, time);
    REQUIRE(strcmp(time, frame->time) == 0);
}

/* Counts the cards that a reader would take for this keyword, with or without HIERARCH. */
static int count_cards(const lk_fits_header *header, const char *name)
{
    char plain[NAME_COLUMNS + 1], long_form[LK_FITS_CARD];
    snprintf(plain, sizeof plain, "%-8s", name);
    const int length = snprintf(long_form, sizeof long_form, "HIERARCH %s =", name);
    int count = 0;
    for (const char *card = header->text; card < header->text + header->bytes; card += LK_FITS_CARD)
        count += strncasecmp(card, plain, NAME_COLUMNS) == 0 ||
                 strncasecmp(card, long_form, length) == 0;
    return count;
}

static void check_fits_header(json_t *cards)
{
    static const char *const once[] = {"SIMPLE", "BITPIX", "NAXIS",    "NAXIS1",  "NAXIS2",
                                       "BSCALE", "BZERO",  "CHECKSUM", "DATASUM", "END"};
    static const char *const never[] = {"NAXIS3", "XTENSION", "EXTEND", "BLANK", "GROUPS",
                                        "PCOUNT", "GCOUNT",   "ZIMAGE", "BURST", "SELRANK"};
    lk_fits_header header;
    lk_error error;
    lk_preamble preamble;
    lk_preamble_of_image(&preamble, (lk_format){{2, 3}, LK_UINT16}, 0);
    REQUIRE(lk_fits_header_make(&header, &preamble, cards, &error));
    lk_fits_header_set_checksums(&header, 0);
    REQUIRE(header.bytes % LK_FITS_BLOCK == 0);
    for (size_t i = 0; i < header.bytes; i++)
        REQUIRE(header.text[i] >= ' ' && header.text[i] <= '~');
    for (int i = 0; i < LK_LENGTH(once); i++)
        REQUIRE(count_cards(&header, once[i]) == 1);
    for (int i = 0; i < LK_LENGTH(never); i++)
        REQUIRE(count_cards(&header, never[i]) == 0);
    free(header.text);
}

static void check_cards(const char *text)
{
    json_t *given = json_loads(text, JSON_DECODE_ANY, NULL), *warnings = json_array();
    REQUIRE(given);
    json_t *cards = lk_cards_clean(given, warnings);
    check_fits_header(cards);
    json_decref(cards);
    json_decref(warnings);
    json_decref(given);
}

static bool check_header(const void *text, size_t size)
{
    lk_wire_header header;
    lk_error error = {""};
    const bool ok = lk_wire_header_parse(&header, text, size, PIXEL_BYTES, &error);
    const char *burst = header.frame.burst;
    REQUIRE(ok || error.text[0]);
    REQUIRE(!burst[0] || (lk_is_id(burst) && burst[0] != '.' && !strpbrk(burst, "/~[(!\n")));
    REQUIRE(header.frame.number >= -1 && header.frame.index >= -1);
    if (ok)
        check_frame(&header.frame, header.conversion);
    if (ok && header.frame.cards)
        check_cards(header.frame.cards);
    lk_wire_header_clear(&header);
    return ok;
}

/*
 * Sends the input as a card's text. Quotes are replaced and a dot is added, so that the string ends
 * where it should.
 */
static void check_as_card(const uint8_t *data, size_t size)
{
    char text[512];
    char *at = stpcpy(text, "{\"shape\":[2,3],\"type\":\"int16\",\"frame\":0,\"cards\":{\"A\":\"");
    for (size_t i = 0; i < LK_MIN(size, sizeof text / 2); i++)
        *at++ = (char)(data[i] == '"' ? '\'' : data[i]);
    at = stpcpy(at, ".\"}}");
    REQUIRE(check_header(text, at - text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_header(data, size);
    check_as_card(data, size);
    return 0;
}
