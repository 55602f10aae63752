/*
 * Error messages. A function that can fail returns false or NULL, and writes what failed and why
 * into an lk_error. Callers add context on the way up, and only the outermost one logs it.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "kernels/base/common.h"

LK_BEGIN_C

typedef struct lk_error {
    char text[1024];
} lk_error;

/* Sets the message. */
void lk_error_set(lk_error *self, const char *format, ...) LK_PRINTF(2, 3);

/* Sets the message, followed by a colon and the meaning of errno, which it preserves. */
void lk_error_set_errno(lk_error *self, const char *format, ...) LK_PRINTF(2, 3);

/* Puts context and a colon before the message that is there. */
void lk_error_prefix(lk_error *self, const char *format, ...) LK_PRINTF(2, 3);

/* These call the functions above and evaluate to false, for `return lk_fail(error, ...)`. */
#define lk_fail(...) (lk_error_set(__VA_ARGS__), false)
#define lk_fail_errno(...) (lk_error_set_errno(__VA_ARGS__), false)
#define lk_fail_prefix(...) (lk_error_prefix(__VA_ARGS__), false)
#define lk_fail_memory(error) lk_fail(error, "out of memory")

/* Calls calloc, and sets the message if that returns NULL. */
void *lk_alloc_zeroed(size_t bytes, lk_error *error);

LK_END_C
