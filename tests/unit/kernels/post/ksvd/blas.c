#include "kernels/post/ksvd/blas.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/check.h"

static int thread_count(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    assert_non_null(status);
    char line[256];
    while (fgets(line, sizeof line, status) && strncmp(line, "Threads:", strlen("Threads:")) != 0)
        continue;
    fclose(status);
    return (int)strtol(line + strlen("Threads:"), NULL, 10);
}

static void loading_starts_no_thread_and_keeps_the_cores(void **state)
{
    (void)state;
    cpu_set_t before, after;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    const int threads = thread_count();
    assert_true(threads > 0);

    lk_error error;
    assert_true(lk_blas_load(&error));
    assert_int_equal(thread_count(), threads);
    assert_int_equal(sched_getaffinity(0, sizeof after, &after), 0);
    assert_true(CPU_EQUAL(&before, &after));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loading_starts_no_thread_and_keeps_the_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
