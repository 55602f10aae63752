/* Measures a real luckyd over TCP on loopback, and shows each figure beside its baseline. */
#include <stdlib.h>
#include <time.h>

#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/selection.h"
#include "daemon/pipeline/statistics.h"
#include "daemon/util/clock.h"
#include "daemon/util/digest.h"
#include "daemon/util/text.h"
#include "tools/lucky/commands/bench/baselines.h"
#include "tools/lucky/commands/bench/benchmarks.h"
#include "tools/lucky/commands/bench/child_daemon.h"
#include "tools/lucky/display.h"

static const struct {
    int bare_burst_frames;  /* a bare receiver's latency does not depend on the burst's length */
    double min_shown_cores; /* threads that use less than this are not listed */
} limits = {.bare_burst_frames = 3, .min_shown_cores = 0.01};

typedef struct bench {
    const lk_settings *settings;
    const char *folder;
    const char *stage; /* whose products are timed */
    int channels, bursts;
    double fps, seconds;
    bool json;
    lk_frame_loop loop;

    /* These belong to the current run. */
    lk_cameras cameras;
    lk_child_daemon child;
    double gb_per_s, latencies_ms[LK_MAX_REPEATS];
    bool has_product;
    lk_burst_times times[LK_MAX_REPEATS];
} bench;

typedef bool measure_fn(bench *self, lk_error *error);

static void show(const bench *self, const char *what, double value, const char *unit,
                 const char *beside, double baseline)
{
    lk_bench_show(self->json, what, value, unit, beside, baseline);
}

static bool run_with_bare_receivers(bench *self, measure_fn *run, lk_error *error)
{
    lk_bare_receivers receivers = {0};
    const bool ok = lk_cameras_open(&self->cameras, &self->loop, self->channels, error) &&
                    lk_bare_receivers_start(&receivers, &self->cameras, error) && run(self, error);
    lk_bare_receivers_stop(&receivers);
    lk_cameras_close(&self->cameras);
    return ok;
}

static bool run_with_daemon(bench *self, lk_child_work work, measure_fn *run, lk_error *error)
{
    const bool ok = lk_cameras_open(&self->cameras, &self->loop, self->channels, error) &&
                    lk_child_daemon_start(&self->child, self->settings, self->folder,
                                          &self->cameras, work, error) &&
                    run(self, error);
    lk_child_daemon_stop(&self->child, !ok);
    lk_cameras_close(&self->cameras);
    return ok;
}

static bool time_bursts(bench *self, lk_error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < self->bursts; i++) {
        lk_show_progress("bursts sent", i, self->bursts);
        ok = lk_cameras_time_burst(&self->cameras, self->fps, &self->latencies_ms[i], error);
    }
    lk_hide_progress();
    return ok;
}

/* Times the one pass that the daemon makes over a frame before it can be measured. */
static bool time_copy_and_digest(bench *self, double *median_ms, lk_error *error)
{
    const size_t bytes = lk_format_bytes(self->loop.format);
    lk_arena arena;
    const bool ok = lk_arena_open(&arena, NULL, bytes, error);
    for (int i = -1; ok && i < self->bursts; i++) { /* The first maps the pages. */
        const int64_t start_ns = lk_clock_ns();
        lk_digest_copy(arena.memory, lk_frame_loop_at(&self->loop, 0), bytes);
        self->latencies_ms[LK_MAX(i, 0)] = (double)(lk_clock_ns() - start_ns) / LK_NS_PER_MS;
    }
    lk_arena_close(&arena);
    *median_ms = lk_quantile_of_doubles(self->latencies_ms, self->bursts, 0.5);
    return ok;
}

static bool measure_latency(bench *self, lk_error *error)
{
    double *ms = self->latencies_ms, copy_ms;
    const int frames = self->loop.frames;
    self->loop.frames = LK_MIN(frames, limits.bare_burst_frames);
    if (!time_copy_and_digest(self, &copy_ms, error) ||
        !run_with_bare_receivers(self, time_bursts, error))
        return false;
    self->loop.frames = frames;
    const double bare_ms = lk_quantile_of_doubles(ms, self->bursts, 0.5);
    if (!run_with_daemon(self, LK_CHILD_DRY_RUN, time_bursts, error))
        return false;
    const double first_ms = ms[0], later_ms = lk_quantile_of_doubles(ms + 1, self->bursts - 1, 0.5);
    const double median_ms = lk_quantile_of_doubles(ms, self->bursts, 0.5);
    show(self, "median latency", median_ms, "ms", "bare receiver", bare_ms);
    show(self, "median latency", median_ms, "ms", "bare, with a copy", bare_ms + copy_ms);
    show(self, "worst latency", ms[self->bursts - 1], "ms", "bare receiver", bare_ms);
    show(self, "first burst", first_ms, "ms", "the rest", later_ms);
    return true;
}

static bool stream(bench *self, lk_error *error)
{
    return lk_cameras_stream(&self->cameras, self->bursts, &self->gb_per_s, error);
}

static double seconds_since(int64_t start_ns)
{
    return (double)(lk_clock_ns() - start_ns) / LK_NS_PER_S;
}

/* Also shows where the time went, since a thread that is always busy is the limit. */
static bool stream_and_profile(bench *self, lk_error *error)
{
    const lk_child_daemon *child = &self->child;
    json_t *before = lk_child_daemon_thread_cpu_s(child), *used;
    const double cpu_s = lk_child_daemon_cpu_s(child);
    const clock_t own_start = clock();
    const int64_t start_ns = lk_clock_ns();
    const bool ok = stream(self, error);
    const double seconds = seconds_since(start_ns);
    json_t *after = ok ? lk_child_daemon_thread_cpu_s(child) : NULL;

    const char *name;
    const double all = (lk_child_daemon_cpu_s(child) - cpu_s) / seconds;
    double ended = all;
    json_object_foreach (after, name, used) {
        const double cores =
            (json_real_value(used) - json_real_value(json_object_get(before, name))) / seconds;
        ended -= cores;
        if (cores >= limits.min_shown_cores)
            show(self, lk_path_of("threads: %s", name).text, cores, "cores", "channels",
                 self->channels);
    }
    if (ok && ended >= limits.min_shown_cores)
        show(self, "threads of one burst", ended, "cores", "channels", self->channels);
    if (ok) {
        show(self, "all threads", all, "cores", "channels", self->channels);
        show(self, "senders", (double)(clock() - own_start) / CLOCKS_PER_SEC / seconds, "cores",
             "channels", self->channels);
        show(self, "peak memory", lk_child_daemon_peak_mib(child), "MiB", "memory_mib",
             (double)lk_memory_pixel_bytes(lk_settings_memory(&self->settings->defaults, true)) /
                 LK_MIB * self->channels);
    }
    json_decref(before);
    json_decref(after);
    return ok;
}

/* Compares the daemon's rate during `run` with that of bare receivers. */
static bool measure_rate(bench *self, bool dry_run, measure_fn *run, lk_error *error)
{
    if (!run_with_bare_receivers(self, stream, error))
        return false;
    const double bare = self->gb_per_s;
    if (!run_with_daemon(self, dry_run ? LK_CHILD_DRY_RUN : LK_CHILD_STORES, run, error))
        return false;
    show(self, dry_run ? "received" : "stored", self->gb_per_s, "GB/s", "bare receivers", bare);
    return true;
}

static bool measure_receiving(bench *self, lk_error *error)
{
    return measure_rate(self, true, stream_and_profile, error);
}

/* The mean rate of two runs that wrote as much as each other. */
static double mean_rate(double first, double second)
{
    return 2 / (1 / first + 1 / second);
}

/*
 * A disk's speed drifts, so after one burst to warm it, half of each baseline is measured before
 * the daemon's run and half after. Nothing is removed until the end, since that slows later writes.
 */
static bool store_between_plain_writes(bench *self, lk_error *error)
{
    lk_bare_writer plain = {&self->loop, .folder = self->child.folder.text};
    const int half = self->bursts / 2;
    const int in_cube = self->settings->output.packing.cube
                            ? lk_keep_count(&self->settings->defaults.params, self->loop.frames)
                            : 0;
    double cold, before, after, cube_before, cube_after;
    if (!lk_bare_write(&plain, 1, 0, &cold, error) ||
        !lk_bare_write(&plain, half, 0, &before, error) ||
        (in_cube && !lk_bare_write(&plain, half, in_cube, &cube_before, error)) ||
        !stream_and_profile(self, error) ||
        (in_cube && !lk_bare_write(&plain, half, in_cube, &cube_after, error)) ||
        !lk_bare_write(&plain, half, 0, &after, error))
        return false;
    show(self, "plain writes after", after, "GB/s", "those before", before);
    show(self, "stored", self->gb_per_s, "GB/s", "plain writes", mean_rate(before, after));
    if (in_cube)
        show(self, "stored", self->gb_per_s, "GB/s", "plain cubes",
             mean_rate(cube_before, cube_after));
    return true;
}

static bool measure_storing(bench *self, lk_error *error)
{
    return measure_rate(self, false, store_between_plain_writes, error);
}

/* Sends bursts first, so that any thread that they start is running too. */
static bool idle(bench *self, lk_error *error)
{
    if (!stream(self, error))
        return false;
    const double cpu_s = lk_child_daemon_cpu_s(&self->child);
    const int64_t start_ns = lk_clock_ns();
    if (!lk_cameras_sleep(&self->cameras, self->seconds, error))
        return false;
    show(self, "idle",
         100 * (lk_child_daemon_cpu_s(&self->child) - cpu_s) / seconds_since(start_ns), "%",
         "one core", 100);
    return true;
}

static bool measure_idling(bench *self, lk_error *error)
{
    return run_with_daemon(self, LK_CHILD_DRY_RUN, idle, error);
}

static bool run_steadily(bench *self, lk_error *error)
{
    return lk_cameras_run_steadily(&self->cameras, self->fps, self->bursts, self->has_product,
                                   self->times, error);
}

/* The median and the worst of a span of time, over the bursts of a run. */
typedef struct span {
    double median_ms, worst_ms;
} span;

/* `from` and `to` are the offsets of two members of lk_burst_times. */
static span span_between(bench *self, size_t from, size_t to)
{
    double worst_ms = 0;
    for (int i = 0; i < self->bursts; i++) {
        const char *times = (const char *)&self->times[i];
        self->latencies_ms[i] =
            (double)(*(const int64_t *)(times + to) - *(const int64_t *)(times + from)) /
            LK_NS_PER_MS;
        worst_ms = fmax(worst_ms, self->latencies_ms[i]);
    }
    return (span){lk_quantile_of_doubles(self->latencies_ms, self->bursts, 0.5), worst_ms};
}

#define SPAN(self, from, to) \
    span_between(self, offsetof(lk_burst_times, from), offsetof(lk_burst_times, to))

/* Counts the bursts in the backlog each time that one is stored, that one included. */
static int longest_backlog(const bench *self)
{
    int longest = 1;
    for (int stored = 0, done = 0; stored < self->bursts; stored++) {
        while (done < stored && self->times[done].processed_ns <= self->times[stored].stored_ns)
            done++;
        longest = LK_MAX(longest, stored + 1 - done);
    }
    return longest;
}

static bool measure_reconstructing(bench *self, lk_error *error)
{
    if (!run_with_daemon(self, LK_CHILD_STORES, run_steadily, error))
        return false;
    const span without = SPAN(self, due_ns, ranked_ns);
    self->has_product = true;
    if (!run_with_daemon(self, (lk_child_work){.stage = "reconstruct"}, run_steadily, error))
        return false;
    const span with = SPAN(self, due_ns, ranked_ns), product = SPAN(self, ranked_ns, processed_ns);
    const double period_ms = 1000 * self->loop.frames / self->fps;
    const double sending_ns =
        (double)(self->times[self->bursts - 1].sent_ns - self->times[0].sent_ns);
    show(self, "frames sent",
         (double)(self->bursts - 1) * self->loop.frames * LK_NS_PER_S / sending_ns, "/s", "camera",
         self->fps);
    show(self, "median latency", with.median_ms, "ms", "without the stage", without.median_ms);
    show(self, "worst latency", with.worst_ms, "ms", "without the stage", without.worst_ms);
    show(self, "ranked to stored", SPAN(self, ranked_ns, stored_ns).median_ms, "ms",
         "a burst lasts", period_ms);
    show(self, "ranked to product", product.median_ms, "ms", "a burst lasts", period_ms);
    show(self, "worst to product", product.worst_ms, "ms", "a burst lasts", period_ms);
    show(self, "longest backlog", longest_backlog(self), "", "the latest alone", 1);
    return true;
}

/* Runs the steady camera with the settings changed to say `is_compressed`. */
static bool run_steadily_with(bench *self, bool is_compressed, lk_error *error)
{
    static lk_settings changed;
    if (self->settings != &changed)
        changed = *self->settings;
    changed.output.packing.compressed = is_compressed;
    self->settings = &changed;
    return run_with_daemon(self, LK_CHILD_STORES, run_steadily, error);
}

static bool measure_compressing(bench *self, lk_error *error)
{
    if (!run_steadily_with(self, false, error))
        return false;
    const span without = SPAN(self, due_ns, ranked_ns), plain = SPAN(self, ranked_ns, stored_ns);
    if (!run_steadily_with(self, true, error))
        return false;
    const span with = SPAN(self, due_ns, ranked_ns);
    show(self, "median latency", with.median_ms, "ms", "uncompressed", without.median_ms);
    show(self, "worst latency", with.worst_ms, "ms", "uncompressed", without.worst_ms);
    show(self, "ranked to stored", SPAN(self, ranked_ns, stored_ns).median_ms, "ms", "uncompressed",
         plain.median_ms);
    return true;
}

/*
 * Sends one burst at a time, so that the stage has the disk to itself. After each, as many plain
 * files of the same size are written. The first burst only warms the daemon and the disk up.
 */
static bool time_products(bench *self, lk_error *error)
{
    /* A product takes the bytes of two frames. */
    lk_frame_loop floats = {{self->loop.format.shape, LK_FLOAT32},
                            .length = self->loop.length / 2,
                            .pixels = self->loop.pixels};
    lk_bare_writer plain = {&floats, .folder = self->child.folder.text};
    const double bytes = (double)lk_format_bytes(floats.format);
    double products = 0, stage_ns = 0, plain_ns = 0;
    for (int i = 0; i < self->bursts; i++) {
        const lk_burst_times *times = &self->times[i];
        double gb_per_s;
        if (!lk_cameras_run_steadily(&self->cameras, self->fps, 1, true, self->times, error))
            return false;
        floats.frames = times->products;
        if (!lk_bare_write(&plain, 1, 0, &gb_per_s, error))
            return false;
        if (i == 0)
            continue;
        products += times->products;
        /* The two come on different sockets, so for tiny frames they may be read out of order. */
        stage_ns += (double)LK_MAX(times->processed_ns - times->stored_ns, 1);
        plain_ns += times->products * bytes / gb_per_s;
    }
    show(self, "a product", stage_ns / products / LK_NS_PER_MS, "ms", "a plain write",
         plain_ns / products / LK_NS_PER_MS);
    show(self, "products", products * bytes / stage_ns, "GB/s", "plain writes",
         products * bytes / plain_ns);
    return true;
}

static bool measure_products(bench *self, lk_error *error)
{
    return run_with_daemon(self, (lk_child_work){.stage = self->stage}, time_products, error);
}

static const char *const mode_names[] = {"latency", "receive",     "store",    "compress",
                                         "idle",    "reconstruct", "products", NULL};

static const struct {
    measure_fn *measure;
    int bursts, max_channels;
    double fps;
} modes[] = {
    {measure_latency, 30, 1, .fps = 100},
    {measure_receiving, 10, .max_channels = LK_MAX_CHANNELS},
    {measure_storing, 5, .max_channels = LK_MAX_CHANNELS},
    {measure_compressing, 10, 1, .fps = 50},
    {measure_idling, 2, .max_channels = LK_MAX_CHANNELS},
    {measure_reconstructing, 10, 1, .fps = 50},
    {measure_products, 4, 1, .fps = 100},
};

int lk_bench_daemon(const lk_bench *common, const lk_settings *settings, const lk_args *args)
{
    const int mode = lk_name_find(mode_names, lk_args_get(args, "daemon"));
    if (mode < 0)
        return lk_usage_error(
            "--daemon must be latency, receive, store, compress, idle, reconstruct or products");
    const char *folder = lk_args_get(args, "folder"), *stage = lk_args_get(args, "post");
    if (lk_text_equal(stage, "all"))
        return lk_usage_error("--daemon takes one post-stage at a time");
    bench self = {
        .settings = settings,
        .folder = folder ? folder : ".",
        .stage = stage ? stage : "wavelet",
        .channels = 1,
        .bursts = modes[mode].bursts,
        .fps = modes[mode].fps,
        .seconds = 5,
        .json = common->json,
        .loop = {{common->shape.rows ? common->shape : LK_REFERENCE_SHAPE, LK_UINT16},
                 .frames = LK_MAX(settings->defaults.params.frames, 1)},
    };
    if (!lk_args_int(args, "channels", 1, modes[mode].max_channels, &self.channels) ||
        !lk_args_int(args, "bursts", 2, LK_MAX_REPEATS, &self.bursts) ||
        !lk_args_real(args, "fps", 0.1, 1e6, &self.fps) ||
        !lk_args_real(args, "seconds", 0.01, 3600, &self.seconds))
        return LK_EXIT_USAGE;

    if (modes[mode].measure == measure_products) /* A denoiser does less for a repeated frame. */
        self.loop.length = self.loop.frames;

    lk_error error;
    const bool ok =
        lk_frame_loop_simulate(&self.loop, &error) && modes[mode].measure(&self, &error);
    free(self.loop.pixels);
    return lk_exit_status(ok, &error);
}
