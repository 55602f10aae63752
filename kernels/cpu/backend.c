#include "kernels/cpu/backend.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels/cpu/thread_pool.h"

/* Eight threads outrun one ZeroMQ connection with every metric; more only cost memory. */
enum { MAX_DEFAULT_THREADS = 8 };

/* A thread takes small frames until it has this many pixels, which take far longer than waking. */
enum { TASK_PIXELS = 512 * 512 };

/* A block of more than `large_bytes` gets huge pages, and is cleared by all threads. */
static const size_t huge_page_bytes = 2 * LK_MIB, large_bytes = 8 * LK_MIB;

static const lk_cpu_metric *const metrics[LK_KERNELS] = {
    [LK_CLARITY] = &lk_cpu_clarity,
    [LK_GRADIENT] = &lk_cpu_gradient,
    [LK_SPECTRAL_RATIO] = &lk_cpu_spectral_ratio,
    [LK_MFGS] = &lk_cpu_mfgs,
    [LK_FRAME_STATS] = &lk_cpu_frame_stats,
};

static const lk_post_ops post = {&lk_cpu_whitener,
                                 {&lk_cpu_wavelet, &lk_cpu_perona_malik, &lk_cpu_ksvd},
                                 &lk_cpu_detail_restorer,
                                 &lk_cpu_stacker,
                                 &lk_cpu_fft,
                                 lk_cpu_run_row_kernel};

typedef struct cpu {
    lk_backend base;
    lk_thread_pool *thread_pool;
    lk_simd simd;
} cpu;

lk_thread_pool *lk_cpu_thread_pool(lk_backend *backend)
{
    return ((cpu *)backend)->thread_pool;
}

lk_simd lk_cpu_simd(const lk_backend *backend)
{
    return ((const cpu *)backend)->simd;
}

int lk_cpu_threads(int wanted)
{
    cpu_set_t cores;
    if (wanted)
        return wanted;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return MAX_DEFAULT_THREADS; /* there are more cores than a cpu_set_t holds */
    return LK_MIN(CPU_COUNT(&cores), MAX_DEFAULT_THREADS);
}

static lk_backend *cpu_open(const lk_backend_options *options, lk_error *error)
{
    cpu *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    const int threads = lk_cpu_threads(options->threads);
    self->thread_pool = lk_thread_pool_start(threads, error);
    if (!self->thread_pool) {
        free(self);
        return NULL;
    }
    self->simd = options->baseline_simd ? LK_SIMD_BASELINE : lk_simd_best();
    self->base.ops = &lk_cpu_ops;
    snprintf(self->base.device, sizeof self->base.device, "%d thread%s, %s", threads,
             threads == 1 ? "" : "s", self->simd == LK_SIMD_AVX2 ? "AVX2" : "baseline SIMD");
    return &self->base;
}

static void cpu_close(lk_backend *self)
{
    lk_thread_pool_stop(lk_cpu_thread_pool(self));
    free(self);
}

/* The CPU reads any memory at full speed, so there is nothing to pin. */
static bool cpu_pin(lk_backend *self, void *memory, size_t bytes, lk_error *error)
{
    (void)self, (void)memory, (void)bytes, (void)error;
    return true;
}

static void cpu_unpin(lk_backend *self, void *memory)
{
    (void)self, (void)memory;
}

static void *cpu_alloc(lk_backend *self, size_t bytes, lk_error *error)
{
    (void)self;
    const bool large = bytes > large_bytes;
    const size_t whole_pages = LK_ROUND_UP(bytes, huge_page_bytes);
    void *memory = large ? aligned_alloc(huge_page_bytes, whole_pages) : malloc(bytes);
    if (!memory)
        lk_error_set(error, "out of memory for %zu bytes", bytes);
    else if (large)
        madvise(memory, whole_pages, MADV_HUGEPAGE); /* only advice, for fewer page faults */
    return memory;
}

static void cpu_free(lk_backend *self, void *memory)
{
    (void)self;
    free(memory);
}

typedef struct span {
    char *memory;
    size_t bytes;
} span;

static void clear_piece(void *context, int index, void *scratch)
{
    const span *whole = context;
    const size_t start = index * large_bytes;
    (void)scratch;
    memset(whole->memory + start, 0, LK_MIN(whole->bytes - start, large_bytes));
}

/* The first touch of fresh pages is slow, and the other threads would be idle meanwhile. */
static bool cpu_clear(lk_backend *self, void *memory, size_t bytes, lk_error *error)
{
    (void)error;
    if (bytes <= large_bytes)
        memset(memory, 0, bytes);
    else
        lk_thread_pool_parallel_for(lk_cpu_thread_pool(self), clear_piece, &(span){memory, bytes},
                                    (int)LK_CEIL_DIV(bytes, large_bytes));
    return true;
}

static bool cpu_wait(lk_backend *self, lk_error *error)
{
    (void)error;
    lk_thread_pool_wait(lk_cpu_thread_pool(self));
    return true;
}

static bool cpu_copy(lk_backend *self, void *to, const void *from, size_t bytes, lk_error *error)
{
    cpu_wait(self, error);
    memcpy(to, from, bytes);
    return true;
}

static bool needs_copy(const lk_plan *plan)
{
    return lk_correction_is_needed(&plan->correction) && !metrics[plan->params.metric]->reads_raw;
}

/* The corrected copy follows the metric's own scratch memory. */
static size_t copy_offset(const lk_plan *plan)
{
    return LK_ROUND_UP(plan->scratch_bytes, 64);
}

LK_INLINE void correct_area(lk_pixel_type type, lk_correction correction, lk_view area,
                            float *restrict copy)
{
    for (int y = 0; y < area.rows; y++, copy += area.cols) {
        const void *row = lk_view_row(area, y);
#pragma omp simd
        for (int x = 0; x < area.cols; x++)
            copy[x] = lk_correct(&correction, lk_pixel(row, x, type), y, x);
    }
}

LK_INLINE void measure_copy(lk_simd simd, const lk_frame_step *step, lk_view area, char *scratch)
{
    const lk_plan *plan = step->plan;
    float *copy = (float *)(scratch + copy_offset(plan));
    LK_CALL_TYPED(correct_area, area.type, plan->correction, area, copy);
    metrics[plan->params.metric]->measure[simd](
        step, lk_view_of(copy, (lk_format){{area.rows, area.cols}, LK_FLOAT32}), scratch);
}

static void measure_copy_baseline(const lk_frame_step *step, lk_view area, void *scratch)
{
    measure_copy(LK_SIMD_BASELINE, step, area, scratch);
}

LK_TARGET_AVX2
static void measure_copy_avx2(const lk_frame_step *step, lk_view area, void *scratch)
{
    measure_copy(LK_SIMD_AVX2, step, area, scratch);
}

static bool cpu_plan(lk_backend *self, lk_plan *plan, lk_error *error)
{
    const size_t copy_bytes =
        needs_copy(plan) ? sizeof(float) * plan->area.rows * plan->area.cols : 0;
    return metrics[plan->params.metric]->plan(plan, error) &&
           lk_thread_pool_reserve(lk_cpu_thread_pool(self), copy_offset(plan) + copy_bytes, error);
}

static void cpu_unplan(lk_backend *self, lk_plan *plan)
{
    (void)self;
    if (plan->state)
        metrics[plan->params.metric]->unplan(plan->state);
}

static lk_cutout cutout_at(lk_measure_step step, int index)
{
    return step.cutouts ? step.cutouts[index] : (lk_cutout){0};
}

/* Queues a task for each stretch of the frames that has one cutout. */
static void submit_step(lk_backend *self, lk_frame_run frames, lk_measure_step step)
{
    static lk_cpu_measure *const copying[LK_SIMD_LEVELS] = {measure_copy_baseline,
                                                            measure_copy_avx2};
    const lk_plan *plan = step.plan;
    lk_cpu_measure *measure =
        (needs_copy(plan) ? copying : metrics[plan->params.metric]->measure)[lk_cpu_simd(self)];
    const lk_frame_run areas = lk_frame_run_cut(frames, plan->area);
    for (int first = 0, end = 1; end <= frames.count; end++) {
        const lk_cutout cutout = cutout_at(step, first);
        if (end < frames.count && cutout_at(step, end).row == cutout.row &&
            cutout_at(step, end).col == cutout.col)
            continue;
        const lk_frame_step own = {plan, lk_measure_step_from(step, first).features, cutout};
        lk_thread_pool_submit(
            lk_cpu_thread_pool(self),
            (lk_measure_task){measure, own, lk_frame_run_part(areas, first, end - first)});
        first = end;
    }
}

static bool cpu_measure(lk_backend *self, lk_frame_run frames, const lk_measure_step *steps,
                        int step_count, lk_error *error)
{
    (void)error;
    const int per_task = LK_CEIL_DIV(TASK_PIXELS, frames.first.rows * frames.first.cols);
    for (int first = 0; first < frames.count; first += per_task)
        for (int i = 0; i < step_count; i++)
            submit_step(self, lk_frame_run_part(frames, first, per_task),
                        lk_measure_step_from(steps[i], first));
    return true;
}

static bool cpu_measure_resident(lk_backend *self, lk_frame_run frames, lk_measure_step step,
                                 lk_error *error)
{
    return cpu_measure(self, frames, &step, 1, error);
}

static bool cpu_score(lk_backend *self, const lk_plan *plan, void *features, int count,
                      const bool *use, lk_scores *scores, lk_error *error)
{
    cpu_wait(self, error);
    scores->quality = scores->spread_to_noise = NAN;
    metrics[plan->params.metric]->score(self, plan, features, count, use, scores);
    return true;
}

const lk_backend_ops lk_cpu_ops = {
    .name = "cpu",
    .open = cpu_open,
    .close = cpu_close,
    .pin = cpu_pin,
    .unpin = cpu_unpin,
    .alloc = cpu_alloc,
    .free = cpu_free,
    .clear = cpu_clear,
    .copy = cpu_copy,
    .plan = cpu_plan,
    .unplan = cpu_unplan,
    .measure = cpu_measure,
    .measure_resident = cpu_measure_resident,
    .score = cpu_score,
    .wait = cpu_wait,
    .post = &post,
};
