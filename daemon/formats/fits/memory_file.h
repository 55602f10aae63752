/*
 * A private copy of a FITS file in memory, whose headers can be repaired while the file on disk
 * stays unchanged. It is either a copy-on-write mapping of the file or its decompressed bytes. One
 * thread at a time may use it.
 */
#pragma once

#include <signal.h>
#include <stddef.h>

#include "kernels/base/error.h"

/* All zeros is an empty copy, which every function accepts. */
typedef struct lk_memory_file {
    void *bytes;
    size_t size;        /* of the file's contents */
    size_t padded_size; /* `size` rounded up to whole FITS blocks; the padding is zeros */
    size_t mapped_size; /* of the memory at `bytes` */

    bool is_mapped_file;           /* `lk_memory_file_map` made it */
    int fd;                        /* an owned descriptor of the file, if `is_mapped_file` */
    volatile sig_atomic_t faulted; /* an access has raised SIGBUS */
} lk_memory_file;

/*
 * Maps the `size` bytes of `fd` into an empty copy. Only the pages that are changed take memory.
 * The caller keeps `fd`. The first call installs a handler for SIGBUS.
 */
bool lk_memory_file_map(lk_memory_file *self, int fd, size_t size, lk_error *error);

/*
 * Makes `lk_memory_file_map` read whole files from now on, which needs no signal handler. It is for
 * a library, whose signals belong to the program that loaded it. Any thread may call it.
 */
void lk_memory_file_avoid_signals(void);

/*
 * Grows `mapped_size` to `size`, for a caller that fills the copy itself. The new bytes are zeros,
 * and `bytes` may move.
 */
bool lk_memory_file_grow(lk_memory_file *self, size_t size, lk_error *error);

/*
 * Touch `bytes` only between these two calls, on one thread. If the file shrinks under its mapping
 * or its disk fails, the access reads zeros instead of crashing, and this and every later
 * `lk_memory_file_end_access` fails.
 */
void lk_memory_file_begin_access(lk_memory_file *self);
bool lk_memory_file_end_access(lk_memory_file *self, lk_error *error);

void lk_memory_file_free(lk_memory_file *self);
