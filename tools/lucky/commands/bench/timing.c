#include "tools/lucky/commands/bench/timing.h"

#include <stdlib.h>

#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/statistics.h"
#include "daemon/util/clock.h"
#include "tools/lucky/display.h"
#include "tools/simulator/simulator.h"

bool lk_bench_simulate(void *frames, lk_format format, int count, lk_preset preset, lk_error *error)
{
    lk_conditions conditions = lk_conditions_of(preset);
    conditions.format = format;
    lk_simulator *simulator = lk_simulator_new(&conditions, error);
    if (!simulator)
        return false;
    const double reference = (double)LK_REFERENCE_SHAPE.rows * LK_REFERENCE_SHAPE.cols;
    const double fitting = LK_REFERENCE_FRAMES * reference / format.shape.rows / format.shape.cols;
    const int drawn = (int)LK_MIN(ceil(fitting), count);
    const size_t stride = lk_arena_stride(format);
    for (int i = 0; i < count; i++) {
        char *frame = (char *)frames + i * stride;
        lk_show_progress("frames drawn", i, count);
        if (i < drawn)
            lk_simulator_draw(simulator, frame);
        else
            memcpy(frame, frame - drawn * stride, lk_format_bytes(format));
    }
    lk_hide_progress();
    lk_simulator_free(simulator);
    return true;
}

lk_burst *lk_bench_rank(lk_ranker *ranker, const lk_channel_params *params, void *frames,
                        lk_format format, int count, lk_error *error)
{
    lk_burst *burst = lk_burst_new(&(lk_frame){.format = format}, count, params, frames);
    if (!burst) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    lk_ranker_begin(ranker, burst);
    for (int i = 0; i < count; i++) {
        burst->slots[i].verdict = LK_UNRANKED;
        burst->slots[i].digest.low = i; /* or screening would take them for copies */
        lk_ranker_add_frame(ranker, burst, i);
    }
    lk_ranker_finish(ranker, burst);
    if (!burst->error.text[0])
        return burst;
    *error = burst->error;
    lk_burst_unref(burst);
    return NULL;
}

void lk_bench_show(bool json, const char *what, double value, const char *unit, const char *beside,
                   double baseline)
{
    if (!json) {
        printf("%-25s%9.2f %-6s%-20s%9.2f%8.2f x\n", what, value, unit, beside, baseline,
               value / baseline);
        fflush(stdout);
        return;
    }
    json_t *row =
        json_pack("{s:s, s:f, s:s, s:s, s:f, s:f}", "what", what, "value", value, "unit", unit,
                  "beside", beside, "yardstick", baseline, "ratio", value / baseline);
    lk_show_json(row);
    json_decref(row);
}

static bool time_once(lk_timed_fn *work, void *context, double *ms, lk_error *error)
{
    const int64_t start_ns = lk_clock_ns();
    const bool ok = work(context, error);
    *ms = (double)(lk_clock_ns() - start_ns) / LK_NS_PER_MS;
    return ok;
}

bool lk_bench_time(const lk_bench *self, lk_timed_fn *work, lk_timed_fn *baseline, void *context,
                   lk_timing *timing, lk_error *error)
{
    double times[LK_MAX_REPEATS + 1], ratios[LK_MAX_REPEATS + 1];
    double baselines[LK_MAX_REPEATS + 1] = {0};
    for (int i = 0; i <= self->repeats; i++) {
        if ((baseline && !time_once(baseline, context, &baselines[i], error)) ||
            !time_once(work, context, &times[i], error))
            return false;
        ratios[i] = baseline ? times[i] / baselines[i] : 1;
        lk_show_progress("runs timed", i, self->repeats);
    }
    lk_hide_progress();
    *timing = (lk_timing){lk_quantile_of_doubles(times + 1, self->repeats, 0.5),
                          lk_quantile_of_doubles(baselines + 1, self->repeats, 0.5),
                          lk_quantile_of_doubles(ratios + 1, self->repeats, 0.5)};
    return true;
}
