#include "kernels/metric/clarity/combine.h"

#include <string.h>

#include "kernels/metric/clarity/burst.h"

enum { WEIGHING_ROUNDS = 3, SEPARATING_ROUNDS = 12 };

/* A tile whose light wavers by this share, against the others', has half the say. */
static const double wavering = 0.03;

/* The rim of a hole is equally sharp in every frame, and would pass for a steady signal. */
static const double say_if_holed = 0.01;

typedef struct burst {
    const lk_clarity_layout *layout;
    const lk_clarity_records *records;
    int members, tiles;
    double weight[LK_CLARITY_TILES]; /* they sum to 1, unless all are 0 */
} burst;

static lk_clarity_record *frame_records(const lk_clarity_records *records, int frame)
{
    return (lk_clarity_record *)((char *)records->first + frame * records->pitch_bytes);
}

static lk_clarity_record *records_of(const burst *self, int member)
{
    return frame_records(self->records, self->records->frame_of[member]);
}

void lk_clarity_enrol(const lk_clarity_layout *layout, lk_clarity_records *records, const bool *use)
{
    records->members = 0;
    for (int frame = 0; frame < records->frames; frame++) {
        bool measured = false;
        for (int tile = 0; use[frame] && tile < layout->tiles; tile++)
            measured |= frame_records(records, frame)[tile].figure[LK_CLARITY_LEVEL] > 0;
        if (measured)
            records->frame_of[records->members++] = frame;
    }
}

/* `overlap` is by whole shifts, to one beyond `last`. */
static double overlap_at(const double *overlap, int last, double shift)
{
    const double distance = LK_MIN(fabs(shift), last);
    const int whole = (int)distance;
    return (overlap[whole] + (distance - whole) * (overlap[whole + 1] - overlap[whole])) / *overlap;
}

/* The window stays put when the scene moves, which lowers the peak of a frame no less sharp. */
static void make_up_for_motion(const burst *self)
{
    const lk_clarity_layout *layout = self->layout;
    const int last = layout->side / 4;
    double overlap[LK_CLARITY_SIDE] = {0};
    for (int shift = 0; shift <= last + 1; shift++)
        for (int i = shift; i < layout->side; i++)
            overlap[shift] += layout->window[i] * layout->window[i - shift];

    for (int i = 0; i < self->members; i++)
        for (int tile = 0; tile < self->tiles; tile++) {
            lk_clarity_record *record = &records_of(self, i)[tile];
            record->figure[LK_CLARITY_PEAK] /= overlap_at(overlap, last, record->offset.dy) *
                                               overlap_at(overlap, last, record->offset.dx);
        }
}

/* Divides a tile's levels by their mean, and its peaks and controls by the peaks', if it can. */
static bool make_relative(const burst *self, int tile)
{
    double level = 0, peak = 0;
    for (int i = 0; i < self->members; i++) {
        level += records_of(self, i)[tile].figure[LK_CLARITY_LEVEL] / self->members;
        peak += records_of(self, i)[tile].figure[LK_CLARITY_PEAK] / self->members;
    }
    if (!(level > 0 && peak > 0))
        return false;
    for (int i = 0; i < self->members; i++) {
        double *figure = records_of(self, i)[tile].figure;
        figure[LK_CLARITY_LEVEL] /= level;
        figure[LK_CLARITY_PEAK] /= peak;
        figure[LK_CLARITY_CONTROL] /= peak;
    }
    return true;
}

/* A tile's coherence, beyond the 1.1 standard errors that aligning pure noise can give. */
static double signal_in(const burst *self, int tile)
{
    const lk_clarity_layout *layout = self->layout;
    double variance = 0;
    for (int ring = 0; ring < layout->rings; ring++)
        variance += (double)layout->emphasis[ring] * layout->emphasis[ring] *
                    lk_clarity_ring_bins(layout, ring);
    return fmax(records_of(self, 0)[tile].figure[LK_CLARITY_COHERENCE] - 1.25 * sqrt(variance), 0);
}

static void set_weights(burst *self, const double *weight)
{
    double total = 0;
    for (int tile = 0; tile < self->tiles; tile++)
        total += weight[tile];
    for (int tile = 0; tile < self->tiles; tile++)
        self->weight[tile] = total > 0 ? weight[tile] / total : 0;
}

static double consensus(const burst *self, int member, lk_clarity_figure which)
{
    const lk_clarity_record *records = records_of(self, member);
    double mean = 0;
    for (int tile = 0; tile < self->tiles; tile++)
        mean += self->weight[tile] * records[tile].figure[which];
    return mean;
}

/*
 * Gives less say to tiles in which a figure departs from the consensus: half, at a mean square of
 * `tolerance` squared, or with none, at the tiles' mean.
 */
static void weigh_by_agreement(burst *self, lk_clarity_figure which, double tolerance)
{
    double before[LK_CLARITY_TILES];
    memcpy(before, self->weight, sizeof before);
    for (int round = 0; round < WEIGHING_ROUNDS; round++) {
        double departure[LK_CLARITY_TILES] = {0}, weight[LK_CLARITY_TILES], usual = 1e-12;
        for (int i = 0; i < self->members; i++) {
            const double agreed = consensus(self, i, which);
            for (int tile = 0; tile < self->tiles; tile++) {
                const double off = records_of(self, i)[tile].figure[which] - agreed;
                departure[tile] += self->weight[tile] > 0 ? off * off : 0;
            }
        }
        for (int tile = 0; tile < self->tiles; tile++) {
            departure[tile] /= self->members;
            usual += self->weight[tile] * departure[tile];
        }
        for (int tile = 0; tile < self->tiles; tile++)
            weight[tile] =
                before[tile] / (departure[tile] + (tolerance > 0 ? tolerance * tolerance : usual));
        set_weights(self, weight);
    }
}

/*
 * Sky has no signal; a flare, or a limb that moves in and out of a tile, makes its light waver; and
 * whatever else spoils a tile makes it disagree. Gives the burst's quality.
 */
static double weigh_tiles(burst *self)
{
    double weight[LK_CLARITY_TILES], total = 0, squares = 0;
    for (int tile = 0; tile < self->tiles; tile++) {
        const double signal = signal_in(self, tile);
        weight[tile] = self->layout->holed[tile] ? say_if_holed * signal : signal;
        total += weight[tile];
        squares += weight[tile] * signal;
    }
    for (int tile = 0; tile < self->tiles; tile++)
        weight[tile] = !make_relative(self, tile) ? 0 : total > 0 ? weight[tile] : 1;
    set_weights(self, weight);
    weigh_by_agreement(self, LK_CLARITY_LEVEL, wavering);
    weigh_by_agreement(self, LK_CLARITY_PEAK, 0);
    return total > 0 ? squares / total : 0;
}

static double variance_of(const burst *self, lk_clarity_figure which)
{
    double mean = 0, variance = 0;
    for (int i = 0; i < self->members; i++)
        mean += consensus(self, i, which) / self->members;
    for (int i = 0; i < self->members; i++)
        variance += pow(consensus(self, i, which) - mean, 2) / self->members;
    return variance;
}

/* Each peak is a frame's sharpness times its neighbours' mean. Heron's square root, for all. */
static void separate(const burst *self, double *sharpness)
{
    const int members = self->members, reach = lk_clarity_near(members);
    double peak[LK_MAX_FRAMES];
    double before[LK_MAX_FRAMES + 1]; /* the sum of the sharpness before each */
    for (int i = 0; i < members; i++) {
        peak[i] = fmax(consensus(self, i, LK_CLARITY_PEAK), 1e-6);
        sharpness[i] = sqrt(peak[i]);
    }
    for (int round = 0; members >= LK_CLARITY_QUORUM && round < SEPARATING_ROUNDS; round++) {
        before[0] = 0;
        for (int i = 0; i < members; i++)
            before[i + 1] = before[i] + sharpness[i];
        for (int i = 0; i < members; i++) {
            const lk_clarity_span span = lk_clarity_neighbours(i, members, reach);
            const double others = before[span.end] - before[span.first] - sharpness[i];
            sharpness[i] = (sharpness[i] + peak[i] * lk_clarity_others(span) / others) / 2;
        }
    }
}

void lk_clarity_combine(const lk_clarity_layout *layout, const lk_clarity_records *records,
                        lk_scores *scores)
{
    burst self = {layout, records, records->members, layout->tiles, {0}};
    scores->quality = scores->spread_to_noise = NAN;
    for (int frame = 0; frame < records->frames; frame++)
        scores->of[frame] = NAN;
    if (self.members == 0)
        return;

    if (self.members >= LK_CLARITY_QUORUM)
        make_up_for_motion(&self);
    const double quality = weigh_tiles(&self);
    if (self.members >= LK_CLARITY_QUORUM) {
        scores->quality = quality;
        scores->spread_to_noise = sqrt(variance_of(&self, LK_CLARITY_PEAK) /
                                       (variance_of(&self, LK_CLARITY_CONTROL) + 1e-10));
    }

    double sharpness[LK_MAX_FRAMES], mean = 0;
    separate(&self, sharpness);
    for (int i = 0; i < self.members; i++)
        mean += sharpness[i] / self.members;
    for (int i = 0; i < self.members; i++) {
        lk_alignment *alignment = &scores->alignments[records->frame_of[i]];
        scores->of[records->frame_of[i]] = sharpness[i] / mean;
        *alignment = (lk_alignment){.placed = true};
        for (int tile = 0; tile < self.tiles; tile++) {
            alignment->rows += (float)self.weight[tile] * records_of(&self, i)[tile].offset.dy;
            alignment->cols += (float)self.weight[tile] * records_of(&self, i)[tile].offset.dx;
        }
    }
}
