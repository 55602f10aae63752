/*
 * Clarity's last step, on the host for every back end. It turns the tiles' records into scores,
 * shifts and the burst's quality.
 */
#include <string.h>

#include "kernels/metric/clarity/registration.h"

static const struct {
    /* `weigh_by_agreement` and `separate` make this many iterations. */
    int weighting_rounds, separating_rounds;
    /* These floors keep divisions and square roots finite. */
    double tiny, min_height, min_noise_variance;

    /* The `centring` of an even texture, and of a target that lies wholly where the window is 1. */
    double even_centring, inner_centring;
    /* A tile whose light varies by this share, relative to the others', has half the weight. */
    double level_tolerance;
    /* A coherence is lowered by this many standard errors, as aligned noise gives about 1.1. */
    double chance_coherence_sigmas;
    /* In frames that are all alike, less quality than this is a sensor's glow or stripes. */
    double min_still_quality;

    /*
     * If near frames match better than all frames by the share `min_evolution`, that is beyond
     * chance. From `full_evolution` on, only the near frames are used.
     */
    double min_evolution, full_evolution;
    /* Power does not depend on other frames, so has this share of a score if the scene evolves. */
    double evolving_power_share;
    /* Power always has `min_power_share` of a score, and all of it with up to `few_members`. */
    double min_power_share, few_members;

    /* A placed frame's peak exceeds the highest by chance by this many standard deviations. */
    double placing_sigmas;
    /* A frame is placed beyond doubt at this many times the significance that placing needs. */
    double certain_factor;
    /*
     * A frame is doubtful if its first peak is under `doubtful_height` times what is expected, or
     * its amplitude under `doubtful_amplitude` times its detail.
     */
    double doubtful_height, doubtful_amplitude;
    /*
     * An ordinary frame has detail within a factor `ordinary_detail_ratio` of the mean, and light
     * within a share `ordinary_level_change` of the mean.
     */
    double ordinary_detail_ratio, ordinary_level_change;
    /*
     * This share of the noise is added to both rings in a spectrum's slope, which flattens it where
     * there is no signal.
     */
    double slope_noise_share;
    /* The estimate of the share of a shift that the window hides is capped at this. */
    double max_hidden_share;
} limits = {
    .weighting_rounds = 3,
    .separating_rounds = 12,
    .tiny = 1e-12,
    .min_height = 1e-6,
    .min_noise_variance = 1e-10,
    .even_centring = 1,
    .inner_centring = 1.35,
    .level_tolerance = 0.1,
    .chance_coherence_sigmas = 1.25,
    .min_still_quality = 0.12,
    .min_evolution = 0.01,
    .full_evolution = 0.04,
    .evolving_power_share = 0.6,
    .min_power_share = 0.15,
    .few_members = 4,
    .placing_sigmas = 0.9,
    .certain_factor = 2.5,
    .doubtful_height = 0.4,
    .doubtful_amplitude = 0.25,
    .ordinary_detail_ratio = 2,
    .ordinary_level_change = 0.2,
    .slope_noise_share = 0.25,
    .max_hidden_share = 0.4,
};

/* The quantities of an `lk_clarity_record` that are averaged over the tiles. */
typedef enum quantity { LEVEL, NEAR_PEAK, PEAK, CONTROL, POWER, QUANTITIES } quantity;

typedef struct burst {
    const lk_clarity_layout *layout;
    const lk_clarity_records *records;
    int members, tiles;
    double amplitude[LK_MAX_FRAMES];
    /* 1 for an even texture, and 0 for a target inside the window. */
    double evenness[LK_CLARITY_TILES];
    double weight[LK_CLARITY_TILES]; /* The weights sum to 1, unless all are 0. */
    /* These make each tile's mean `LEVEL` and `PEAK` 1. */
    double scale[QUANTITIES][LK_CLARITY_TILES];
} burst;

static lk_clarity_record *record_of(const burst *self, int member, int tile)
{
    return lk_clarity_record_of(self->records, member, tile);
}

/* Returns whether the scene blurred or moved enough to be told from the sensor's pattern. */
static bool has_changed(const burst *self)
{
    return self->records->varies || self->layout->cutouts_move;
}

static double quantity_of(const burst *self, int member, int tile, quantity which)
{
    const lk_clarity_record *record = record_of(self, member, tile);
    const double quantities[QUANTITIES] = {record->level, record->near_peak, record->peak,
                                           record->control, record->power_sharpness};
    return self->scale[which][tile] * quantities[which];
}

/*
 * Writes, for each member, the sum of `values` over the other members within `reach`. `sums` may be
 * the same array as `values`.
 */
static void sum_neighbours(const double *values, int members, int reach, double *sums)
{
    double before[LK_MAX_FRAMES + 1];
    before[0] = 0;
    for (int i = 0; i < members; i++)
        before[i + 1] = before[i] + values[i];
    for (int i = 0; i < members; i++) {
        const lk_clarity_span span = lk_clarity_neighbours(i, members, reach);
        const double sum = before[span.end] - before[span.first] - values[i];
        sums[i] = LK_MAX(sum, limits.tiny);
    }
}

/*
 * Interpolates the window's relative overlap with itself at `shift`. `overlap` has a value for each
 * whole shift up to `last` + 1.
 */
static double overlap_at(const double *overlap, int last, double shift)
{
    const double distance = LK_MIN(fabs(shift), last);
    const int whole = (int)distance;
    return (overlap[whole] + (distance - whole) * (overlap[whole + 1] - overlap[whole])) / *overlap;
}

/* Returns the shift of the reference's scene: the members' mean, weighted by their amplitudes. */
static lk_clarity_shift mean_offset(const burst *self)
{
    lk_clarity_shift mean = {0, 0};
    for (int i = 0; i < self->members; i++) {
        const lk_clarity_frame *frame = lk_clarity_frame_of(self->records, i);
        mean = lk_clarity_shift_plus(mean, frame->amplitude / (float)self->members, frame->offset);
    }
    return mean;
}

/*
 * Rescales each peak to be the correlation with the mean of the other members. It also corrects for
 * the window, which stays still when a texture moves, and so lowers the peak of a frame that is
 * just as sharp.
 */
static void normalise_peaks(const burst *self)
{
    double near[LK_MAX_FRAMES];
    sum_neighbours(self->amplitude, self->members, lk_clarity_neighbour_reach(self->members), near);
    const lk_clarity_layout *layout = self->layout;
    const int last = layout->side / 4;
    double overlap[LK_CLARITY_SIDE] = {0};
    for (int shift = 0; shift <= last + 1; shift++)
        for (int i = shift; i < layout->side; i++)
            overlap[shift] += layout->window[i] * layout->window[i - shift];
    const lk_clarity_shift middle = mean_offset(self);
    for (int i = 0; i < self->members; i++) {
        const lk_clarity_shift away =
            lk_clarity_shift_plus(lk_clarity_frame_of(self->records, i)->offset, -1, middle);
        const double lost =
            1 - overlap_at(overlap, last, away.dy) * overlap_at(overlap, last, away.dx);
        const double others = fmax(1 - self->amplitude[i] / self->members, limits.tiny);
        for (int tile = 0; tile < self->tiles; tile++) {
            lk_clarity_record *record = record_of(self, i, tile);
            const double kept = 1 - self->evenness[tile] * lost;
            record->near_peak /= (float)(near[i] * kept);
            record->peak /= (float)(others * kept);
            record->control /= (float)others;
        }
    }
}

/* Sets a tile's `scale`. Returns whether its quantities are comparable with other tiles'. */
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
    return level > 0 && (peak > 0 || self->members < LK_CLARITY_MIN_FRAMES);
}

/* Returns a tile's coherence, less what aligning pure noise can give. */
static double signal_in(const burst *self, int tile)
{
    const lk_clarity_layout *layout = self->layout;
    double variance = 0;
    for (int ring = 0; ring < layout->rings; ring++)
        variance += (double)layout->emphasis[ring] * layout->emphasis[ring] *
                    lk_clarity_ring_bins(layout, ring);
    return fmax(
        record_of(self, 0, tile)->coherence - limits.chance_coherence_sigmas * sqrt(variance), 0);
}

static void set_weights(burst *self, const double *weight)
{
    double total = 0;
    for (int tile = 0; tile < self->tiles; tile++)
        total += weight[tile];
    for (int tile = 0; tile < self->tiles; tile++)
        self->weight[tile] = total > 0 ? weight[tile] / total : 0;
}

static double tile_mean(const burst *self, int member, quantity which)
{
    double mean = 0;
    for (int tile = 0; tile < self->tiles; tile++)
        mean += self->weight[tile] * quantity_of(self, member, tile, which);
    return mean;
}

/*
 * Lowers the weight of the tiles in which a quantity departs from its weighted mean. The weight
 * halves at an rms departure of `tolerance` or, if that is 0, at the tiles' mean departure.
 */
static void weigh_by_agreement(burst *self, quantity which, double tolerance)
{
    double before[LK_CLARITY_TILES];
    memcpy(before, self->weight, sizeof before);
    for (int round = 0; round < limits.weighting_rounds; round++) {
        double departure[LK_CLARITY_TILES] = {0}, weight[LK_CLARITY_TILES], typical = limits.tiny;
        for (int i = 0; i < self->members; i++) {
            const double mean = tile_mean(self, i, which);
            for (int tile = 0; tile < self->tiles; tile++) {
                const double off = quantity_of(self, i, tile, which) - mean;
                departure[tile] += self->weight[tile] > 0 ? off * off : 0;
            }
        }
        for (int tile = 0; tile < self->tiles; tile++) {
            departure[tile] /= self->members;
            typical += self->weight[tile] * departure[tile];
        }
        for (int tile = 0; tile < self->tiles; tile++)
            weight[tile] = before[tile] /
                           (departure[tile] + (tolerance > 0 ? tolerance * tolerance : typical));
        set_weights(self, weight);
    }
}

/*
 * Sets the tiles' weights, and returns the burst's quality. A tile counts for less if it has little
 * signal, as in the sky; if its light varies, as at a flare or a moving limb; or if its peaks
 * disagree with the other tiles' for any reason.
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
    weigh_by_agreement(self, LEVEL, limits.level_tolerance);
    weigh_by_agreement(self, self->members < LK_CLARITY_MIN_FRAMES ? POWER : PEAK, 0);
    const double quality = total > 0 ? squares / total : 0;
    return has_changed(self) || quality > limits.min_still_quality ? quality : 0;
}

static double variance_of(const burst *self, quantity which)
{
    double values[LK_MAX_FRAMES], mean = 0, variance = 0;
    for (int i = 0; i < self->members; i++) {
        values[i] = tile_mean(self, i, which);
        mean += values[i] / self->members;
    }
    for (int i = 0; i < self->members; i++)
        variance += (values[i] - mean) * (values[i] - mean) / self->members;
    return variance;
}

/*
 * Each peak is a member's sharpness times the mean sharpness of the others within `reach`. This
 * solves for every `sharpness` at once, by Heron's iteration for a square root, and returns their
 * mean.
 */
static double separate(const burst *self, quantity which, int reach, double *sharpness)
{
    const int members = self->members;
    double peak[LK_MAX_FRAMES], others[LK_MAX_FRAMES], mean = 0;
    sum_neighbours(self->amplitude, members, reach, others);
    for (int i = 0; i < members; i++) {
        const double height = fmax(tile_mean(self, i, which), limits.min_height);
        sharpness[i] = sqrt(height);
        peak[i] = height * others[i];
    }
    for (int round = 0; members >= LK_CLARITY_MIN_FRAMES && round < limits.separating_rounds;
         round++) {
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
 * Returns the share of a score that comes from the frame's own power. A peak measures sharpness
 * better, but only against enough frames for their speckle to average out, and only if they vary
 * enough to reveal the pattern.
 */
static double power_share(const burst *self)
{
    return has_changed(self)
               ? fmin(limits.min_power_share + pow(limits.few_members / self->members, 2), 1)
               : 1;
}

/*
 * The peaks against all members have the least noise, but favour the middle of a burst whose scene
 * evolves. Evolution makes the peaks against near members higher, and those are then used instead.
 */
static void write_scores(const burst *self, lk_scores *scores)
{
    const int members = self->members;
    double by_all[LK_MAX_FRAMES], by_near[LK_MAX_FRAMES], by_power[LK_MAX_FRAMES], mean_power = 0;
    const double mean_all = separate(self, PEAK, members, by_all);
    const double mean_near =
        separate(self, NEAR_PEAK, lk_clarity_neighbour_reach(members), by_near);
    for (int i = 0; i < members; i++) {
        by_power[i] = fmax(tile_mean(self, i, POWER), limits.min_height);
        mean_power += by_power[i] / members;
    }
    const double evolution = mean_near / mean_all - 1;
    const double near = fmin(
        fmax((evolution - limits.min_evolution) / (limits.full_evolution - limits.min_evolution),
             0),
        1);
    const double power = fmax(power_share(self), limits.evolving_power_share * near);
    for (int i = 0; i < members; i++) {
        const double by_peak = near * by_near[i] / mean_near + (1 - near) * by_all[i] / mean_all;
        scores->of[self->records->frame_of[i]] =
            (1 - power) * by_peak + power * by_power[i] / mean_power;
    }
}

/*
 * Returns the significance that a placed frame's peak must exceed. It grows with the number of
 * points that were searched.
 */
static double min_significance(const lk_clarity_layout *layout)
{
    const double searched = 2 * lk_clarity_search_reach(layout->mesh) + 1;
    return sqrt(2 * log(searched * searched)) + limits.placing_sigmas;
}

/*
 * Returns the typical ratio of a first peak's height to its frame's amplitude, weighted toward the
 * highest peaks.
 */
static double typical_first_height(const burst *self)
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
 * Returns the share of a shift that a tile's window hides. The window smears a falling spectrum
 * upward, so a bin has the phase of a lower frequency than its own. Each ring has the weight that
 * it has in the shift.
 */
static double hidden_share(const burst *self, int tile)
{
    const lk_clarity_layout *layout = self->layout;
    const float *power = record_of(self, self->records->sharpest, tile)->power;
    const double noise = power[layout->rings] + LK_CLARITY_MIN_POWER;
    double hidden = 0, total = LK_CLARITY_MIN_POWER;
    for (int ring = 1; ring < layout->rings; ring++) {
        const double signal = fmax(power[ring] - noise, 0),
                     cycles = (ring + 0.5) * LK_CLARITY_RING_WIDTH;
        const double weight = layout->peak_emphasis[ring] *
                              (double)lk_clarity_ring_bins(layout, ring) * cycles * cycles *
                              signal / (signal + noise);
        const double fall =
            log((fmax(power[ring - 1] - noise, 0) + limits.slope_noise_share * noise) /
                (signal + limits.slope_noise_share * noise)) /
            LK_CLARITY_RING_WIDTH;
        hidden += weight * fall * layout->window_spread / cycles;
        total += weight;
    }
    return self->evenness[tile] * fmin(fmax(hidden / total, 0), limits.max_hidden_share);
}

/* Returns whether a frame's detail and light are so like the others' that it should match them. */
static bool is_ordinary(const burst *self, int member)
{
    const double detail = tile_mean(self, member, POWER);
    return detail > 1 / limits.ordinary_detail_ratio && detail < limits.ordinary_detail_ratio &&
           fabs(tile_mean(self, member, LEVEL) - 1) < limits.ordinary_level_change;
}

/* Returns a member's `spike` in counts. */
static float highest_spike(const burst *self, int member)
{
    double highest = 0;
    for (int tile = 0; tile < self->tiles; tile++) {
        const lk_clarity_record *record = record_of(self, member, tile);
        highest = LK_MAX(record->spike * record->level, highest);
    }
    return (float)highest;
}

/*
 * Noise comes to match a reference that it helped to form, so in a burst with no signal the first
 * peak must be significant too. Frames that lie beyond the search can still match each other. They
 * are doubtful because they match the sharpest member worse than the others do, or because their
 * peak is far too low for their detail.
 */
static void write_alignments(const burst *self, bool has_signal, lk_scores *scores)
{
    const double threshold = min_significance(self->layout), typical = typical_first_height(self);
    const lk_clarity_shift middle = mean_offset(self);
    double hidden = 0;
    for (int tile = 0; tile < self->tiles; tile++)
        hidden += self->weight[tile] * hidden_share(self, tile);
    int surely_placed = 0;
    for (int i = 0; i < self->members; i++)
        surely_placed +=
            lk_clarity_frame_of(self->records, i)->significance > limits.certain_factor * threshold;
    for (int i = 0; i < self->members; i++) {
        const lk_clarity_frame *frame = lk_clarity_frame_of(self->records, i);
        const lk_clarity_shift shift =
            lk_clarity_shift_plus(frame->offset, (float)(hidden / (1 - hidden)),
                                  lk_clarity_shift_plus(frame->offset, -1, middle));
        const double detail = tile_mean(self, i, POWER);
        const bool unlike_sharpest =
            frame->first_height < limits.doubtful_height * typical * frame->amplitude;
        const bool weak = frame->first_significance <= threshold &&
                          frame->amplitude < limits.doubtful_amplitude * detail;
        const bool placed =
            self->members == 1 || (frame->significance > threshold &&
                                   (has_signal || frame->first_significance > threshold));
        scores->alignments[self->records->frame_of[i]] =
            (lk_alignment){.placed = placed,
                           .doubtful = unlike_sharpest || weak,
                           .foreign = !placed && has_signal && 2 * surely_placed > self->members &&
                                      is_ordinary(self, i),
                           .rows = shift.dy,
                           .cols = shift.dx,
                           .spike = highest_spike(self, i)};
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
        const double below = limits.inner_centring - lk_clarity_centring(records, tile);
        self.evenness[tile] =
            fmin(fmax(below / (limits.inner_centring - limits.even_centring), 0), 1);
    }
    normalise_peaks(&self);
    const double quality = weigh_tiles(&self);
    if (self.members >= LK_CLARITY_MIN_FRAMES) {
        scores->quality = quality;
        scores->spread_to_noise = sqrt(variance_of(&self, PEAK) /
                                       (variance_of(&self, CONTROL) + limits.min_noise_variance));
    }
    write_scores(&self, scores);
    write_alignments(&self, quality > 0, scores);
}
