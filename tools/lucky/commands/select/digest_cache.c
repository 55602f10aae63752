#include "tools/lucky/commands/select/digest_cache.h"

#include <stdlib.h>

#include "daemon/util/text.h"
#include "tools/lucky/input/cache.h"

/* This is the layout in the cache file. */
typedef struct cache_entry {
    lk_digest stamp;
    lk_format format;
    int count;
    lk_digest digests[];
} cache_entry;

static size_t entry_bytes(int count)
{
    return sizeof(cache_entry) + count * sizeof(lk_digest);
}

void lk_digest_cache_write(const char *cache_folder, const lk_input_burst *input,
                           const lk_burst *burst)
{
    const bool wanted = input->is_stamped && burst->received == burst->count;
    cache_entry *self = wanted ? calloc(1, entry_bytes(burst->count)) : NULL;
    if (!self)
        return;
    *self = (cache_entry){input->stamp, input->format, burst->count};
    for (int i = 0; i < burst->count; i++)
        self->digests[i] = burst->slots[i].digest;
    lk_cache_save(cache_folder, input->start_stamp, self, entry_bytes(burst->count));
    free(self);
}

static cache_entry *load(const char *cache_folder, const lk_input_burst *input)
{
    size_t size;
    cache_entry *self =
        input->is_stamped ? lk_cache_load(cache_folder, input->start_stamp, &size) : NULL;
    if (self && size > sizeof *self && size == entry_bytes(self->count))
        return self;
    free(self);
    return NULL;
}

/* The index needs only digests, so it is searched with a burst that has no pixels. */
static lk_manifest *manifest_of(const cache_entry *self, const char id[LK_ID_SIZE],
                                const lk_layout *layout)
{
    lk_frame like = {.format = self->format, .count = self->count};
    memcpy(like.burst, id, sizeof like.burst);
    lk_burst *burst = lk_burst_new(&like, self->count, &(lk_channel_params){0}, NULL);
    if (!burst)
        return NULL;
    burst->backend = "none";
    for (int i = 0; i < self->count; i++)
        burst->slots[i] = (lk_slot){.verdict = LK_UNRANKED, .digest = self->digests[i]};
    lk_placement placement = {0};
    const bool is_stored = lk_index_place(layout, burst, &placement, &(lk_error){""}) &&
                           placement.match == LK_MATCH_REPEAT;
    lk_burst_unref(burst);
    if (is_stored)
        return placement.earlier;
    lk_manifest_unref(placement.earlier);
    return NULL;
}

lk_manifest *lk_digest_cache_find(const char *cache_folder, const lk_input_burst *input,
                                  const lk_layout *layout)
{
    cache_entry *self = load(cache_folder, input);
    lk_manifest *manifest = self && lk_digest_equal(self->stamp, input->stamp)
                                ? manifest_of(self, input->id, layout)
                                : NULL;
    free(self);
    return manifest;
}

/* The frame is read in the stored burst's pixel type, since the stored digest is of that type. */
static bool has_first_frame(const lk_manifest *manifest, lk_inputs *inputs, lk_input_burst start)
{
    const lk_format own = start.format;
    start.format = manifest->format;
    if (!lk_shape_equal(start.format.shape, own.shape) ||
        lk_pixel_type_holding(start.format.type, own.type) != start.format.type)
        return false;
    lk_frame frame;
    void *pixels = malloc(lk_format_bytes(start.format));
    const bool same = pixels && lk_inputs_read(inputs, &start, 0, pixels, &frame) &&
                      lk_digest_equal(frame.digest, manifest->frames[0].digest);
    free(pixels);
    return same;
}

lk_manifest *lk_find_stored_by_first_frame(const char *cache_folder, lk_inputs *inputs,
                                           const lk_input_burst *start, const lk_layout *layout)
{
    cache_entry *self = load(cache_folder, start);
    lk_manifest *manifest = self ? manifest_of(self, start->id, layout) : NULL;
    free(self);
    if (manifest)
        return manifest;

    /* The file was copied or has grown, or its cache entry is gone. */
    manifest = lk_index_latest_of_id(layout, start->id);
    if (manifest && has_first_frame(manifest, inputs, *start))
        return manifest;
    lk_manifest_unref(manifest);
    return NULL;
}
