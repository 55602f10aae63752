#include "kernels/metric/scorer.h"

#include "kernels/metric/scoring_memory.h"
#include "tests/support/pipeline_fixture.h"

enum { SIDE = 32, FRAMES = 3, MANY = 80 /* more plans than a scorer keeps */ };

/* The CPU back end, with some of its functions counted, or failing on demand. */
static struct spy {
    const lk_backend_ops *cpu;
    lk_backend_ops ops;
    lk_backend *backend;
    int plans, unplans, allocs, frees;
    size_t last_alloc_bytes;
    bool fail_plan, fail_alloc;
} spy;

static bool spy_plan(lk_backend *self, lk_plan *plan, lk_error *error)
{
    spy.plans++;
    return spy.fail_plan ? lk_fail(error, "no plan") : spy.cpu->plan(self, plan, error);
}

static void spy_unplan(lk_backend *self, lk_plan *plan)
{
    spy.unplans++;
    spy.cpu->unplan(self, plan);
}

static void *spy_alloc(lk_backend *self, size_t bytes, lk_error *error)
{
    if (spy.fail_alloc) {
        lk_error_set(error, "no memory");
        return NULL;
    }
    spy.allocs++;
    spy.last_alloc_bytes = bytes;
    return spy.cpu->alloc(self, bytes, error);
}

static void spy_free(lk_backend *self, void *memory)
{
    spy.frees += memory != NULL;
    spy.cpu->free(self, memory);
}

static int open_scorer(void **state)
{
    lk_backend *backend = open_cpu_backend();
    spy = (struct spy){.cpu = backend->ops, .ops = *backend->ops, .backend = backend};
    spy.ops.plan = spy_plan;
    spy.ops.unplan = spy_unplan;
    spy.ops.alloc = spy_alloc;
    spy.ops.free = spy_free;
    backend->ops = &spy.ops;
    *state = lk_scorer_new(backend);
    return 0;
}

/* Whatever a test did, everything must have been handed back. */
static int close_scorer(void **state)
{
    lk_scorer_free(*state);
    lk_backend_close(spy.backend);
    assert_int_equal(spy.unplans, spy.plans);
    assert_int_equal(spy.frees, spy.allocs);
    return 0;
}

static lk_score_job *try_begin(lk_scorer *scorer, lk_metric metric, int cols, lk_error *error)
{
    const lk_score_params score_params = {.metric = metric, .ring = {0.05, 0.5}};
    return lk_scorer_begin(scorer, &score_params, (lk_format){{SIDE, cols}, LK_UINT8}, FRAMES,
                           error);
}

static lk_score_job *begin(lk_scorer *scorer, lk_metric metric, int cols)
{
    lk_error error;
    lk_score_job *job = try_begin(scorer, metric, cols, &error);
    assert_ok(job, &error);
    return job;
}

/* Measures the first frames of a job that is SIDE wide, ends it, and counts the finite scores. */
static int finish(lk_score_job *job, int measured)
{
    uint8_t pixels[SIDE * SIDE];
    static lk_scores scores;
    uint64_t seed = 1;
    lk_error error;
    for (int i = 0; i < LK_LENGTH(pixels); i++)
        pixels[i] = (uint8_t)random_below(&seed, 256);
    for (int i = 0; i < measured; i++)
        assert_ok(lk_score_job_measure(job, &(lk_run_location){i, 1, .host = pixels}, &error),
                  &error);
    assert_ok(lk_score_job_score(job, (bool[FRAMES]){true, true, true}, &scores, &error), &error);
    lk_score_job_end(job);

    int finite = 0;
    for (int i = 0; i < FRAMES; i++)
        finite += isfinite(scores.of[i]) != 0;
    return finite;
}

static void overlap_two_bursts(lk_scorer *scorer, lk_metric metric)
{
    lk_score_job *first = begin(scorer, metric, SIDE), *second = begin(scorer, metric, SIDE);
    assert_int_equal(finish(first, FRAMES), FRAMES);
    assert_int_equal(finish(second, FRAMES), FRAMES);
}

static void a_steady_stream_plans_and_allocates_nothing(void **state)
{
    for (lk_metric metric = 0; metric < LK_METRICS; metric++) {
        overlap_two_bursts(*state, metric);
        const int allocs = spy.allocs, plans = spy.plans;
        for (int i = 0; i < 20; i++)
            overlap_two_bursts(*state, metric);
        assert_int_equal(spy.plans, plans);
        assert_int_equal(spy.allocs, allocs);
    }
}

static void a_burst_inherits_no_features_from_the_last(void **state)
{
    for (lk_metric metric = 0; metric < LK_METRICS; metric++) {
        assert_int_equal(finish(begin(*state, metric, SIDE), FRAMES), FRAMES);
        assert_int_equal(finish(begin(*state, metric, SIDE), 1), 1);
    }
}

static void eviction_spares_the_plans_in_use(void **state)
{
    lk_score_job *jobs[MANY];
    for (int i = 0; i < MANY; i++)
        jobs[i] = begin(*state, LK_CLARITY, SIDE + 2 * i);
    assert_int_equal(spy.unplans, 0);

    for (int i = 1; i < MANY; i++)
        lk_score_job_end(jobs[i]);
    lk_score_job_end(begin(*state, LK_GRADIENT, SIDE));
    assert_in_range(spy.unplans, 1, MANY - 1);
    assert_int_equal(finish(jobs[0], FRAMES), FRAMES);
}

static void eviction_spares_a_plan_that_is_used_often(void **state)
{
    for (int i = 1; i <= MANY; i++) {
        lk_score_job_end(begin(*state, LK_CLARITY, SIDE));
        lk_score_job_end(begin(*state, LK_CLARITY, SIDE + i));
    }
    assert_int_equal(spy.plans, 1 + MANY);
    assert_true(spy.unplans > 0);
}

static void a_failure_of_the_back_end_costs_only_that_burst(void **state)
{
    lk_error error;
    spy.fail_plan = spy.fail_alloc = true;
    assert_null(try_begin(*state, LK_SPECTRAL_RATIO, SIDE, &error));
    assert_string_equal(error.text, "no plan");
    spy.fail_plan = false;
    assert_null(try_begin(*state, LK_SPECTRAL_RATIO, SIDE, &error));
    assert_string_equal(error.text, "no memory");
    spy.fail_alloc = false;
    assert_int_equal(finish(begin(*state, LK_SPECTRAL_RATIO, SIDE), FRAMES), FRAMES);
}

/* The features of a job that starts with nothing kept. */
static size_t bytes_taken(lk_scorer *scorer, const lk_score_params *score_params, lk_shape shape)
{
    lk_error error;
    lk_scorer_trim(scorer);
    assert_int_equal(spy.frees, spy.allocs);
    lk_score_job *job =
        lk_scorer_begin(scorer, score_params, (lk_format){shape, LK_UINT8}, 1, &error);
    assert_ok(job, &error);
    lk_score_job_end(job);
    return spy.last_alloc_bytes;
}

static void no_job_takes_more_than_was_foretold_wherever_its_tiles_go(void **state)
{
    uint64_t seed = 1;
    for (int i = 0; i < MANY; i++) {
        const int longest = i % 8 < 4 ? 140 : 1200;
        const lk_shape shape = {24 + random_below(&seed, longest),
                                24 + random_below(&seed, longest)};
        lk_score_params score_params = {
            .metric = i % LK_METRICS, .ring = {0.05, 0.3 + i * 0.015}, .with_frame_stats = true};
        const size_t most = lk_scoring_memory_of(&score_params, shape, 1, 1).feature_bytes;
        assert_in_range(bytes_taken(*state, &score_params, shape), most / 8, most);
        score_params.tracked = (lk_shape){shape.rows - random_below(&seed, 16), shape.cols - 1};
        assert_in_range(bytes_taken(*state, &score_params, shape), 1, most);
    }
}

static void a_small_job_does_not_keep_a_large_block(void **state)
{
    lk_score_job_end(begin(*state, LK_CLARITY, 20 * SIDE));
    lk_score_params score_params = {.metric = LK_CLARITY,
                                    .max_reused_bytes = spy.last_alloc_bytes - 1};
    lk_score_job_end(lk_scorer_begin(*state, &score_params, (lk_format){{SIDE, SIDE}, LK_UINT8},
                                     FRAMES, &(lk_error){""}));
    assert_int_equal(spy.allocs, 2);
    assert_int_equal(spy.frees, 1);
}

#define scorer_test(test) cmocka_unit_test_setup_teardown(test, open_scorer, close_scorer)

int main(void)
{
    const struct CMUnitTest tests[] = {
        scorer_test(a_steady_stream_plans_and_allocates_nothing),
        scorer_test(a_burst_inherits_no_features_from_the_last),
        scorer_test(eviction_spares_the_plans_in_use),
        scorer_test(eviction_spares_a_plan_that_is_used_often),
        scorer_test(no_job_takes_more_than_was_foretold_wherever_its_tiles_go),
        scorer_test(a_small_job_does_not_keep_a_large_block),
        scorer_test(a_failure_of_the_back_end_costs_only_that_burst),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
