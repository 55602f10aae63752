#include "tests/conformance/clarity.h"

#include <complex.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/metric/clarity/combine.h"
#include "tests/conformance/room.h"

enum { SIDE = LK_CLARITY_SIDE, RINGS = LK_CLARITY_RINGS, FAR = 100, PASSES = 3 };

/* One tile in every frame that takes part. */
typedef struct stack {
    const lk_clarity_layout *layout;
    int side, count;
    double complex *spectra, *cross;
    double complex waves[SIDE][SIDE]; /* exp(-2 pi i f x / side), either way round */
    double complex mesh_turns[SIDE];  /* exp(2 pi i j / mesh) */
    double power[RINGS], noise[RINGS], weight[RINGS];
} stack;

static double complex *spectrum(const stack *self, int i)
{
    return self->spectra + (size_t)i * self->layout->bin_count;
}

static double power_of(double complex value)
{
    return creal(value) * creal(value) + cimag(value) * cimag(value);
}

static double normalise(const double *first, int pitch, int side, double tile[SIDE][SIDE])
{
    double sum = 0, level = 0, present = 0;
    for (int i = 0; i < side * side; i++) {
        const double value = tile[i / side][i % side] = first[i / side * pitch + i % side];
        sum += isfinite(value) ? value : 0;
        level += isfinite(value) ? fabs(value) : 0;
        present += isfinite(value) ? 1 : 0;
    }
    for (int i = 0; i < side * side; i++)
        tile[i / side][i % side] = (tile[i / side][i % side] - sum / present) * present / level;
    return present ? level / present : 0;
}

static double mended(double tile[SIDE][SIDE], int side, int y, int x)
{
    double sorted[8], sum = 0;
    int count = 0;
    for (int v = LK_MAX(y - 1, 0); v <= LK_MIN(y + 1, side - 1); v++)
        for (int u = LK_MAX(x - 1, 0); u <= LK_MIN(x + 1, side - 1); u++) {
            if ((v == y && u == x) || !isfinite(tile[v][u]))
                continue;
            int at = count++;
            for (; at > 0 && sorted[at - 1] > tile[v][u]; at--)
                sorted[at] = sorted[at - 1];
            sorted[at] = tile[v][u];
            sum += tile[v][u];
        }
    const double value = tile[y][x];
    if (!isfinite(value))
        return count ? sum / count : 0;
    if (count < 3)
        return value;
    const double low = sorted[1], high = sorted[count - 2], farthest = 6 * (high - low);
    if (value > high)
        return fmin(value, high + fmax(farthest - (value - high), 0));
    return value < low ? fmax(value, low - fmax(farthest - (low - value), 0)) : value;
}

/* Gives the level. */
static double measure(const stack *self, const double *first, int pitch, double complex *out)
{
    static double raw[SIDE][SIDE], tile[SIDE][SIDE];
    static double complex rows[SIDE][SIDE / 2];
    const lk_clarity_layout *layout = self->layout;
    const int side = self->side;
    const double level = normalise(first, pitch, side, raw);

    double weights = 0, of_row[SIDE] = {0}, of_column[SIDE] = {0}, of_all = 0;
    for (int i = 0; i < side; i++)
        weights += layout->window[i];
    for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++) {
            tile[y][x] = mended(raw, side, y, x);
            of_row[y] += tile[y][x] * layout->window[x] / weights;
            of_column[x] += tile[y][x] * layout->window[y] / weights;
            of_all += tile[y][x] * layout->window[x] * layout->window[y] / (weights * weights);
        }
    memset(rows, 0, side * sizeof *rows);
    for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++) {
            const double value = (tile[y][x] - of_row[y] - of_column[x] + of_all) *
                                 layout->window[x] * layout->window[y];
            for (int fx = 0; fx < side / 2; fx++)
                rows[y][fx] += value * self->waves[x][fx];
        }
    for (int k = 0; k < layout->bin_count; k++) {
        const double complex *wave = self->waves[(layout->bins[k].fy + side) % side];
        out[k] = 0;
        for (int y = 0; y < side; y++)
            out[k] += rows[y][layout->bins[k].fx] * wave[y];
    }
    return level;
}

static void remove_pattern(stack *self)
{
    const lk_clarity_layout *layout = self->layout;
    const int n = self->count, floor = layout->rings;
    double complex *mean = self->cross;
    double of_frames[RINGS] = {0}, of_mean[RINGS] = {0};
    for (int k = 0; k < layout->bin_count; k++) {
        const int ring = layout->bins[k].ring, bins = lk_clarity_ring_bins(layout, ring);
        mean[k] = 0;
        for (int i = 0; i < n; i++) {
            mean[k] += spectrum(self, i)[k] / n;
            of_frames[ring] += power_of(spectrum(self, i)[k]) / n / bins;
        }
        of_mean[ring] += power_of(mean[k]) / bins;
    }
    const double pattern = n > 2 ? fmax((n * of_mean[floor] - of_frames[floor]) / (n - 1), 0) : 0;
    for (int ring = 0; ring < layout->rings; ring++) {
        const double doubt = sqrt(1.0 / lk_clarity_ring_bins(layout, ring) +
                                  1.0 / lk_clarity_ring_bins(layout, floor));
        const double removed = fmin(pattern * (1 + 2.5 * doubt), of_mean[ring]);
        self->power[ring] = fmax(of_frames[ring] - removed, 1e-4 * of_frames[ring]);
        self->noise[ring] = fmax(of_frames[floor] - pattern, 0);
        self->weight[ring] = layout->emphasis[ring] / (self->power[ring] + self->noise[ring]);
        for (int k = layout->ring_start[ring]; k < layout->ring_start[ring + 1]; k++)
            for (int i = 0; i < n; i++)
                spectrum(self, i)[k] -= (1 - sqrt(1 - removed / of_mean[ring])) * mean[k];
    }
}

/* Fills `cross` for a frame and the mean of the others within reach, and gives their number. */
static int cross_with_others(const stack *self, int i, int reach)
{
    const int first = LK_MAX(i - reach, 0), last = LK_MIN(i + reach, self->count - 1);
    for (int k = 0; k < self->layout->scored_bins; k++) {
        double complex sum = 0;
        for (int j = first; j <= last; j++)
            sum += j == i ? 0 : spectrum(self, j)[k];
        self->cross[k] = spectrum(self, i)[k] * conj(sum) / LK_MAX(last - first, 1);
    }
    return last - first;
}

static double vertex(double before, double at, double after)
{
    return fmin(fmax((after - before) / (2 * (2 * at - before - after)), -0.5), 0.5);
}

static lk_clarity_move find_move(const stack *self, int i, int pass)
{
    static double height[SIDE][SIDE];
    const lk_clarity_layout *layout = self->layout;
    const int others = cross_with_others(self, i, FAR), mesh = layout->mesh, zero = mesh / 4 + 1;
    if (others == 0)
        return (lk_clarity_move){0, 0};

    int y = zero, x = zero;
    for (int v = 0; v <= 2 * zero; v++) {
        double complex by_fx[SIDE / 2] = {0};
        for (int k = 0; k < layout->scored_bins; k++) {
            const lk_clarity_bin bin = layout->bins[k];
            by_fx[bin.fx] += self->cross[k] * self->weight[bin.ring] *
                             self->mesh_turns[(bin.fy * (v - zero) + mesh * mesh) % mesh];
        }
        for (int u = 0; u <= 2 * zero; u++) {
            height[v][u] = 0;
            for (int fx = 0; fx < self->side / 2; fx++)
                height[v][u] +=
                    creal(by_fx[fx] * self->mesh_turns[(fx * (u - zero) + mesh * mesh) % mesh]);
        }
    }
    for (int v = 1; v < 2 * zero; v++)
        for (int u = 1; u < 2 * zero; u++)
            if (height[v][u] > height[y][x])
                y = v, x = u;

    const double share = pass == 0 || others == 1 ? others / (others + 1.0) : 1;
    const double dy = y - zero + vertex(height[y - 1][x], height[y][x], height[y + 1][x]);
    const double dx = x - zero + vertex(height[y][x - 1], height[y][x], height[y][x + 1]);
    return (lk_clarity_move){(float)(share * dy * self->side / mesh),
                             (float)(share * dx * self->side / mesh)};
}

/* Gives the coherence. */
static double reweigh(stack *self, int pass)
{
    const lk_clarity_layout *layout = self->layout;
    double *common = room_for(layout->scored_bins, sizeof *common), of_ring[RINGS] = {0},
           coherence = 0;
    for (int i = 0; i < self->count; i++) {
        cross_with_others(self, i, FAR);
        for (int k = 0; k < layout->scored_bins; k++)
            common[k] += creal(self->cross[k]) / self->count;
    }
    for (int k = 0; k < layout->scored_bins; k++) {
        const int ring = layout->bins[k].ring;
        double power = 0;
        for (int i = 0; i < self->count; i++)
            power += power_of(spectrum(self, i)[k]) / self->count;
        coherence += layout->emphasis[ring] * common[k] / (power + 1e-3 * self->power[ring]);
        of_ring[ring] += common[k] / lk_clarity_ring_bins(layout, ring);
    }
    free(common);

    const double chance = 2.0 / LK_MIN(self->count, FAR) + 0.05 / layout->tiles;
    for (int ring = 0; ring < layout->rings; ring++) {
        const double restraint = 0.02 * self->power[ring] + chance * self->noise[ring];
        self->weight[ring] = layout->emphasis[ring] /
                             (fmax(of_ring[ring], 0) + (pass < PASSES - 1 ? 2.5 : 1) * restraint);
    }
    return coherence;
}

static void take_height(const stack *self, int i, lk_clarity_record *record)
{
    const lk_clarity_layout *layout = self->layout;
    double floor = 0;
    for (int k = layout->scored_bins; k < layout->bin_count; k++)
        floor += power_of(spectrum(self, i)[k]) / (layout->bin_count - layout->scored_bins);
    cross_with_others(self, i, LK_MIN(LK_MAX(self->count / 3, 6), 32));
    for (int k = 0; k < layout->scored_bins; k++) {
        const double part =
            self->weight[layout->bins[k].ring] *
            (self->count > 2 ? creal(self->cross[k]) : power_of(spectrum(self, i)[k]) - floor);
        record->figure[LK_CLARITY_PEAK] += part;
        record->figure[LK_CLARITY_CONTROL] += part * layout->bins[k].sign;
    }
}

static void score_tile(stack *self, lk_clarity_record **records)
{
    const lk_clarity_layout *layout = self->layout;
    double coherence = 0;
    remove_pattern(self);
    for (int pass = 0; pass < PASSES; pass++) {
        for (int i = 0; i < self->count; i++)
            records[i]->move = find_move(self, i, pass);
        for (int i = 0; i < self->count; i++) {
            const double dy = records[i]->move.dy, dx = records[i]->move.dx;
            for (int k = 0; k < layout->scored_bins; k++)
                spectrum(self, i)[k] *=
                    cexp(2 * M_PI * I * (layout->bins[k].fy * dy + layout->bins[k].fx * dx) /
                         self->side);
            records[i]->offset.dy += (float)dy;
            records[i]->offset.dx += (float)dx;
        }
        coherence = reweigh(self, pass);
    }
    for (int i = 0; i < self->count; i++) {
        take_height(self, i, records[i]);
        records[i]->figure[LK_CLARITY_COHERENCE] = coherence;
    }
}

static bool has_light(const double *frame, size_t pixels)
{
    for (size_t i = 0; i < pixels; i++)
        if (isfinite(frame[i]) && frame[i] != 0)
            return true;
    return false;
}

void reference_clarity(const lk_recipe *recipe, lk_shape shape, const double *frames, int count,
                       const bool *use, lk_scores *scores)
{
    static lk_clarity_records burst;
    static lk_clarity_record *of_member[LK_MAX_FRAMES];
    const size_t pixels = (size_t)shape.rows * shape.cols;
    lk_plan plan;
    lk_clarity_layout layout;
    lk_error error;
    if (!lk_plan_init(&plan, recipe, shape, &error) ||
        !lk_clarity_layout_init(&layout, &plan, &error))
        abort();

    lk_clarity_record *records = room_for((size_t)count * layout.tiles, sizeof *records);
    burst = (lk_clarity_records){records, layout.tiles * sizeof *records, count, .members = 0};
    for (int frame = 0; frame < count; frame++)
        if (use[frame] && has_light(frames + frame * pixels, pixels))
            burst.frame_of[burst.members++] = frame;

    stack self = {&layout, layout.side, burst.members,
                  .spectra = room_for((size_t)count * layout.bin_count, sizeof *self.spectra),
                  .cross = room_for(layout.bin_count, sizeof *self.cross)};
    for (int j = 0; j < self.side; j++) {
        for (int x = 0; x <= j; x++)
            self.waves[j][x] = self.waves[x][j] = cexp(-2 * M_PI * I * j * x / self.side);
        self.mesh_turns[j] = cexp(2 * M_PI * I * j / layout.mesh);
    }
    for (int tile = 0; self.count > 0 && tile < layout.tiles; tile++) {
        const size_t first = (size_t)(plan.area.row + layout.origin[tile].row) * shape.cols +
                             plan.area.col + layout.origin[tile].col;
        for (int i = 0; i < self.count; i++) {
            of_member[i] = &records[burst.frame_of[i] * layout.tiles + tile];
            of_member[i]->figure[LK_CLARITY_LEVEL] = measure(
                &self, frames + burst.frame_of[i] * pixels + first, shape.cols, spectrum(&self, i));
        }
        score_tile(&self, of_member);
    }
    lk_clarity_combine(&layout, &burst, scores);
    free(self.spectra);
    free(self.cross);
    free(records);
    free(layout.bins);
}
