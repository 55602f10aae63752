/* Tests saving a file without RENAME_NOREPLACE or hard links, as on exFAT under FUSE. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/scratch.h"

/* These two functions replace the C library's. */
int renameat2(int oldfd, const char *old, int newfd, const char *new, unsigned flags)
{
    (void)oldfd, (void)old, (void)newfd, (void)new, (void)flags;
    errno = EINVAL;
    return -1;
}

int linkat(int fromfd, const char *from, int tofd, const char *to, int flags)
{
    (void)fromfd, (void)from, (void)tofd, (void)to, (void)flags;
    errno = EPERM;
    return -1;
}

static void a_new_file_is_saved_and_never_replaced(void **state)
{
    (void)state;
    const lk_path folder = scratch_make(), path = lk_path_of("%s/a.json", folder.text);
    lk_error error;
    json_t *saved;
    assert_ok(lk_save_in(NULL, path.text, "[1]", LK_SAVE_NEW, &error), &error);
    assert_false(lk_save_in(NULL, path.text, "[2]", LK_SAVE_NEW, &error));
    assert_contains(error.text, "File exists");
    assert_ok(lk_load_json(path.text, &saved, &error), &error);
    assert_int_equal(json_integer_value(json_array_get(saved, 0)), 1);
    json_decref(saved);
    scratch_remove(&folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_new_file_is_saved_and_never_replaced)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
