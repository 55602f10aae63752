/*
 * A small shift changes a frame by its gradient times that shift. So the difference of two frames
 * is fitted by their gradients (the method of Lucas and Kanade), in sums over blocks of pixels. If
 * only a share of the gradients' power is the scene's, and the rest is fixed on the sensor, the fit
 * finds that share of the shift, and explains that share of the difference.
 */
#include "daemon/pipeline/tracking/jitter.h"

#include "daemon/pipeline/statistics.h"
#include "daemon/pipeline/tracking/calibrated_row.h"
#include "kernels/cpu/backend.h"

enum {
    BLOCK_SIDE = 4,
    MAX_BLOCKS_ACROSS = 32,
    MAX_BLOCKS = MAX_BLOCKS_ACROSS * MAX_BLOCKS_ACROSS,
    MIN_BLOCKS = 144,
    MAX_PAIRS = 8,
};

static const struct {
    double max_shift;     /* in pixels, between two frames; the fit is linear only below this */
    double min_explained; /* over the noise's power; a fit explains less by chance */
    double min_share;     /* of the difference beyond noise, that the fit must explain */
} limits = {.max_shift = 1.5, .min_explained = 0.03, .min_share = 0.15};

/*
 * The terms that are fitted to DIFFERENCE come first. CONSTANT and LEVEL allow for cloud. CHECKERS
 * has the pixels with alternating signs, which leaves the noise of LEVEL and no scene.
 */
typedef enum term { CONSTANT, LEVEL, DOWN, ACROSS, DIFFERENCE, CHECKERS, TERMS } term;

typedef struct block_sums {
    int count;
    double of[TERMS][MAX_BLOCKS];
} block_sums;

/* Sums over the blocks of one or more pairs of frames. */
typedef struct fit_powers {
    double gradient;           /* along one axis */
    double explained;          /* what the shift accounts for in the difference */
    double unexplained, noise; /* what it leaves, and the noise's part of that */
} fit_powers;

/* Returns whole blocks in the middle of `area`, with a pixel to spare on every side. */
static lk_rect middle_of(lk_rect area)
{
    const int rows = LK_MIN((area.rows - 2) / BLOCK_SIDE, MAX_BLOCKS_ACROSS) * BLOCK_SIDE;
    const int cols = LK_MIN((area.cols - 2) / BLOCK_SIDE, MAX_BLOCKS_ACROSS) * BLOCK_SIDE;
    return (lk_rect){area.row + (area.rows - rows) / 2, area.col + (area.cols - cols) / 2, rows,
                     cols};
}

/* Adds one frame of a pair. `sign` is 1 for one of them, and -1 for the other. */
static void add_frame(block_sums *sums, lk_view frame, const lk_calibration *calibration,
                      lk_rect area, double sign)
{
    float lines[3][MAX_BLOCKS_ACROSS * BLOCK_SIDE + 2];
    for (int read = 0; read < area.rows + 2; read++) {
        LK_CALL_TYPED(lk_read_calibrated_row, frame.type, frame.pixels, calibration,
                      (size_t)(area.row - 1 + read) * frame.cols + area.col - 1, area.cols + 2,
                      lines[read % 3]);
        const int y = read - 2;
        const float *above = lines[(read + 1) % 3] + 1, *own = lines[(read + 2) % 3] + 1,
                    *below = lines[read % 3] + 1;
        for (int x = 0; y >= 0 && x < area.cols; x++) {
            const int block = y / BLOCK_SIDE * (area.cols / BLOCK_SIDE) + x / BLOCK_SIDE;
            sums->of[CONSTANT][block] = 1;
            sums->of[LEVEL][block] += own[x];
            sums->of[DOWN][block] += ((double)below[x] - above[x]) / 4;
            sums->of[ACROSS][block] += ((double)own[x + 1] - own[x - 1]) / 4;
            sums->of[DIFFERENCE][block] += sign * own[x];
            sums->of[CHECKERS][block] += ((x + y) % 2 ? sign : -sign) * own[x];
        }
    }
}

static void drop_incomplete_blocks(block_sums *sums)
{
    for (int i = 0; i < sums->count; i++)
        if (!isfinite(sums->of[LEVEL][i] + sums->of[DOWN][i] + sums->of[ACROSS][i]))
            for (term each = 0; each < TERMS; each++)
                sums->of[each][i] = 0;
}

static double dot(const block_sums *sums, term a, term b)
{
    double sum = 0;
    for (int i = 0; i < sums->count; i++)
        sum += sums->of[a][i] * sums->of[b][i];
    return sum;
}

/* Takes from each later term its part along `fitted`, as in Gram-Schmidt orthogonalisation. */
static void project_out(block_sums *sums, term fitted)
{
    const double power = dot(sums, fitted, fitted);
    for (term later = fitted + 1; power > 0 && later <= DIFFERENCE; later++) {
        const double factor = dot(sums, fitted, later) / power;
        for (int i = 0; i < sums->count; i++)
            sums->of[later][i] -= factor * sums->of[fitted][i];
    }
}

static void add_fit(fit_powers *total, block_sums *sums)
{
    drop_incomplete_blocks(sums);
    project_out(sums, CONSTANT);
    project_out(sums, LEVEL);
    const double difference = dot(sums, DIFFERENCE, DIFFERENCE);
    total->gradient += (dot(sums, DOWN, DOWN) + dot(sums, ACROSS, ACROSS)) / 2;
    project_out(sums, DOWN);
    project_out(sums, ACROSS);
    const double left = dot(sums, DIFFERENCE, DIFFERENCE);
    total->explained += difference - left;
    total->unexplained += left;
    total->noise += dot(sums, CHECKERS, CHECKERS);
}

/* Ordinary seeing fails this at the first pair, which spares reading the others. */
static bool differs_little(fit_powers total)
{
    return total.explained + total.unexplained - total.noise <
           limits.max_shift * limits.max_shift * total.gradient;
}

/* A difference has the jitter of two frames, along two axes. */
static double rms_of_differences(double mean_square)
{
    return sqrt(mean_square / 4);
}

static double jitter_by_gradients(fit_powers total)
{
    const double share =
        total.explained / (total.explained + fmax(total.unexplained - total.noise, 0));
    return share > limits.min_share && total.explained > limits.min_explained * total.noise
               ? rms_of_differences(total.explained / total.gradient) / share
               : NAN;
}

bool lk_measure_jitter(const lk_burst *burst, const lk_calibration *calibration, const bool *use,
                       const lk_alignment *alignments, lk_rect area, lk_jitter *jitter,
                       lk_error *error)
{
    const lk_format format = lk_burst_scored_format(burst);
    const lk_rect middle = middle_of(area);
    const int blocks = middle.rows * middle.cols / (BLOCK_SIDE * BLOCK_SIDE);
    int used[LK_MAX_FRAMES], count = 0, sample[2 * MAX_PAIRS];
    for (int i = 0; i < burst->count; i++)
        if (use[i])
            used[count++] = i;
    *jitter = (lk_jitter){NAN, NAN};
    if (count < 2 || blocks < MIN_BLOCKS)
        return true;

    fit_powers total = {0};
    double squares = 0;
    const int pairs = lk_sample_from(used, count, 2 * MAX_PAIRS, sample) / 2;
    for (int pair = 0; pair < pairs; pair++) {
        const int indices[2] = {sample[pair], sample[pair + pairs]};
        block_sums sums = {.count = blocks};
        for (int i = 0; i < 2; i++) {
            if (!lk_burst_load_frame(burst, indices[i], error))
                return false;
            add_frame(&sums, lk_view_of(lk_burst_scored_pixels(burst, indices[i]), format),
                      calibration, middle, i ? 1 : -1);
        }
        add_fit(&total, &sums);
        if (!differs_little(total))
            return true;
        const lk_alignment first = alignments[indices[0]], second = alignments[indices[1]];
        squares += pow(second.rows - first.rows, 2) + pow(second.cols - first.cols, 2);
    }
    *jitter = (lk_jitter){jitter_by_gradients(total), rms_of_differences(squares / pairs)};
    return true;
}
