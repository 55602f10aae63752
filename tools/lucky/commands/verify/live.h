/* The signs that a daemon is at work on a burst, so that an archive in use can be checked. */
#pragma once

#include <stdbool.h>

/* Whether a file is in a folder that the daemon renamed in order to delete it. */
bool lk_is_condemned(const char *path);

/* Whether the folder that this frame belongs in has been renamed so. */
bool lk_is_being_deleted(const char *frame);

/* Whether the burst of the manifest STEM.json is being written, or was when a crash came. */
bool lk_is_in_journal(const char *stem);
