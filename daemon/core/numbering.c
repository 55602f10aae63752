#include "daemon/core/numbering.h"

void lk_numbering_reset(lk_numbering *self)
{
    self->length = 0;
}

static bool starts_anew(const lk_numbering *self, int64_t number, lk_digest digest)
{
    if (self->length == 0 || number < self->first ||
        self->highest - number >= LK_NUMBERS_REMEMBERED)
        return true;
    const int at = (int)(number % LK_NUMBERS_REMEMBERED);
    return self->recent[at].seen && self->recent[at].number == number &&
           !lk_digest_equal(self->recent[at].digest, digest);
}

static int64_t burst_of(const lk_numbering *self, int64_t number)
{
    return (number - self->first) / self->length;
}

lk_place lk_numbering_place(lk_numbering *self, int64_t number, lk_digest digest, int length)
{
    lk_place place = {.restarted = starts_anew(self, number, digest)};
    if (place.restarted) {
        memset(self->recent, 0, sizeof self->recent);
        self->first = self->highest = number;
        self->length = length;
    }

    const int64_t next_burst = burst_of(self, self->highest) + 1;
    if (burst_of(self, number) >= next_burst) {
        const int64_t next_number = self->first + next_burst * self->length;
        place.skipped_bursts = (number - next_number) / length;
        if (length != self->length) {
            self->first = next_number;
            self->length = length;
        }
    }
    self->highest = LK_MAX(self->highest, number);

    const int at = (int)(number % LK_NUMBERS_REMEMBERED);
    self->recent[at].seen = true;
    self->recent[at].number = number;
    self->recent[at].digest = digest;

    place.count = self->length;
    place.index = (int)((number - self->first) % self->length);
    place.first_number = number - place.index;
    return place;
}
