/* Times the way from pinned memory to a ranking, beside the least that moving the pixels costs. */
#include <stdlib.h>

#include "daemon/core/arena.h"
#include "daemon/core/judge.h"
#include "daemon/io/clock.h"
#include "daemon/io/log.h"
#include "kernels/cpu/backend.h"
#include "tools/cli/command.h"
#include "tools/cli/display.h"
#include "tools/simulator/simulator.h"

enum { MOST_REPEATS = 1000 };

typedef struct workload {
    lk_shape shape;
    int frames;
} workload;

static const workload usual[] = {{{2160, 2560}, 100}, {{1700, 1700}, 70}};

typedef struct bench {
    lk_backend *backend;
    lk_judge *judge;
    lk_rules rules;
    int repeats;
    bool json, calibrate;

    /* Of the workload in hand. */
    lk_format format;
    int frames;
    lk_arena arena;
    void *device_copy;
} bench;

static bool upload(bench *self, lk_error *error)
{
    return self->backend->ops->copy(self->backend, self->device_copy, self->arena.memory,
                                    self->arena.bytes, error);
}

/* What the daemon does for a burst, less receiving it. */
static bool rank(bench *self, lk_error *error)
{
    const lk_frame like = {.format = self->format};
    lk_burst *burst = lk_burst_new(&like, self->frames, &self->rules, self->arena.memory);
    if (!burst)
        return lk_fail_memory(error);
    lk_judge_begin(self->judge, burst);
    for (int i = 0; i < burst->count; i++) {
        burst->slots[i].verdict = LK_UNRANKED;
        burst->slots[i].digest.low = i; /* or screening would take them for copies */
        lk_judge_frame(self->judge, burst, i);
    }
    lk_judge_finish(self->judge, burst);
    *error = burst->trouble;
    lk_burst_free(burst);
    return !error->text[0];
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median of the repeats, after one more that warms up. */
static bool time_ms(bench *self, bool (*work)(bench *, lk_error *), double *median, lk_error *error)
{
    double times[MOST_REPEATS + 1];
    for (int i = 0; i <= self->repeats; i++) {
        const int64_t start_ns = lk_clock_ns();
        if (!work(self, error))
            return false;
        times[i] = (double)(lk_clock_ns() - start_ns) / LK_NS_PER_MS;
        lk_show_progress("runs timed", i, self->repeats);
    }
    qsort(times + 1, self->repeats, sizeof times[0], compare_times);
    *median = times[1 + self->repeats / 2];
    return true;
}

static void show(const bench *self, const char *what, double ms, double upload_ms)
{
    const lk_shape shape = self->format.shape;
    const double rate = (double)self->arena.bytes / ms / 1e6;
    lk_hide_progress();
    if (self->json) {
        json_t *row = json_pack("{s:s, s:i, s:[i, i], s:s, s:f, s:f, s:f}", "backend",
                                self->backend->ops->name, "frames", self->frames, "shape",
                                shape.rows, shape.cols, "what", what, "ms", ms, "gb_per_s", rate,
                                "ratio", ms / upload_ms);
        lk_show_json(row);
        json_decref(row);
    } else {
        printf("%5d x %5d x %-5d  %-16s%10.2f%9.1f%8.2f\n", self->frames, shape.cols, shape.rows,
               what, ms, rate, ms / upload_ms);
    }
}

static bool draw_frames(const bench *self, lk_error *error)
{
    lk_conditions conditions = lk_conditions_of(LK_BRIGHT);
    conditions.format = self->format;
    lk_simulator *simulator = lk_simulator_new(&conditions, error);
    if (!simulator)
        return false;
    for (int i = 0; i < self->frames; i++) {
        lk_show_progress("frames drawn", i, self->frames);
        lk_simulator_draw(simulator, self->arena.memory + i * lk_arena_stride(self->format));
    }
    lk_simulator_free(simulator);
    return true;
}

static bool time_metrics(bench *self, bool all, lk_error *error)
{
    const lk_metric chosen = self->rules.recipe.metric;
    double upload_ms, ms;
    if (!time_ms(self, upload, &upload_ms, error))
        return false;
    show(self, self->backend->ops == &lk_cpu_ops ? "bare copy" : "bare upload", upload_ms,
         upload_ms);

    for (lk_metric metric = all ? 0 : chosen; metric < (all ? LK_METRICS : chosen + 1); metric++) {
        self->rules.recipe.metric = metric;
        if (!time_ms(self, rank, &ms, error))
            return false;
        show(self, lk_metric_names[metric], ms, upload_ms);
    }
    return true;
}

static bool run_workload(bench *self, workload load, bool all_metrics, lk_error *error)
{
    self->format = (lk_format){load.shape, LK_UINT16};
    self->frames = load.frames;
    self->device_copy = NULL;
    const size_t bytes = lk_arena_stride(self->format) * load.frames;
    lk_recipe *recipe = &self->rules.recipe;
    if (self->calibrate && !(recipe->calibration = lk_calibration_new(load.shape)))
        return lk_fail_memory(error);
    const bool ok = lk_arena_open(&self->arena, self->backend, bytes, error) &&
                    (self->device_copy = self->backend->ops->alloc(self->backend, bytes, error)) &&
                    draw_frames(self, error) && time_metrics(self, all_metrics, error);
    self->backend->ops->free(self->backend, self->device_copy);
    lk_arena_close(&self->arena);
    if (self->calibrate)
        lk_calibration_drop(recipe->calibration);
    return ok;
}

static bool run_workloads(bench *self, const lk_args *args, lk_shape shape, lk_error *error)
{
    const bool all_metrics = !lk_args_get(args, "metric");
    if (!self->json)
        printf("From pinned memory to a ranking on %s (%s); the median of %d runs.\n\n"
               "%-23s%-16s%10s%9s%8s\n",
               self->backend->ops->name, self->backend->device, self->repeats, "uint16 frames", "",
               "ms", "GB/s", "ratio");
    if (lk_args_get(args, "size") || lk_args_get(args, "frames"))
        return run_workload(self, (workload){shape, LK_MAX(self->rules.frames, 1)}, all_metrics,
                            error);
    for (int i = 0; i < LK_LENGTH(usual); i++)
        if (!run_workload(self, usual[i], all_metrics, error))
            return false;
    return true;
}

static int run(const lk_args *args)
{
    bench self = {.repeats = 9,
                  .json = lk_args_get(args, "json") != NULL,
                  .calibrate = lk_args_get(args, "calibrate") != NULL};
    lk_shape shape = usual[0].shape;
    if (!lk_args_shape(args, "size", &shape) ||
        !lk_args_int(args, "repeats", 1, MOST_REPEATS, &self.repeats))
        return LK_EXIT_USAGE;
    lk_settings *settings = lk_args_settings(args);
    if (!settings)
        return LK_EXIT_USAGE;
    self.rules = settings->defaults.rules;
    self.backend = lk_open_backend(settings);
    if (!self.backend) {
        lk_args_settings_free(settings);
        return EXIT_FAILURE;
    }

    const bool on_cpu = self.backend->ops == &lk_cpu_ops;
    const lk_judge_options options = {
        self.backend, .patience_ms = on_cpu ? 0 : settings->defaults.gpu_timeout_ms};
    lk_error error;
    self.judge = lk_judge_new(&options, &error);
    const bool ok = self.judge && run_workloads(&self, args, shape, &error);
    if (!ok)
        lk_log(LK_ERROR, "%s", error.text);
    lk_judge_free(self.judge);
    lk_backend_close(self.backend);
    lk_args_settings_free(settings);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const lk_command lk_bench_command = {
    .name = "bench",
    .operands = "",
    .summary = "Time the ranking of a burst beside a bare upload of its bytes",
    .details =
        "Times every metric on 100 x 2560 x 2160 and 70 x 1700 x 1700, unless --metric, --size\n"
        "or --frames chooses. On the CPU the yardstick is a copy in memory.",
    .options =
        (const lk_option[]){
            LK_SETTINGS_OPTIONS,
            {"size", "WIDTHxHEIGHT", "of a frame, in pixels"},
            {"repeats", "N", "runs to take the median of (default 9)"},
            {"calibrate", NULL, "apply a dark, a flat and a mask, made up for the purpose"},
            {"json", NULL, "print each row as JSON"},
            {0},
        },
    .run = run,
};
