#include "tests/support/check.h"

#include <string.h>

void check_ok(bool ok, const lk_error *error, const char *file, int line)
{
    if (ok)
        return;
    print_error("failed with \"%s\"\n", error->text);
    _fail(file, line);
}

void check_contains(const char *text, const char *part, const char *file, int line)
{
    if (text && strstr(text, part))
        return;
    print_error("\"%s\" does not contain \"%s\"\n", text ? text : "(null)", part);
    _fail(file, line);
}

int random_below(uint64_t *seed, int limit)
{
    /* Knuth's MMIX generator, whose high bits are the good ones. */
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (int)((*seed >> 32) * (uint64_t)limit >> 32);
}

void random_order(uint64_t *seed, int *order, int count)
{
    for (int i = 0; i < count; i++) {
        const int other = random_below(seed, i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}
