/*
 * What files were found to hold, by their stamps (see memo.h), so that a later run need not open
 * them. A gzipped file would have to be inflated whole.
 */
#pragma once

#include "daemon/formats/reader.h"

typedef struct lk_header_cache_entry lk_header_cache_entry;

typedef struct lk_header_cache {
    const char *memos;
    lk_digest key;
    lk_header_cache_entry *known, *found; /* by the last run, and by this one */
    size_t known_count, found_count;
    bool has_news;
} lk_header_cache;

/*
 * For a run over `count` files, of which that is the first, whose setups go by those cards. With
 * NULL `memos` it knows nothing.
 */
lk_header_cache lk_header_cache_open(const char *memos, const char *first_path, size_t count,
                                     const lk_card_names *group_by);
/* Leaves what was found for the next run. */
void lk_header_cache_close(lk_header_cache *self);

bool lk_header_cache_recall(lk_header_cache *self, lk_digest stamp, lk_contents *contents,
                            lk_origin *origin);
void lk_header_cache_add(lk_header_cache *self, lk_digest stamp, lk_contents contents,
                         const lk_origin *origin);
