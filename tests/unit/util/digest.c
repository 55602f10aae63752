/* Tests that `lk_digest_copy` agrees with `memcpy` and `lk_digest_of`, and leaves no AVX state. */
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

static void assert_upper_halves_are_clear(void)
{
#ifdef __x86_64__
    static const char zeros[16][16];
    static char halves[16][16];
    if (!__builtin_cpu_supports("avx"))
        skip();
    __asm__ volatile(".irp r, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
                     "vextractf128 $1, %%ymm\\r, 16 * \\r(%0)\n"
                     ".endr"
                     :
                     : "r"(halves)
                     : "memory");
    assert_memory_equal(halves, zeros, sizeof zeros);
#else
    skip();
#endif
}

/* Otherwise the SSE code that follows would be slow. */
static void hashing_leaves_no_avx_register_in_use(void **state)
{
    (void)state;
    static const char bytes[MAX_BYTES];
    lk_digest_of(bytes, sizeof bytes);
    assert_upper_halves_are_clear();

    lk_digester *digester = lk_digester_new();
    lk_digester_add(digester, bytes, sizeof bytes);
    assert_upper_halves_are_clear();
    lk_digester_end(digester);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copying_gives_the_same_digest_at_every_size_and_offset),
        cmocka_unit_test(hashing_leaves_no_avx_register_in_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
