#include "tools/simulator/texture.h"

#include "tools/simulator/random.h"

lk_texture lk_texture_finer(lk_texture self, double times)
{
    return (lk_texture){lk_random_mix(self.key + (uint64_t)(times * 1000)),
                        (int)ceil(self.rows * times), (int)ceil(self.cols * times)};
}

static uint64_t bits_at(lk_texture self, int row, int col)
{
    return lk_random_mix(self.key + ((uint64_t)lk_wrap(row, self.rows) << 32) +
                         lk_wrap(col, self.cols));
}

/* One of four numbers from -1 to 1 in a hash. */
static double part(uint64_t bits, int which)
{
    return (uint16_t)(bits >> 16 * which) / 32768.0 - 1;
}

/* Random slopes at the nodes show the grid less than random heights do. */
static double slope_from(lk_texture self, int row, int col, double y, double x)
{
    const uint64_t bits = bits_at(self, row, col);
    return 1.5 * (part(bits, 0) * (y - row) + part(bits, 1) * (x - col)) + 0.5 * part(bits, 2);
}

double lk_texture_hills(lk_texture self, lk_offset at)
{
    const double y = at.y * self.rows, x = at.x * self.cols;
    const int row = (int)floor(y), col = (int)floor(x);
    const double down = lk_ease(y - row), across = lk_ease(x - col);
    double sum = 0;
    for (int i = 0; i < 2; i++)
        sum += (i ? down : 1 - down) * ((1 - across) * slope_from(self, row + i, col, y, x) +
                                        across * slope_from(self, row + i, col + 1, y, x));
    return sum;
}

typedef struct granule {
    double depth; /* how far inside it the place is, in granules; 0 in the lanes */
    double glow;  /* its own brightness, from -1 to 1 */
} granule;

/* Each node has a granule near it, and a place belongs to the nearest, allowing for their sizes. */
static granule granule_at(lk_texture self, lk_offset at)
{
    const double y = at.y * self.rows, x = at.x * self.cols;
    const int row = (int)lrint(y), col = (int)lrint(x);
    double nearest = INFINITY, second = INFINITY, glow = 0;
    for (int i = row - 1; i <= row + 1; i++) {
        for (int j = col - 1; j <= col + 1; j++) {
            const uint64_t bits = bits_at(self, i, j);
            const double dy = i + 0.42 * part(bits, 0) - y, dx = j + 0.42 * part(bits, 1) - x;
            const double distance = sqrt(dy * dy + dx * dx) + 0.13 * part(bits, 2);
            second = LK_MIN(second, LK_MAX(nearest, distance));
            glow = distance < nearest ? part(bits, 3) : glow;
            nearest = LK_MIN(nearest, distance);
        }
    }
    return (granule){second - nearest, glow};
}

/* The weights were fitted by eye to restored images, and to their power spectra. */
double lk_texture_granules(lk_texture self, lk_offset at)
{
    const lk_offset bent = {
        at.y + 0.16 / self.rows * lk_texture_hills(lk_texture_finer(self, 1.3), at),
        at.x + 0.16 / self.cols * lk_texture_hills(lk_texture_finer(self, 1.4), at)};
    const granule cell = granule_at(self, bent);
    const double inside = lk_ease(cell.depth / 0.3);
    const double broad = lk_texture_hills(lk_texture_finer(self, 0.45), at);
    const double fine = lk_texture_hills(lk_texture_finer(self, 3.1), bent);
    const double magnetic = lk_ease((lk_texture_hills(lk_texture_finer(self, 0.2), at) - 0.15) * 2);
    const double point = magnetic * (1 - inside) * lk_ease(fine * 1.5);
    return inside * (1.5 + 0.9 * cell.glow) + 1.1 * broad + 0.7 * fine + 8 * point - 0.9;
}
