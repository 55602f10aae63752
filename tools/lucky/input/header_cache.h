/*
 * Caches what each input file holds, under the file's stamp (see cache.h), so that a later run need
 * not open it. Opening a gzipped file inflates all of it. One thread at a time may use a cache.
 */
#pragma once

#include "daemon/formats/reader.h"

typedef struct lk_header_cache_entry lk_header_cache_entry;

typedef struct lk_header_cache {
    const char *folder;
    lk_digest key;
    lk_header_cache_entry *previous, *current; /* the entries of the last run, and of this one */
    size_t previous_count, current_count;
    bool changed;
} lk_header_cache;

/*
 * Loads the cache for a run over `count` files that starts at `first_path` and groups them by the
 * cards `group_by`. With a NULL `folder` the cache stays empty.
 */
lk_header_cache lk_header_cache_open(const char *folder, const char *first_path, size_t count,
                                     const lk_card_names *group_by);
/* Saves this run's entries for the next run, and frees the cache. */
void lk_header_cache_close(lk_header_cache *self);

/* Looks up the file with `stamp`, and keeps its entry for the next run. Returns false on a miss. */
bool lk_header_cache_find(lk_header_cache *self, lk_digest stamp, lk_file_info *file_info,
                          lk_sequence_key *origin);
void lk_header_cache_add(lk_header_cache *self, lk_digest stamp, lk_file_info file_info,
                         const lk_sequence_key *origin);
