/*
 * A test fixture: one channel's pipeline on the CPU back end, with a simulated clock and synthetic
 * frames. Only the test's own thread may use it. A step that goes wrong fails the running test.
 */
#pragma once

#include "daemon/pipeline/pipeline.h"
#include "tests/support/check.h"

enum {
    FIXTURE_SIDE = 64,
    FIXTURE_FRAMES = 4, /* A burst has this many frames, and half of them are kept. */
    FIXTURE_TIMEOUT_MS = 1000,
};

typedef struct fixture_options {
    lk_metric metric;
    int memory_bursts; /* The memory budget holds this many bursts. 0 stands for 8. */
    bool senders_can_retry;
} fixture_options;

typedef struct pipeline_fixture {
    lk_backend *backend;
    lk_burst_cache *cache;
    lk_pipeline *pipeline;
    int64_t now_ns;  /* This is the simulated clock, which starts at 0. */
    lk_error reason; /* This says why the latest frame was not taken. */
    uint16_t pixels[FIXTURE_SIDE * FIXTURE_SIDE];
} pipeline_fixture;

lk_backend *open_cpu_backend(void);

pipeline_fixture *fixture_new(fixture_options options);
void fixture_free(pipeline_fixture *self);

/*
 * Makes a frame of one fixed scene. A higher `contrast`, up to 1000, gives a higher gradient score,
 * and 0 gives a blank frame. The frame points into `self->pixels`, which the next call overwrites.
 */
lk_frame fixture_frame(pipeline_fixture *self, const char *burst, int index, int contrast);

/* Offers `frame` to the pipeline at the simulated time. */
lk_offer_result fixture_offer(pipeline_fixture *self, lk_frame frame);

/* Makes and offers a frame, and fails the test unless the pipeline takes it. */
void fixture_send(pipeline_fixture *self, const char *burst, int index, int contrast);

/* Sends a whole burst, whose contrast rises by one from frame to frame. */
void fixture_send_burst(pipeline_fixture *self, const char *burst, int first_contrast);

/* Advances the clock by `ms`, runs `lk_pipeline_tick` and returns its result. */
int64_t fixture_advance_clock(pipeline_fixture *self, int ms);

/* Takes the next closed burst, which the caller releases. Fails the test if there is none. */
lk_burst *fixture_take(pipeline_fixture *self);

/* Takes and releases the next closed burst, which must have this id and these verdicts. */
#define assert_closed(self, id, verdicts) \
    fixture_check_closed(self, id, verdicts, __FILE__, __LINE__)
#define assert_none_closed(self) assert_null(lk_pipeline_take((self)->pipeline))

void fixture_check_closed(pipeline_fixture *self, const char *id, const char *verdicts,
                          const char *file, int line);

lk_pipeline_stats fixture_stats(const pipeline_fixture *self);

/*
 * Returns one letter for each frame: G for good, B for bad, I for invalid, U for unranked and - for
 * missing. The next call overwrites the text.
 */
const char *verdicts_of(const lk_burst *burst);
