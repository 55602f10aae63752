/* Tests that `lk_digest_copy` agrees with `memcpy` and `lk_digest_of`. */
#include "daemon/util/digest.h"

#include <string.h>

#include "tests/support/check.h"

enum { MAX_BYTES = 9000, UNTOUCHED = 0xa5 };

static void copying_gives_the_same_digest_at_every_size_and_offset(void **state)
{
    (void)state;
    static uint8_t from[MAX_BYTES + 64];
    static _Alignas(64) uint8_t to[MAX_BYTES + 1];
    for (uint32_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)(i * i * 2654435761U >> 24);
    for (size_t size = 0; size <= MAX_BYTES; size++) {
        const uint8_t *bytes = from + size % 61;
        memset(to, UNTOUCHED, size + 1);
        assert_true(lk_digest_equal(lk_digest_copy(to, bytes, size), lk_digest_of(bytes, size)));
        assert_int_equal(memcmp(to, bytes, size), 0);
        assert_int_equal(to[size], UNTOUCHED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copying_gives_the_same_digest_at_every_size_and_offset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
