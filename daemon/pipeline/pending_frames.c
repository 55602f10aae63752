#include "daemon/pipeline/pending_frames.h"

#include <string.h>

#include "daemon/pipeline/arena.h"

/* Returns the burst's block of the device pool, or NULL if its job cannot use one. */
static lk_device_frames *usable_block(const lk_burst *burst)
{
    lk_device_frames *block = burst->device_frames;
    return block && block->is_valid && !burst->failover.reason.text[0] ? block : NULL;
}

static bool is_uploaded(const lk_burst *burst, int index)
{
    const lk_device_frames *block = usable_block(burst);
    return block && block->is_uploaded[lk_burst_whole_index(burst, index)];
}

static bool locate_on_host(lk_burst *burst, lk_run_location *run)
{
    const lk_frame_loader *loader = &burst->loader;
    for (int i = run->first; i < run->first + run->count; i++)
        if (!lk_burst_load_frame(burst, i, &burst->error))
            return false;
    run->host = lk_burst_scored_pixels(burst, run->first);
    run->host_stride_bytes = lk_arena_stride(lk_burst_scored_format(burst));
    return !loader->before_measuring ||
           loader->before_measuring(loader->context, run->first, run->count, &burst->error);
}

bool lk_pending_frames_measure(lk_burst *burst, lk_timed_scorer *scorer)
{
    if (burst->pending.count == 0)
        return true;
    lk_run_location run = {.first = burst->pending.first, .count = burst->pending.count};
    burst->pending.count = 0;
    if (!is_uploaded(burst, run.first) && !locate_on_host(burst, &run))
        return false;
    lk_device_frames *block = usable_block(burst);
    if (block) {
        run.device = lk_device_frames_view(block, lk_burst_whole_index(burst, run.first));
        memset(&block->is_uploaded[lk_burst_whole_index(burst, run.first)], true, run.count);
    }
    for (int i = 0; i < run.count; i++)
        run.cutouts[i] = burst->slots[run.first + i].cutout;
    return lk_timed_scorer_measure(scorer, burst->job, &run, &burst->error);
}

/* A run's frames are consecutive, both in its job and in memory. */
static bool continues_run(const lk_burst *burst, int index)
{
    const int last = burst->pending.first + burst->pending.count - 1;
    return burst->pending.count > 0 && index == last + 1 &&
           lk_burst_whole_index(burst, index) == lk_burst_whole_index(burst, last) + 1 &&
           is_uploaded(burst, index) == is_uploaded(burst, last);
}

/* A run also ends where the burst's memory does, since the next frame would lie at its start. */
static bool is_run_full(const lk_burst *burst)
{
    const int count = burst->pending.count, last = burst->pending.first + count - 1;
    if (is_uploaded(burst, last))
        return count == LK_RUN_FRAMES;
    return count == lk_run_length(lk_arena_stride(burst->format)) ||
           (lk_burst_whole_index(burst, last) + 1) % burst->capacity == 0;
}

bool lk_pending_frames_add(lk_burst *burst, lk_timed_scorer *scorer, int index)
{
    if (!continues_run(burst, index)) {
        if (!lk_pending_frames_measure(burst, scorer))
            return false;
        burst->pending.first = index;
    }
    burst->pending.count++;
    return !is_run_full(burst) || lk_pending_frames_measure(burst, scorer);
}
