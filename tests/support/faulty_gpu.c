/*
 * A stand-in for the CUDA module, loaded through LUCKYD_CUDA_MODULE. It computes on the CPU. While
 * the folder FAULTY_GPU holds a file such as `measure.fails` or `score.hangs`, that step fails or
 * hangs. It adds a line to the file `opened` there for each back end that is opened, and to
 * `calls`, if that file exists, for each run, uploaded frame, scoring and batch of tiles.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cpu/backend.h"
#include "kernels/rice/cpu.h"

enum { GPUS = 2, LARGE_BYTES = 8192 /* more than the self-test at the start asks for */ };

/* Small, so that the device pool adds little to the memory that tests measure. */
static const size_t device_bytes = 16 * LK_MIB;

__attribute__((visibility("default"))) lk_backend_ops lk_module_ops_12;

/* A back end is used by the thread that opened it, if it is one for the post-stages. */
static _Thread_local const lk_backend *background;

static bool is_requested(const char *step, const char *fault)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.%s", getenv("FAULTY_GPU"), step, fault);
    return access(path, F_OK) == 0;
}

static bool works(const char *step, lk_error *error)
{
    while (is_requested(step, "hangs"))
        usleep(10000);
    return !is_requested(step, "fails") || lk_fail(error, "%s fell off the bus", step);
}

static int faulty_count_devices(lk_error *error)
{
    return works("count", error) ? GPUS : -1;
}

static void record_opening(const lk_backend_options *options)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/opened", getenv("FAULTY_GPU"));
    FILE *file = fopen(path, "a");
    if (file) {
        fprintf(file, "%s %d\n", options->background ? "post" : "ranking", options->gpu);
        fclose(file);
    }
}

static void record_call(const char *name)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/calls", getenv("FAULTY_GPU"));
    FILE *file = access(path, F_OK) == 0 ? fopen(path, "a") : NULL;
    if (file) {
        fprintf(file, "%s\n", name);
        fclose(file);
    }
}

static bool faulty_memory_info(lk_backend *self, size_t *free_bytes, size_t *total_bytes,
                               lk_error *error)
{
    (void)self;
    *free_bytes = *total_bytes = device_bytes;
    return works("memory-info", error);
}

static lk_backend *faulty_open(const lk_backend_options *options, lk_error *error)
{
    record_opening(options);
    lk_backend *self = works("open", error) ? lk_cpu_ops.open(options, error) : NULL;
    if (self)
        self->ops = &lk_module_ops_12;
    if (options->background)
        background = self;
    return self;
}

/* Like a real GPU, it makes all that it pins resident. */
static bool faulty_pin(lk_backend *self, void *memory, size_t bytes, lk_error *error)
{
    if (!works("pin", error) || (bytes >= LARGE_BYTES && !works("large-pin", error)))
        return false;
    for (volatile char *at = memory; at < (char *)memory + bytes; at += getpagesize())
        *at = *at;
    return lk_cpu_ops.pin(self, memory, bytes, error);
}

static void *faulty_alloc(lk_backend *self, size_t bytes, lk_error *error)
{
    return works("alloc", error) && (bytes < LARGE_BYTES || works("large-alloc", error))
               ? lk_cpu_ops.alloc(self, bytes, error)
               : NULL;
}

static bool faulty_clear(lk_backend *self, void *memory, size_t bytes, lk_error *error)
{
    return works("clear", error) && lk_cpu_ops.clear(self, memory, bytes, error);
}

/* Every frame of a post-stage comes this way. */
static bool faulty_copy(lk_backend *self, void *to, const void *from, size_t bytes, lk_error *error)
{
    return (self != background || works("post", error)) &&
           lk_cpu_ops.copy(self, to, from, bytes, error);
}

static void record_upload(lk_frame_run frames)
{
    record_call("run");
    for (int i = 0; i < frames.count; i++)
        record_call("upload");
}

static bool faulty_measure(lk_backend *self, lk_frame_run frames, const lk_measure_step *steps,
                           int step_count, lk_error *error)
{
    record_upload(frames);
    return works("measure", error) && lk_cpu_ops.measure(self, frames, steps, step_count, error);
}

static bool faulty_upload(lk_backend *self, lk_frame_run to, lk_frame_run from, lk_error *error)
{
    (void)self;
    record_upload(from);
    if (!works("measure", error))
        return false;
    for (int i = 0; i < from.count; i++)
        for (int row = 0; row < from.first.rows; row++)
            memcpy((void *)lk_view_row(lk_frame_run_at(to, i), row),
                   lk_view_row(lk_frame_run_at(from, i), row),
                   from.first.cols * lk_pixel_bytes(from.first.type));
    return true;
}

static bool faulty_score(lk_backend *self, const lk_plan *plan, void *features, int count,
                         const bool *use, lk_scores *scores, lk_error *error)
{
    record_call("score");
    return works("score", error) &&
           lk_cpu_ops.score(self, plan, features, count, use, scores, error);
}

/*
 * With `rice.corrupts` it gives wrong codes, and reports no error. `rice.spares-one` lets one batch
 * through before any fault, and is removed by it.
 */
static bool faulty_rice_encode(lk_backend *self, const lk_rice_batch *batch, lk_error *error)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/rice.spares-one", getenv("FAULTY_GPU"));
    const bool is_spared = unlink(path) == 0;
    (void)self;
    record_call("rice");
    if (!is_spared && !works("rice", error))
        return false;
    const bool corrupts = !is_spared && is_requested("rice", "corrupts");
    for (int i = 0; i < batch->count; i++) {
        lk_coded_tile *to = (lk_coded_tile *)(batch->slots + i * batch->slot_bytes);
        lk_rice_encode(to,
                       (lk_view){batch->pixels[i], batch->pitch_bytes, batch->rows[i], batch->cols,
                                 batch->type},
                       LK_SIMD_BASELINE);
        to->code[to->bytes / 2] ^= corrupts;
    }
    return true;
}

__attribute__((constructor)) static void init_ops(void)
{
    lk_module_ops_12 = lk_cpu_ops;
    lk_module_ops_12.name = "cuda";
    lk_module_ops_12.open = faulty_open;
    lk_module_ops_12.count_devices = faulty_count_devices;
    lk_module_ops_12.pin = faulty_pin;
    lk_module_ops_12.alloc = faulty_alloc;
    lk_module_ops_12.clear = faulty_clear;
    lk_module_ops_12.copy = faulty_copy;
    lk_module_ops_12.measure = faulty_measure;
    lk_module_ops_12.upload = faulty_upload;
    lk_module_ops_12.rice_encode = faulty_rice_encode;
    lk_module_ops_12.memory_info = faulty_memory_info;
    lk_module_ops_12.score = faulty_score;
}
