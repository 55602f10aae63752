/* Measures a real luckyd over TCP on loopback, each figure beside its ceiling. */
#include <stdlib.h>
#include <time.h>

#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/lucky/commands/bench/bare.h"
#include "tools/lucky/commands/bench/bench.h"
#include "tools/lucky/commands/bench/subject.h"
#include "tools/lucky/display.h"

/* To a bare receiver a long burst ends no differently. */
enum { BARE_BURST_FRAMES = 3 };

typedef struct bench {
    const lk_settings *settings;
    const char *folder;
    int channels, bursts;
    double fps, seconds;
    bool json;
    lk_film film;

    /* Of the run in hand. */
    lk_cameras cameras;
    lk_subject subject;
    double gb_per_s, latencies_ms[LK_MOST_REPEATS];
} bench;

typedef bool trial(bench *self, lk_error *error);

static void show(const bench *self, const char *what, double value, const char *unit,
                 const char *beside, double yardstick)
{
    if (!self->json) {
        printf("%-22s%9.2f %-6s%-18s%9.2f%8.2f x\n", what, value, unit, beside, yardstick,
               value / yardstick);
        fflush(stdout);
        return;
    }
    json_t *row =
        json_pack("{s:s, s:f, s:s, s:s, s:f, s:f}", "what", what, "value", value, "unit", unit,
                  "beside", beside, "yardstick", yardstick, "ratio", value / yardstick);
    lk_show_json(row);
    json_decref(row);
}

static bool try_bare(bench *self, trial *run, lk_error *error)
{
    lk_bare_receivers receivers = {0};
    const bool ok = lk_cameras_open(&self->cameras, &self->film, self->channels, error) &&
                    lk_bare_start(&receivers, &self->cameras, error) && run(self, error);
    lk_bare_stop(&receivers);
    lk_cameras_close(&self->cameras);
    return ok;
}

static bool try_daemon(bench *self, bool dry_run, trial *run, lk_error *error)
{
    const bool ok = lk_cameras_open(&self->cameras, &self->film, self->channels, error) &&
                    lk_subject_start(&self->subject, self->settings, self->folder, &self->cameras,
                                     dry_run, error) &&
                    run(self, error);
    lk_subject_stop(&self->subject, !ok);
    lk_cameras_close(&self->cameras);
    return ok;
}

static bool expose(bench *self, lk_error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < self->bursts; i++) {
        lk_show_progress("bursts sent", i, self->bursts);
        ok = lk_cameras_expose(&self->cameras, self->fps, &self->latencies_ms[i], error);
    }
    lk_hide_progress();
    return ok;
}

static bool measure_latency(bench *self, lk_error *error)
{
    double *ms = self->latencies_ms;
    const int frames = self->film.frames;
    self->film.frames = LK_MIN(frames, BARE_BURST_FRAMES);
    if (!try_bare(self, expose, error))
        return false;
    self->film.frames = frames;
    const double bare_ms = lk_bench_median(ms, self->bursts);
    if (!try_daemon(self, true, expose, error))
        return false;
    const double first_ms = ms[0], rest_ms = lk_bench_median(ms + 1, self->bursts - 1);
    const double median_ms = lk_bench_median(ms, self->bursts);
    show(self, "median latency", median_ms, "ms", "bare receiver", bare_ms);
    show(self, "worst latency", ms[self->bursts - 1], "ms", "bare receiver", bare_ms);
    show(self, "first burst", first_ms, "ms", "the rest", rest_ms);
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
    const lk_subject *subject = &self->subject;
    json_t *before = lk_subject_threads(subject), *used;
    const double cpu_s = lk_subject_cpu_s(subject);
    const clock_t own_start = clock();
    const int64_t start_ns = lk_clock_ns();
    const bool ok = stream(self, error);
    const double seconds = seconds_since(start_ns);
    json_t *after = ok ? lk_subject_threads(subject) : NULL;

    const char *name;
    json_object_foreach (after, name, used) {
        const double cores =
            (json_real_value(used) - json_real_value(json_object_get(before, name))) / seconds;
        if (cores >= 0.01)
            show(self, lk_path_of("threads: %s", name).text, cores, "cores", "channels",
                 self->channels);
    }
    if (ok) {
        show(self, "all threads", (lk_subject_cpu_s(subject) - cpu_s) / seconds, "cores",
             "channels", self->channels);
        show(self, "senders", (double)(clock() - own_start) / CLOCKS_PER_SEC / seconds, "cores",
             "channels", self->channels);
        show(self, "peak memory", lk_subject_peak_mib(subject), "MiB", "memory_mib",
             (double)lk_memory_pixel_bytes(lk_settings_memory(&self->settings->defaults, true)) /
                 LK_MIB * self->channels);
    }
    json_decref(before);
    json_decref(after);
    return ok;
}

static bool measure_receiving(bench *self, lk_error *error)
{
    if (!try_bare(self, stream, error))
        return false;
    const double bare = self->gb_per_s;
    if (!try_daemon(self, true, stream_and_profile, error))
        return false;
    show(self, "received", self->gb_per_s, "GB/s", "bare receivers", bare);
    return true;
}

/*
 * A disk drifts, so its yardstick is taken half before the daemon's turn and half after, once it is
 * warm. Nothing is removed until the end, since that slows the writes that follow.
 */
static bool store_between_plain_writes(bench *self, lk_error *error)
{
    lk_bare_writer plain = {&self->film, .folder = self->subject.folder.text};
    const int half = self->bursts / 2;
    double cold, before, after;
    if (!lk_bare_write(&plain, 1, &cold, error) || !lk_bare_write(&plain, half, &before, error) ||
        !stream_and_profile(self, error) || !lk_bare_write(&plain, half, &after, error))
        return false;
    show(self, "plain writes after", after, "GB/s", "those before", before);
    show(self, "stored", self->gb_per_s, "GB/s", "plain writes", 2 / (1 / before + 1 / after));
    return true;
}

static bool measure_storing(bench *self, lk_error *error)
{
    if (!try_bare(self, stream, error))
        return false;
    const double bare = self->gb_per_s;
    if (!try_daemon(self, false, store_between_plain_writes, error))
        return false;
    show(self, "stored", self->gb_per_s, "GB/s", "bare receivers", bare);
    return true;
}

/* After bursts, so that whatever they start is running too. */
static bool rest(bench *self, lk_error *error)
{
    if (!stream(self, error))
        return false;
    const double cpu_s = lk_subject_cpu_s(&self->subject);
    const int64_t start_ns = lk_clock_ns();
    if (!lk_cameras_rest(&self->cameras, self->seconds, error))
        return false;
    show(self, "idle", 100 * (lk_subject_cpu_s(&self->subject) - cpu_s) / seconds_since(start_ns),
         "%", "one core", 100);
    return true;
}

static bool measure_idling(bench *self, lk_error *error)
{
    return try_daemon(self, true, rest, error);
}

static const char *const mode_names[] = {"latency", "receive", "store", "idle", NULL};

static const struct {
    trial *measure;
    int bursts, most_channels;
} modes[] = {
    {measure_latency, 30, 1},
    {measure_receiving, 10, LK_MAX_CHANNELS},
    {measure_storing, 5, LK_MAX_CHANNELS},
    {measure_idling, 2, LK_MAX_CHANNELS},
};

int lk_bench_daemon(const lk_bench *common, const lk_settings *settings, const lk_args *args)
{
    const int mode = lk_name_find(mode_names, lk_args_get(args, "daemon"));
    if (mode < 0) {
        lk_log(LK_ERROR, "--daemon must be latency, receive, store or idle");
        return LK_EXIT_USAGE;
    }
    const char *folder = lk_args_get(args, "folder");
    bench self = {
        .settings = settings,
        .folder = folder ? folder : ".",
        .channels = 1,
        .bursts = modes[mode].bursts,
        .fps = 100,
        .seconds = 5,
        .json = common->json,
        .film = {{common->shape.rows ? common->shape : LK_REFERENCE_SHAPE, LK_UINT16},
                 .frames = LK_MAX(settings->defaults.params.frames, 1)},
    };
    if (!lk_args_int(args, "channels", 1, modes[mode].most_channels, &self.channels) ||
        !lk_args_int(args, "bursts", 2, LK_MOST_REPEATS, &self.bursts) ||
        !lk_args_real(args, "fps", 0.1, 1e6, &self.fps) ||
        !lk_args_real(args, "seconds", 0.01, 3600, &self.seconds))
        return LK_EXIT_USAGE;

    lk_error error;
    const bool ok = lk_film_draw(&self.film, &error) && modes[mode].measure(&self, &error);
    if (!ok)
        lk_log(LK_ERROR, "%s", error.text);
    free(self.film.pixels);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
