#include "tools/cli/catalogue.h"

#include <stdlib.h>

#include "daemon/io/digest.h"
#include "daemon/io/files.h"
#include "tools/cli/memo.h"

/* As it lies in the memo. */
struct lk_catalogue_entry {
    lk_digest stamp;
    lk_origin origin;
    int64_t frames;
    int16_t rows, cols, type;
    int8_t mosaic, row_order;
};

static int compare_stamps(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(lk_digest));
}

lk_catalogue lk_catalogue_open(const char *memos, const char *first_path, size_t count,
                               const lk_card_names *group_by)
{
    lk_catalogue self = {.memos = memos};
    lk_path folder;
    if (!memos || !realpath(lk_path_parent(first_path).text, folder.text))
        return self;
    size_t size = 0;
    const lk_digest parts[] = {lk_digest_of(folder.text, strlen(folder.text)),
                               lk_digest_of(group_by, sizeof *group_by)};
    self.key = lk_digest_of(parts, sizeof parts);
    self.known = lk_memo_load(memos, self.key, &size);
    self.known_count = self.known ? size / sizeof *self.known : 0;
    self.found = calloc(count, sizeof *self.found);
    return self;
}

void lk_catalogue_close(lk_catalogue *self)
{
    if (self->has_news) {
        qsort(self->found, self->found_count, sizeof *self->found, compare_stamps);
        lk_memo_save(self->memos, self->key, self->found, self->found_count * sizeof *self->found);
    }
    free(self->known);
    free(self->found);
}

bool lk_catalogue_recall(lk_catalogue *self, lk_digest stamp, lk_contents *contents,
                         lk_origin *origin)
{
    const lk_catalogue_entry *entry =
        self->known && self->found
            ? bsearch(&stamp, self->known, self->known_count, sizeof *entry, compare_stamps)
            : NULL;
    if (!entry)
        return false;
    *contents = (lk_contents){{{entry->rows, entry->cols}, entry->type},
                              {.mosaic = entry->mosaic, .row_order = entry->row_order},
                              entry->frames};
    *origin = entry->origin;
    self->found[self->found_count++] = *entry;
    return true;
}

void lk_catalogue_add(lk_catalogue *self, lk_digest stamp, lk_contents contents,
                      const lk_origin *origin)
{
    if (!self->found)
        return;
    self->found[self->found_count++] = (lk_catalogue_entry){
        .stamp = stamp,
        .origin = *origin,
        .frames = contents.frames,
        .rows = (int16_t)contents.format.shape.rows,
        .cols = (int16_t)contents.format.shape.cols,
        .type = (int16_t)contents.format.type,
        .mosaic = (int8_t)contents.raster.mosaic,
        .row_order = (int8_t)contents.raster.row_order,
    };
    self->has_news = true;
}
