/* Tests that a post-stage can borrow a burst's block, and that ranking never waits for it. */
#include "daemon/device/device_pool.h"

#include <pthread.h>

#include "kernels/cpu/backend.h"
#include "tests/support/check.h"

enum { FRAMES = 2, ROWS = 4, BLOCK_BYTES = FRAMES * ROWS * LK_DEVICE_ROW_ALIGNMENT };

static const lk_format format = {{ROWS, 8}, LK_UINT16};
static lk_backend_ops ops;
static lk_backend *backend;

static bool plenty_of_memory(lk_backend *self, size_t *free_bytes, size_t *total_bytes,
                             lk_error *error)
{
    (void)self, (void)error;
    *free_bytes = *total_bytes = LK_MIB;
    return true;
}

static lk_device_pool *new_pool(int blocks)
{
    return lk_device_pool_new(backend, NULL, 0, (size_t)blocks * BLOCK_BYTES);
}

/* Takes a block and gives it back, as a burst does that is ranked and stored. */
static lk_device_frames_weak_ref pass_burst(lk_device_pool *pool)
{
    lk_device_frames *block = lk_device_pool_take(pool, format, FRAMES);
    assert_non_null(block);
    const lk_device_frames_weak_ref burst = {block, block->serial};
    lk_device_frames_release(block);
    return burst;
}

static bool can_borrow(lk_device_frames_weak_ref burst)
{
    lk_device_frames *block = lk_device_frames_borrow(burst);
    lk_device_frames_release(block);
    return block != NULL;
}

static void a_block_that_is_only_wanted_goes_to_the_next_burst(void **state)
{
    (void)state;
    lk_device_pool *pool = new_pool(1);
    const lk_device_frames_weak_ref first = pass_burst(pool);
    assert_true(can_borrow(first));
    const lk_device_frames_weak_ref second = pass_burst(pool);
    assert_ptr_equal(second.block, first.block);
    assert_false(can_borrow(first));
    assert_true(can_borrow(second));
    lk_device_pool_invalidate(pool);
    assert_false(can_borrow(second));
    assert_false(can_borrow((lk_device_frames_weak_ref){0}));
    lk_device_pool_free(pool);
}

static void a_borrowed_block_is_not_reused(void **state)
{
    (void)state;
    lk_device_pool *pool = new_pool(1);
    lk_device_frames *borrowed = lk_device_frames_borrow(pass_burst(pool));
    assert_null(lk_device_pool_take(pool, format, FRAMES));
    lk_device_pool_invalidate(pool);
    assert_true(borrowed->memory && !borrowed->is_valid);
    lk_device_frames_release(borrowed);
    pass_burst(pool);
    lk_device_pool_free(pool);
}

static void the_latest_burst_is_overwritten_last(void **state)
{
    (void)state;
    lk_device_pool *pool = new_pool(2);
    lk_device_frames *open = lk_device_pool_take(pool, format, FRAMES);
    lk_device_frames_weak_ref latest = pass_burst(pool);
    lk_device_frames_release(open);
    for (int i = 0; i < 3; i++) {
        const lk_device_frames_weak_ref next = pass_burst(pool);
        assert_true(can_borrow(latest));
        latest = next;
    }
    lk_device_pool_free(pool);
}

/* The pool's one block, whose pixels each burst sets to its serial. */
typedef struct race {
    lk_device_frames *block;
    _Atomic int64_t stored; /* the latest burst's serial, or -1 at the end */
    atomic_int borrowings, overwritten;
} race;

static void *borrow_repeatedly(void *argument)
{
    race *self = argument;
    for (int64_t serial; (serial = self->stored) >= 0; sched_yield()) {
        lk_device_frames *block =
            lk_device_frames_borrow((lk_device_frames_weak_ref){self->block, serial});
        self->overwritten += block && *(int64_t *)block->memory != serial;
        self->borrowings += block != NULL;
        lk_device_frames_release(block);
    }
    return NULL;
}

static void a_borrower_never_sees_another_bursts_frames(void **state)
{
    (void)state;
    lk_device_pool *pool = new_pool(1);
    race shared = {.block = pass_burst(pool).block, .stored = INT64_MAX};
    pthread_t borrower;
    assert_int_equal(pthread_create(&borrower, NULL, borrow_repeatedly, &shared), 0);
    for (int i = 0; i < 2000 || shared.borrowings == 0; i++, sched_yield()) {
        lk_device_frames *block = lk_device_pool_take(pool, format, FRAMES);
        if (block)
            shared.stored = *(int64_t *)block->memory = block->serial;
        lk_device_frames_release(block);
    }
    shared.stored = -1;
    pthread_join(borrower, NULL);
    assert_int_equal(shared.overwritten, 0);
    lk_device_pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_that_is_only_wanted_goes_to_the_next_burst),
        cmocka_unit_test(a_borrowed_block_is_not_reused),
        cmocka_unit_test(the_latest_burst_is_overwritten_last),
        cmocka_unit_test(a_borrower_never_sees_another_bursts_frames),
    };
    backend = lk_backend_open(&(lk_backend_options){LK_CPU, .threads = 1}, &(lk_error){""});
    ops = lk_cpu_ops;
    ops.memory_info = plenty_of_memory;
    backend->ops = &ops;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    lk_backend_close(backend);
    return failures;
}
