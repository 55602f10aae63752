/* Tests the queue's order, its bound, closing, and the ways in which it wakes threads. */
#include "kernels/base/queue.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/support/check.h"

static lk_queue *new_queue(int capacity, int wake_fd)
{
    lk_error error;
    lk_queue *queue = lk_queue_new(capacity, sizeof(int), wake_fd, &error);
    assert_ok(queue != NULL, &error);
    return queue;
}

static void assert_pops(lk_queue *queue, int expected)
{
    int item;
    assert_true(lk_queue_pop(queue, &item, LK_WAIT_FOREVER));
    assert_int_equal(item, expected);
}

static void a_closed_queue_drains_and_refuses_more(void **state)
{
    (void)state;
    lk_queue *queue = new_queue(3, LK_NO_WAKE_FD);
    int item;
    assert_false(lk_queue_pop(queue, &item, LK_NO_WAIT));
    assert_false(lk_queue_pop(queue, &item, 1));
    assert_false(lk_queue_wait_closed(queue, 1));
    assert_true(lk_queue_push(queue, &(int){1}));
    assert_true(lk_queue_push(queue, &(int){2}));

    lk_queue_close(queue);
    assert_true(lk_queue_wait_closed(queue, LK_WAIT_FOREVER));
    assert_false(lk_queue_push(queue, &(int){3}));
    assert_true(lk_queue_push_or_drop(queue, &(int){4}, &item));
    assert_int_equal(item, 4);
    assert_pops(queue, 1);
    assert_pops(queue, 2);
    assert_false(lk_queue_pop(queue, &item, LK_WAIT_FOREVER));
    lk_queue_free(queue);
}

static void a_full_queue_can_drop_its_oldest_item(void **state)
{
    (void)state;
    lk_queue *queue = new_queue(2, LK_NO_WAKE_FD);
    int dropped;
    assert_false(lk_queue_push_or_drop(queue, &(int){1}, &dropped));
    assert_false(lk_queue_push_or_drop(queue, &(int){2}, &dropped));
    assert_true(lk_queue_push_or_drop(queue, &(int){3}, &dropped));
    assert_int_equal(dropped, 1);
    for (int expected = 2; expected <= 3; expected++) {
        assert_pops(queue, expected);
        assert_false(lk_queue_wait_done(queue, 1));
        lk_queue_mark_done(queue);
    }
    assert_true(lk_queue_wait_done(queue, LK_NO_WAIT));
    lk_queue_free(queue);
}

static void pushing_and_closing_write_to_the_eventfd(void **state)
{
    (void)state;
    const int fd = eventfd(0, EFD_NONBLOCK);
    lk_queue *queue = new_queue(1, fd);
    eventfd_t wakes;
    assert_int_equal(eventfd_read(fd, &wakes), -1);
    lk_queue_push(queue, &(int){1});
    assert_int_equal(eventfd_read(fd, &wakes), 0);
    lk_queue_close(queue);
    assert_int_equal(eventfd_read(fd, &wakes), 0);
    lk_queue_free(queue);
    close(fd);
}

typedef struct consumers {
    lk_queue *queue;
    atomic_int sum, out_of_order;
} consumers;

static void *consume(void *argument)
{
    consumers *shared = argument;
    for (int item, previous = 0; lk_queue_pop(shared->queue, &item, LK_WAIT_FOREVER);) {
        shared->out_of_order += item <= previous;
        shared->sum += item;
        previous = item;
        lk_queue_mark_done(shared->queue);
    }
    return NULL;
}

static void consumers_get_each_item_once_and_in_order(void **state)
{
    (void)state;
    enum { ITEMS = 2000 };
    consumers shared = {.queue = new_queue(4, LK_NO_WAKE_FD)};
    pthread_t threads[3];
    for (int i = 0; i < LK_LENGTH(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, consume, &shared), 0);
    for (int item = 1; item <= ITEMS; item++)
        assert_true(lk_queue_push(shared.queue, &item));
    assert_true(lk_queue_wait_done(shared.queue, LK_WAIT_FOREVER));
    assert_int_equal(shared.sum, ITEMS * (ITEMS + 1) / 2);
    assert_int_equal(shared.out_of_order, 0);

    lk_queue_close(shared.queue);
    for (int i = 0; i < LK_LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
    lk_queue_free(shared.queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_closed_queue_drains_and_refuses_more),
        cmocka_unit_test(a_full_queue_can_drop_its_oldest_item),
        cmocka_unit_test(pushing_and_closing_write_to_the_eventfd),
        cmocka_unit_test(consumers_get_each_item_once_and_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
