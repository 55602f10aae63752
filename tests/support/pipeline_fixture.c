#include "tests/support/pipeline_fixture.h"

#include <stdio.h>

#include "daemon/util/digest.h"

enum { DEFAULT_MEMORY_BURSTS = 8 };

lk_backend *open_cpu_backend(void)
{
    lk_error error;
    lk_backend *backend =
        lk_backend_open(&(lk_backend_options){.choice = LK_CPU, .threads = 2}, &error);
    assert_ok(backend, &error);
    return backend;
}

pipeline_fixture *fixture_new(fixture_options options)
{
    const lk_channel_params params = {
        .scoring = {.metric = options.metric, .ring = {0.05, 0.15}},
        .frames = FIXTURE_FRAMES,
        .keep = 0.5,
        .screen = true,
        .timeout_ms = FIXTURE_TIMEOUT_MS,
    };
    pipeline_fixture *self = test_calloc(1, sizeof *self);
    self->backend = open_cpu_backend();
    self->cache = lk_burst_cache_new();
    const lk_pipeline_options channel = {
        .ranker.backend = self->backend,
        .memory_bytes = sizeof self->pixels * FIXTURE_FRAMES *
                        (options.memory_bursts ? options.memory_bursts : DEFAULT_MEMORY_BURSTS),
        .senders_can_retry = options.senders_can_retry,
        .cache = self->cache,
    };
    self->pipeline = lk_pipeline_new(&channel, &params, &self->reason);
    assert_ok(self->pipeline, &self->reason);
    return self;
}

void fixture_free(pipeline_fixture *self)
{
    lk_pipeline_free(self->pipeline);
    lk_burst_cache_free(self->cache);
    lk_backend_close(self->backend);
    test_free(self);
}

lk_frame fixture_frame(pipeline_fixture *self, const char *burst, int index, int contrast)
{
    uint64_t scene = 1;
    for (int i = 0; i < LK_LENGTH(self->pixels); i++)
        self->pixels[i] = (uint16_t)(30000 + contrast * (random_below(&scene, 41) - 20));
    lk_frame frame = {
        .format = {{FIXTURE_SIDE, FIXTURE_SIDE}, LK_UINT16},
        .pixels = self->pixels,
        .digest = lk_digest_of(self->pixels, sizeof self->pixels),
        .index = index,
        .time = "2026-03-14T02:15:00",
    };
    snprintf(frame.burst, sizeof frame.burst, "%s", burst);
    return frame;
}

lk_offer_result fixture_offer(pipeline_fixture *self, lk_frame frame)
{
    self->reason.text[0] = '\0';
    return lk_pipeline_offer(self->pipeline, &frame, self->now_ns, &self->reason);
}

void fixture_send(pipeline_fixture *self, const char *burst, int index, int contrast)
{
    assert_int_equal(fixture_offer(self, fixture_frame(self, burst, index, contrast)), LK_ACCEPTED);
}

void fixture_send_burst(pipeline_fixture *self, const char *burst, int first_contrast)
{
    for (int i = 0; i < FIXTURE_FRAMES; i++)
        fixture_send(self, burst, i, first_contrast + i);
}

int64_t fixture_advance_clock(pipeline_fixture *self, int ms)
{
    self->now_ns += ms * LK_NS_PER_MS;
    return lk_pipeline_tick(self->pipeline, self->now_ns);
}

lk_burst *fixture_take(pipeline_fixture *self)
{
    lk_burst *burst = lk_pipeline_take(self->pipeline);
    assert_non_null(burst);
    return burst;
}

void fixture_check_closed(pipeline_fixture *self, const char *id, const char *verdicts,
                          const char *file, int line)
{
    char found[128] = "no closed burst", expected[128];
    lk_burst *burst = lk_pipeline_take(self->pipeline);
    if (burst) {
        snprintf(found, sizeof found, "%s: %s", burst->id, verdicts_of(burst));
        lk_pipeline_release(self->pipeline, burst);
    }
    snprintf(expected, sizeof expected, "%s: %s", id, verdicts);
    _assert_string_equal(found, expected, file, line);
}

lk_pipeline_stats fixture_stats(const pipeline_fixture *self)
{
    return lk_pipeline_get_stats(self->pipeline);
}

const char *verdicts_of(const lk_burst *burst)
{
    static const char letters[LK_VERDICTS] = {
        [LK_MISSING] = '-', [LK_GOOD] = 'G',     [LK_BAD] = 'B',
        [LK_INVALID] = 'I', [LK_UNRANKED] = 'U',
    };
    static char text[LK_MAX_FRAMES + 1];
    for (int i = 0; i < burst->count; i++)
        text[i] = letters[burst->slots[i].verdict];
    text[burst->count] = '\0';
    return text;
}
