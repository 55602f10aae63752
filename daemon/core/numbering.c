#include "daemon/core/numbering.h"

void lk_numbering_reset(lk_numbering *self)
{
    self->grid.length = 0;
}

static bool starts_anew(const lk_numbering *self, int64_t number, lk_digest digest)
{
    if (self->grid.length == 0 || number < self->earlier.first ||
        self->highest - number >= LK_NUMBERS_REMEMBERED)
        return true;
    const int at = (int)(number % LK_NUMBERS_REMEMBERED);
    return self->recent[at].seen && self->recent[at].number == number &&
           !lk_digest_equal(self->recent[at].digest, digest);
}

static int64_t first_of_burst(lk_grid grid, int64_t number)
{
    return number - (number - grid.first) % grid.length;
}

lk_place lk_numbering_place(lk_numbering *self, int64_t number, lk_digest digest, int length)
{
    lk_place place = {.restarted = starts_anew(self, number, digest)};
    if (place.restarted) {
        memset(self->recent, 0, sizeof self->recent);
        self->grid = self->earlier = (lk_grid){number, length};
        self->highest = number;
    }

    const int64_t latest_first = first_of_burst(self->grid, self->highest);
    if (number - latest_first >= self->grid.length) {
        const int64_t next_first = latest_first + self->grid.length;
        place.skipped_bursts = (number - next_first) / length;
        if (length != self->grid.length) {
            self->earlier = self->grid;
            self->grid = (lk_grid){next_first, length};
        }
    }
    self->highest = LK_MAX(self->highest, number);

    const int at = (int)(number % LK_NUMBERS_REMEMBERED);
    self->recent[at].seen = true;
    self->recent[at].number = number;
    self->recent[at].digest = digest;

    const lk_grid grid = number < self->grid.first ? self->earlier : self->grid;
    place.first_number = first_of_burst(grid, number);
    place.index = (int)(number - place.first_number);
    place.count = grid.length;
    return place;
}
