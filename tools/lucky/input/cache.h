/*
 * Cache files, in which one run of `lucky select` saves work for the next. Each is named by its
 * key. A lost or torn one only costs that work again, so none is synced or locked, and a failure to
 * write one is not an error. Any thread may call these functions.
 */
#pragma once

#include "daemon/pipeline/frame.h"

/*
 * Sets `stamp` to a digest of the file's inode, size and times, which differs after any later
 * change. May wait a moment if the file has just been written. Returns false if no such stamp can
 * be made.
 */
bool lk_stamp_file(const char *path, lk_digest *stamp);

/* Returns the bytes that were saved under `key`, which the caller frees, or NULL. */
void *lk_cache_load(const char *folder, lk_digest key, size_t *size);
void lk_cache_save(const char *folder, lk_digest key, const void *bytes, size_t size);
