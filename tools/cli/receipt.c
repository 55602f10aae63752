#include "tools/cli/receipt.h"

#include <stdlib.h>

#include "tools/cli/memo.h"

void lk_receipt_write(const char *memos, const lk_input_burst *input, const lk_burst *burst)
{
    const bool wanted = input->is_stamped && burst->received == burst->count;
    lk_digest *digests = wanted ? calloc(burst->count, sizeof *digests) : NULL;
    if (!digests)
        return;
    for (int i = 0; i < burst->count; i++)
        digests[i] = burst->slots[i].digest;
    lk_memo_save(memos, input->stamp, digests, burst->count * sizeof *digests);
    free(digests);
}

/* A burst without pixels, which is all that the ledger needs. */
static lk_burst *outline_of(const lk_input_burst *input, const lk_digest *digests)
{
    lk_frame like = {.format = input->format, .count = input->count};
    memcpy(like.burst, input->id, sizeof like.burst);
    lk_burst *burst = lk_burst_new(&like, input->count, &(lk_rules){0}, NULL);
    if (!burst)
        return NULL;
    burst->backend = "none";
    for (int i = 0; i < input->count; i++)
        burst->slots[i] = (lk_slot){.verdict = LK_UNRANKED, .digest = digests[i]};
    return burst;
}

json_t *lk_receipt_redeem(const char *memos, const lk_input_burst *input, const lk_layout *layout)
{
    size_t size;
    lk_digest *digests = input->is_stamped ? lk_memo_load(memos, input->stamp, &size) : NULL;
    lk_burst *burst =
        digests && size == input->count * sizeof *digests ? outline_of(input, digests) : NULL;
    lk_placement place = {0};
    const bool is_stored = burst && lk_ledger_place(layout, burst, &place, &(lk_error){""}) &&
                           place.novelty == LK_REPEAT &&
                           json_object_set(place.earlier, "repeat", json_true()) == 0;
    lk_burst_free(burst);
    free(digests);
    json_object_del(place.earlier, "settings"); /* only the manifest has them */
    if (is_stored)
        return place.earlier;
    json_decref(place.earlier);
    return NULL;
}
