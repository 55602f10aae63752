#include "daemon/pipeline/memory_budget.h"

#include "kernels/post/reconstruct/reconstructor.h"
#include "tests/support/pipeline_fixture.h"

static const lk_channel_params params = {.scoring.metric = LK_CLARITY};
static const lk_format reference = {{2160, 2560}, LK_UINT16}, video = {{480, 640}, LK_UINT8};

static lk_backend *backend; /* of the memory that is open */

/* No page of these arenas is touched. */
static lk_memory_budget *open_memory(size_t mib)
{
    lk_error error;
    lk_memory_budget *self = test_malloc(sizeof *self);
    backend = open_cpu_backend();
    const lk_ranker_options options = {.backend = backend};
    const lk_memory_limit limit = {mib * LK_MIB, .threads = 2, .has_socket = true};
    assert_ok(lk_memory_budget_open(self, limit, options.backend, lk_ranker_new(&options, &error),
                                    &error),
              &error);
    return self;
}

static void close_memory(lk_memory_budget *self)
{
    lk_ranker_free(self->ranker);
    lk_memory_budget_close(self);
    lk_backend_close(backend);
    test_free(self);
}

static void *take(lk_memory_budget *self, lk_format format, int count)
{
    lk_error error;
    lk_burst_cost cost;
    const lk_frame like = {.format = format};
    assert_ok(lk_burst_cost_of(&cost, &like, count, &params, self->limit, &error) &&
                  lk_burst_cost_check(&cost, &error),
              &error);
    return lk_memory_budget_reserve(self, &cost);
}

static void by_default_three_reference_bursts_fit(void **state)
{
    (void)state;
    lk_memory_budget *memory = open_memory(0);
    for (int i = 0; i < 3; i++)
        assert_non_null(take(memory, reference, 100));
    assert_null(take(memory, reference, 100));
    close_memory(memory);
}

static void by_default_bursts_beyond_the_total_are_scored_one_at_a_time(void **state)
{
    (void)state;
    lk_memory_budget *memory = open_memory(0);
    const void *first = take(memory, video, 5000);
    assert_non_null(first);
    assert_null(take(memory, video, 5000));
    lk_memory_budget_end_scoring(memory, first);
    assert_non_null(take(memory, video, 5000));
    close_memory(memory);
}

static void each_peer_takes_room_from_a_second_burst_but_none_from_the_first(void **state)
{
    (void)state;
    lk_memory_budget *memory = open_memory(2600);
    memory->peers = 200;
    const void *first = take(memory, reference, 100);
    assert_non_null(first);
    assert_false(lk_memory_budget_check_total(memory, lk_memory_budget_cost(memory, first),
                                              &(lk_error){""}));
    lk_memory_budget_end_scoring(memory, first);
    assert_null(take(memory, reference, 100));
    memory->peers = 1;
    assert_non_null(take(memory, reference, 100));
    close_memory(memory);
}

static void post_stages_keep_room_for_two_frame_sizes_while_they_are_on(void **state)
{
    (void)state;
    lk_memory_budget *memory = open_memory(2600);
    const size_t both = 2160 * 2560 + 480 * 640;
    const struct {
        lk_format format;
        unsigned stages;
        size_t bytes;
    } bursts[] = {
        {reference, 1U << LK_STACK, 96UL * 2160 * 2560},
        {video, 1U << LK_STACK, 96 * both},
        {video, 1U << LK_STACK | 1U << LK_WAVELET, (96 + 60) * both},
        {reference, 0, 0},
    };
    for (int i = 0; i < LK_LENGTH(bursts); i++) {
        lk_burst_cost cost;
        assert_true(lk_burst_cost_of(&cost, &(lk_frame){.format = bursts[i].format}, 2,
                                     &(lk_channel_params){.post_stages = bursts[i].stages},
                                     memory->limit, &(lk_error){""}));
        assert_non_null(lk_memory_budget_reserve(memory, &cost));
        assert_int_equal(memory->post_bytes, bursts[i].bytes);
    }
    close_memory(memory);
}

static void the_reconstruction_keeps_room_for_a_copy_of_the_longest_burst(void **state)
{
    (void)state;
    lk_memory_budget *memory = open_memory(2600);
    const lk_channel_params with_stage = {.post_stages = 1U << LK_RECONSTRUCT};
    const int counts[] = {10, 110, 10};
    size_t bytes[LK_LENGTH(counts)];
    for (int i = 0; i < LK_LENGTH(counts); i++) {
        lk_burst_cost cost;
        assert_true(lk_burst_cost_of(&cost, &(lk_frame){.format = video}, counts[i], &with_stage,
                                     memory->limit, &(lk_error){""}));
        assert_non_null(lk_memory_budget_reserve(memory, &cost));
        bytes[i] = memory->post_bytes;
    }
    assert_true(bytes[0] > lk_reconstructor_bytes(video.shape));
    assert_int_equal(bytes[1] - bytes[0], 100 * lk_format_bytes(video));
    assert_int_equal(bytes[2], bytes[1]);
    close_memory(memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(by_default_three_reference_bursts_fit),
        cmocka_unit_test(by_default_bursts_beyond_the_total_are_scored_one_at_a_time),
        cmocka_unit_test(each_peer_takes_room_from_a_second_burst_but_none_from_the_first),
        cmocka_unit_test(post_stages_keep_room_for_two_frame_sizes_while_they_are_on),
        cmocka_unit_test(the_reconstruction_keeps_room_for_a_copy_of_the_longest_burst),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
