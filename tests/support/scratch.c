#include "tests/support/scratch.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "tests/support/check.h"

static struct rlimit original_limit;

lk_path scratch_make(void)
{
    const char *parent = getenv("TMPDIR");
    lk_path folder = lk_path_of("%s/luckyd-test-XXXXXX", parent && *parent ? parent : "/tmp");
    assert_non_null(mkdtemp(folder.text));
    return folder;
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *position)
{
    (void)info, (void)kind, (void)position;
    return remove(path);
}

void scratch_remove(const lk_path *folder)
{
    enum { MAX_OPEN_FOLDERS = 16 };
    assert_int_equal(nftw(folder->text, remove_one, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS), 0);
}

void scratch_limit_files(size_t bytes)
{
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &original_limit), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, original_limit.rlim_max}), 0);
}

void scratch_lift_limit(void)
{
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &original_limit), 0);
}
