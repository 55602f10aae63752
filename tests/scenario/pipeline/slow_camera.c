/* Tests the pipeline with a camera whose exposures are longer than the time-out. */
#include "tests/support/pipeline_fixture.h"

enum { LENGTH = 200, EXPOSURE_MS = 5 * FIXTURE_TIMEOUT_MS / 2 };

typedef struct totals {
    int closings, saved;
} totals;

/* Advances the clock in steps, and saves frames and releases bursts as the daemon would. */
static void wait_and_count(pipeline_fixture *channel, int ms, totals *so_far)
{
    for (int waited = 0; waited < ms; waited += FIXTURE_TIMEOUT_MS / 2) {
        int first;
        fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS / 2);
        for (lk_burst *burst; (burst = lk_pipeline_take_unspooled(channel->pipeline, &first));) {
            so_far->saved += burst->received - first;
            lk_pipeline_report_spooling(channel->pipeline, burst, true);
        }
        for (lk_burst *burst; (burst = lk_pipeline_take(channel->pipeline)); so_far->closings++)
            lk_pipeline_release(channel->pipeline, burst);
    }
}

static lk_offer_result offer(pipeline_fixture *channel, const char *id, int index, int contrast)
{
    lk_frame frame = fixture_frame(channel, id, index, contrast);
    frame.count = LENGTH;
    frame.time[0] = '\0';
    return fixture_offer(channel, frame);
}

/* Makes a pipeline whose memory holds one burst, and sends it the first `frames` frames. */
static pipeline_fixture *expose(int frames, totals *so_far)
{
    pipeline_fixture *channel = fixture_new(
        (fixture_options){.memory_bursts = LENGTH / FIXTURE_FRAMES, .senders_can_retry = true});
    for (int i = 0; i < frames; i++) {
        assert_int_equal(offer(channel, "a", i, 1 + i), LK_ACCEPTED);
        wait_and_count(channel, EXPOSURE_MS, so_far);
    }
    return channel;
}

static void a_slow_burst_is_ranked_nine_times_and_each_frame_is_saved_at_its_time_out(void **state)
{
    (void)state;
    totals found = {0};
    pipeline_fixture *channel = expose(LENGTH, &found);
    assert_int_equal(found.closings, 9);
    assert_int_equal(found.saved, LENGTH - 9);
    assert_int_equal(fixture_stats(channel).used_bytes, 0);
    fixture_free(channel);
}

static void an_aborted_slow_burst_is_closed_after_a_few_exposures(void **state)
{
    (void)state;
    totals found = {0};
    pipeline_fixture *channel = expose(20, &found);
    assert_int_equal(found.closings, 8);
    wait_and_count(channel, 4 * EXPOSURE_MS, &found);
    assert_int_equal(found.closings, 9);
    fixture_free(channel);
}

static void a_camera_that_slows_down_is_waited_for_again(void **state)
{
    (void)state;
    totals found = {0};
    pipeline_fixture *channel = expose(20, &found);
    for (int i = 20; i < LENGTH; i++) {
        assert_int_equal(offer(channel, "a", i, 1 + i), LK_ACCEPTED);
        wait_and_count(channel, 6 * EXPOSURE_MS, &found);
    }
    assert_int_equal(found.closings, 17);
    fixture_free(channel);
}

static void a_sender_that_awaits_each_stored_is_not_kept_waiting_ever_longer(void **state)
{
    (void)state;
    totals found = {0};
    pipeline_fixture *channel = expose(0, &found);
    for (int i = 0; i < LENGTH; i++) {
        assert_int_equal(offer(channel, "a", i, 1 + i), LK_ACCEPTED);
        while (found.closings == i)
            wait_and_count(channel, FIXTURE_TIMEOUT_MS / 2, &found);
    }
    assert_true(channel->now_ns <= LENGTH * 9 / 8 * FIXTURE_TIMEOUT_MS * LK_NS_PER_MS);
    fixture_free(channel);
}

static void a_slow_burst_is_closed_to_free_memory_for_another(void **state)
{
    (void)state;
    totals found = {0};
    pipeline_fixture *channel = expose(20, &found);
    assert_int_equal(offer(channel, "b", 0, 1), LK_WAIT);
    lk_pipeline_release(channel->pipeline, fixture_take(channel));
    assert_int_equal(offer(channel, "b", 0, 1), LK_ACCEPTED);
    fixture_free(channel);
}

static void a_slow_burst_takes_no_frame_of_the_next_with_its_id(void **state)
{
    (void)state;
    totals found = {0};
    pipeline_fixture *channel = expose(20, &found);
    assert_int_equal(offer(channel, "a", 0, 500), LK_WAIT);
    lk_burst *burst = fixture_take(channel);
    assert_int_equal(burst->slots[0].verdict, LK_MISSING);
    lk_pipeline_release(channel->pipeline, burst);
    fixture_free(channel);
}

static void a_stop_does_not_wait_for_a_slow_burst(void **state)
{
    (void)state;
    totals found = {0};
    pipeline_fixture *channel = expose(20, &found);
    lk_pipeline_seal(channel->pipeline);
    fixture_advance_clock(channel, 0);
    lk_pipeline_release(channel->pipeline, fixture_take(channel));
    fixture_free(channel);
}

/* The pipeline asks to be called again within a millisecond only while frames await measuring. */
static void frames_wait_for_a_run_only_if_they_come_within_a_millisecond(void **state)
{
    (void)state;
    const int64_t timeout_ns = FIXTURE_TIMEOUT_MS * LK_NS_PER_MS;
    pipeline_fixture *channel = expose(0, &(totals){0});
    for (int i = 0; i < 3; i++) {
        fixture_advance_clock(channel, 1);
        assert_int_equal(offer(channel, "a", i, 1 + i), LK_ACCEPTED);
        assert_int_equal(fixture_advance_clock(channel, 0), channel->now_ns + timeout_ns);
    }
    const int64_t arrival_ns = channel->now_ns;
    assert_int_equal(offer(channel, "a", 3, 4), LK_ACCEPTED);
    assert_int_equal(fixture_advance_clock(channel, 0), arrival_ns + LK_NS_PER_MS);
    assert_int_equal(fixture_advance_clock(channel, 1), arrival_ns + timeout_ns);
    fixture_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_burst_is_ranked_nine_times_and_each_frame_is_saved_at_its_time_out),
        cmocka_unit_test(an_aborted_slow_burst_is_closed_after_a_few_exposures),
        cmocka_unit_test(a_camera_that_slows_down_is_waited_for_again),
        cmocka_unit_test(a_sender_that_awaits_each_stored_is_not_kept_waiting_ever_longer),
        cmocka_unit_test(a_slow_burst_is_closed_to_free_memory_for_another),
        cmocka_unit_test(a_slow_burst_takes_no_frame_of_the_next_with_its_id),
        cmocka_unit_test(a_stop_does_not_wait_for_a_slow_burst),
        cmocka_unit_test(frames_wait_for_a_run_only_if_they_come_within_a_millisecond),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
