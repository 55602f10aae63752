/* Tests that a burst which is not scored is kept whole, says why, and affects no other burst. */
#include "tests/support/pipeline_fixture.h"

static void an_unscored_burst_is_unranked_with_the_reason(void **state)
{
    (void)state;
    static const struct {
        lk_metric metric;
        lk_shape shape;
        lk_kind kind;
        const char *reason;
    } cases[] = {
        {LK_GRADIENT, {1, 1}, LK_SCIENCE, "too small for gradient"},
        {LK_GRADIENT, {1, 64}, LK_SCIENCE, "too small for gradient"},
        {LK_SPECTRAL_RATIO, {64, 5}, LK_SCIENCE, "too small for spectral_ratio"},
        {LK_SPECTRAL_RATIO, {16, 16}, LK_SCIENCE, "no frequency in the ring"},
        {LK_GRADIENT, {64, 64}, LK_DARK, "dark"},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        pipeline_fixture *channel = fixture_new((fixture_options){.metric = cases[i].metric});
        for (int index = 0; index < FIXTURE_FRAMES - 1; index++) {
            lk_frame frame = fixture_frame(channel, "a", index, index);
            frame.format.shape = cases[i].shape;
            frame.kind = cases[i].kind;
            assert_int_equal(fixture_offer(channel, frame), LK_ACCEPTED);
        }
        lk_pipeline_flush(channel->pipeline);

        lk_burst *burst = fixture_take(channel);
        assert_string_equal(verdicts_of(burst), "UUU-");
        assert_contains(burst->slots[0].reason, cases[i].reason);
        assert_memory_equal(lk_burst_pixels(burst, 2), channel->pixels,
                            lk_format_bytes(burst->format));
        lk_pipeline_release(channel->pipeline, burst);

        fixture_send_burst(channel, "next", 1);
        assert_closed(channel, "next", "BBGG");
        fixture_free(channel);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unscored_burst_is_unranked_with_the_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
