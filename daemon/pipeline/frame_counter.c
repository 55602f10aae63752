#include "daemon/pipeline/frame_counter.h"

#include <inttypes.h>
#include <stdio.h>

/* A late frame may belong to the burst before the latest, but hardly to an older one. */
enum { MAX_LATENESS_BURSTS = 2 };

void lk_burst_id_from_number(char id[LK_ID_SIZE], int64_t first_number)
{
    snprintf(id, LK_ID_SIZE, "%" PRId64, first_number);
}

void lk_frame_counter_reset(lk_frame_counter *self)
{
    self->grid.length = 0;
}

static bool was_seen(const lk_frame_counter *self, int64_t number)
{
    const int at = (int)(number % LK_MAX_RECENT_NUMBERS);
    return self->recent[at].seen && self->recent[at].number == number;
}

static int64_t first_of_burst(lk_burst_grid grid, int64_t number)
{
    return number - (number - grid.first) % grid.length;
}

/* Returns the number at which this frame shows the counter to have restarted, or -1. */
static int64_t find_restart(const lk_frame_counter *self, int64_t number, lk_digest digest,
                            int length)
{
    if (self->grid.length == 0 || number < self->previous_grid.first ||
        self->highest - number >= LK_MAX_RECENT_NUMBERS)
        return number;
    if (!was_seen(self, number) ||
        lk_digest_equal(self->recent[number % LK_MAX_RECENT_NUMBERS].digest, digest))
        return -1;

    /* A camera may start every run with identical frames, which were mistaken for repeats. */
    const int64_t first = first_of_burst(self->grid, number);
    const bool follows_repeats = self->repeats_first <= first && self->repeats_end == number;
    return follows_repeats && first <= number && length == self->grid.length ? first : number;
}

bool lk_frame_counter_conflicts(const lk_frame_counter *self, int64_t number, lk_digest digest)
{
    const int length = self->grid.length;
    return find_restart(self, number, digest, length) >= 0 ||
           (!was_seen(self, number) &&
            self->highest - number >= MAX_LATENESS_BURSTS * (int64_t)length);
}

static void start_counter(lk_frame_counter *self, lk_burst_grid grid, int64_t highest)
{
    memset(self->recent, 0, sizeof self->recent);
    self->grid = self->previous_grid = grid;
    self->highest = highest;
    self->first_after_pause = grid.first;
}

void lk_frame_counter_resume(lk_frame_counter *self, int64_t number, int index, int length)
{
    start_counter(self, (lk_burst_grid){number - index, length}, number - 1);
    self->gap = LK_PAUSE;
}

static void change_grid(lk_frame_counter *self, int64_t first, int length)
{
    self->previous_grid = self->grid;
    self->grid = (lk_burst_grid){first, length};
}

/* Moves the bursts' boundaries to where an acquisition began, for a number above the highest. */
static void align_to_acquisition(lk_frame_counter *self, int64_t number, int length,
                                 lk_burst_position *position)
{
    const int64_t latest_first = first_of_burst(self->grid, self->highest);
    if (self->gap != LK_NO_GAP) {
        self->first_after_pause = number;
        if (self->gap == LK_IDLE) {
            change_grid(self, number, length);
            self->highest = number;
        }
    } else if (self->first_after_pause > latest_first &&
               number - latest_first >= self->grid.length) {
        position->moved_from = latest_first;
        position->moved_by = (int)(self->first_after_pause - latest_first);
        change_grid(self, self->first_after_pause, self->grid.length);
    }
}

static void track_repeats(lk_frame_counter *self, int64_t number)
{
    const bool repeat = was_seen(self, number);
    if (!repeat || number < self->repeats_end - 1 || number > self->repeats_end)
        self->repeats_first = number;
    self->repeats_end = number + (repeat && number < INT64_MAX);
}

lk_burst_position lk_frame_counter_place(lk_frame_counter *self, int64_t number, lk_digest digest,
                                         int length)
{
    const int64_t start = find_restart(self, number, digest, length);
    lk_burst_position position = {.restarted = start >= 0};
    if (position.restarted)
        start_counter(self, (lk_burst_grid){start, length}, number);
    track_repeats(self, number);
    if (number > self->highest)
        align_to_acquisition(self, number, length, &position);
    self->gap = LK_NO_GAP;

    const int64_t latest_first = first_of_burst(self->grid, self->highest);
    if (number - latest_first >= self->grid.length) {
        const int64_t next_first = latest_first + self->grid.length;
        position.skipped_bursts = (number - next_first) / length;
        if (length != self->grid.length)
            change_grid(self, next_first, length);
    }
    self->highest = LK_MAX(self->highest, number);

    const int at = (int)(number % LK_MAX_RECENT_NUMBERS);
    self->recent[at].seen = true;
    self->recent[at].number = number;
    self->recent[at].digest = digest;

    const lk_burst_grid grid = number < self->grid.first ? self->previous_grid : self->grid;
    position.first_number = first_of_burst(grid, number);
    position.index = (int)(number - position.first_number);
    position.count = grid.length;
    return position;
}
