#include "daemon/device/device.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/util/cleanup.h"
#include "kernels/metric/scorer.h"

/* A healthy driver can take seconds to start, so a shorter `gpu_timeout_ms` does not apply here. */
enum { MIN_OPEN_TIMEOUT_MS = 5000 };

/* Too few pixels a side to be registered, so the self-test makes no FFT plan, which is slow. */
enum { TEST_SIDE = 4 };

/* By GPU number: opening it hung, so the next channel need not wait for it as well. */
static atomic_bool has_hung[LK_MAX_GPUS];

/* The context of open_task. It is on the heap, because a worker that hangs goes on using it. */
typedef struct open_call {
    lk_backend_options options;
    bool runs_self_test;
    bool absent; /* the host has no GPU, or this build cannot use one */
    lk_worker *worker;
    lk_backend *backend; /* NULL unless it opened and passed the test */
} open_call;

static bool score_test_frame(lk_scorer *scorer, uint16_t *pixels, lk_error *error)
{
    const lk_format format = {{TEST_SIDE, TEST_SIDE}, LK_UINT16};
    for (int i = 0; i < TEST_SIDE * TEST_SIDE; i++)
        pixels[i] = 1000 + i * i;
    lk_scores *scores = malloc(sizeof *scores);
    if (!scores)
        return lk_fail_memory(error);
    lk_score_job *job =
        lk_scorer_begin(scorer, &(lk_score_params){.metric = LK_GRADIENT}, format, 1, error);
    const bool ok =
        job && lk_score_job_measure(job, &(lk_run_location){.count = 1, .host = pixels}, error) &&
        lk_score_job_score(job, (const bool[]){true}, scores, error) &&
        (scores->of[0] > 0 || lk_fail(error, "the GPU gave a test frame no score"));
    lk_score_job_end(job);
    free(scores);
    return ok;
}

/* Pins host memory, allocates device memory and runs a kernel. */
static bool self_test(lk_backend *backend, lk_error *error)
{
    const size_t page_bytes = sysconf(_SC_PAGESIZE);
    void *page = aligned_alloc(page_bytes, page_bytes);
    lk_scorer *scorer = lk_scorer_new(backend);
    bool ok = (page && scorer) || lk_fail_memory(error);
    ok = ok && backend->ops->pin(backend, page, page_bytes, error);
    if (ok) {
        ok = score_test_frame(scorer, page, error);
        backend->ops->unpin(backend, page);
    }
    lk_scorer_free(scorer);
    free(page);
    return ok;
}

static bool open_task(void *context, lk_error *error)
{
    open_call *self = context;
    self->absent = self->runs_self_test && lk_backend_count_gpus(error) == 0;
    if (self->absent || !(self->backend = lk_backend_open(&self->options, error)))
        return false;
    if (!self->runs_self_test || self_test(self->backend, error))
        return true;
    lk_backend_close(self->backend);
    self->backend = NULL;
    return false;
}

static void free_late_call(void *object)
{
    open_call *self = object;
    lk_worker_stop(self->worker);
    lk_backend_close(self->backend);
    free(self);
}

static bool open_gpu(lk_device *self, lk_device_options options, lk_error *error)
{
    const lk_deadline deadline = {.ms = LK_MAX(options.timeout_ms, MIN_OPEN_TIMEOUT_MS)};
    self->gpu_failed = true;
    if (has_hung[options.gpu])
        return lk_fail(error, "GPU %d hung while another channel opened it", options.gpu);

    open_call *call = malloc(sizeof *call);
    if (!call)
        return lk_fail_memory(error);
    *call = (open_call){.options = {LK_CUDA, .gpu = options.gpu, .threads = options.threads},
                        .runs_self_test = options.choice == LK_AUTO};
    lk_worker *worker = call->worker = lk_worker_start("device", LK_WORKER_LOW_LATENCY, error);
    const bool ok = worker && lk_worker_run(worker, open_task, call, deadline, error);
    if (!lk_worker_is_free(worker, error)) {
        lk_cleanup(free_late_call, call);
        has_hung[options.gpu] = true;
        return lk_fail(error, "GPU %d did not open within %d ms (see gpu_timeout_ms)", options.gpu,
                       deadline.ms);
    }
    if (ok) {
        self->backend = call->backend;
        self->worker = worker;
    } else {
        lk_worker_stop(worker);
        lk_backend_close(call->backend); /* It may have opened just after the deadline. */
    }
    /* To name a GPU other than the first is to say that the host has some. */
    self->gpu_failed = !ok && (!call->absent || options.gpu > 0);
    free(call);
    return ok;
}

static lk_backend *open_cpu(lk_device_options options, lk_error *error)
{
    return lk_backend_open(&(lk_backend_options){LK_CPU, .threads = options.threads}, error);
}

bool lk_device_open(lk_device *self, lk_device_options options, lk_device_prepare *prepare,
                    void *context, lk_error *error)
{
    *self = (lk_device){0};
    lk_error_set(&self->reason,
                 options.choice == LK_AUTO ? "a usable GPU was found" : "it was asked for");
    if (options.choice != LK_CPU) {
        if (open_gpu(self, options, error)) {
            if ((self->fallback = open_cpu(options, error)) &&
                (!prepare || prepare(self, context, error)))
                return true;
            lk_device_close(self);
            self->gpu_failed = true;
        }
        if (options.choice == LK_CUDA)
            return false;
        self->reason = *error;
    }
    return (self->backend = open_cpu(options, error)) &&
           (!prepare || prepare(self, context, error));
}

static void close_device(void *object)
{
    const lk_device *self = object;
    lk_worker_stop(self->worker);
    lk_backend_close(self->backend);
    lk_backend_close(self->fallback);
}

void lk_device_close(lk_device *self)
{
    if (self->worker)
        lk_cleanup_value(close_device, self, sizeof *self);
    else
        close_device(self);
    *self = (lk_device){0};
}
