#include "tests/conformance/metric/clarity_tile_reference.h"

#include <string.h>

enum { SIDE = LK_CLARITY_SIDE };

/*
 * Converts the tile to contrasts and returns its level. Sets `zero` to what a pixel of 0 has
 * become.
 */
static double normalise(reference_tile tile, int side, double *zero)
{
    double sum = 0, level = 0, present = 0;
    for (int i = 0; i < side * side; i++) {
        const double value = tile[i / side][i % side];
        sum += isfinite(value) ? value : 0;
        level += isfinite(value) ? fabs(value) : 0;
        present += isfinite(value) ? 1 : 0;
    }
    for (int i = 0; i < side * side; i++) {
        const double contrast = (tile[i / side][i % side] - sum / present) * present / level;
        tile[i / side][i % side] = isfinite(contrast) ? contrast : NAN;
    }
    *zero = (0 - sum / present) * present / level;
    return present ? level / present : 0;
}

typedef struct ray {
    int y, x, dy, dx;
} ray;

/*
 * Counts the consecutive pixels after the ray's start that are holes, or if `holes` is false are
 * not.
 */
static int run_length(reference_tile tile, int side, double zero, ray along, bool holes)
{
    int length = 0;
    for (int y = along.y + along.dy, x = along.x + along.dx;
         LK_MIN(y, x) >= 0 && LK_MAX(y, x) < side &&
         (isnan(tile[y][x]) || tile[y][x] == zero) == holes;
         y += along.dy, x += along.dx)
        length++;
    return length;
}

static double filled(reference_tile tile, int side, double zero, int y, int x)
{
    const bool is_zero = tile[y][x] == zero;
    double sum = 0, weights = 0;
    for (int direction = 0; direction < 4 && (is_zero || isnan(tile[y][x])); direction++) {
        const int dy = direction < 2 ? 2 * direction - 1 : 0,
                  dx = direction < 2 ? 0 : 2 * direction - 5;
        const int before = run_length(tile, side, zero, (ray){y, x, dy, dx}, true);
        const int after = run_length(tile, side, zero, (ray){y, x, -dy, -dx}, true);
        const ray to_rim = {y + before * dy, x + before * dx, dy, dx};
        const int lit = run_length(tile, side, zero, to_rim, false);
        const int far_y = y - (after + 1) * dy, far_x = x - (after + 1) * dx;
        const bool is_long =
            before + after >= 7 || LK_MIN(far_y, far_x) < 0 || LK_MAX(far_y, far_x) >= side;
        if (lit == 0 || (is_zero && (lit < 4 || !is_long)))
            continue;
        double rim = HUGE_VAL;
        for (int step = 1; step <= (is_zero ? 4 : 1); step++)
            rim = fmin(rim, tile[to_rim.y + step * dy][to_rim.x + step * dx]);
        sum += rim / pow(before + 1, 2);
        weights += 1 / pow(before + 1, 2);
    }
    return weights > 0 ? sum / weights : isnan(tile[y][x]) ? 0 : tile[y][x];
}

static void insert(double *sorted, int count, double value)
{
    for (; count > 0 && sorted[count - 1] > value; count--)
        sorted[count] = sorted[count - 1];
    sorted[count] = value;
}

static int reflected(int at, int side)
{
    return at < 0 ? 1 : at == side ? side - 2 : at;
}

static double despiked(reference_tile tile, int side, double zero, int y, int x)
{
    double all[8], nearest[4], diagonal[4];
    for (int i = 0, count = 0, diagonals = 0; i < 9; i++) {
        const double value = tile[reflected(y + i / 3 - 1, side)][reflected(x + i % 3 - 1, side)];
        if (i == 4)
            continue;
        if (i % 2)
            insert(nearest, count - diagonals, value);
        else
            insert(diagonal, diagonals++, value);
        insert(all, count++, value);
    }
    const double value = tile[y][x], low = all[1], high = all[6];
    const double farthest =
        6 * (high - low) + 30 * fmax(nearest[1] - diagonal[2], 0) + 4 * fmax(high - zero - 1.5, 0);
    if (low == zero)
        return value;
    if (value > high)
        return fmin(value, high + fmax(farthest - (value - high), 0));
    return value < low ? fmax(value, low - fmax(farthest - (low - value), 0)) : value;
}

/* Removes most of the rows' and columns' means and applies the window. Returns the centring. */
static double flatten(const lk_clarity_layout *layout, reference_tile tile)
{
    const int side = layout->side;
    const float *window = layout->window;
    double weights = 0, squares = 0, of_row[SIDE] = {0}, of_column[SIDE] = {0}, of_all = 0;
    for (int i = 0; i < side; i++) {
        weights += window[i];
        squares += window[i] * window[i] / (double)side;
    }
    for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++) {
            of_row[y] += tile[y][x] * window[x] / weights;
            of_column[x] += tile[y][x] * window[y] / weights;
            of_all += tile[y][x] * window[x] * window[y] / (weights * weights);
        }
    double plain = 0, windowed = 0;
    for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++) {
            const double flat = tile[y][x] - 0.6 * (of_row[y] + of_column[x]) + 0.36 * of_all;
            tile[y][x] = flat * window[x] * window[y];
            plain += flat * flat;
            windowed += tile[y][x] * tile[y][x];
        }
    return plain > 0 ? windowed / (plain * squares * squares) : 1;
}

static void transform(const lk_clarity_layout *layout, reference_tile tile,
                      double complex *spectrum)
{
    static double complex rows[SIDE][SIDE / 2];
    const int side = layout->side;
    double complex waves[SIDE];
    for (int i = 0; i < side; i++)
        waves[i] = cexp(-2 * M_PI * I * i / side);
    memset(rows, 0, side * sizeof *rows);
    for (int y = 0; y < side; y++)
        for (int fx = 0; fx < side / 2; fx++)
            for (int x = 0, phase = 0; x < side; x++, phase += fx - (phase + fx >= side ? side : 0))
                rows[y][fx] += tile[y][x] * waves[phase];
    for (int k = 0; k < layout->bin_count; k++) {
        spectrum[k] = 0;
        for (int y = 0; y < side; y++)
            spectrum[k] +=
                rows[y][layout->bins[k].fx] * waves[(layout->bins[k].fy + side) * y % side];
    }
}

void reference_measure_tile(const lk_clarity_layout *layout, reference_tile tile,
                            lk_clarity_record *record, double complex *spectrum)
{
    static reference_tile whole;
    const int side = layout->side;
    double zero, power[LK_CLARITY_RINGS] = {0};
    record->level = normalise(tile, side, &zero);
    for (int i = 0; i < side * side; i++)
        whole[i / side][i % side] = filled(tile, side, zero, i / side, i % side);
    for (int i = 0; i < side * side; i++)
        tile[i / side][i % side] = despiked(whole, side, zero, i / side, i % side);
    record->centring = (float)flatten(layout, tile);
    record->spike = 0;
    for (int y = 1; y < side - 1; y++)
        for (int x = 0; x < side; x++)
            record->spike =
                fmaxf(record->spike, (float)(2 * tile[y][x] - tile[y - 1][x] - tile[y + 1][x]));
    transform(layout, tile, spectrum);
    for (int k = 0; k < layout->bin_count; k++)
        power[layout->bins[k].ring] += power_of(spectrum[k]);
    for (int ring = 0; ring <= layout->rings; ring++)
        record->power[ring] = (float)(power[ring] / lk_clarity_ring_bins(layout, ring));
}
