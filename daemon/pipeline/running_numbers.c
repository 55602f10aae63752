#include "daemon/pipeline/running_numbers.h"

#include <inttypes.h>
#include <stdio.h>

void lk_name_by_number(char id[LK_ID_SIZE], int64_t first_number)
{
    snprintf(id, LK_ID_SIZE, "%" PRId64, first_number);
}

void lk_numbering_reset(lk_numbering *self)
{
    self->cadence.length = 0;
}

static bool was_seen(const lk_numbering *self, int64_t number)
{
    const int at = (int)(number % LK_NUMBERS_REMEMBERED);
    return self->recent[at].seen && self->recent[at].number == number;
}

static int64_t first_of_burst(lk_cadence cadence, int64_t number)
{
    return number - (number - cadence.first) % cadence.length;
}

/* Where the count starts anew, or -1 if it goes on. */
static int64_t find_start(const lk_numbering *self, int64_t number, lk_digest digest, int length)
{
    if (self->cadence.length == 0 || number < self->earlier.first ||
        self->highest - number >= LK_NUMBERS_REMEMBERED)
        return number;
    if (!was_seen(self, number) ||
        lk_digest_equal(self->recent[number % LK_NUMBERS_REMEMBERED].digest, digest))
        return -1;

    /*
     * A camera may start each time with the same frames, blank ones say, which looked like repeats.
     */
    const int64_t first = first_of_burst(self->cadence, number);
    const bool led_by_repeats = self->repeats_first <= first && self->repeats_end == number;
    return led_by_repeats && first <= number && length == self->cadence.length ? first : number;
}

bool lk_numbering_contradicts(const lk_numbering *self, int64_t number, lk_digest digest)
{
    const int length = self->cadence.length;
    return find_start(self, number, digest, length) >= 0 ||
           (!was_seen(self, number) && self->highest - number >= 2 * (int64_t)length);
}

void lk_numbering_note_gap(lk_numbering *self, lk_gap gap)
{
    self->gap = gap;
}

static void start_count(lk_numbering *self, lk_cadence cadence, int64_t highest)
{
    memset(self->recent, 0, sizeof self->recent);
    self->cadence = self->earlier = cadence;
    self->highest = highest;
    self->resumed = cadence.first;
}

void lk_numbering_resume(lk_numbering *self, int64_t number, int index, int length)
{
    start_count(self, (lk_cadence){number - index, length}, number - 1);
    self->gap = LK_PAUSE;
}

static void change_cadence(lk_numbering *self, int64_t first, int length)
{
    self->earlier = self->cadence;
    self->cadence = (lk_cadence){first, length};
}

/* Moves the bursts' boundaries to where an acquisition began, for a number above the highest. */
static void align_to_acquisition(lk_numbering *self, int64_t number, int length, lk_position *place)
{
    const int64_t latest_first = first_of_burst(self->cadence, self->highest);
    if (self->gap != LK_NO_GAP) {
        self->resumed = number;
        if (self->gap == LK_IDLE) {
            change_cadence(self, number, length);
            self->highest = number;
        }
    } else if (self->resumed > latest_first && number - latest_first >= self->cadence.length) {
        place->moved_from = latest_first;
        place->moved_by = (int)(self->resumed - latest_first);
        change_cadence(self, self->resumed, self->cadence.length);
    }
}

static void follow_repeats(lk_numbering *self, int64_t number)
{
    const bool repeat = was_seen(self, number);
    if (!repeat || number < self->repeats_end - 1 || number > self->repeats_end)
        self->repeats_first = number;
    self->repeats_end = number + (repeat && number < INT64_MAX);
}

lk_position lk_numbering_place(lk_numbering *self, int64_t number, lk_digest digest, int length)
{
    const int64_t start = find_start(self, number, digest, length);
    lk_position place = {.restarted = start >= 0};
    if (place.restarted)
        start_count(self, (lk_cadence){start, length}, number);
    follow_repeats(self, number);
    if (number > self->highest)
        align_to_acquisition(self, number, length, &place);
    self->gap = LK_NO_GAP;

    const int64_t latest_first = first_of_burst(self->cadence, self->highest);
    if (number - latest_first >= self->cadence.length) {
        const int64_t next_first = latest_first + self->cadence.length;
        place.skipped_bursts = (number - next_first) / length;
        if (length != self->cadence.length)
            change_cadence(self, next_first, length);
    }
    self->highest = LK_MAX(self->highest, number);

    const int at = (int)(number % LK_NUMBERS_REMEMBERED);
    self->recent[at].seen = true;
    self->recent[at].number = number;
    self->recent[at].digest = digest;

    const lk_cadence cadence = number < self->cadence.first ? self->earlier : self->cadence;
    place.first_number = first_of_burst(cadence, number);
    place.index = (int)(number - place.first_number);
    place.count = cadence.length;
    return place;
}
