#include "tools/lucky/input/listing.h"

#include <string.h>

#include "tests/support/check.h"
#include "tests/support/scratch.h"

static void numbers_in_names_compare_by_value(void **state)
{
    (void)state;
    static const char *const sorted[] = {
        "",
        "9",
        "10",
        "f",
        "f.fits",
        "f0",
        "f00",
        "f01",
        "f1",
        "f1a",
        "f01b",
        "f2",
        "f2_9",
        "f2_10",
        "f10",
        "f99999999999999999999",
        "f100000000000000000000",
        "fa",
        "fé",
    };
    for (int i = 0; i < LK_LENGTH(sorted); i++) {
        for (int j = 0; j < LK_LENGTH(sorted); j++) {
            const int order = lk_natural_compare(sorted[i], sorted[j]);
            if ((order < 0) != (i < j) || (order > 0) != (i > j))
                fail_msg("\"%s\" against \"%s\" gave %d", sorted[i], sorted[j], order);
        }
    }
}

static void a_stem_is_a_name_without_its_fits_endings(void **state)
{
    (void)state;
    static const struct {
        const char *name, *stem;
    } cases[] = {
        {"a.fits", "a"},
        {"a.b.FIT", "a.b"},
        {"a.fts.gz", "a"},
        {"a.fits.fz", "a"},
        {"a.fz", "a"},
        {"a.gz", "a.gz"},
        {"a.fits.part", "a.fits.part"},
        {".fits", ".fits"},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++)
        assert_int_equal(lk_stem_length(cases[i].name), strlen(cases[i].stem));
}

static void a_folder_stands_for_its_fits_files_in_natural_order(void **state)
{
    (void)state;
    static const char *const names[] = {"f10.fits", "f2.fits", "notes.txt", ".f1.fits",
                                        "deeper.fits/f3.fits"};
    lk_path folder = scratch_make();
    lk_error error;
    for (int i = 0; i < LK_LENGTH(names); i++)
        assert_ok(lk_save_in(NULL, lk_path_of("%s/%s", folder.text, names[i]).text, "", LK_SAVE_NEW,
                             &error),
                  &error);
    lk_listing listing = lk_listing_make((char *[]){folder.text}, 1);
    scratch_remove(&folder);

    assert_false(listing.failed);
    assert_int_equal(listing.count, 2);
    assert_string_equal(listing.paths[0], lk_path_of("%s/f2.fits", folder.text).text);
    assert_string_equal(listing.paths[1], lk_path_of("%s/f10.fits", folder.text).text);
    lk_listing_free(&listing);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_in_names_compare_by_value),
        cmocka_unit_test(a_stem_is_a_name_without_its_fits_endings),
        cmocka_unit_test(a_folder_stands_for_its_fits_files_in_natural_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
