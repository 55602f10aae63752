/* `lucky bench`: chooses and runs one of the benchmarks in benchmarks.h. */
#include <stdlib.h>

#include "daemon/util/text.h"
#include "tools/lucky/commands/bench/benchmarks.h"

/* Sets a bit in `stages` for each stage that --post names. */
static bool read_stages(const lk_args *args, unsigned *stages)
{
    const char *name = lk_args_get(args, "post");
    const int stage = lk_name_find(lk_stage_names, name);
    *stages = lk_text_equal(name, "all") ? (1U << LK_STAGES) - 1 : stage < 0 ? 0 : 1U << stage;
    return !name || *stages ||
           lk_fail_logged("--post must be wavelet, perona_malik, ksvd, stack, reconstruct or all");
}

static bool run_benchmark(lk_bench *self, const lk_args *args, unsigned stages, lk_error *error)
{
    const unsigned by_frame = stages & ~(1U << LK_RECONSTRUCT);
    if (lk_args_get(args, "compression"))
        return lk_bench_compression(self, error);
    if (stages)
        return (!by_frame || lk_bench_post(self, by_frame, error)) &&
               (by_frame == stages || lk_bench_reconstruct(self, error));
    if (!self->shape.rows && lk_args_get(args, "frames"))
        self->shape = LK_REFERENCE_SHAPE;
    const bool resident = lk_args_get(args, "resident") != NULL;
    const lk_ranking_options options = {.all_metrics = !lk_args_get(args, "metric"),
                                        .calibrate = lk_args_get(args, "calibrate") != NULL,
                                        .scores_only = resident || lk_args_get(args, "scores-only"),
                                        .resident = resident};
    return lk_bench_ranking(self, options, error);
}

static int run(const lk_args *args)
{
    lk_bench self = {.repeats = 9, .json = lk_args_get(args, "json") != NULL};
    unsigned stages;
    if (!lk_args_shape(args, "size", &self.shape) || !read_stages(args, &stages) ||
        !lk_args_int(args, "repeats", 1, LK_MAX_REPEATS, &self.repeats))
        return LK_EXIT_USAGE;
    const lk_settings *settings = lk_args_settings(args);
    if (!settings)
        return LK_EXIT_USAGE;
    if (lk_args_get(args, "daemon"))
        return lk_bench_daemon(&self, settings, args);
    self.settings = &settings->defaults;
    lk_device device;
    lk_error error;
    const bool is_open = lk_open_device(&device, settings, NULL, NULL, &error);
    self.backend = device.backend;
    self.fallback = device.fallback;
    self.device_worker = device.worker;
    const int status =
        lk_exit_status(is_open && run_benchmark(&self, args, stages, &error), &error);
    lk_device_close(&device);
    return status;
}

const lk_command lk_bench_command = {
    .name = "bench",
    .operands = "",
    .summary = "Time the ranking of a burst, or the post-stages, beside a bare copy of the bytes",
    .details =
        "Times every metric on 100 x 2560 x 2160 and 70 x 1700 x 1700, unless --metric, --size\n"
        "or --frames chooses. The yardstick is an upload to the GPU, or a copy in memory.\n"
        "\n"
        "--daemon starts a luckyd of its own, and sends to it over TCP:\n"
        "  latency  from a burst's last frame to `ranked`, in a dry run (30 bursts)\n"
        "  receive  the sustained rate of a dry run, beside bare ZeroMQ receivers (10 bursts)\n"
        "  store    the same with every frame stored, beside one thread's plain writes too (5 "
        "bursts)\n"
        "  compress latency under a steady camera, with compression and without it (10 bursts)\n"
        "  idle     its CPU time while nothing comes\n"
        "  reconstruct  latency and backlog under a steady camera, with that stage (10 bursts)\n"
        "               and without it\n"
        "  products  the rate at which the stage of --post (default wavelet) writes its files,\n"
        "            beside plain writes (4 bursts). Other modes than these two run no post-stage",
    .options =
        (const lk_option[]){
            LK_SETTINGS_OPTIONS,
            {"post", "STAGE", "time this post-stage instead, or `all`"},
            {"compression", NULL, "time the Rice coders instead"},
            {"size", "WIDTHxHEIGHT", "of a frame, in pixels"},
            {"repeats", "N", "runs to take the median of (default 9)"},
            {"calibrate", NULL, "apply a dark, a flat and a mask, made up for the purpose"},
            {"scores-only", NULL, "time the metric alone: no screening, quality, shifts or ranks"},
            {"resident", NULL, "the same, on frames that are on the GPU already"},
            {"daemon", "MODE", "measure a daemon instead, in one of the modes above"},
            {"folder", "DIR", "where the daemon gets a scratch folder (default .)"},
            {"channels", "N", "that the daemon receives on at once (default 1)"},
            {"bursts", "N", "to send on each"},
            {"fps", "RATE",
             "frames a second, for latency or products (default 100) or a steady camera (50)"},
            {"seconds", "S", "to stay idle (default 5)"},
            {"json", NULL, "print each row as JSON"},
            {0},
        },
    .run = run,
};
