#include "daemon/device/device.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/device/timed_scorer.h"
#include "daemon/pipeline/warmup.h"
#include "daemon/util/worker.h"

/* A healthy driver can take seconds to start, so a shorter `gpu_timeout_ms` does not apply here. */
enum { LEAST_OPEN_TIMEOUT_MS = 5000 };

/* Pixels a side. Too few to be registered, so the self-test makes no FFT plan, which is slow. */
enum { TEST_SIDE = 4 };

/* By GPU number: its opening hung, so the next channel need not wait for it as well. */
static bool has_hung[LK_MAX_GPUS];

/* One try at opening a GPU. It is on the heap, because a thread that hangs goes on using it. */
typedef struct attempt {
    lk_backend_options options;
    bool runs_self_test;
    bool absent; /* the host has no GPU, or this build cannot use one */
    lk_backend *backend;
} attempt;

static bool score_test_frame(lk_scorer *scorer, void *pixels, lk_error *error)
{
    const lk_format format = {{TEST_SIDE, TEST_SIDE}, LK_UINT16};
    lk_warmup_paint(pixels, format);
    lk_scores *scores = malloc(sizeof *scores);
    if (!scores)
        return lk_fail_memory(error);
    lk_score_job *job =
        lk_scorer_begin(scorer, &(lk_score_params){.metric = LK_GRADIENT}, format, 1, error);
    const bool ok = job && lk_score_job_measure(job, 0, pixels, (lk_cutout){0}, error) &&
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

static bool run_attempt(void *context, lk_error *error)
{
    attempt *self = context;
    self->absent = self->runs_self_test && lk_backend_count_gpus(error) == 0;
    if (self->absent || !(self->backend = lk_backend_open(&self->options, error)))
        return false;
    if (!self->runs_self_test || self_test(self->backend, error))
        return true;
    lk_backend_close(self->backend);
    return false;
}

/* A driver call cannot be interrupted, so it is made by a thread that can be left behind. */
static bool open_gpu(lk_device *self, lk_backend_choice choice, const lk_channel_settings *settings,
                     lk_error *error)
{
    const int timeout_ms = LK_MAX(settings->gpu_timeout_ms, LEAST_OPEN_TIMEOUT_MS);
    self->gpu_failed = true;
    if (has_hung[settings->gpu])
        return lk_fail(error, "GPU %d hung while another channel opened it", settings->gpu);

    attempt *try = malloc(sizeof *try);
    if (!try)
        return lk_fail_memory(error);
    *try = (attempt){.options = {LK_CUDA, .gpu = settings->gpu, .threads = settings->threads},
                     .runs_self_test = choice == LK_AUTO};
    lk_worker *thread = lk_worker_start("open-gpu", false, error);
    const bool ok =
        thread && lk_worker_run(thread, run_attempt, try, (lk_deadline){.ms = timeout_ms}, error);
    has_hung[settings->gpu] = !lk_worker_is_free(thread, error);
    if (has_hung[settings->gpu]) /* NOLINTNEXTLINE(*Malloc): the thread keeps the attempt */
        return lk_fail(error, "GPU %d did not open within %d ms (see gpu_timeout_ms)",
                       settings->gpu, timeout_ms);
    lk_worker_stop(thread);
    self->backend = ok ? try->backend : NULL;
    /* To name a GPU other than the first is to say that the host has some. */
    self->gpu_failed = !ok && (!try->absent || settings->gpu > 0);
    free(try);
    return ok;
}

static lk_backend *open_cpu(const lk_channel_settings *settings, lk_error *error)
{
    return lk_backend_open(&(lk_backend_options){LK_CPU, .threads = settings->threads}, error);
}

bool lk_device_open(lk_device *self, lk_backend_choice choice, const lk_channel_settings *settings,
                    lk_device_prepare *prepare, void *context, lk_error *error)
{
    *self = (lk_device){0};
    lk_error_set(&self->reason, choice == LK_AUTO ? "a usable GPU was found" : "it was asked for");
    if (choice != LK_CPU) {
        if (open_gpu(self, choice, settings, error)) {
            if ((self->spare = open_cpu(settings, error)) &&
                (!prepare || prepare(self, context, error)))
                return true;
            lk_device_close(self);
            self->gpu_failed = true;
        }
        if (choice == LK_CUDA)
            return false;
        self->reason = *error;
    }
    return (self->backend = open_cpu(settings, error)) &&
           (!prepare || prepare(self, context, error));
}

void lk_device_close(lk_device *self)
{
    if (!self->spare || !lk_device_any_stuck()) {
        lk_backend_close(self->backend);
        lk_backend_close(self->spare);
    }
    *self = (lk_device){0};
}

bool lk_device_any_stuck(void)
{
    return lk_timed_scorer_any_stuck() || lk_worker_any_stuck();
}
