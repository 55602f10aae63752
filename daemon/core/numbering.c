#include "daemon/core/numbering.h"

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
    if (place.restarted) {
        memset(self->recent, 0, sizeof self->recent);
        self->cadence = self->earlier = (lk_cadence){start, length};
        self->highest = number;
    }
    follow_repeats(self, number);

    const int64_t latest_first = first_of_burst(self->cadence, self->highest);
    if (number - latest_first >= self->cadence.length) {
        const int64_t next_first = latest_first + self->cadence.length;
        place.skipped_bursts = (number - next_first) / length;
        if (length != self->cadence.length) {
            self->earlier = self->cadence;
            self->cadence = (lk_cadence){next_first, length};
        }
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
