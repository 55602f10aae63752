/* A camera that knows nothing of bursts counts its frames, drops some, and starts again. */
#include "tests/support/rig.h"

/* Sends the numbers from `first` to `last`, each sharper than any frame before. */
static void count_up(rig *channel, int first, int last, const char *run)
{
    for (int number = first; number <= last; number++) {
        lk_frame frame = rig_frame(channel, "", -1, 1 + (int)rig_stats(channel).frames);
        frame.number = number;
        frame.run = run;
        assert_int_equal(rig_offer(channel, frame), LK_TAKEN);
    }
}

static void a_restart_closes_the_open_burst_and_is_counted_from_there(void **state)
{
    (void)state;
    rig *channel = rig_new((rig_options){0});
    count_up(channel, 1, 6, NULL);
    assert_closed(channel, "1", "BBGG");
    assert_int_equal(rig_stats(channel).restarts, 0);

    count_up(channel, 2, 2, NULL);
    assert_closed(channel, "5", "GG--");
    count_up(channel, 3, 5, NULL);
    assert_closed(channel, "2", "BBGG");
    assert_int_equal(rig_stats(channel).restarts, 1);
    rig_free(channel);
}

static void a_new_run_is_a_restart_whatever_its_numbers(void **state)
{
    (void)state;
    rig *channel = rig_new((rig_options){0});
    count_up(channel, 0, 1, "first");
    count_up(channel, 2, 5, "second");
    assert_closed(channel, "0", "GG--");
    assert_closed(channel, "2", "BBGG");
    rig_free(channel);
}

static void a_straggler_completes_the_burst_before(void **state)
{
    (void)state;
    rig *channel = rig_new((rig_options){0});
    count_up(channel, 0, 1, NULL);
    count_up(channel, 3, 5, NULL);
    assert_none_closed(channel);
    count_up(channel, 2, 2, NULL);
    assert_closed(channel, "0", "BBGG");
    rig_free(channel);
}

static void a_jump_closes_older_numbered_bursts_and_counts_the_skipped(void **state)
{
    (void)state;
    rig *channel = rig_new((rig_options){0});
    rig_send(channel, "named", 0, 1);
    count_up(channel, 0, 2, NULL);
    count_up(channel, 13, 13, NULL);
    assert_closed(channel, "0", "BGG-");
    assert_none_closed(channel);
    assert_int_equal(rig_stats(channel).skipped_bursts, 2);
    rig_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_restart_closes_the_open_burst_and_is_counted_from_there),
        cmocka_unit_test(a_new_run_is_a_restart_whatever_its_numbers),
        cmocka_unit_test(a_straggler_completes_the_burst_before),
        cmocka_unit_test(a_jump_closes_older_numbered_bursts_and_counts_the_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
