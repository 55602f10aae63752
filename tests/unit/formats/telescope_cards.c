/* The telescope comes from the settings, or from cards whose units are certain. */
#include "daemon/formats/telescope_cards.h"

#include "daemon/config/settings.h"
#include "daemon/formats/fits/cards.h"
#include "tests/support/check.h"

#define SOLAR_AXES "'CTYPE1': 'HPLN-TAN', 'CTYPE2': 'HPLT-TAN', "
#define IN_ARCSEC "'CUNIT1': 'arcsec', 'CUNIT2': 'arcsec', "

/* `members` are those of a JSON object, with single quotes. */
static json_t *cards_of(const char *members)
{
    char text[512];
    snprintf(text, sizeof text, "{%s}", members);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *cards = json_loads(text, 0, NULL);
    assert_non_null(cards);
    return cards;
}

static lk_telescope telescope_of(lk_telescope given, const char *members)
{
    json_t *cards = cards_of(members);
    const lk_telescope telescope = lk_telescope_of_cards(given, cards);
    json_decref(cards);
    return telescope;
}

typedef struct example {
    const char *cards;
    double expected; /* 0 if the cards must be ignored */
} example;

static void assert_close(double got, example wanted)
{
    if (!(fabs(got - wanted.expected) <= 1e-3 * wanted.expected))
        fail_msg("%s gave %g, not %g", wanted.cards, got, wanted.expected);
}

static void the_wavelength_needs_a_unit(void **state)
{
    (void)state;
    static const example examples[] = {
        {"'WAVELNTH': 656.3, 'WAVEUNIT': -9", 656.3},
        {"'wavelnth': 6563, 'waveunit': 'Angstrom'", 656.3},
        {"'WAVELNTH': [1.083, '[um] central wavelength']", 1083},
        {"'WAVELNTH': [6563, '[Angstrom]'], 'WAVEUNIT': -10", 656.3},
        {"'WAVELNTH': 656.3", 0},
        {"'WAVELNTH': 6173, 'WAVEUNIT': ''", 0},
        {"'WAVELNTH': [3934, '[nm]'], 'WAVEUNIT': -10", 0},
        {"'WAVELNTH': 6563, 'WAVEUNIT': 'nm'", 0},
        {"'WAVELNTH': -656.3, 'WAVEUNIT': 'nm'", 0},
        {"'WAVELNTH': 656.3, 'WAVEUNIT': 400", 0},
        {"'WAVELNTH': 'red', 'WAVEUNIT': 'nm'", 0},
    };
    for (int i = 0; i < LK_LENGTH(examples); i++)
        assert_close(telescope_of((lk_telescope){0}, examples[i].cards).wavelength_nm, examples[i]);
}

static void the_pixel_needs_a_unit_and_must_be_square(void **state)
{
    (void)state;
    static const example examples[] = {
        {IN_ARCSEC "'CDELT1': -0.058, 'CDELT2': 0.058", 0.058},
        {IN_ARCSEC "'CDELT1': 0.116, 'CDELT2': 0.116, 'XBINNING': 2", 0.116},
        {IN_ARCSEC "'CD1_1': 0.03, 'CD1_2': -0.04, 'CD2_1': 0.04, 'CD2_2': 0.03", 0.05},
        {IN_ARCSEC "'CDELT1': 2, 'CDELT2': 2, 'PC1_1': 0, 'PC1_2': 0.1, 'PC2_1': -0.1, 'PC2_2': 0",
         0.2},
        {"'CTYPE1': 'RA---TAN', 'CTYPE2': 'DEC--TAN', 'CDELT1': -1e-5, 'CDELT2': 1e-5", 0.036},
        {SOLAR_AXES "'CDELT1': [0.058, '[arcsec]'], 'CDELT2': [0.058, '[arcsec]']", 0.058},
        {"'PIXSCALE': [25, '[mas/pixel]']", 0.025},
        {"'XPIXSZ': 5.8, 'YPIXSZ': 5.8, 'XBINNING': 2, 'FOCALLEN': 6000", 0.1994},
        {SOLAR_AXES "'CDELT1': 0.058, 'CDELT2': 0.058", 0},
        {SOLAR_AXES IN_ARCSEC "'CRPIX1': 1", 0},
        {IN_ARCSEC "'CDELT1': 0.058, 'CDELT2': 0.116", 0},
        {IN_ARCSEC "'CDELT1': 0, 'CDELT2': 0", 0},
        {"'CTYPE1': 'PIXEL', 'CTYPE2': 'PIXEL', 'CDELT1': 1, 'CDELT2': 1", 0},
        {"'CUNIT1': 'deg', 'CUNIT2': 'deg', 'CDELT1': 0.058, 'CDELT2': 0.058", 0},
        {"'PIXSCALE': 0.058", 0},
        {"'XPIXSZ': 9, 'FOCALLEN': 0", 0},
        {"'XPIXSZ': 5.8, 'YPIXSZ': 2.9, 'FOCALLEN': 6000", 0},
    };
    for (int i = 0; i < LK_LENGTH(examples); i++)
        assert_close(telescope_of((lk_telescope){0}, examples[i].cards).pixel_arcsec, examples[i]);
}

static void settings_win_and_cards_cannot_make_them_impossible(void **state)
{
    (void)state;
    const lk_telescope given = {.aperture_m = 1, .wavelength_nm = 700};
    const example fitting = {
        "'WAVELNTH': 400, 'WAVEUNIT': -9, " IN_ARCSEC "'CDELT1': 0.05775, 'CDELT2': 0.05775", 0.4};
    const example absurd = {IN_ARCSEC "'CDELT1': 15, 'CDELT2': 15", 0};
    assert_close(lk_telescope_optics(telescope_of(given, fitting.cards)).cutoff, fitting);
    assert_close(lk_telescope_optics(telescope_of(given, absurd.cards)).cutoff, absurd);
    assert_true(lk_telescope_of_cards(given, NULL).wavelength_nm == 700);
}

static void impossible_settings_are_refused_with_their_cause(void **state)
{
    (void)state;
    static const struct {
        const char *members, *message; /* NULL for a real camera */
    } cases[] = {
        {"aperture_m = 0.28; wavelength_nm = 650; pixel_arcsec = 0.05;", NULL},
        {"aperture_m = 2.5; wavelength_nm = 500; pixel_arcsec = 0.4;", NULL},
        {"aperture_m = 1;", NULL},
        {"aperture_m = 280;", "telescope.aperture_m must be a number of metres"},
        {"aperture_m = -1;", "telescope.aperture_m must be"},
        {"wavelength_nm = 6563;", "telescope.wavelength_nm must be a number of nanometres"},
        {"wavelength_nm = 0.6563;", "telescope.wavelength_nm must be"},
        {"pixel_arcsec = 58;", "telescope.pixel_arcsec must be a number of arcseconds"},
        {"obstruction = 30;", "telescope.obstruction must be"},
        {"aperture_m = 28; wavelength_nm = 650; pixel_arcsec = 0.15;", "0.032 pixels wide"},
        {"aperture_m = 1; wavelength_nm = 3934; pixel_arcsec = 0.038;", "21 pixels wide"},
    };
    static lk_settings settings;
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        lk_error error;
        char text[256];
        snprintf(text, sizeof text, "keep = 1;\ntelescope = { %s };", cases[i].members);
        const bool ok = lk_settings_parse(&settings, "f", text, strlen(text), LK_FOR_FILES, &error);
        if (!cases[i].message) {
            assert_ok(ok, &error);
            continue;
        }
        assert_false(ok);
        assert_contains(error.text, "f:2: ");
        assert_contains(error.text, cases[i].message);
    }
}

static void an_observatorys_r0_stays_and_an_earlier_measurement_goes(void **state)
{
    (void)state;
    json_t *cards = cards_of("");
    lk_cards_add_seeing(cards, (lk_seeing){8, 9, 20});
    assert_true(lk_cards_number(cards, "ATMOS_R0", 0) == 0.08);
    lk_cards_add_seeing(cards, LK_UNKNOWN_SEEING);
    assert_int_equal(json_object_size(cards), 0);
    lk_cards_add(cards, "ATMOS_R0", json_real(0.05), "from the wavefront sensor");
    lk_cards_add_seeing(cards, (lk_seeing){8, 9, 20});
    assert_true(lk_cards_number(cards, "ATMOS_R0", 0) == 0.05);
    assert_true(lk_cards_number(cards, "SEER0", 0) == 8);
    json_decref(cards);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_wavelength_needs_a_unit),
        cmocka_unit_test(the_pixel_needs_a_unit_and_must_be_square),
        cmocka_unit_test(settings_win_and_cards_cannot_make_them_impossible),
        cmocka_unit_test(impossible_settings_are_refused_with_their_cause),
        cmocka_unit_test(an_observatorys_r0_stays_and_an_earlier_measurement_goes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
