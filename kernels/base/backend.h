/*
 * A back end computes metrics and post-stages: on the CPU, or on a GPU through the CUDA module.
 * Each instance has its own queue of work and is used by one thread at a time.
 */
#pragma once

#include "kernels/base/metric.h"
#include "kernels/base/post_ops.h"

LK_BEGIN_C

typedef enum lk_backend_choice { LK_AUTO, LK_CUDA, LK_CPU, LK_BACKEND_CHOICES } lk_backend_choice;

/* By lk_backend_choice, then NULL. */
extern const char *const lk_backend_names[LK_BACKEND_CHOICES + 1];

enum { LK_MAX_GPUS = 64 };

typedef struct lk_backend_options {
    lk_backend_choice choice; /* not LK_AUTO, which daemon/device/device.h decides */
    int threads;              /* CPU workers; 0 for one per available core, up to 8 */
    bool baseline_simd;       /* use no instructions beyond those the program was compiled for */
    bool background;          /* on a GPU, its work gives way to that of the other instances */
    int gpu;                  /* which one, from 0 */
} lk_backend_options;

/* The measuring of a plan's area into one frame's features, in device memory. */
typedef struct lk_step {
    const lk_plan *plan;
    void *features;
    lk_cutout cutout; /* only clarity heeds it */
} lk_step;

/* "Device memory" is whatever the back end computes in: on the CPU, the heap. */
typedef struct lk_backend_ops {
    const char *name;
    lk_backend *(*open)(const lk_backend_options *options, lk_error *error);
    void (*close)(lk_backend *self);

    /* Readies whole pages of host memory to hold frames. */
    bool (*pin)(lk_backend *self, void *memory, size_t bytes, lk_error *error);
    void (*unpin)(lk_backend *self, void *memory);

    void *(*alloc)(lk_backend *self, size_t bytes, lk_error *error);
    void (*free)(lk_backend *self, void *memory);
    /* Zeroes device memory before any work that is queued later. */
    bool (*clear)(lk_backend *self, void *memory, size_t bytes, lk_error *error);
    /* Waits for the queue, then copies between host and device memory, either way. */
    bool (*copy)(lk_backend *self, void *to, const void *from, size_t bytes, lk_error *error);

    /* Completes a plan from lk_plan_init. Slow. Call `unplan` afterwards even if it fails. */
    bool (*plan)(lk_backend *self, lk_plan *plan, lk_error *error);
    void (*unplan)(lk_backend *self, lk_plan *plan);

    /*
     * Queues the steps for one whole frame in host memory, which is moved at most once for all of
     * them. The pixels must stay as they are until `score`, `copy` or `wait` has returned.
     */
    bool (*measure)(lk_backend *self, lk_view frame, const lk_step *steps, int count,
                    lk_error *error);
    /*
     * The same for `count` frames in memory from `alloc`, each `stride_bytes` after the last, and
     * one step, whose features lie one after another. A GPU takes many in a launch.
     */
    bool (*measure_resident)(lk_backend *self, lk_view first, size_t stride_bytes, int count,
                             lk_step step, lk_error *error);
    /*
     * Waits for the queue and scores `count` frames, whose features lie one after another and are
     * zeros if never measured. It may be called again with another `use`. A frame takes part only
     * if `use` is true for it; the score of one that does not, or that has nothing to measure, is
     * not finite.
     */
    bool (*score)(lk_backend *self, const lk_plan *plan, void *features, int count, const bool *use,
                  lk_scores *scores, lk_error *error);
    bool (*wait)(lk_backend *self, lk_error *error);

    const lk_post_ops *post;

    /* See lk_backend_count_gpus. */
    int (*count_devices)(lk_error *error);
} lk_backend_ops;

/* The first member of each back end's own structure. */
struct lk_backend {
    const lk_backend_ops *ops;
    char device[320]; /* in words, for the log */
};

/* The one symbol of the CUDA module. Its number changes whenever this header's structures do. */
#define LK_MODULE_SYMBOL "lk_module_ops_5"

/*
 * How many GPUs CUDA sees. 0 if there is no GPU, no driver or no CUDA module, and -1 if they are
 * there but do not work; `error` says which.
 */
int lk_backend_count_gpus(lk_error *error);

/* Only the thread that opened a GPU's back end may run its post-stages; any may close them. */
lk_backend *lk_backend_open(const lk_backend_options *options, lk_error *error);
void lk_backend_close(lk_backend *self);

LK_END_C
