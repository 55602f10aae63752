#include "daemon/pipeline/memory_budget.h"

#include <assert.h>
#include <malloc.h>

#include "daemon/pipeline/bayer.h"
#include "daemon/util/cleanup.h"
#include "kernels/cpu/backend.h"
#include "kernels/metric/scoring_memory.h"
#include "kernels/post/reconstruct/reconstructor.h"

static const struct {
    /* Allowed on top of `memory_mib`, so that a small channel's limit need cover only pixels. */
    size_t base_bytes;
    /* The whole budget by default. The three bursts that fill the default arena can be scored. */
    size_t default_total_bytes;
    /* Always allowed for cards beyond those that the bursts' first frames predicted. */
    size_t extra_cards_bytes;
    /* The pinned size changes in steps of this, since each change holds up the channel. */
    size_t pin_step_bytes;
} limits = {
    .base_bytes = 64 * LK_MIB,
    .default_total_bytes = 4096 * LK_MIB,
    .extra_cards_bytes = 8 * LK_MIB,
    .pin_step_bytes = 32 * LK_MIB,
};

enum {
    DEFAULT_QUEUED_FRAMES = 4, /* a longer queue is no faster */
    EVENT_BYTES = 4096,        /* per frame, for the JSON of its burst's events and manifest */
    /* Per pixel: the dark and the gain as floats, and the same for Bayer cells. */
    CALIBRATION_BYTES = 10,
    /* Per pixel: a master dark and flat with their calibrations, and the building of another. */
    LATEST_MASTERS_BYTES = 68,
    /* Per pixel: lk_self_calibrate_flat's five sums, its maps, and two sets that plans hold. */
    SELF_CALIBRATION_BYTES = 44,
    /* Per pixel: a post-stage's own planes, and those that it reads and writes. */
    DENOISER_BYTES = 60,
    STACK_BYTES = 96,
    RECONSTRUCT_BYTES = 8, /* The reconstructor's memory and the raw frames are counted apart. */
};

size_t lk_memory_pixel_bytes(lk_memory_limit limit)
{
    return limit.bytes ? limit.bytes : LK_DEFAULT_PIXEL_BYTES;
}

static size_t total_bytes(lk_memory_limit limit)
{
    return limit.bytes ? limit.bytes + limits.base_bytes : limits.default_total_bytes;
}

/* Half is left for bursts. */
size_t lk_memory_master_bytes(lk_memory_limit limit)
{
    return (limit.bytes ? limit.bytes : limits.default_total_bytes) / 2;
}

/*
 * ZeroMQ limits a queue by count, and stalls a connection whose count is changed. So under a limit
 * it is the least that ZeroMQ allows, whatever the frames' size turns out to be.
 */
int lk_memory_queued_frames(lk_memory_limit limit)
{
    return limit.bytes ? 1 : DEFAULT_QUEUED_FRAMES;
}

/* Includes the one frame that has been read and is waiting for memory. */
static size_t queue_bytes(lk_memory_limit limit, int peers, size_t frame_bytes)
{
    const size_t frames = (size_t)peers * lk_memory_queued_frames(limit) + 1;
    return limit.has_socket ? frames * frame_bytes : 0;
}

static size_t sum_bytes(const lk_burst_cost *cost, lk_memory_limit limit, int peers)
{
    return cost->pixel_bytes + cost->record_bytes + cost->cards_bytes + cost->scoring_bytes +
           cost->shared_bytes + queue_bytes(limit, peers, cost->frame_bytes);
}

static bool is_within_limit_alone(const lk_burst_cost *cost, lk_memory_limit limit)
{
    return cost->pixel_bytes <= lk_memory_pixel_bytes(limit) &&
           (!limit.bytes || sum_bytes(cost, limit, 1) <= total_bytes(limit));
}

static size_t mib_to_fit(const lk_burst_cost *cost, lk_memory_limit limit)
{
    const size_t bytes = sum_bytes(cost, limit, 1) + cost->post_bytes;
    return LK_CEIL_DIV(LK_MAX(bytes, cost->pixel_bytes + limits.base_bytes) - limits.base_bytes,
                       LK_MIB);
}

static size_t post_bytes_per_pixel(unsigned stages)
{
    size_t bytes = 0;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        if (stages & 1U << stage)
            bytes += stage == LK_STACK         ? STACK_BYTES
                     : stage == LK_RECONSTRUCT ? RECONSTRUCT_BYTES
                                               : DENOISER_BYTES;
    return bytes;
}

/* The stage copies the burst, since the arena cannot wait for it, and reads through two buffers. */
static size_t reconstruct_bytes(lk_format format, int count, unsigned stages)
{
    return stages & 1U << LK_RECONSTRUCT
               ? lk_reconstructor_bytes(format.shape) + (count + 2) * lk_arena_stride(format)
               : 0;
}

static lk_burst_cost cost_to_hold(const lk_frame *frame, int count, const lk_channel_params *params)
{
    const lk_calibration *maps = params->scoring.calibration;
    const size_t cards_bytes = frame->cards ? count * strlen(frame->cards) : 0;
    return (lk_burst_cost){
        .pixel_bytes = lk_burst_bytes(frame, count),
        .record_bytes = sizeof(lk_burst) + count * (sizeof(lk_slot) + sizeof(lk_setup)),
        .cards_bytes = LK_MIN(cards_bytes, LK_MAX_CARDS_BYTES),
        .shared_bytes = (size_t)count * EVENT_BYTES +
                        (maps ? lk_pixel_count(maps->shape) * CALIBRATION_BYTES : 0) +
                        (lk_uses_latest_masters(params)
                             ? lk_pixel_count(frame->format.shape) * LATEST_MASTERS_BYTES
                             : 0),
        .frame_bytes = lk_format_bytes(frame->format),
    };
}

bool lk_burst_cost_of(lk_burst_cost *cost, const lk_frame *frame, int count,
                      const lk_channel_params *params, lk_memory_limit limit, lk_error *error)
{
    lk_burst_cost held = cost_to_hold(frame, count, params), scored = held, whole = held;
    if (frame->kind == LK_SCIENCE && !frame->pixel_layout.unusable) {
        const bool bayer = frame->pixel_layout.bayer;
        const lk_score_params score_params =
            bayer ? lk_bayer_cells_params(&params->scoring) : params->scoring;
        const lk_shape shape = (bayer ? lk_bayer_cells_format(frame->format) : frame->format).shape;
        const lk_scoring_memory scoring =
            lk_scoring_memory_of(&score_params, shape, count, lk_cpu_threads(limit.threads));
        scored.feature_bytes = scoring.feature_bytes;
        scored.scoring_bytes = scoring.feature_bytes + scoring.plan_bytes;
        scored.shared_bytes += scoring.shared_bytes;
        scored.post_pixels = lk_pixel_count(frame->format.shape);
        scored.reconstruct_bytes = reconstruct_bytes(frame->format, count, params->post_stages);
        scored.post_bytes = scored.post_pixels * post_bytes_per_pixel(params->post_stages) +
                            scored.reconstruct_bytes;
        whole = scored;
        whole.shared_bytes += lk_pixel_count(shape) * SELF_CALIBRATION_BYTES;
    }
    scored.lacks = LK_LACKS_SELF_CALIBRATION;
    held.lacks = LK_LACKS_SCORING;
    *cost = is_within_limit_alone(&whole, limit)    ? whole
            : is_within_limit_alone(&scored, limit) ? scored
                                                    : held;
    cost->wanted_mib = mib_to_fit(&whole, limit);
    const lk_format format = frame->format;
    return is_within_limit_alone(cost, limit) ||
           lk_fail(error, "a burst of %d %s frames of %d x %d needs %zu MiB, but memory_mib is %zu",
                   count, lk_pixel_type_names[format.type], format.shape.rows, format.shape.cols,
                   cost->wanted_mib, lk_memory_pixel_bytes(limit) / LK_MIB);
}

bool lk_burst_can_be_held(const lk_frame *frame, int count, const lk_channel_params *params,
                          lk_memory_limit limit, lk_error *error)
{
    lk_burst_cost cost = cost_to_hold(frame, count, params);
    return is_within_limit_alone(&cost, limit) ||
           lk_burst_cost_of(&cost, frame, count, params, limit, error);
}

bool lk_burst_cost_check(const lk_burst_cost *cost, lk_error *error)
{
    return cost->lacks == LK_LACKS_NOTHING ||
           lk_fail(error, "memory_mib has no room to %s; set it to %zu",
                   cost->lacks == LK_LACKS_SCORING
                       ? "score such a burst"
                       : "learn a flat or a mask, should such a burst need one",
                   cost->wanted_mib);
}

/* Adds the socket's queues, and the memory of the post-stages and the masters, to `sum`. */
static size_t bytes_in_use(const lk_memory_budget *self, const lk_burst_cost *sum)
{
    return sum_bytes(sum, self->limit, self->peers) + self->post_bytes + self->master_bytes;
}

bool lk_memory_budget_check_total(const lk_memory_budget *self, const lk_burst_cost *cost,
                                  lk_error *error)
{
    if (!self->limit.bytes || bytes_in_use(self, cost) <= total_bytes(self->limit))
        return true;
    const size_t counted_bytes = sum_bytes(cost, self->limit, 1) + cost->post_bytes;
    const size_t more_bytes = bytes_in_use(self, cost) - counted_bytes;
    return lk_fail(error, "memory_mib has no room for %s%sa frame from %d sender%s; set it to %zu",
                   self->master_bytes ? "the masters and " : "",
                   self->post_bytes ? "the post-stages and " : "", self->peers,
                   self->peers == 1 ? "" : "s", cost->wanted_mib + LK_CEIL_DIV(more_bytes, LK_MIB));
}

void lk_burst_cost_apply(const lk_burst_cost *cost, lk_burst *burst)
{
    burst->params.scoring.max_reused_bytes = cost->feature_bytes;
    burst->params.skips_self_calibration = cost->lacks != LK_LACKS_NOTHING;
    if (cost->lacks == LK_LACKS_SCORING)
        burst->pixel_layout.unusable = "memory_mib has no room to score it";
}

bool lk_memory_budget_open(lk_memory_budget *self, lk_memory_limit limit, lk_backend *backend,
                           lk_ranker *ranker, lk_error *error)
{
    *self = (lk_memory_budget){.limit = limit, .ranker = ranker, .peers = 1};
    const size_t bytes = lk_memory_pixel_bytes(limit);
    if (!lk_arena_open(&self->arena, NULL, bytes, error))
        return false;
    self->has_gpu = backend->ops != &lk_cpu_ops;
    self->is_pinned = self->has_gpu && lk_ranker_pin(ranker, self->arena.memory, bytes, error);
    return self->is_pinned == self->has_gpu ||
           lk_fail_prefix(error, "cannot hold %zu MiB (memory_mib)", bytes / LK_MIB);
}

static void close_arena(void *arena)
{
    lk_arena_close(arena);
}

void lk_memory_budget_close(lk_memory_budget *self)
{
    if (self->has_gpu) /* a stuck upload may still read it */
        lk_cleanup_value(close_arena, &self->arena, sizeof self->arena);
    else
        lk_arena_close(&self->arena);
}

/* Adds the costs of all reservations to `sum`. */
static lk_burst_cost add_reservations(const lk_memory_budget *self, lk_burst_cost sum)
{
    for (int i = 0; i < self->count; i++) {
        const lk_burst_cost *cost = &self->reservations[i].cost;
        sum.pixel_bytes += cost->pixel_bytes;
        sum.record_bytes += cost->record_bytes;
        sum.cards_bytes += cost->cards_bytes;
        sum.scoring_bytes += cost->scoring_bytes;
        sum.shared_bytes = LK_MAX(sum.shared_bytes, cost->shared_bytes);
        sum.frame_bytes = LK_MAX(sum.frame_bytes, cost->frame_bytes);
    }
    return sum;
}

static lk_burst_cost including_kept_memory(const lk_memory_budget *self, lk_burst_cost sum)
{
    sum.scoring_bytes = LK_MAX(sum.scoring_bytes, self->kept_scoring_bytes);
    sum.shared_bytes = LK_MAX(sum.shared_bytes, self->kept_shared_bytes);
    return sum;
}

static bool is_within_limit(const lk_memory_budget *self, lk_burst_cost sum)
{
    return bytes_in_use(self, &sum) <= total_bytes(self->limit);
}

static void free_kept(lk_memory_budget *self)
{
    lk_ranker_trim(self->ranker);
    malloc_trim(0);
    self->kept_scoring_bytes = self->kept_shared_bytes = 0;
}

/* Frees memory that is kept from earlier bursts, if the bursts of `sum` need it. */
static void trim(lk_memory_budget *self, lk_burst_cost sum)
{
    const bool keeps_more =
        self->kept_scoring_bytes > sum.scoring_bytes || self->kept_shared_bytes > sum.shared_bytes;
    if (keeps_more && !is_within_limit(self, including_kept_memory(self, sum)))
        free_kept(self);
    sum = including_kept_memory(self, sum);
    self->kept_scoring_bytes = sum.scoring_bytes;
    self->kept_shared_bytes = sum.shared_bytes;

    const bool has_idle_pages =
        !self->has_gpu && self->arena.touched_bytes > self->arena.used_bytes;
    sum.pixel_bytes = self->arena.touched_bytes;
    if (has_idle_pages && !is_within_limit(self, sum))
        lk_arena_trim(&self->arena);
}

/* The post-stages keep their memory from burst to burst, for two frame sizes. */
static void update_post_bytes(lk_memory_budget *self, const lk_burst_cost *cost)
{
    if (cost->post_pixels == 0)
        return;
    struct lk_post_size *sizes = self->post_sizes;
    if (cost->post_pixels != sizes[0].pixels) {
        sizes[1] = sizes[0];
        sizes[0] = (struct lk_post_size){.pixels = cost->post_pixels};
    }
    sizes[0].reconstruct_bytes = LK_MAX(sizes[0].reconstruct_bytes, cost->reconstruct_bytes);
    if (!cost->reconstruct_bytes)
        sizes[0].reconstruct_bytes = sizes[1].reconstruct_bytes = 0;
    const size_t per_pixel = (cost->post_bytes - cost->reconstruct_bytes) / cost->post_pixels;
    self->post_bytes = per_pixel * (sizes[0].pixels + sizes[1].pixels) +
                       sizes[0].reconstruct_bytes + sizes[1].reconstruct_bytes;
}

/*
 * Pinned pages are resident whether a burst uses them or not. So an empty arena shrinks to what
 * this burst's other needs leave of the budget. It grows again only to fit a first or second burst.
 * Returns false if the arena needs resizing, but is not empty.
 */
static bool resize_pinned_arena(lk_memory_budget *self, const lk_burst_cost *cost)
{
    lk_arena *arena = &self->arena;
    const size_t block = LK_ROUND_UP(cost->pixel_bytes, LK_ARENA_ALIGNMENT);
    const size_t other_bytes = bytes_in_use(self, cost) - cost->pixel_bytes;
    const size_t cut = LK_ROUND_UP(LK_MAX(other_bytes, limits.base_bytes) - limits.base_bytes,
                                   limits.pin_step_bytes);
    const size_t wanted = arena->mapped_bytes - LK_MIN(cut, arena->mapped_bytes - block);
    const bool gains_a_burst = arena->bytes / block < LK_MIN(wanted / block, 2);
    if (self->is_pinned && arena->bytes <= wanted && !gains_a_burst)
        return true;
    if (self->count > 0)
        return false;
    if (wanted > arena->bytes)
        free_kept(self);
    /* Memory that is not pinned is only slower to upload, and the next burst tries again. */
    arena->bytes = wanted;
    self->is_pinned = lk_ranker_pin(self->ranker, arena->memory, wanted, &(lk_error){""});
    if (self->is_pinned)
        lk_arena_drop_pages(arena, wanted, arena->mapped_bytes);
    return true;
}

void *lk_memory_budget_reserve(lk_memory_budget *self, const lk_burst_cost *cost)
{
    if (self->limit.bytes)
        update_post_bytes(self, cost);
    /* Cached bursts must not prevent resizing. Failing here makes the owner evict them. */
    const bool is_idle = self->arena.used_bytes == self->retained_bytes;
    if (self->limit.bytes && self->has_gpu && is_idle && !resize_pinned_arena(self, cost))
        return NULL;
    const lk_burst_cost sum = add_reservations(self, *cost);
    const bool is_only_one_scored = sum.scoring_bytes == cost->scoring_bytes;
    const bool has_room = self->count == 0 || is_within_limit(self, sum) ||
                          (!self->limit.bytes && is_only_one_scored);
    void *pixels = has_room ? lk_arena_alloc(&self->arena, cost->pixel_bytes) : NULL;
    if (pixels) {
        self->reservations[self->count++] = (struct lk_reservation){pixels, *cost};
        trim(self, sum);
    }
    return pixels;
}

static struct lk_reservation *reservation_of(lk_memory_budget *self, const void *pixels)
{
    int at = 0;
    while (at < self->count && self->reservations[at].pixels != pixels)
        at++;
    assert(at < self->count);
    return &self->reservations[at];
}

const lk_burst_cost *lk_memory_budget_cost(lk_memory_budget *self, const void *pixels)
{
    return &reservation_of(self, pixels)->cost;
}

void lk_memory_budget_end_scoring(lk_memory_budget *self, const void *pixels)
{
    reservation_of(self, pixels)->cost.scoring_bytes = 0;
}

void lk_memory_budget_release(lk_memory_budget *self, const void *pixels)
{
    struct lk_reservation *reservation = reservation_of(self, pixels);
    *reservation = self->reservations[--self->count];
    lk_arena_free(&self->arena, pixels);
}

size_t lk_memory_budget_cards_allowance(const lk_memory_budget *self, size_t held_bytes)
{
    const lk_burst_cost sum = add_reservations(self, (lk_burst_cost){0});
    const size_t used = bytes_in_use(self, &sum), total = total_bytes(self->limit);
    const size_t available =
        sum.cards_bytes + limits.extra_cards_bytes + (total - LK_MIN(used, total));
    const size_t max_bytes =
        self->limit.bytes ? LK_MIN(available, LK_MAX_CARDS_BYTES) : LK_MAX_CARDS_BYTES;
    return max_bytes - LK_MIN(held_bytes, max_bytes);
}
