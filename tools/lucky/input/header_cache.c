#include "tools/lucky/input/header_cache.h"

#include <stdlib.h>

#include "daemon/util/digest.h"
#include "daemon/util/files.h"
#include "tools/lucky/input/cache.h"

/* This is the layout in the cache file. */
struct lk_header_cache_entry {
    lk_digest stamp;
    lk_sequence_key origin;
    int64_t frames;
    int16_t rows, cols, type;
    int8_t bayer, row_order;
};

static int compare_stamps(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(lk_digest));
}

lk_header_cache lk_header_cache_open(const char *folder, const char *first_path, size_t count,
                                     const lk_card_names *group_by)
{
    lk_header_cache self = {.folder = folder};
    lk_path inputs;
    if (!folder || !realpath(lk_path_parent(first_path).text, inputs.text))
        return self;
    size_t size = 0;
    const lk_digest parts[] = {lk_digest_of(inputs.text, strlen(inputs.text)),
                               lk_digest_of(group_by, sizeof *group_by)};
    self.key = lk_digest_of(parts, sizeof parts);
    self.previous = lk_cache_load(folder, self.key, &size);
    self.previous_count = self.previous ? size / sizeof *self.previous : 0;
    self.current = calloc(count, sizeof *self.current);
    return self;
}

void lk_header_cache_close(lk_header_cache *self)
{
    if (self->changed) {
        qsort(self->current, self->current_count, sizeof *self->current, compare_stamps);
        lk_cache_save(self->folder, self->key, self->current,
                      self->current_count * sizeof *self->current);
    }
    free(self->previous);
    free(self->current);
}

bool lk_header_cache_find(lk_header_cache *self, lk_digest stamp, lk_file_info *file_info,
                          lk_sequence_key *origin)
{
    const lk_header_cache_entry *entry =
        self->previous && self->current
            ? bsearch(&stamp, self->previous, self->previous_count, sizeof *entry, compare_stamps)
            : NULL;
    if (!entry)
        return false;
    *file_info = (lk_file_info){{{entry->rows, entry->cols}, entry->type},
                                {.bayer = entry->bayer, .row_order = entry->row_order},
                                entry->frames};
    *origin = entry->origin;
    self->current[self->current_count++] = *entry;
    return true;
}

void lk_header_cache_add(lk_header_cache *self, lk_digest stamp, lk_file_info file_info,
                         const lk_sequence_key *origin)
{
    if (!self->current)
        return;
    self->current[self->current_count++] = (lk_header_cache_entry){
        .stamp = stamp,
        .origin = *origin,
        .frames = file_info.frames,
        .rows = (int16_t)file_info.format.shape.rows,
        .cols = (int16_t)file_info.format.shape.cols,
        .type = (int16_t)file_info.format.type,
        .bayer = (int8_t)file_info.pixel_layout.bayer,
        .row_order = (int8_t)file_info.pixel_layout.row_order,
    };
    self->changed = true;
}
