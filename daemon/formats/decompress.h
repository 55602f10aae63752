/* Reads a file that is compressed as a whole, piece by piece: gzip, bzip2 or compress (.Z). */
#pragma once

#include <sys/types.h>

#include "kernels/base/error.h"

typedef enum lk_compression { LK_UNCOMPRESSED, LK_GZIP, LK_BZIP2, LK_COMPRESS } lk_compression;

/* Deflate cannot do better: it spends two bits on a run of 258 bytes. */
enum { LK_GZIP_MOST_RATIO = 1032 };

typedef struct lk_decompressor lk_decompressor;

/* Goes by a file's first two bytes. */
lk_compression lk_compression_of(const char start[2]);

/* Reads from a duplicate of the descriptor, which must be at the file's start. */
lk_decompressor *lk_decompressor_open(int fd, lk_compression compression, lk_error *error);
/* Accepts NULL. */
void lk_decompressor_close(lk_decompressor *self);

/* Returns how many bytes it gave: 0 at the end, and -1 if the data are damaged or cut short. */
ssize_t lk_decompressor_read(lk_decompressor *self, void *bytes, unsigned size, lk_error *error);
