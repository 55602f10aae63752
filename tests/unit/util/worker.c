/* Tests that a worker returns its tasks' results in order, and recovers from a missed deadline. */
#include "daemon/util/worker.h"

#include <sched.h>
#include <semaphore.h>

#include "tests/support/check.h"

static const lk_deadline no_limit = {0}, at_once = {.ms = 1};

static lk_worker *worker;
static lk_error error;
static sem_t may_return;
static int runs;

static bool count_run(void *context, lk_error *task_error)
{
    (void)task_error;
    *(int *)context = ++runs;
    return true;
}

static bool fail_with(void *text, lk_error *task_error)
{
    return lk_fail(task_error, "%s", (const char *)text);
}

static bool hang(void *context, lk_error *task_error)
{
    (void)context;
    (void)task_error;
    return sem_wait(&may_return) == 0;
}

static void end_hang(void)
{
    sem_post(&may_return);
    while (!lk_worker_is_free(worker, &error))
        sched_yield();
}

static int start(void **state)
{
    (void)state;
    runs = 0;
    sem_init(&may_return, 0, 0);
    return !(worker = lk_worker_start("test", LK_WORKER_NORMAL, &error));
}

static int stop(void **state)
{
    (void)state;
    lk_worker_stop(worker);
    sem_destroy(&may_return);
    return lk_worker_any_stuck();
}

static void two_tasks_run_in_order(void **state)
{
    (void)state;
    int first = 0, second = 0;
    lk_worker_submit(worker, count_run, &first);
    lk_worker_submit(worker, count_run, &second);
    assert_ok(lk_worker_wait(worker, no_limit, &error), &error);
    assert_int_equal(first, 1);
    assert_ok(lk_worker_wait(worker, no_limit, &error), &error);
    assert_int_equal(second, 2);
}

static void a_failure_drops_the_result_of_the_task_behind_it(void **state)
{
    (void)state;
    lk_worker_submit(worker, fail_with, "first");
    lk_worker_submit(worker, fail_with, "second");
    assert_false(lk_worker_wait(worker, no_limit, &error));
    assert_string_equal(error.text, "first");
    assert_false(lk_worker_run(worker, fail_with, "third", no_limit, &error));
    assert_string_equal(error.text, "third");
}

static void a_stuck_worker_runs_nothing_new_until_its_tasks_have_returned(void **state)
{
    (void)state;
    int queued = 0, later = 0;
    lk_worker_submit(worker, hang, NULL);
    lk_worker_submit(worker, count_run, &queued);
    assert_false(lk_worker_wait(worker, at_once, &error));
    assert_string_equal(error.text, "the device gave no answer within 1 ms");
    assert_true(lk_worker_any_stuck());
    assert_false(lk_worker_run(worker, count_run, &later, no_limit, &error));

    end_hang();
    assert_int_equal(queued, 1);
    assert_int_equal(later, 0);
    assert_ok(lk_worker_run(worker, count_run, &later, no_limit, &error), &error);
    assert_int_equal(later, 2);
}

static void stopping_ends_a_wait_that_has_no_limit(void **state)
{
    (void)state;
    const atomic_bool stopping = true;
    assert_false(lk_worker_run(worker, hang, NULL, (lk_deadline){.stopping = &stopping}, &error));
    assert_true(lk_worker_any_stuck());
    end_hang();
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)
    const struct CMUnitTest tests[] = {
        TEST(two_tasks_run_in_order),
        TEST(a_failure_drops_the_result_of_the_task_behind_it),
        TEST(a_stuck_worker_runs_nothing_new_until_its_tasks_have_returned),
        TEST(stopping_ends_a_wait_that_has_no_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
