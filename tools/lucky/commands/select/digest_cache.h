/*
 * Finds the stored burst that some input became. A receipt is a memo of a burst's digests, kept
 * under the stamp of its first frame. While its files are unchanged, the store can be asked for it
 * without a pixel being read. Each manifest is the latest one, and the caller's to release.
 */
#pragma once

#include "daemon/archive/index.h"
#include "tools/lucky/input/inputs.h"

/* For a burst that was read from these inputs. One that lacks a frame gets none. */
void lk_digest_cache_write(const char *memos, const lk_input_burst *input, const lk_burst *burst);

/* The manifest of this very burst, or NULL if it has to be read to tell. */
lk_manifest *lk_digest_cache_redeem(const char *memos, const lk_input_burst *input,
                                    const lk_layout *layout);

/* The manifest of a burst that was read, or NULL if it is not stored. */
lk_manifest *lk_stored_manifest(const lk_burst *burst, const lk_layout *layout);

/* That of any stored burst that starts as this one does, or NULL. It may read the first frame. */
lk_manifest *lk_stored_starting_like(const char *memos, lk_inputs *inputs,
                                     const lk_input_burst *start, const lk_layout *layout);
