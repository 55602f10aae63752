#include "daemon/pipeline/arena.h"

#include "tests/support/pipeline_fixture.h"

static const size_t arena_bytes = 65536, unit = LK_ARENA_ALIGNMENT;

static int open_arena(void **state)
{
    static lk_arena arena;
    lk_error error;
    *state = &arena;
    return !lk_arena_open(&arena, open_cpu_backend(), arena_bytes, &error);
}

static int close_arena(void **state)
{
    lk_arena *arena = *state;
    lk_backend *backend = arena->backend;
    lk_arena_close(arena);
    lk_backend_close(backend);
    return 0;
}

static void lends_all_that_it_has_and_no_more(void **state)
{
    lk_arena *arena = *state;
    assert_null(lk_arena_alloc(arena, arena_bytes + 1));
    assert_ptr_equal(lk_arena_alloc(arena, arena_bytes), arena->memory);
    assert_null(lk_arena_alloc(arena, 1));
}

static void lends_the_lowest_gap_that_fits(void **state)
{
    lk_arena *arena = *state;
    char *blocks[5];
    for (int i = 0; i < LK_LENGTH(blocks); i++)
        blocks[i] = lk_arena_alloc(arena, unit);
    lk_arena_free(arena, blocks[0]);
    lk_arena_free(arena, blocks[2]);
    lk_arena_free(arena, blocks[3]);

    assert_ptr_equal(lk_arena_alloc(arena, 3 * unit), blocks[4] + unit);
    assert_ptr_equal(lk_arena_alloc(arena, 2 * unit), blocks[2]);
    assert_ptr_equal(lk_arena_alloc(arena, 1), blocks[0]);
}

static void lends_a_bounded_number_of_blocks(void **state)
{
    lk_arena *arena = *state;
    for (int i = 0; i < LK_ARENA_BLOCKS; i++)
        assert_non_null(lk_arena_alloc(arena, 1));
    assert_null(lk_arena_alloc(arena, 1));
    lk_arena_free(arena, arena->memory);
    assert_non_null(lk_arena_alloc(arena, 1));
}

typedef struct loan {
    char *block; /* or NULL */
    size_t bytes;
} loan;

static void assert_apart(const loan *one, const loan *all, int count)
{
    for (const loan *other = all; other < all + count; other++)
        if (other != one && other->block)
            assert_true(one->block + one->bytes <= other->block ||
                        other->block + other->bytes <= one->block);
}

static void blocks_never_overlap_and_all_come_back(void **state)
{
    lk_arena *arena = *state;
    loan loans[40] = {0};
    uint64_t seed = 1;
    int refusals = 0;
    for (int step = 0; step < 10000; step++) {
        loan *one = &loans[random_below(&seed, LK_LENGTH(loans))];
        if (one->block)
            lk_arena_free(arena, one->block);
        one->bytes = 1 + random_below(&seed, 4000);
        one->block = lk_arena_alloc(arena, one->bytes);
        if (!one->block) {
            refusals++;
            continue;
        }
        assert_int_equal((uintptr_t)one->block % unit, 0);
        assert_in_range(one->block - arena->memory, 0, arena_bytes - one->bytes);
        assert_apart(one, loans, LK_LENGTH(loans));
    }
    assert_in_range(refusals, 100, 5000); /* so it was often full, and often not */

    for (int i = 0; i < LK_LENGTH(loans); i++)
        if (loans[i].block)
            lk_arena_free(arena, loans[i].block);
    assert_int_equal(arena->used_bytes, 0);
    assert_non_null(lk_arena_alloc(arena, arena_bytes));
}

static void frames_of_odd_sizes_stay_aligned(void **state)
{
    (void)state;
    assert_int_equal(lk_arena_stride((lk_format){{1, 1}, LK_UINT8}), 64);
    assert_int_equal(lk_arena_stride((lk_format){{4, 8}, LK_UINT16}), 64);
    assert_int_equal(lk_arena_stride((lk_format){{3, 11}, LK_UINT16}), 128);
}

#define arena_test(test) cmocka_unit_test_setup_teardown(test, open_arena, close_arena)

int main(void)
{
    const struct CMUnitTest tests[] = {
        arena_test(lends_all_that_it_has_and_no_more),
        arena_test(lends_the_lowest_gap_that_fits),
        arena_test(lends_a_bounded_number_of_blocks),
        arena_test(blocks_never_overlap_and_all_come_back),
        arena_test(frames_of_odd_sizes_stay_aligned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
