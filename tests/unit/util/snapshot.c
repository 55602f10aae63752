/* Tests that a snapshot gives readers the latest value, and counts references correctly. */
#include "daemon/util/snapshot.h"

#include "tests/support/check.h"

typedef struct counted {
    int *references;
} counted;

static void retain(const void *value)
{
    int *references = ((const counted *)value)->references;
    if (references)
        ++*references;
}

static void release(const void *value)
{
    int *references = ((const counted *)value)->references;
    if (references)
        --*references;
}

static void a_reader_keeps_its_copy_until_it_refreshes(void **state)
{
    (void)state;
    lk_error error;
    lk_snapshot *snapshot = lk_snapshot_new((lk_snapshot_type){sizeof(counted), retain, release},
                                            LK_NO_WAKE_FD, &error);
    assert_ok(snapshot != NULL, &error);
    int first = 0, skipped = 0, last = 0;
    counted copy = {0};
    int64_t version = 0;
    assert_false(lk_snapshot_refresh(snapshot, &copy, &version));

    lk_snapshot_publish(snapshot, &(counted){&first});
    assert_true(lk_snapshot_refresh(snapshot, &copy, &version));
    assert_false(lk_snapshot_refresh(snapshot, &copy, &version));
    lk_snapshot_publish(snapshot, &(counted){&skipped});
    lk_snapshot_publish(snapshot, &(counted){&last});
    assert_ptr_equal(copy.references, &first);
    assert_int_equal(first, 1);
    assert_int_equal(skipped, 0);

    assert_true(lk_snapshot_refresh(snapshot, &copy, &version));
    assert_ptr_equal(copy.references, &last);
    assert_int_equal(first, 0);
    lk_snapshot_read(snapshot, &(counted){0});
    assert_int_equal(last, 3);
    lk_snapshot_free(snapshot);
    assert_int_equal(last, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_keeps_its_copy_until_it_refreshes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
