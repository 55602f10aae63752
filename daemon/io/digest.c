#include "daemon/io/digest.h"

#include <inttypes.h>
#include <stdio.h>

#ifdef LK_XXH_DISPATCH
#include <xxh_x86dispatch.h> /* the same names, choosing their SIMD at run time */
#else
#include <xxhash.h>
#endif

lk_digest lk_digest_of(const void *bytes, size_t size)
{
    const XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (lk_digest){hash.high64, hash.low64};
}

char *lk_digest_text(lk_digest digest, char text[LK_DIGEST_TEXT_SIZE])
{
    snprintf(text, LK_DIGEST_TEXT_SIZE, "%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
    return text;
}
