#include "tools/client/roster.h"

#include <jansson.h>

#include "tests/support/check.h"

static void no_two_bursts_share_a_run_and_an_id(void **state)
{
    (void)state;
    static lk_roster roster;
    json_t *seen = json_object();
    uint64_t seed = 1;
    lk_error error;
    assert_ok(lk_roster_start(&roster, &error), &error);
    for (int i = 0; i < 5 * LK_ROSTER_LENGTH; i++) {
        /* First ids that recur only once they are forgotten, then ids that recur at any time. */
        const int id = i < 3 * LK_ROSTER_LENGTH ? i % (LK_ROSTER_LENGTH + 1)
                                                : random_below(&seed, 2 * LK_ROSTER_LENGTH);
        char key[128];
        lk_frame frame = {.count = 1};
        snprintf(frame.burst, sizeof frame.burst, "%d", id);
        lk_roster_entry *entry = lk_roster_place(&roster, &frame, NULL, &error);
        lk_roster_take(entry, 0);
        snprintf(key, sizeof key, "%s %s", entry->run, entry->id);
        assert_null(json_object_get(seen, key));
        json_object_set(seen, key, json_true());
    }
    json_decref(seen);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_two_bursts_share_a_run_and_an_id),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
