#include "tools/lucky/input/file_source.h"

#include <stdlib.h>

#include "daemon/pipeline/bayer_detection.h"
#include "daemon/util/log.h"
#include "kernels/cpu/backend.h"

/* Small frames get buffers for two runs, so that one is read while the other is measured. */
static const size_t min_ring_bytes = 2 * (size_t)LK_RUN_BYTES;

typedef struct buffer {
    int index; /* of the frame in this buffer, or -1 */
    bool busy; /* a back end may be reading it */
} buffer;

struct lk_file_source {
    lk_file_source_options options;
    lk_ranker *ranker;
    lk_arena arena;
    lk_burst_cost last_cost;

    const lk_input_burst *input;
    lk_burst *burst;        /* the burst that is being read, or NULL */
    lk_error backend_error; /* not yet passed to the ranker; or empty */
    buffer buffers[LK_MAX_FRAMES];
};

/* There is a buffer for each thread, and one for the frame that is being read. */
static int buffer_count(const lk_file_source_options *options, const lk_input_burst *input)
{
    const size_t small = min_ring_bytes / lk_arena_stride(input->format);
    const int enough = LK_MAX(lk_cpu_threads(options->memory.threads) + 1, (int)small);
    return options->keeps_pixels ? input->count : LK_MIN(enough, input->count);
}

size_t lk_file_source_bytes(const lk_file_source_options *options, const lk_input_burst *input)
{
    const lk_frame like = {.format = input->format, .pixel_layout = input->pixel_layout};
    return lk_burst_bytes(&like, buffer_count(options, input));
}

lk_file_source *lk_file_source_new(const lk_file_source_options *options, size_t memory_bytes,
                                   lk_error *error)
{
    lk_file_source *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->options = *options;
    if ((self->ranker = lk_ranker_new(&options->ranker, error)) &&
        lk_arena_open(&self->arena, options->ranker.backend, memory_bytes, error))
        return self;
    lk_file_source_free(self);
    return NULL;
}

void lk_file_source_free(lk_file_source *self)
{
    if (!self)
        return;
    lk_ranker_free(self->ranker);
    lk_arena_close(&self->arena);
    free(self);
}

static buffer *buffer_of(lk_file_source *self, int index)
{
    return &self->buffers[index % self->burst->capacity];
}

/* Waits until no back end is reading the buffer of frame `index`. */
static void wait_for_buffer(lk_file_source *self, int index)
{
    if (!buffer_of(self, index)->busy)
        return;
    const lk_ranker_options *ranker = &self->options.ranker;
    lk_backend *backend = self->burst->failover.reason.text[0] ? ranker->fallback : ranker->backend;
    lk_error error;
    if (!backend->ops->wait(backend, &error))
        self->backend_error = error;
    for (int i = 0; i < self->burst->capacity; i++)
        self->buffers[i].busy = false;
}

static bool read_into_buffer(lk_file_source *self, int index, lk_frame *frame)
{
    wait_for_buffer(self, index);
    void *pixels = lk_burst_pixels(self->burst, index);
    const bool ok = self->options.read(self->options.context, self->input, index, pixels, frame);
    buffer_of(self, index)->index = ok ? index : -1;
    return ok;
}

/* The ranker needs this when it starts over: after a failover, or with a region that it found. */
static bool read_again(lk_file_source *self, int index, lk_error *error)
{
    lk_frame frame;
    const bool was_read = read_into_buffer(self, index, &frame);
    if (was_read && lk_digest_equal(frame.digest, self->burst->slots[index].digest)) {
        lk_burst_make_cells(self->burst, index);
        return true;
    }
    if (was_read)
        self->options.on_changed(self->options.context, &frame);
    buffer_of(self, index)->index = -1;
    return lk_fail(error, "frame %d cannot be read a second time", index);
}

static bool load_frame(void *context, int index, lk_error *error)
{
    lk_file_source *self = context;
    return buffer_of(self, index)->index == index || read_again(self, index, error);
}

static bool mark_busy(void *context, int first, int count, lk_error *error)
{
    lk_file_source *self = context;
    /* Waiting now lets the next frames be read while these are measured. */
    if (first + count < self->burst->count)
        wait_for_buffer(self, first + count);
    for (int i = first; i < first + count; i++)
        buffer_of(self, i)->busy = true;
    if (!self->backend_error.text[0])
        return true;
    *error = self->backend_error;
    self->backend_error.text[0] = '\0';
    return false;
}

/* The arena was sized from headers, which may not show a Bayer pattern that the pixels have. */
static bool grow_for_bayer_cells(lk_file_source *self, lk_frame *first, lk_error *error)
{
    lk_bayer_detect_within(first, first->count, self->options.params, self->options.memory);
    const size_t bytes = lk_burst_bytes(first, buffer_count(&self->options, self->input));
    if (bytes <= self->arena.bytes)
        return true;
    lk_arena larger = {0};
    if (!lk_arena_open(&larger, self->options.ranker.backend, bytes, error)) {
        lk_arena_close(&larger);
        return false;
    }
    first->pixels = memcpy(larger.memory, first->pixels, lk_format_bytes(first->format));
    lk_arena_close(&self->arena);
    self->arena = larger;
    return true;
}

/* A file can be read again with more memory, so its frames are never stored unranked. */
static bool check_scoring_memory(lk_file_source *self, const lk_frame *first, lk_error *error)
{
    lk_burst_cost cost;
    if (!lk_burst_cost_of(&cost, first, first->count, self->options.params, self->options.memory,
                          error) ||
        (!lk_burst_cost_check(&cost, error) && cost.lacks == LK_LACKS_SCORING))
        return false;
    if (cost.lacks != LK_LACKS_NOTHING)
        lk_log(LK_WARNING, "burst %s: %s", first->burst, error->text);
    /* Memory left by a burst of another size would add to this burst's. */
    if (self->options.memory.bytes && self->last_cost.pixel_bytes != cost.pixel_bytes) {
        void *in_use = lk_arena_alloc(&self->arena, lk_arena_stride(first->format));
        lk_arena_trim(&self->arena);
        lk_arena_free(&self->arena, in_use);
        lk_ranker_trim(self->ranker);
    }
    self->last_cost = cost;
    return true;
}

static bool begin(lk_file_source *self, lk_frame *first, lk_error *error)
{
    if (!grow_for_bayer_cells(self, first, error) || !check_scoring_memory(self, first, error))
        return false;
    lk_burst *burst = lk_burst_new(first, first->count, self->options.params, self->arena.memory);
    if (!burst)
        return lk_fail_memory(error);
    burst->capacity = buffer_count(&self->options, self->input);
    burst->loader = (lk_frame_loader){load_frame, self, mark_busy};
    self->burst = burst;
    self->backend_error.text[0] = '\0';
    const int taken = first->index % burst->capacity;
    for (int i = 0; i < burst->capacity; i++)
        self->buffers[i] = (buffer){.index = i == taken ? first->index : -1};
    lk_burst_cost_apply(&self->last_cost, burst);
    lk_ranker_begin(self->ranker, burst);
    return true;
}

bool lk_file_source_read_frame(lk_file_source *self, const lk_input_burst *input, int index,
                               lk_error *error)
{
    lk_frame frame;
    self->input = input;
    /* The first frame to be read opens the burst; it is moved if it was not the first in order. */
    if (!(self->burst ? read_into_buffer(self, index, &frame)
                      : self->options.read(self->options.context, input, index, self->arena.memory,
                                           &frame)))
        return true;
    if (!self->burst && !begin(self, &frame, error))
        return false;
    if (!self->options.keeps_pixels)
        frame.cards = NULL;
    if (!lk_burst_put(self->burst, &frame, LK_MAX_CARDS_BYTES - self->burst->cards_bytes))
        return lk_fail_memory(error);
    lk_ranker_add_frame(self->ranker, self->burst, index);
    return true;
}

lk_burst *lk_file_source_finish(lk_file_source *self)
{
    lk_burst *burst = self->burst;
    if (burst)
        lk_ranker_finish(self->ranker, burst);
    if (burst && self->options.keeps_pixels) /* Those who store it find every frame in place. */
        burst->loader = (lk_frame_loader){0};
    self->burst = NULL;
    return burst;
}
