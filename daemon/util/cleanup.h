/*
 * Frees what a GPU may still be using. While a worker is stuck (worker.h), its task may use such an
 * object, and freeing any GPU memory would hang too. The object then goes to a thread of this
 * module, which frees it once the GPU has answered. Objects are freed in the order in which they
 * were given. Any thread.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Frees `object`. It may run later on another thread, so any other object that it uses must be
 * passed to lk_cleanup after this one.
 */
typedef void lk_cleanup_fn(void *object);

/* Calls `function` now, unless lk_cleanup_is_pending. Does nothing if `object` is NULL. */
void lk_cleanup(lk_cleanup_fn *function, void *object);

/* The same for a struct that is part of another. `function` may get a copy of its `bytes`. */
void lk_cleanup_value(lk_cleanup_fn *function, void *object, size_t bytes);

/*
 * Whether a worker is stuck, or objects are waiting. The driver's exit handlers could then hang, or
 * free what a thread still uses, so the process must end with _Exit.
 */
bool lk_cleanup_is_pending(void);
