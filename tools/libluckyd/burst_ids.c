#include "tools/libluckyd/burst_ids.h"

#include <sys/random.h>

bool lk_burst_ids_init(lk_burst_ids *self, lk_error *error)
{
    return getrandom(&self->run, sizeof self->run, 0) == sizeof self->run ||
           lk_fail_errno(error, "cannot name this run");
}

static lk_burst_ids_entry *find_latest(lk_burst_ids *self, const char *id)
{
    for (int64_t i = self->burst_count - 1; i >= LK_MAX(self->burst_count - LK_BURST_IDS_LENGTH, 0);
         i--)
        if (strcmp(self->entries[i % LK_BURST_IDS_LENGTH].id, id) == 0)
            return &self->entries[i % LK_BURST_IDS_LENGTH];
    return NULL;
}

static bool is_continued_by(const lk_burst_ids_entry *entry, const lk_frame *frame, const void *tag)
{
    return entry->tag == tag && entry->count == frame->count &&
           !(entry->used_indices[frame->index / 8] >> frame->index % 8 & 1);
}

/*
 * `run` changes when an id is `reused`. It also changes each time that the ring wraps around, so
 * an id whose entry was overwritten cannot come back with its old `run`.
 */
static lk_burst_ids_entry *add_entry(lk_burst_ids *self, const lk_frame *frame, const void *tag,
                                     bool reused)
{
    lk_burst_ids_entry *entry = &self->entries[self->burst_count++ % LK_BURST_IDS_LENGTH];
    self->run.low += reused || entry == self->entries;
    *entry = (lk_burst_ids_entry){
        .tag = tag, .format = frame->format, .kind = frame->kind, .count = frame->count};
    memcpy(entry->id, frame->burst, sizeof entry->id);
    lk_digest_text(self->run, entry->run);
    return entry;
}

lk_burst_ids_entry *lk_burst_ids_find_or_add(lk_burst_ids *self, const lk_frame *frame,
                                             const void *tag, lk_error *error)
{
    lk_burst_ids_entry *latest = find_latest(self, frame->burst);
    if (!latest || !is_continued_by(latest, frame, tag))
        return add_entry(self, frame, tag, latest != NULL);
    if (lk_format_equal(latest->format, frame->format) && latest->kind == frame->kind)
        return latest;
    lk_error_set(error, "the frame is unlike the rest of its burst: %s, %d x %d, %s",
                 lk_kind_names[latest->kind], latest->format.shape.rows, latest->format.shape.cols,
                 lk_pixel_type_names[latest->format.type]);
    return NULL;
}

void lk_burst_ids_mark_used(lk_burst_ids_entry *entry, int index)
{
    entry->used_indices[index / 8] |= 1 << index % 8;
}
