/* Tests how scores become ranks and verdicts. */
#include "daemon/pipeline/selection.h"

#include "tests/support/pipeline_fixture.h"

static void keep_rounds_half_up_to_at_least_one(void **state)
{
    (void)state;
    for (int percent = 1; percent <= 100; percent++) {
        const lk_channel_params params = {.keep = percent / 100.0};
        for (int frames = 1; frames <= LK_MAX_FRAMES; frames++) {
            const int exact = LK_MAX((percent * frames + 50) / 100, 1);
            if (lk_keep_count(&params, frames) != exact)
                fail_msg("%d%% of %d is %d, not %d", percent, frames, exact,
                         lk_keep_count(&params, frames));
        }
    }
}

static void keep_count_overrides_keep(void **state)
{
    (void)state;
    assert_int_equal(lk_keep_count(&(lk_channel_params){.keep = 0.7, .keep_count = 3}, 100), 3);
}

/* A burst that is to keep half, from letters as in verdicts_of: U, I or -. */
static lk_burst *make_burst(const char *slots)
{
    const int count = (int)strlen(slots);
    lk_burst *burst = lk_burst_new(&(lk_frame){0}, count, &(lk_channel_params){.keep = 0.5}, NULL);
    for (int i = 0; i < count; i++)
        if (slots[i] != '-')
            burst->slots[i].verdict = slots[i] == 'I' ? LK_INVALID : LK_UNRANKED;
    return burst;
}

static void the_best_valid_frames_are_good(void **state)
{
    (void)state;
    static const struct {
        const char *before;
        double scores[6];
        const char *after;
        int ranks[6];
    } cases[] = {
        {"UUUU", {2, 4, 1, 3}, "BGBG", {3, 1, 4, 2}},
        {"UUU", {-1, -3, 0}, "GBG", {2, 3, 1}},
        /* Ties go to the lower index. */
        {"UUUU", {7, 7, 7, 7}, "GGBB", {1, 2, 3, 4}},
        {"UUUU", {1, 5, 5, 9}, "BGBG", {4, 2, 3, 1}},
        {"UU", {-0.0, 0.0}, "GB", {1, 2}},
        /* Only a finite score counts. */
        {"UUUUU", {NAN, INFINITY, 1, -INFINITY, 2}, "IIGIG", {0, 0, 2, 0, 1}},
        {"UU", {NAN, NAN}, "II", {0, 0}},
        /* The share is of the expected length, however few are valid. */
        {"U-UIUU", {1, 9, 2, 9, 3, 4}, "B-GIGG", {4, 0, 3, 0, 2, 1}},
        {"--UI-U", {9, 9, 1, 9, 9, 2}, "--GI-G", {0, 0, 2, 0, 0, 1}},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        lk_burst *burst = make_burst(cases[i].before);
        static lk_scores scores;
        memcpy(scores.of, cases[i].scores, sizeof cases[i].scores);
        lk_select(burst, &scores);
        assert_string_equal(verdicts_of(burst), cases[i].after);
        for (int j = 0; j < burst->count; j++) {
            assert_int_equal(burst->slots[j].rank, cases[i].ranks[j]);
            assert_true(!cases[i].ranks[j] || burst->slots[j].score == cases[i].scores[j]);
        }
        lk_burst_unref(burst);
    }
}

static void a_long_burst_is_ranked_by_every_bit_of_its_scores(void **state)
{
    (void)state;
    static lk_scores scores;
    static int index_of[1 + LK_MAX_FRAMES];
    uint64_t seed = 1;
    lk_burst *burst =
        lk_burst_new(&(lk_frame){0}, LK_MAX_FRAMES, &(lk_channel_params){.keep = 0.5}, NULL);
    for (int i = 0; i < burst->count; i++) {
        const double fraction = ldexp(random_below(&seed, 4), -random_below(&seed, 53));
        scores.of[i] = ldexp(i % 2 ? 1 + fraction : -1 - fraction, 20 * random_below(&seed, 3));
        burst->slots[i].verdict = LK_UNRANKED;
    }
    lk_select(burst, &scores);
    for (int i = 0; i < burst->count; i++)
        index_of[burst->slots[i].rank] = i;
    for (int rank = 1; rank < burst->count; rank++) {
        const int better = index_of[rank], worse = index_of[rank + 1];
        assert_true(scores.of[better] > scores.of[worse] ||
                    (scores.of[better] == scores.of[worse] && better < worse));
    }
    lk_burst_unref(burst);
}

static void a_frame_without_a_score_says_so(void **state)
{
    (void)state;
    lk_burst *burst = make_burst("UU");
    lk_select(burst, &(lk_scores){.of = {NAN, 1}});
    assert_string_equal(burst->slots[0].reason, "no finite score");
    assert_null(burst->slots[1].reason);
    lk_burst_unref(burst);
}

static void selecting_none_unranks_every_frame_that_came(void **state)
{
    (void)state;
    lk_burst *burst = make_burst("U-I");
    lk_leave_unranked(burst, "why");
    assert_string_equal(verdicts_of(burst), "U-U");
    assert_null(burst->slots[1].reason);
    assert_string_equal(burst->slots[2].reason, "why");
    lk_burst_unref(burst);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keep_rounds_half_up_to_at_least_one),
        cmocka_unit_test(keep_count_overrides_keep),
        cmocka_unit_test(the_best_valid_frames_are_good),
        cmocka_unit_test(a_long_burst_is_ranked_by_every_bit_of_its_scores),
        cmocka_unit_test(a_frame_without_a_score_says_so),
        cmocka_unit_test(selecting_none_unranks_every_frame_that_came),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
