/* Clarity's last step, on the host for every back end: from the tiles' records to scores. */
#include <string.h>

#include "kernels/metric/clarity/registration.h"

enum { WEIGHING_ROUNDS = 3, SEPARATING_ROUNDS = 12 };

/* A tile whose light wavers by this share, against the others', has half the weight. */
static const double wavering = 0.1;

/* The `centring` of an even texture, and of a target that lies wholly where the window is 1. */
static const double even_centring = 1, inner_centring = 1.35;

/* By how many standard deviations a frame's peak must top the highest that chance gives. */
static const double placing_margin = 0.9;

/* Shares of what is expected, under which a frame's first peak or amplitude puts it in doubt. */
static const double doubtful_height = 0.4, doubtful_amplitude = 0.25;

/* By how much near frames match better than all: beyond chance, and enough to use them alone. */
static const double least_evolution = 0.01, full_evolution = 0.04;

/* Power does not depend on the other frames, so it counts for this much once the scene evolves. */
static const double evolving_power_share = 0.6;

/* Power always counts for this much, and a burst of up to `few_members` is scored by it alone. */
static const double least_power_share = 0.15, few_members = 4;

/* In frames that are all alike, less quality than this is a sensor's glow or stripes. */
static const double least_still_quality = 0.12;

/* What the tiles are weighed and averaged by. */
typedef enum figure { LEVEL, NEAR_PEAK, PEAK, CONTROL, POWER, FIGURES } figure;

typedef struct burst {
    const lk_clarity_layout *layout;
    const lk_clarity_records *records;
    int members, tiles;
    double amplitude[LK_MAX_FRAMES];
    double evenness[LK_CLARITY_TILES];       /* 1 for a texture, 0 for a target inside the window */
    double weight[LK_CLARITY_TILES];         /* they sum to 1, unless all are 0 */
    double scale[FIGURES][LK_CLARITY_TILES]; /* brings the means of LEVEL and PEAK to 1 */
} burst;

static lk_clarity_record *record_of(const burst *self, int member, int tile)
{
    return lk_clarity_record_of(self->records, member, tile);
}

/* Whether the scene blurred or moved enough for it to be told from the sensor's pattern. */
static bool has_changed(const burst *self)
{
    return self->records->varies || self->layout->follows;
}

static double figure_of(const burst *self, int member, int tile, figure which)
{
    const lk_clarity_record *record = record_of(self, member, tile);
    const double figures[FIGURES] = {record->level, record->near_peak, record->peak,
                                     record->control, record->power_sharpness};
    return self->scale[which][tile] * figures[which];
}

/* Gives each member the sum of `values` over the others within `reach`. The two may be one. */
static void sum_neighbours(const double *values, int members, int reach, double *sums)
{
    double before[LK_MAX_FRAMES + 1];
    before[0] = 0;
    for (int i = 0; i < members; i++)
        before[i + 1] = before[i] + values[i];
    for (int i = 0; i < members; i++) {
        const lk_clarity_span span = lk_clarity_neighbours(i, members, reach);
        sums[i] = fmax(before[span.end] - before[span.first] - values[i], 1e-12);
    }
}

/* `overlap` is by whole shifts, to one beyond `last`. */
static double overlap_at(const double *overlap, int last, double shift)
{
    const double distance = LK_MIN(fabs(shift), last);
    const int whole = (int)distance;
    return (overlap[whole] + (distance - whole) * (overlap[whole + 1] - overlap[whole])) / *overlap;
}

/* Where the reference's scene lies, which the frames count toward by their amplitudes. */
static lk_clarity_move mean_offset(const burst *self)
{
    lk_clarity_move mean = {0, 0};
    for (int i = 0; i < self->members; i++) {
        const lk_clarity_frame *frame = lk_clarity_frame_of(self->records, i);
        mean = lk_clarity_move_plus(mean, frame->amplitude / (float)self->members, frame->offset);
    }
    return mean;
}

/*
 * Makes each peak that with the mean of the others. And the window stays put
 * when a texture moves, which lowers the peak of a frame no less sharp.
 */
static void normalise_peaks(const burst *self)
{
    double near[LK_MAX_FRAMES];
    sum_neighbours(self->amplitude, self->members, lk_clarity_near(self->members), near);
    const lk_clarity_layout *layout = self->layout;
    const int last = layout->side / 4;
    double overlap[LK_CLARITY_SIDE] = {0};
    for (int shift = 0; shift <= last + 1; shift++)
        for (int i = shift; i < layout->side; i++)
            overlap[shift] += layout->window[i] * layout->window[i - shift];
    const lk_clarity_move middle = mean_offset(self);
    for (int i = 0; i < self->members; i++) {
        const lk_clarity_move away =
            lk_clarity_move_plus(lk_clarity_frame_of(self->records, i)->offset, -1, middle);
        const double lost =
            1 - overlap_at(overlap, last, away.dy) * overlap_at(overlap, last, away.dx);
        const double others = fmax(1 - self->amplitude[i] / self->members, 1e-12);
        for (int tile = 0; tile < self->tiles; tile++) {
            lk_clarity_record *record = record_of(self, i, tile);
            const double kept = 1 - self->evenness[tile] * lost;
            record->near_peak /= (float)(near[i] * kept);
            record->peak /= (float)(others * kept);
            record->control /= (float)others;
        }
    }
}

/* Returns whether the tile has figures that can be compared with the others'. */
static bool find_scales(burst *self, int tile)
{
    double level = 0, peak = 0;
    for (int i = 0; i < self->members; i++) {
        level += record_of(self, i, tile)->level / self->members;
        peak += record_of(self, i, tile)->peak / (double)self->members;
    }
    self->scale[LEVEL][tile] = level > 0 ? 1 / level : 0;
    self->scale[NEAR_PEAK][tile] = self->scale[PEAK][tile] = self->scale[CONTROL][tile] =
        peak > 0 ? 1 / peak : 0;
    self->scale[POWER][tile] = 1;
    return level > 0 && (peak > 0 || self->members < LK_CLARITY_QUORUM);
}

/* A tile's coherence, beyond the 1.1 standard errors that aligning pure noise can give. */
static double signal_in(const burst *self, int tile)
{
    const lk_clarity_layout *layout = self->layout;
    double variance = 0;
    for (int ring = 0; ring < layout->rings; ring++)
        variance += (double)layout->emphasis[ring] * layout->emphasis[ring] *
                    lk_clarity_ring_bins(layout, ring);
    return fmax(record_of(self, 0, tile)->coherence - 1.25 * sqrt(variance), 0);
}

static void set_weights(burst *self, const double *weight)
{
    double total = 0;
    for (int tile = 0; tile < self->tiles; tile++)
        total += weight[tile];
    for (int tile = 0; tile < self->tiles; tile++)
        self->weight[tile] = total > 0 ? weight[tile] / total : 0;
}

static double consensus(const burst *self, int member, figure which)
{
    double mean = 0;
    for (int tile = 0; tile < self->tiles; tile++)
        mean += self->weight[tile] * figure_of(self, member, tile, which);
    return mean;
}

/*
 * Gives less weight to tiles in which a figure departs from the consensus: half, at a mean square
 * of `tolerance` squared, or with none, at the tiles' mean.
 */
static void weigh_by_agreement(burst *self, figure which, double tolerance)
{
    double before[LK_CLARITY_TILES];
    memcpy(before, self->weight, sizeof before);
    for (int round = 0; round < WEIGHING_ROUNDS; round++) {
        double departure[LK_CLARITY_TILES] = {0}, weight[LK_CLARITY_TILES], usual = 1e-12;
        for (int i = 0; i < self->members; i++) {
            const double agreed = consensus(self, i, which);
            for (int tile = 0; tile < self->tiles; tile++) {
                const double off = figure_of(self, i, tile, which) - agreed;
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
        weight[tile] = self->records->tile_weight[tile] * signal * signal;
        total += weight[tile];
        squares += weight[tile] * signal;
    }
    for (int tile = 0; tile < self->tiles; tile++)
        weight[tile] = !find_scales(self, tile) ? 0 : total > 0 ? weight[tile] : 1;
    set_weights(self, weight);
    weigh_by_agreement(self, LEVEL, wavering);
    weigh_by_agreement(self, self->members < LK_CLARITY_QUORUM ? POWER : PEAK, 0);
    const double quality = total > 0 ? squares / total : 0;
    return has_changed(self) || quality > least_still_quality ? quality : 0;
}

static double variance_of(const burst *self, figure which)
{
    double values[LK_MAX_FRAMES], mean = 0, variance = 0;
    for (int i = 0; i < self->members; i++) {
        values[i] = consensus(self, i, which);
        mean += values[i] / self->members;
    }
    for (int i = 0; i < self->members; i++)
        variance += (values[i] - mean) * (values[i] - mean) / self->members;
    return variance;
}

/*
 * Each peak is a frame's sharpness times the mean of the others' within `reach`. Heron's square
 * root, for all. Returns their mean.
 */
static double separate(const burst *self, figure which, int reach, double *sharpness)
{
    const int members = self->members;
    double peak[LK_MAX_FRAMES], others[LK_MAX_FRAMES], mean = 0;
    sum_neighbours(self->amplitude, members, reach, others);
    for (int i = 0; i < members; i++) {
        const double height = fmax(consensus(self, i, which), 1e-6);
        sharpness[i] = sqrt(height);
        peak[i] = height * others[i];
    }
    for (int round = 0; members >= LK_CLARITY_QUORUM && round < SEPARATING_ROUNDS; round++) {
        for (int i = 0; i < members; i++)
            others[i] = self->amplitude[i] * sharpness[i];
        sum_neighbours(others, members, reach, others);
        for (int i = 0; i < members; i++)
            sharpness[i] = (sharpness[i] + peak[i] / others[i]) / 2;
    }
    for (int i = 0; i < members; i++)
        mean += sharpness[i] / members;
    return mean;
}

/*
 * How far a score goes by the frame's own power. A peak tells sharpness better, but only against
 * enough frames for their speckle to average out, and only if they vary enough to show the pattern.
 */
static double power_share(const burst *self)
{
    return has_changed(self) ? fmin(least_power_share + pow(few_members / self->members, 2), 1) : 1;
}

/*
 * The peaks against all frames have the least noise, but favour the middle of a burst whose scene
 * evolves. That shows in the peaks against near frames being higher, which then take over.
 */
static void give_scores(const burst *self, lk_scores *scores)
{
    const int members = self->members;
    double by_all[LK_MAX_FRAMES], by_near[LK_MAX_FRAMES], by_power[LK_MAX_FRAMES], mean_power = 0;
    const double mean_all = separate(self, PEAK, members, by_all);
    const double mean_near = separate(self, NEAR_PEAK, lk_clarity_near(members), by_near);
    for (int i = 0; i < members; i++) {
        by_power[i] = fmax(consensus(self, i, POWER), 1e-6);
        mean_power += by_power[i] / members;
    }
    const double evolution = mean_near / mean_all - 1;
    const double near =
        fmin(fmax((evolution - least_evolution) / (full_evolution - least_evolution), 0), 1);
    const double power = fmax(power_share(self), evolving_power_share * near);
    for (int i = 0; i < members; i++) {
        const double by_peak = near * by_near[i] / mean_near + (1 - near) * by_all[i] / mean_all;
        scores->of[self->records->frame_of[i]] =
            (1 - power) * by_peak + power * by_power[i] / mean_power;
    }
}

/* What a frame's peak must top: the highest of as many chance values as were searched. */
static double least_significance(const lk_clarity_layout *layout)
{
    const double searched = 2 * lk_clarity_search(layout->mesh) + 1;
    return sqrt(2 * log(searched * searched)) + placing_margin;
}

/* The height of a first peak over its frame's amplitude, going mostly by the highest. */
static double usual_first_height(const burst *self)
{
    double squares = 0, products = 0;
    for (int i = 0; i < self->members; i++) {
        const lk_clarity_frame *frame = lk_clarity_frame_of(self->records, i);
        const double height = i == self->records->sharpest ? 0 : frame->first_height;
        squares += height * height;
        products += height * frame->amplitude;
    }
    return products > 0 ? squares / products : 0;
}

/*
 * The share of a shift that a tile's window hides. It smears a falling spectrum upward, so a bin
 * has the phase of a lower frequency than its own. Each ring counts as it does toward the shift.
 */
static double hidden_share(const burst *self, int tile)
{
    const lk_clarity_layout *layout = self->layout;
    const float *power = record_of(self, self->records->sharpest, tile)->power;
    const double noise = power[layout->rings] + LK_CLARITY_LEAST_POWER;
    double hidden = 0, total = LK_CLARITY_LEAST_POWER;
    for (int ring = 1; ring < layout->rings; ring++) {
        const double signal = fmax(power[ring] - noise, 0),
                     cycles = (ring + 0.5) * LK_CLARITY_RING_WIDTH;
        const double weight = layout->peak_emphasis[ring] *
                              (double)lk_clarity_ring_bins(layout, ring) * cycles * cycles *
                              signal / (signal + noise);
        const double fall =
            log((fmax(power[ring - 1] - noise, 0) + noise / 4) / (signal + noise / 4)) /
            LK_CLARITY_RING_WIDTH;
        hidden += weight * fall * layout->window_spread / cycles;
        total += weight;
    }
    return self->evenness[tile] * fmin(fmax(hidden / total, 0), 0.4);
}

/* Whether a frame's detail and light are so like the others' that it should have matched them. */
static bool is_ordinary(const burst *self, int member)
{
    const double detail = consensus(self, member, POWER);
    return detail > 0.5 && detail < 2 && fabs(consensus(self, member, LEVEL) - 1) < 0.2;
}

/*
 * Noise comes to match a reference that it has helped to form, so in a burst with no signal the
 * first peak must be real too. Frames that lie beyond the search can still match each other. That
 * shows in a frame failing to match the sharpest as well as the others, or in a peak that is far
 * too low for its detail.
 */
static void give_alignments(const burst *self, bool has_signal, lk_scores *scores)
{
    const double least = least_significance(self->layout), usual = usual_first_height(self);
    const lk_clarity_move middle = mean_offset(self);
    double hidden = 0;
    for (int tile = 0; tile < self->tiles; tile++)
        hidden += self->weight[tile] * hidden_share(self, tile);
    int plainly_placed = 0;
    for (int i = 0; i < self->members; i++)
        plainly_placed += lk_clarity_frame_of(self->records, i)->significance > 2.5 * least;
    for (int i = 0; i < self->members; i++) {
        const lk_clarity_frame *frame = lk_clarity_frame_of(self->records, i);
        const lk_clarity_move shift =
            lk_clarity_move_plus(frame->offset, (float)(hidden / (1 - hidden)),
                                 lk_clarity_move_plus(frame->offset, -1, middle));
        const double detail = consensus(self, i, POWER);
        const bool unlike_sharpest =
            frame->first_height < doubtful_height * usual * frame->amplitude;
        const bool weak =
            frame->first_significance <= least && frame->amplitude < doubtful_amplitude * detail;
        const bool placed =
            self->members == 1 ||
            (frame->significance > least && (has_signal || frame->first_significance > least));
        scores->alignments[self->records->frame_of[i]] =
            (lk_alignment){.placed = placed,
                           .doubtful = unlike_sharpest || weak,
                           .foreign = !placed && has_signal && 2 * plainly_placed > self->members &&
                                      is_ordinary(self, i),
                           .rows = shift.dy,
                           .cols = shift.dx};
    }
}

void lk_clarity_combine(const lk_clarity_layout *layout, const lk_clarity_records *records,
                        lk_scores *scores)
{
    burst self = {
        .layout = layout, .records = records, .members = records->members, .tiles = layout->tiles};
    scores->quality = scores->spread_to_noise = NAN;
    scores->varies = records->varies;
    for (int frame = 0; frame < records->frames; frame++) {
        scores->of[frame] = NAN;
        scores->alignments[frame] = (lk_alignment){.placed = false};
    }
    if (self.members <= 0)
        return;

    for (int i = 0; i < self.members; i++)
        self.amplitude[i] = lk_clarity_frame_of(records, i)->amplitude;
    for (int tile = 0; tile < self.tiles; tile++) {
        const double below = inner_centring - lk_clarity_centring(records, tile);
        self.evenness[tile] = fmin(fmax(below / (inner_centring - even_centring), 0), 1);
    }
    normalise_peaks(&self);
    const double quality = weigh_tiles(&self);
    if (self.members >= LK_CLARITY_QUORUM) {
        scores->quality = quality;
        scores->spread_to_noise =
            sqrt(variance_of(&self, PEAK) / (variance_of(&self, CONTROL) + 1e-10));
    }
    give_scores(&self, scores);
    give_alignments(&self, quality > 0, scores);
}
