/*
 * What one run of `lucky select` notes down to save the next one work. A memo is a file named by
 * its key. One that is lost or torn only costs that work, so none is synced or locked, and a
 * failure to write one is no error.
 */
#pragma once

#include "daemon/pipeline/frame.h"

/*
 * Tells this state of a file from every later one, by its inode, size and times of change. False if
 * it cannot. May wait a moment for a file that has only just been written.
 */
bool lk_stamp_file(const char *path, lk_digest *stamp);

/* The bytes, to free; or NULL. */
void *lk_cache_load(const char *folder, lk_digest key, size_t *size);
void lk_cache_save(const char *folder, lk_digest key, const void *bytes, size_t size);
