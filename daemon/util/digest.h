/* XXH3-128, which tells frames apart and outlives their files. */
#pragma once

#include "daemon/pipeline/frame.h"

enum { LK_DIGEST_TEXT_SIZE = 33 };

lk_digest lk_digest_of(const void *bytes, size_t size);

/* The same, while copying the bytes in the same pass. `to` is aligned as the arena's frames are. */
lk_digest lk_digest_copy(void *to, const void *bytes, size_t size);

/* The same, of bytes that come in pieces. NULL if out of memory. Its end frees it. */
typedef struct XXH3_state_s lk_digester;
lk_digester *lk_digester_new(void);
void lk_digester_add(lk_digester *self, const void *bytes, size_t size);
lk_digest lk_digester_end(lk_digester *self);

/* In hexadecimal, as `xxhsum -H2` prints it. Returns `text`. */
char *lk_digest_text(lk_digest digest, char text[LK_DIGEST_TEXT_SIZE]);
