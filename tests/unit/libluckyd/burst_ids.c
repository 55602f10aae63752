/* Tests the `run` that a sender gives to bursts which share an id. */
#include "tools/libluckyd/burst_ids.h"

#include <jansson.h>

#include "tests/support/check.h"

static void no_two_bursts_share_a_run_and_an_id(void **state)
{
    (void)state;
    static lk_burst_ids burst_ids;
    json_t *seen = json_object();
    uint64_t seed = 1;
    lk_error error;
    assert_ok(lk_burst_ids_init(&burst_ids, &error), &error);
    for (int i = 0; i < 5 * LK_BURST_IDS_LENGTH; i++) {
        /* At first an id recurs only after the ring has dropped it. Later it recurs at random. */
        const int id = i < 3 * LK_BURST_IDS_LENGTH ? i % (LK_BURST_IDS_LENGTH + 1)
                                                   : random_below(&seed, 2 * LK_BURST_IDS_LENGTH);
        char key[128];
        lk_frame frame = {.count = 1};
        snprintf(frame.burst, sizeof frame.burst, "%d", id);
        lk_burst_ids_entry *entry = lk_burst_ids_find_or_add(&burst_ids, &frame, NULL, &error);
        lk_burst_ids_mark_used(entry, 0);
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
