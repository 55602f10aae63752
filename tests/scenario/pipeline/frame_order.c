/* Tests the pipeline with frames that come in any order, and among those of other bursts. */
#include "tests/support/pipeline_fixture.h"

enum { COUNT = 10 };

/* Sends a burst in that order, between the frames of another, and takes it. */
static lk_burst *send_in_order(pipeline_fixture *channel, const int *order)
{
    static const int contrasts[COUNT] = {30, 80, 10, 0, 90, 20, 70, 40, 60, 50};
    for (int i = 0; i < COUNT; i++) {
        lk_frame frame = fixture_frame(channel, "a", order[i], contrasts[order[i]]);
        frame.count = COUNT;
        assert_none_closed(channel);
        assert_int_equal(fixture_offer(channel, frame), LK_ACCEPTED);
        if (i < FIXTURE_FRAMES - 1)
            fixture_send(channel, "other", i, 500 + i);
    }
    return fixture_take(channel);
}

static void a_burst_scores_the_same_in_any_order(void **state)
{
    (void)state;
    uint64_t seed = 1;
    int order[COUNT];
    for (lk_metric metric = 0; metric < LK_METRICS; metric++) {
        pipeline_fixture *channel = fixture_new((fixture_options){.metric = metric});
        lk_burst *first = send_in_order(channel, (int[COUNT]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
        for (int round = 0; round < 20; round++) {
            random_order(&seed, order, COUNT);
            lk_burst *again = send_in_order(channel, order);
            if (metric == LK_GRADIENT || metric == LK_SPECTRAL_RATIO) /* they go by contrast */
                assert_string_equal(verdicts_of(again), "BGBIGBGBGG");
            for (int i = 0; i < COUNT; i++)
                assert_true(again->slots[i].score == first->slots[i].score);
            assert_memory_equal(again->pixels, first->pixels, COUNT * sizeof channel->pixels);
            lk_pipeline_release(channel->pipeline, again);
        }
        lk_pipeline_release(channel->pipeline, first);
        fixture_free(channel);
    }
}

static void a_frame_that_does_not_belong_leaves_its_burst_unharmed(void **state)
{
    (void)state;
    static const struct {
        lk_format format;
        lk_kind kind;
        int index, count;
        const char *reason;
    } mismatches[] = {
        {{{FIXTURE_SIDE, 32}, LK_UINT16}, LK_SCIENCE, 1, 0, "shape [64, 32]"},
        {{{FIXTURE_SIDE, FIXTURE_SIDE}, LK_INT16}, LK_SCIENCE, 1, 0, "type int16"},
        {{{FIXTURE_SIDE, FIXTURE_SIDE}, LK_UINT16}, LK_DARK, 1, 0, "kind dark"},
        {{{FIXTURE_SIDE, FIXTURE_SIDE}, LK_UINT16}, LK_SCIENCE, 4, 0, "index 4 is outside"},
        {{{FIXTURE_SIDE, FIXTURE_SIDE}, LK_UINT16}, LK_SCIENCE, 1, 5, "count 5"},
    };
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    fixture_send(channel, "a", 0, 1);
    for (int i = 0; i < LK_LENGTH(mismatches); i++) {
        lk_frame frame = fixture_frame(channel, "a", mismatches[i].index, 999);
        frame.format = mismatches[i].format;
        frame.kind = mismatches[i].kind;
        frame.count = mismatches[i].count;
        assert_null(lk_pipeline_frame_buffer(channel->pipeline, &frame));
        assert_int_equal(fixture_offer(channel, frame), LK_REFUSED);
        assert_contains(channel->reason.text, mismatches[i].reason);
    }

    for (int i = 1; i < FIXTURE_FRAMES; i++)
        fixture_send(channel, "a", i, 1 + i);
    assert_closed(channel, "a", "BBGG");
    fixture_free(channel);
}

static void only_an_empty_slot_of_an_open_burst_can_be_received_into(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    for (int i = 0; i < FIXTURE_FRAMES; i++) {
        lk_frame frame = fixture_frame(channel, "a", i, 9 - i), numbered = frame;
        void *place = lk_pipeline_frame_buffer(channel->pipeline, &frame);
        assert_int_equal(place != NULL, i > 0);
        numbered.burst[0] = '\0';
        assert_null(lk_pipeline_frame_buffer(channel->pipeline, &numbered));
        if (place)
            frame.pixels = memcpy(place, frame.pixels, sizeof channel->pixels);
        assert_int_equal(fixture_offer(channel, frame), LK_ACCEPTED);
        assert_null(lk_pipeline_frame_buffer(channel->pipeline, &frame));
    }
    assert_closed(channel, "a", "GGBB");
    fixture_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_scores_the_same_in_any_order),
        cmocka_unit_test(a_frame_that_does_not_belong_leaves_its_burst_unharmed),
        cmocka_unit_test(only_an_empty_slot_of_an_open_burst_can_be_received_into),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
