#include "tools/lucky/commands/select/digest_cache.h"

#include <stdlib.h>

#include "daemon/util/text.h"
#include "tools/lucky/input/cache.h"

/* As it lies in the memo. */
typedef struct receipt {
    lk_digest stamp;
    lk_format format;
    int count;
    lk_digest digests[];
} receipt;

static size_t receipt_bytes(int count)
{
    return sizeof(receipt) + count * sizeof(lk_digest);
}

void lk_digest_cache_write(const char *memos, const lk_input_burst *input, const lk_burst *burst)
{
    const bool wanted = input->is_stamped && burst->received == burst->count;
    receipt *self = wanted ? calloc(1, receipt_bytes(burst->count)) : NULL;
    if (!self)
        return;
    *self = (receipt){input->stamp, input->format, burst->count};
    for (int i = 0; i < burst->count; i++)
        self->digests[i] = burst->slots[i].digest;
    lk_cache_save(memos, input->start_stamp, self, receipt_bytes(burst->count));
    free(self);
}

static receipt *load(const char *memos, const lk_input_burst *input)
{
    size_t size;
    receipt *self = input->is_stamped ? lk_cache_load(memos, input->start_stamp, &size) : NULL;
    if (self && size > sizeof *self && size == receipt_bytes(self->count))
        return self;
    free(self);
    return NULL;
}

lk_manifest *lk_stored_manifest(const lk_burst *burst, const lk_layout *layout)
{
    lk_placement place = {0};
    if (lk_index_place(layout, burst, &place, &(lk_error){""}) && place.novelty == LK_REPEAT)
        return place.earlier;
    lk_manifest_unref(place.earlier);
    return NULL;
}

/* Asks the ledger with a burst that has no pixels, which is all that it needs. */
static lk_manifest *manifest_of(const receipt *self, const char id[LK_ID_SIZE],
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
    lk_manifest *manifest = lk_stored_manifest(burst, layout);
    lk_burst_free(burst);
    return manifest;
}

lk_manifest *lk_digest_cache_redeem(const char *memos, const lk_input_burst *input,
                                    const lk_layout *layout)
{
    receipt *self = load(memos, input);
    lk_manifest *manifest = self && lk_digest_equal(self->stamp, input->stamp)
                                ? manifest_of(self, input->id, layout)
                                : NULL;
    free(self);
    return manifest;
}

/* The frame is read as the type that the burst was stored in, since its digest is of that. */
static bool starts_like(const lk_manifest *manifest, lk_inputs *inputs, lk_input_burst start)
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

lk_manifest *lk_stored_starting_like(const char *memos, lk_inputs *inputs,
                                     const lk_input_burst *start, const lk_layout *layout)
{
    receipt *self = load(memos, start);
    lk_manifest *manifest = self ? manifest_of(self, start->id, layout) : NULL;
    free(self);
    if (manifest)
        return manifest;

    /* The file was copied or has grown, or its receipt is gone. */
    manifest = lk_index_latest_of_id(layout, start->id);
    if (manifest && starts_like(manifest, inputs, *start))
        return manifest;
    lk_manifest_unref(manifest);
    return NULL;
}
