/*
 * A back end computes metrics and post-stages, on the CPU (kernels/cpu) or on a GPU (kernels/cuda).
 *
 * Each instance has its own queue of work: most operations only add to it, and `copy`, `score` and
 * `wait` finish it. "Device memory" is the memory that a back end computes in, which for the CPU is
 * the heap. One thread at a time may use an instance.
 */
#pragma once

#include "kernels/base/metric.h"
#include "kernels/base/post_ops.h"

LK_BEGIN_C

typedef enum lk_backend_choice { LK_AUTO, LK_CUDA, LK_CPU, LK_BACKEND_CHOICES } lk_backend_choice;

/* Indexed by lk_backend_choice, and ends with NULL. */
extern const char *const lk_backend_names[LK_BACKEND_CHOICES + 1];

enum {
    LK_MAX_GPUS = 64,
    LK_DEVICE_ROW_ALIGNMENT = 128, /* bytes; rows on a GPU are padded to it, for wide loads */
    /*
     * An lk_frame_run is full at this many frames or bytes: its upload then takes longer than
     * queueing its kernels does.
     */
    LK_RUN_FRAMES = 256,
    LK_RUN_BYTES = 8 << 20,
};

typedef struct lk_backend_options {
    lk_backend_choice choice; /* LK_CUDA or LK_CPU; daemon/device/device.h resolves LK_AUTO */
    int threads;              /* of the CPU back end; 0 for one per available core, up to 8 */
    bool baseline_simd;       /* use no instructions beyond those the program was compiled for */
    bool background;          /* on a GPU, its work has lower priority than other instances' */
    int gpu;                  /* the GPU's number, from 0 */
} lk_backend_options;

/* Frames of one format that lie `stride_bytes` apart, and are copied and measured together. */
typedef struct lk_frame_run {
    lk_view first;
    size_t stride_bytes;
    int count;
} lk_frame_run;

LK_INLINE lk_view lk_frame_run_at(lk_frame_run self, int index)
{
    self.first.pixels = (const char *)self.first.pixels + index * self.stride_bytes;
    return self.first;
}

/* Returns up to `max_count` frames, from frame `first` on. */
LK_INLINE lk_frame_run lk_frame_run_part(lk_frame_run self, int first, int max_count)
{
    return (lk_frame_run){lk_frame_run_at(self, first), self.stride_bytes,
                          LK_MIN(self.count - first, max_count)};
}

/* Returns how many frames of `stride_bytes` in host memory make a full run. */
static inline int lk_run_length(size_t stride_bytes)
{
    return (int)LK_MAX(LK_MIN(LK_RUN_BYTES / stride_bytes, (size_t)LK_RUN_FRAMES), 1);
}

/* Returns the same `area` of every frame. */
static inline lk_frame_run lk_frame_run_cut(lk_frame_run self, lk_rect area)
{
    self.first = lk_view_cut(self.first, area);
    return self;
}

/* One measurement of a run: `plan` says what to measure, and the results go to `features`. */
typedef struct lk_measure_step {
    const lk_plan *plan;
    void *features; /* device memory: plan->feature_bytes for each frame, one after another */
    /* One for each frame, or NULL for zeros. Only clarity uses them. They are read in the call. */
    const lk_cutout *cutouts;
} lk_measure_step;

/* Returns the step for the part of its run that starts at frame `first`. */
static inline lk_measure_step lk_measure_step_from(lk_measure_step self, int first)
{
    self.features = (char *)self.features + first * self.plan->feature_bytes;
    self.cutouts = self.cutouts ? self.cutouts + first : NULL;
    return self;
}

typedef struct lk_rice_batch lk_rice_batch; /* kernels/rice/rice.h */

typedef struct lk_backend_ops {
    const char *name;
    lk_backend *(*open)(const lk_backend_options *options, lk_error *error);
    void (*close)(lk_backend *self);

    /* Page-locks whole pages of host memory, so that a GPU uploads from them at full speed. */
    bool (*pin)(lk_backend *self, void *memory, size_t bytes, lk_error *error);
    void (*unpin)(lk_backend *self, void *memory);

    void *(*alloc)(lk_backend *self, size_t bytes, lk_error *error);
    void (*free)(lk_backend *self, void *memory);
    /* Zeroes device memory before any work that is queued later. */
    bool (*clear)(lk_backend *self, void *memory, size_t bytes, lk_error *error);
    /* Waits for the queue, then copies between host and device memory, in either direction. */
    bool (*copy)(lk_backend *self, void *to, const void *from, size_t bytes, lk_error *error);

    /* Completes a plan from lk_plan_init. It is slow. Call `unplan` later even if it fails. */
    bool (*plan)(lk_backend *self, lk_plan *plan, lk_error *error);
    void (*unplan)(lk_backend *self, lk_plan *plan);

    /*
     * Queues `step_count` steps for a run in host memory. A GPU uploads little more than the part
     * that they read, and only once. The pixels must not change until the queue has been finished.
     * No result depends on how a burst is cut into runs.
     */
    bool (*measure)(lk_backend *self, lk_frame_run frames, const lk_measure_step *steps,
                    int step_count, lk_error *error);
    /* Queues one step for a run in device memory. */
    bool (*measure_resident)(lk_backend *self, lk_frame_run frames, lk_measure_step step,
                             lk_error *error);
    /*
     * Waits for the queue and scores `count` frames. Their features lie one after another, are
     * zeros if never measured, and stay intact, so they can be scored again. Only frames whose
     * `use` is true take part. The others, and frames with nothing to measure, get a score that is
     * not finite.
     */
    bool (*score)(lk_backend *self, const lk_plan *plan, void *features, int count, const bool *use,
                  lk_scores *scores, lk_error *error);
    bool (*wait)(lk_backend *self, lk_error *error);

    const lk_post_ops *post;

    /* The rest are NULL on the CPU. */

    /* Returns what lk_backend_count_gpus does. */
    int (*count_devices)(lk_error *error);
    /* Gives the whole GPU's free and total memory. */
    bool (*memory_info)(lk_backend *self, size_t *free_bytes, size_t *total_bytes, lk_error *error);
    /*
     * Queues the copy of a run from host memory into `to`, for work that is queued later. It may
     * overlap earlier work, which therefore must not use `to`. The pixels of `from` must not change
     * until the queue has been finished.
     */
    bool (*upload)(lk_backend *self, lk_frame_run to, lk_frame_run from, lk_error *error);
    /* Queues the Rice coding of tiles. It has read the structure `batch` when it returns. */
    bool (*rice_encode)(lk_backend *self, const lk_rice_batch *batch, lk_error *error);
} lk_backend_ops;

/* The first member of each back end's own structure. */
struct lk_backend {
    const lk_backend_ops *ops;
    char device[320]; /* describes the hardware, for the log */
};

/* The one symbol of the CUDA module. Its number changes whenever this header's structures do. */
#define LK_MODULE_SYMBOL "lk_module_ops_12"

/*
 * Returns how many GPUs CUDA sees: 0 if there is no GPU, no driver or no CUDA module, and -1 if
 * they are there but do not work. In both cases `error` gives the cause.
 */
int lk_backend_count_gpus(lk_error *error);

/* Only the thread that opened a GPU's back end may run its post-stages. Any thread may close it. */
lk_backend *lk_backend_open(const lk_backend_options *options, lk_error *error);
void lk_backend_close(lk_backend *self);

LK_END_C
