#include "daemon/util/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#ifdef LK_XXH_DISPATCH
#include <immintrin.h>
#include <xxh_x86dispatch.h> /* It makes the XXH3 calls choose their SIMD at run time. */
#else
#include <xxhash.h>
#endif

/*
 * `lk_digest_copy` alternates between copying and hashing `STEP_BYTES`. That is so little that the
 * stores of one step drain, and the next steps are prefetched, while the step is hashed.
 */
enum { STEP_BYTES = 1024, PREFETCH_BYTES = 4096, CACHE_LINE_BYTES = 64 };

bool lk_digest_equal(lk_digest a, lk_digest b)
{
    return a.high == b.high && a.low == b.low;
}

#ifdef LK_XXH_DISPATCH
__attribute__((target("avx"))) static void clear_upper_halves(void)
{
    _mm256_zeroupper();
}
#endif

/*
 * The AVX code of libxxhash 0.8.1 returns with the upper halves of the vector registers in use.
 * Until they are cleared, this thread's SSE loops run several times slower on Intel processors.
 */
static void clear_avx_state(void)
{
#ifdef LK_XXH_DISPATCH
    if (__builtin_cpu_supports("avx"))
        clear_upper_halves();
#endif
}

lk_digest lk_digest_of(const void *bytes, size_t size)
{
    const XXH128_hash_t hash = XXH3_128bits(bytes, size);
    clear_avx_state();
    return (lk_digest){hash.high64, hash.low64};
}

lk_digester *lk_digester_new(void)
{
    lk_digester *self = XXH3_createState();
    if (self)
        XXH3_128bits_reset(self);
    return self;
}

void lk_digester_add(lk_digester *self, const void *bytes, size_t size)
{
    XXH3_128bits_update(self, bytes, size);
    clear_avx_state();
}

lk_digest lk_digester_end(lk_digester *self)
{
    const XXH128_hash_t hash = XXH3_128bits_digest(self);
    XXH3_freeState(self);
    return (lk_digest){hash.high64, hash.low64};
}

/*
 * Copies a cache line with non-temporal stores. Ordinary stores would first read the destination,
 * and would then evict the sockets' buffers from the cache.
 */
static void stream_line(char *to, const char *from)
{
#ifdef __SSE2__
    for (int i = 0; i < CACHE_LINE_BYTES; i += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
#else
    memcpy(to, from, CACHE_LINE_BYTES);
#endif
}

lk_digest lk_digest_copy(void *to, const void *bytes, size_t size)
{
    const char *from = bytes;
    lk_digester *digester = lk_digester_new();
    if (!digester)
        return lk_digest_of(memcpy(to, from, size), size);

    size_t done = 0;
    for (; done + STEP_BYTES + PREFETCH_BYTES <= size; done += STEP_BYTES) {
        for (size_t at = done; at < done + STEP_BYTES; at += CACHE_LINE_BYTES) {
            __builtin_prefetch(from + at + PREFETCH_BYTES, 0, 2);
            stream_line((char *)to + at, from + at);
        }
        lk_digester_add(digester, from + done, STEP_BYTES);
    }
#ifdef __SSE2__
    _mm_sfence(); /* No lock orders non-temporal stores, so a thread or a GPU could miss them. */
#endif
    memcpy((char *)to + done, from + done, size - done);
    lk_digester_add(digester, from + done, size - done);
    return lk_digester_end(digester);
}

char *lk_digest_text(lk_digest digest, char text[LK_DIGEST_TEXT_SIZE])
{
    snprintf(text, LK_DIGEST_TEXT_SIZE, "%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
    return text;
}
