#include "tools/lucky/input/file_source.h"

#include <stdlib.h>

#include "daemon/pipeline/bayer_detection.h"
#include "daemon/util/log.h"
#include "kernels/cpu/backend.h"

/* Small frames get this much room, so that waiting for a place is rare. */
static const size_t least_bytes = 16 * LK_MIB;

typedef struct place {
    int index; /* of the frame that lies there, or -1 */
    bool busy; /* a back end may be reading it */
} place;

struct lk_file_source {
    lk_file_source_options options;
    lk_ranker *judge;
    lk_arena arena;
    lk_burst_cost last_cost;

    const lk_input_burst *input;
    lk_burst *burst; /* that is being fed, or NULL */
    lk_error fault;  /* of a back end, which the judge is yet to hear of; or empty */
    place places[LK_MAX_FRAMES];
};

static lk_frame frame_like(const lk_input_burst *input)
{
    return (lk_frame){.format = input->format, .raster = input->raster};
}

/* A frame for each thread, and the one that is being read. */
static int room_for(const lk_file_source_options *options, const lk_input_burst *input)
{
    const size_t small = least_bytes / lk_arena_stride(input->format);
    const int enough = LK_MAX(lk_cpu_threads(options->memory.threads) + 1, (int)small);
    return options->keeps_pixels ? input->count : LK_MIN(enough, input->count);
}

size_t lk_file_source_bytes(const lk_file_source_options *options, const lk_input_burst *input)
{
    const lk_frame like = frame_like(input);
    return lk_burst_bytes(&like, room_for(options, input));
}

lk_file_source *lk_file_source_new(const lk_file_source_options *options, size_t memory_bytes,
                                   lk_error *error)
{
    lk_file_source *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    self->options = *options;
    if ((self->judge = lk_ranker_new(&options->judge, error)) &&
        lk_arena_open(&self->arena, options->judge.backend, memory_bytes, error))
        return self;
    lk_file_source_free(self);
    return NULL;
}

void lk_file_source_free(lk_file_source *self)
{
    if (!self)
        return;
    lk_ranker_free(self->judge);
    lk_arena_close(&self->arena);
    free(self);
}

static place *place_of(lk_file_source *self, int index)
{
    return &self->places[index % self->burst->room];
}

/* Waits until no back end reads the place of that frame. */
static void clear_place(lk_file_source *self, int index)
{
    if (!place_of(self, index)->busy)
        return;
    const lk_ranker_options *judge = &self->options.judge;
    lk_backend *backend = self->burst->failover.text[0] ? judge->spare : judge->backend;
    lk_error error;
    if (!backend->ops->wait(backend, &error))
        self->fault = error;
    for (int i = 0; i < self->burst->room; i++)
        self->places[i].busy = false;
}

static bool read_in_place(lk_file_source *self, int index, lk_frame *frame)
{
    clear_place(self, index);
    void *pixels = lk_burst_pixels(self->burst, index);
    const bool ok = lk_inputs_read(self->options.inputs, self->input, index, pixels, frame);
    place_of(self, index)->index = ok ? index : -1;
    return ok;
}

/* For a judge that starts over: on the spare back end, or with the region that it has found. */
static bool read_again(lk_file_source *self, int index, lk_error *error)
{
    lk_frame frame;
    if (read_in_place(self, index, &frame) &&
        (lk_digest_equal(frame.digest, self->burst->slots[index].digest) ||
         lk_inputs_complain(self->options.inputs, frame.source,
                            "it changed while it was being read"))) {
        lk_burst_make_cells(self->burst, index);
        return true;
    }
    place_of(self, index)->index = -1;
    return lk_fail(error, "frame %d cannot be read a second time", index);
}

static bool bring(void *context, int index, lk_error *error)
{
    lk_file_source *self = context;
    if (place_of(self, index)->index != index && !read_again(self, index, error))
        return false;
    /* Now, so that the next frame is read while this one is measured. */
    if (index + 1 < self->burst->count)
        clear_place(self, index + 1);
    place_of(self, index)->busy = true;
    if (!self->fault.text[0])
        return true;
    *error = self->fault;
    self->fault.text[0] = '\0';
    return false;
}

/* The arena was sized from headers, so it may lack room for a mosaic that only pixels show. */
static bool make_room_for_cells(lk_file_source *self, lk_frame *first, lk_error *error)
{
    lk_bayer_detect_within(first, first->count, self->options.params, self->options.memory);
    const size_t bytes = lk_burst_bytes(first, room_for(&self->options, self->input));
    if (bytes <= self->arena.bytes)
        return true;
    lk_arena larger = {0};
    if (!lk_arena_open(&larger, self->options.judge.backend, bytes, error)) {
        lk_arena_close(&larger);
        return false;
    }
    first->pixels = memcpy(larger.memory, first->pixels, lk_format_bytes(first->format));
    lk_arena_close(&self->arena);
    self->arena = larger;
    return true;
}

/* A file can be read again with more memory, so its frames are never stored unranked. */
static bool make_room_to_score(lk_file_source *self, const lk_frame *first, lk_error *error)
{
    lk_burst_cost cost;
    if (!lk_burst_cost_of(&cost, first, first->count, self->options.params, self->options.memory,
                          error) ||
        (!lk_burst_cost_check(&cost, error) && cost.lacks == LK_LACKS_SCORING))
        return false;
    if (cost.lacks != LK_LACKS_NOTHING)
        lk_log(LK_WARNING, "burst %s: %s", first->burst, error->text);
    /* What a burst of another size left behind would come on top of this one's. */
    if (self->options.memory.bytes && self->last_cost.pixel_bytes != cost.pixel_bytes) {
        void *in_use = lk_arena_take(&self->arena, lk_arena_stride(first->format));
        lk_arena_trim(&self->arena);
        lk_arena_give_back(&self->arena, in_use);
        lk_ranker_trim(self->judge);
    }
    self->last_cost = cost;
    return true;
}

static bool begin(lk_file_source *self, lk_frame *first, lk_error *error)
{
    if (!make_room_for_cells(self, first, error) || !make_room_to_score(self, first, error))
        return false;
    lk_burst *burst = lk_burst_new(first, first->count, self->options.params, self->arena.memory);
    if (!burst)
        return lk_fail_memory(error);
    burst->room = room_for(&self->options, self->input);
    burst->supply = (lk_supply){bring, self};
    self->burst = burst;
    self->fault.text[0] = '\0';
    const int taken = first->index % burst->room;
    for (int i = 0; i < burst->room; i++)
        self->places[i] = (place){.index = i == taken ? first->index : -1};
    lk_burst_cost_apply(&self->last_cost, burst);
    lk_ranker_begin(self->judge, burst);
    return true;
}

bool lk_file_source_feed(lk_file_source *self, const lk_input_burst *input, int index,
                         lk_error *error)
{
    lk_frame frame;
    self->input = input;
    /* The first frame to be read opens the burst; it is moved if it was not the first in order. */
    if (!(self->burst
              ? read_in_place(self, index, &frame)
              : lk_inputs_read(self->options.inputs, input, index, self->arena.memory, &frame)))
        return true;
    if (!self->burst && !begin(self, &frame, error))
        return false;
    if (!self->options.keeps_pixels)
        frame.cards = NULL;
    if (!lk_burst_put(self->burst, &frame, LK_MOST_CARDS_BYTES - self->burst->cards_bytes))
        return lk_fail_memory(error);
    lk_ranker_add_frame(self->judge, self->burst, index);
    return true;
}

lk_burst *lk_file_source_finish(lk_file_source *self)
{
    lk_burst *burst = self->burst;
    if (burst)
        lk_ranker_finish(self->judge, burst);
    self->burst = NULL;
    return burst;
}
