/* Tests which bursts go to the CPU after a GPU has failed, and when the GPU is tried again. */
#include "daemon/device/failover.h"

#include "tests/support/check.h"

static const lk_error cause = {"it fell off the bus"};

/* Lets the GPU fail on a burst that the CPU then computes. */
static void fail_over(lk_failover *failover, lk_failover_attempt attempt)
{
    assert_true(lk_failover_switch_to_cpu(&attempt, &cause));
    lk_failover_report_progress(failover, &attempt);
    lk_failover_report_success(failover, &attempt);
}

/* Begins bursts until one is on the GPU, which becomes `attempt`. Returns how many were not. */
static int count_skipped(lk_failover *failover, lk_failover_attempt *attempt)
{
    int skipped = 0;
    for (; !(*attempt = lk_failover_begin(failover, true)).on_gpu; skipped++) {
        assert_string_equal(attempt->reason.text, cause.text);
        lk_failover_report_progress(failover, attempt);
        lk_failover_report_success(failover, attempt);
    }
    return skipped;
}

static void the_backoff_doubles_up_to_its_limit_and_a_success_resets_it(void **state)
{
    (void)state;
    static const int backoffs[] = {0, 1, 3, 7, 15, 31, 63, 63};
    lk_failover failover = {0};
    lk_failover_attempt attempt = lk_failover_begin(&failover, true);
    for (int i = 0; i < LK_LENGTH(backoffs); i++) {
        fail_over(&failover, attempt);
        assert_int_equal(count_skipped(&failover, &attempt), backoffs[i]);
    }
    lk_failover_report_success(&failover, &attempt);
    assert_string_equal(failover.reason.text, "");
    fail_over(&failover, lk_failover_begin(&failover, true));
    assert_int_equal(count_skipped(&failover, &attempt), 0);
}

static void a_burst_that_fails_on_the_cpu_too_is_not_blamed_on_the_gpu(void **state)
{
    (void)state;
    lk_failover failover = {0};
    lk_failover_attempt other = lk_failover_begin(&failover, true);
    lk_failover_attempt attempt = lk_failover_begin(&failover, true);
    assert_true(lk_failover_switch_to_cpu(&attempt, &cause));
    assert_false(lk_failover_switch_to_cpu(&attempt, &cause));
    assert_string_equal(failover.reason.text, "");
    assert_false(lk_failover_switch_if_affected(&failover, &other));
}

static void a_failure_affects_only_the_bursts_that_were_open(void **state)
{
    (void)state;
    lk_failover failover = {0};
    lk_failover_attempt open = lk_failover_begin(&failover, true);
    fail_over(&failover, lk_failover_begin(&failover, true));
    lk_failover_attempt later = lk_failover_begin(&failover, true);
    assert_false(lk_failover_switch_if_affected(&failover, &later));
    lk_failover_report_success(&failover, &later);

    assert_true(lk_failover_switch_if_affected(&failover, &open));
    assert_false(open.on_gpu);
    lk_failover_report_progress(&failover, &open);
    assert_string_equal(failover.reason.text, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_backoff_doubles_up_to_its_limit_and_a_success_resets_it),
        cmocka_unit_test(a_burst_that_fails_on_the_cpu_too_is_not_blamed_on_the_gpu),
        cmocka_unit_test(a_failure_affects_only_the_bursts_that_were_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
