/*
 * XXH3-128 digests. Manifests record the digest of each frame's little-endian pixels, which
 * identifies the frame even after its file is deleted. Any thread may call these functions.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LK_DIGEST_TEXT_SIZE = 33 };

typedef struct lk_digest {
    uint64_t high, low;
} lk_digest;

bool lk_digest_equal(lk_digest a, lk_digest b);

lk_digest lk_digest_of(const void *bytes, size_t size);

/* Copies `bytes` to `to` and returns their digest, in one pass. `to` is aligned to 64 bytes. */
lk_digest lk_digest_copy(void *to, const void *bytes, size_t size);

/*
 * A digester computes the digest of bytes that come in pieces. `lk_digester_new` returns NULL if
 * out of memory, and `lk_digester_end` frees the digester.
 */
typedef struct XXH3_state_s lk_digester;
lk_digester *lk_digester_new(void);
void lk_digester_add(lk_digester *self, const void *bytes, size_t size);
lk_digest lk_digester_end(lk_digester *self);

/* Writes `digest` in hexadecimal, as `xxhsum -H2` prints it, and returns `text`. */
char *lk_digest_text(lk_digest digest, char text[LK_DIGEST_TEXT_SIZE]);
