#include "tests/support/scratch.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "tests/support/check.h"

static struct rlimit usual_limit;

lk_path scratch_make(void)
{
    const char *parent = getenv("TMPDIR");
    lk_path folder = lk_path_of("%s/luckyd-test-XXXXXX", parent && *parent ? parent : "/tmp");
    assert_non_null(mkdtemp(folder.text));
    return folder;
}

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    return remove(path);
}

void scratch_remove(const lk_path *folder)
{
    enum { MOST_OPEN = 16 };
    assert_int_equal(nftw(folder->text, remove_one, MOST_OPEN, FTW_DEPTH | FTW_PHYS), 0);
}

void scratch_limit_files(size_t bytes)
{
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual_limit), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, usual_limit.rlim_max}), 0);
}

void scratch_lift_limit(void)
{
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual_limit), 0);
}
