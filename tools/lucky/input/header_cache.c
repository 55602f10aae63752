#include "tools/lucky/input/header_cache.h"

#include <stdlib.h>

#include "daemon/util/digest.h"
#include "daemon/util/files.h"
#include "tools/lucky/input/cache.h"

/* As it lies in the memo. */
struct lk_header_cache_entry {
    lk_digest stamp;
    lk_origin origin;
    int64_t frames;
    int16_t rows, cols, type;
    int8_t bayer, row_order;
};

static int compare_stamps(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(lk_digest));
}

lk_header_cache lk_header_cache_open(const char *memos, const char *first_path, size_t count,
                                     const lk_card_names *group_by)
{
    lk_header_cache self = {.memos = memos};
    lk_path folder;
    if (!memos || !realpath(lk_path_parent(first_path).text, folder.text))
        return self;
    size_t size = 0;
    const lk_digest parts[] = {lk_digest_of(folder.text, strlen(folder.text)),
                               lk_digest_of(group_by, sizeof *group_by)};
    self.key = lk_digest_of(parts, sizeof parts);
    self.known = lk_cache_load(memos, self.key, &size);
    self.known_count = self.known ? size / sizeof *self.known : 0;
    self.found = calloc(count, sizeof *self.found);
    return self;
}

void lk_header_cache_close(lk_header_cache *self)
{
    if (self->has_news) {
        qsort(self->found, self->found_count, sizeof *self->found, compare_stamps);
        lk_cache_save(self->memos, self->key, self->found, self->found_count * sizeof *self->found);
    }
    free(self->known);
    free(self->found);
}

bool lk_header_cache_recall(lk_header_cache *self, lk_digest stamp, lk_contents *contents,
                            lk_origin *origin)
{
    const lk_header_cache_entry *entry =
        self->known && self->found
            ? bsearch(&stamp, self->known, self->known_count, sizeof *entry, compare_stamps)
            : NULL;
    if (!entry)
        return false;
    *contents = (lk_contents){{{entry->rows, entry->cols}, entry->type},
                              {.bayer = entry->bayer, .row_order = entry->row_order},
                              entry->frames};
    *origin = entry->origin;
    self->found[self->found_count++] = *entry;
    return true;
}

void lk_header_cache_add(lk_header_cache *self, lk_digest stamp, lk_contents contents,
                         const lk_origin *origin)
{
    if (!self->found)
        return;
    self->found[self->found_count++] = (lk_header_cache_entry){
        .stamp = stamp,
        .origin = *origin,
        .frames = contents.frames,
        .rows = (int16_t)contents.format.shape.rows,
        .cols = (int16_t)contents.format.shape.cols,
        .type = (int16_t)contents.format.type,
        .bayer = (int8_t)contents.raster.bayer,
        .row_order = (int8_t)contents.raster.row_order,
    };
    self->has_news = true;
}
