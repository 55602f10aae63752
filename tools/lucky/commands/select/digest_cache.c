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
static lk_burst *new_probe(lk_frame like, const char *id)
{
    snprintf(like.burst, sizeof like.burst, "%s", id);
    lk_burst *probe = lk_burst_new(&like, like.count, &(lk_channel_params){0}, NULL);
    if (probe)
        probe->backend = "none";
    return probe;
}

/* Takes `probe`, which may be NULL. */
static lk_manifest *find_repeat(lk_burst *probe, const lk_layout *layout)
{
    lk_placement placement = {0};
    const bool is_stored = probe && lk_index_place(layout, probe, &placement, &(lk_error){""}) &&
                           placement.match == LK_MATCH_REPEAT;
    lk_burst_unref(probe);
    if (is_stored)
        return placement.earlier;
    lk_manifest_unref(placement.earlier);
    return NULL;
}

static lk_manifest *manifest_of(const cache_entry *self, const char *id, const lk_layout *layout)
{
    lk_burst *probe = new_probe((lk_frame){.format = self->format, .count = self->count}, id);
    for (int i = 0; probe && i < self->count; i++)
        probe->slots[i] = (lk_slot){.verdict = LK_UNRANKED, .digest = self->digests[i]};
    return find_repeat(probe, layout);
}

lk_manifest *lk_find_stored_copy(const lk_manifest *original, const lk_layout *layout)
{
    const lk_frame like = {.format = original->format,
                           .kind = original->kind,
                           .count = original->frame_count,
                           .run = original->run};
    lk_burst *probe = new_probe(like, original->id);
    for (int i = 0; probe && i < probe->count; i++) {
        if (original->frames[i].path) {
            probe->slots[i] =
                (lk_slot){.verdict = LK_UNRANKED, .digest = original->frames[i].digest};
            probe->received++;
        }
    }
    if (probe && probe->received > 0)
        return find_repeat(probe, layout);
    lk_burst_unref(probe);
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
