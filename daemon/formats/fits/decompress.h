/*
 * Decompresses a FITS file that is compressed as a whole (.gz, .bz2 or .Z) into memory. It works
 * one HDU at a time, so that a file which is too large is refused as soon as a header says so. Any
 * thread may call these functions.
 */
#pragma once

#include "daemon/formats/fits/memory_file.h"

typedef enum lk_compression { LK_UNCOMPRESSED, LK_GZIP, LK_BZIP2, LK_COMPRESS } lk_compression;

/* Recognises the compression from the first two bytes of a file. */
lk_compression lk_compression_of(const char start[2]);

/*
 * Decompresses `fd`, which must be at its start, into the empty `copy`. It fails if the data are
 * corrupt or truncated, or if the HDUs exceed `max_bytes`. The caller keeps `fd`, and frees `copy`
 * even after a failure.
 */
bool lk_fits_decompress(lk_memory_file *copy, int fd, lk_compression compression, size_t max_bytes,
                        lk_error *error);

/* Fails if `bytes` exceeds `max_bytes`. The message starts "`what` would inflate to". */
bool lk_fits_check_decompressed_size(const char *what, long double bytes, size_t max_bytes,
                                     lk_error *error);
