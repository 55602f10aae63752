#include "tools/simulator/texture.h"

#include "tools/simulator/random.h"

lk_texture lk_texture_finer(lk_texture self, double factor)
{
    return (lk_texture){lk_random_mix(self.key + (uint64_t)(factor * 1000)),
                        (int)ceil(self.rows * factor), (int)ceil(self.cols * factor)};
}

static uint64_t hash_at(lk_texture self, int row, int col)
{
    return lk_random_mix(self.key + (uint64_t)lk_wrap(row, self.rows) * self.cols +
                         lk_wrap(col, self.cols));
}

/* Returns one of the four numbers from -1 to 1 that a hash holds. */
static double hash_part(uint64_t bits, int which)
{
    return (uint16_t)(bits >> 16 * which) / 32768.0 - 1;
}

/* Random slopes at the nodes show the grid less than random heights do. */
static double slope_from(lk_texture self, int row, int col, double y, double x)
{
    const uint64_t bits = hash_at(self, row, col);
    return 1.5 * (hash_part(bits, 0) * (y - row) + hash_part(bits, 1) * (x - col)) +
           0.5 * hash_part(bits, 2);
}

double lk_texture_noise(lk_texture self, lk_offset at)
{
    const double y = at.y * self.rows, x = at.x * self.cols;
    const int row = (int)floor(y), col = (int)floor(x);
    const double down = lk_smoothstep(y - row), across = lk_smoothstep(x - col);
    double sum = 0;
    for (int i = 0; i < 2; i++)
        sum += (i ? down : 1 - down) * ((1 - across) * slope_from(self, row + i, col, y, x) +
                                        across * slope_from(self, row + i, col + 1, y, x));
    return sum;
}

lk_granules lk_granules_of(lk_texture cells)
{
    return (lk_granules){.cells = cells,
                         .bend_down = lk_texture_finer(cells, 1.7),
                         .bend_across = lk_texture_finer(cells, 1.8),
                         .broad = lk_texture_finer(cells, 0.7),
                         .fine = lk_texture_finer(cells, 3.1),
                         .magnetic = lk_texture_finer(cells, 0.2)};
}

typedef struct granule {
    double inside;     /* from 0 in the lanes to 1 */
    double brightness; /* from -1 to 1 */
} granule;

/* Each node has a granule near it. A position belongs to the nearest, allowing for their sizes. */
static granule granule_at(lk_texture self, lk_offset at)
{
    enum { NEIGHBOURS = 9 };
    const double scatter = 0.42, size_spread = 0.15, lane_width = 0.3; /* in node spacings */
    const double y = at.y * self.rows, x = at.x * self.cols;
    const int middle_row = (int)lrint(y), middle_col = (int)lrint(x);
    double distances[NEIGHBOURS], brightnesses[NEIGHBOURS], inside = 1;
    int nearest = 0;
    for (int i = 0; i < NEIGHBOURS; i++) {
        const int row = middle_row + i / 3 - 1, col = middle_col + i % 3 - 1;
        const uint64_t bits = hash_at(self, row, col);
        const double dy = row + scatter * hash_part(bits, 0) - y,
                     dx = col + scatter * hash_part(bits, 1) - x;
        distances[i] = sqrt(dy * dy + dx * dx) + size_spread * hash_part(bits, 2);
        brightnesses[i] = hash_part(bits, 3);
        nearest = distances[i] < distances[nearest] ? i : nearest;
    }
    for (int i = 0; i < NEIGHBOURS; i++) /* a product, which rounds the corners */
        inside *=
            i == nearest ? 1 : lk_smoothstep((distances[i] - distances[nearest]) / lane_width);
    return (granule){inside, brightnesses[nearest]};
}

/* The weights follow the look and the power spectrum of a restored image from a 1 m telescope. */
double lk_granules_at(const lk_granules *self, lk_offset at)
{
    const lk_offset bent = {at.y + 0.15 / self->cells.rows * lk_texture_noise(self->bend_down, at),
                            at.x +
                                0.15 / self->cells.cols * lk_texture_noise(self->bend_across, at)};
    const granule cell = granule_at(self->cells, bent);
    const double broad = lk_texture_noise(self->broad, at);
    const double fine = lk_texture_noise(self->fine, bent);
    const double magnetic = lk_smoothstep(2 * (lk_texture_noise(self->magnetic, at) - 0.15));
    const double point = magnetic * (1 - cell.inside) * lk_smoothstep(1.5 * fine);
    return cell.inside * (1.4 + 0.5 * cell.brightness) + 0.9 * broad + 0.9 * fine + 7 * point - 0.8;
}
