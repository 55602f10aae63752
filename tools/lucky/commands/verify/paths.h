/*
 * What `lucky verify` can tell from the paths in an archive: which manifest a file belongs to, and
 * whether a daemon is at work on it. The second lets an archive be verified while it is in use.
 *
 * A burst's `stem` is the path of its first manifest without ".json".
 */
#pragma once

#include "daemon/archive/relocate.h"

bool lk_ends_with(const char *text, const char *end);

/* Returns the stem for the path of any revision of a manifest, or of its part file. */
lk_path lk_manifest_stem(const char *manifest_path);

/* Returns the path of a revision of the manifest, counted from 1. */
lk_path lk_manifest_revision_path(const char *stem, int revision);

/* Whether a file is in a folder that the daemon has renamed for deletion; see archive/delete.h. */
bool lk_is_in_deleting_folder(const char *path);

/* Whether the folder that `frame_path` names has been renamed for deletion. */
bool lk_has_deleting_folder(const char *frame_path);

/* Whether the burst has a journal entry: it is being written, or a crash interrupted that. */
bool lk_is_in_journal(const char *stem);
