/* The pursuit here is the plain one, on the residual itself, and has no Gram matrix. */
#include "tests/conformance/post/ksvd_reference.h"

#include <stdlib.h>
#include <string.h>

#include "tests/conformance/post/fixtures.h"

enum { SIDE = 8, PIXELS = 64, MAX_SPARSITY = 32, SQUARINGS = 12 };

typedef double vector[PIXELS];

typedef struct dictionary {
    const lk_ksvd_params *params;
    vector atoms[LK_KSVD_MAX_ATOMS];
} dictionary;

typedef struct patch {
    vector pixels, residual;
    double mean, error; /* `error` is the residual's energy when the patch was coded. */
    double weights[LK_KSVD_MAX_ATOMS];
} patch;

static double dot(const vector a, const vector b)
{
    /* Separate sums let the additions overlap, which speeds the suite up. */
    double sums[4] = {0};
    for (int i = 0; i < PIXELS; i += 4)
        for (int j = 0; j < 4; j++)
            sums[j] += a[i + j] * b[i + j];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

static void add(vector sum, double weight, const vector term)
{
    for (int i = 0; i < PIXELS; i++)
        sum[i] += weight * term[i];
}

/* Leaves `unit` as it is if there is no direction. */
static void normalise(vector unit, const vector direction)
{
    const double length = sqrt(dot(direction, direction));
    for (int i = 0; length > 0 && i < PIXELS; i++)
        unit[i] = direction[i] / length;
}

static double wave(int k, int count, int i)
{
    double mean = 0;
    for (int j = 0; k > 0 && j < SIDE; j++)
        mean += cos(M_PI * j * k / count) / SIDE;
    return cos(M_PI * i * k / count) - mean;
}

static void cosine_dictionary(dictionary *self)
{
    const int count = self->params->atoms, down = (int)sqrt(count);
    for (int a = 0, k = 0; a < down; a++) {
        const int across = (count - a + down - 1) / down;
        for (int b = 0; b < across; b++, k++) {
            for (int i = 0; i < PIXELS; i++)
                self->atoms[k][i] = wave(a, down, i / SIDE) * wave(b, across, i % SIDE);
            normalise(self->atoms[k], self->atoms[k]);
        }
    }
}

static void extract_patch(patch *self, const float *plane, lk_shape shape, int top, int left)
{
    self->mean = 0;
    for (int i = 0; i < PIXELS; i++) {
        self->pixels[i] = plane[mirror(top + i / SIDE, shape.rows) * shape.cols +
                                mirror(left + i % SIDE, shape.cols)];
        self->mean += self->pixels[i] / PIXELS;
    }
    for (int i = 0; i < PIXELS; i++)
        self->pixels[i] -= self->mean;
}

static int best_atom(const dictionary *self, const vector residual)
{
    int best = 0;
    double largest = 0;
    for (int k = 0; k < self->params->atoms; k++) {
        const double strength = fabs(dot(self->atoms[k], residual));
        if (strength > largest)
            best = k, largest = strength;
    }
    return best;
}

static void code(const dictionary *self, patch *one)
{
    const lk_ksvd_params *params = self->params;
    const double bound = params->sparsity ? 0 : PIXELS * params->c * params->c;
    const int max_atoms = params->sparsity ? params->sparsity : MAX_SPARSITY;
    vector basis[MAX_SPARSITY];
    int chosen[MAX_SPARSITY], taken = 0;
    memcpy(one->residual, one->pixels, sizeof(vector));
    for (; (one->error = dot(one->residual, one->residual)) > bound && taken < max_atoms; taken++) {
        chosen[taken] = best_atom(self, one->residual);
        double *fresh = memcpy(basis[taken], self->atoms[chosen[taken]], sizeof(vector));
        for (int j = 0; j < taken; j++)
            add(fresh, -dot(fresh, basis[j]), basis[j]);
        if (dot(fresh, fresh) <= 1e-6)
            break;
        normalise(fresh, fresh);
        add(one->residual, -dot(one->residual, fresh), fresh);
    }

    vector rest;
    memcpy(rest, one->pixels, sizeof rest);
    memset(one->weights, 0, sizeof one->weights);
    while (taken--) {
        const double *atom = self->atoms[chosen[taken]];
        one->weights[chosen[taken]] = dot(rest, basis[taken]) / dot(atom, basis[taken]);
        add(rest, -one->weights[chosen[taken]], atom);
    }
}

/* Raises a symmetric matrix so high that only its leading eigenvector is left, and takes that. */
static void take_eigenvector(vector atom, vector matrix[PIXELS])
{
    for (int round = 0; round < SQUARINGS; round++) {
        vector square[PIXELS];
        double trace = 0;
        for (int i = 0; i < PIXELS; i++)
            trace += matrix[i][i];
        for (int i = 0; i < PIXELS; i++)
            for (int j = 0; j <= i; j++)
                square[i][j] = square[j][i] = dot(matrix[i], matrix[j]) / (trace * trace);
        memcpy(matrix, square, sizeof square);
    }
    vector image;
    for (int i = 0; i < PIXELS; i++)
        image[i] = dot(matrix[i], atom);
    normalise(atom, image);
}

/* Returns whether any example uses the atom. */
static bool update(dictionary *self, int k, patch *examples, int count)
{
    const lk_atom_update method = self->params->update;
    vector old, sum = {0}, scatter[PIXELS] = {{0}};
    memcpy(old, self->atoms[k], sizeof old);
    bool used = false;
    for (const patch *each = examples; each < examples + count; each++) {
        if (each->weights[k] == 0)
            continue;
        used = true;
        vector target;
        add(memcpy(target, each->residual, sizeof target), each->weights[k], old);
        add(sum, each->weights[k], target);
        for (int i = 0; method == LK_SVD && i < PIXELS; i++)
            add(scatter[i], target[i], target);
    }
    if (used && method == LK_SVD)
        take_eigenvector(self->atoms[k], scatter);
    else
        normalise(self->atoms[k], sum);

    for (patch *each = examples; method != LK_PARALLEL && each < examples + count; each++) {
        if (each->weights[k] != 0) {
            add(each->residual, each->weights[k], old);
            add(each->residual, -dot(each->residual, self->atoms[k]), self->atoms[k]);
        }
    }
    return used;
}

static void replace(vector atom, patch *examples, int count)
{
    patch *largest = examples;
    for (patch *each = examples; each < examples + count; each++)
        if (each->error > largest->error)
            largest = each;
    if (largest->error >= 0)
        normalise(atom, largest->pixels);
    largest->error = -1; /* This marks the example as taken. */
}

static void train(dictionary *self, const float *plane, lk_shape shape)
{
    const int across = LK_MAX(shape.cols - SIDE, 0) + 1;
    const int all = across * (LK_MAX(shape.rows - SIDE, 0) + 1);
    const int count = LK_MIN(all, self->params->patches);
    patch *examples = calloc_or_abort(count, sizeof *examples);
    for (int round = 0; round < self->params->iterations; round++) {
        for (int i = 0; i < count; i++) {
            const int number = (int)((int64_t)i * all / count);
            extract_patch(&examples[i], plane, shape, number / across, number % across);
            code(self, &examples[i]);
        }
        for (int k = 1; k < self->params->atoms; k++)
            if (!update(self, k, examples, count))
                replace(self->atoms[k], examples, count);
    }
    free(examples);
}

static bool is_origin(int place, int length, int stride)
{
    const int last = LK_MAX(length - SIDE, 0);
    return place == last || (place < last && place % stride == 0);
}

double *ksvd_reference(const lk_ksvd_params *params, lk_shape shape, const float *noisy)
{
    dictionary *self = calloc_or_abort(1, sizeof *self);
    self->params = params;
    cosine_dictionary(self);
    train(self, noisy, shape);

    const int count = shape.rows * shape.cols;
    double *clean = calloc_or_abort(count, sizeof *clean),
           *cover = calloc_or_abort(count, sizeof *cover);
    for (int at = 0; at < count; at++) {
        const int top = at / shape.cols, left = at % shape.cols;
        if (!is_origin(top, shape.rows, params->stride) ||
            !is_origin(left, shape.cols, params->stride))
            continue;
        patch one;
        extract_patch(&one, noisy, shape, top, left);
        code(self, &one);
        const double max_noise_energy = PIXELS * pow(fmax(params->c, 1), 2);
        const double share = params->sparsity ? 1 : fmin(max_noise_energy / one.error, 1);
        for (int y = 0; y < LK_MIN(SIDE, shape.rows); y++) {
            for (int x = 0; x < LK_MIN(SIDE, shape.cols); x++) {
                const int i = y * SIDE + x;
                clean[at + y * shape.cols + x] +=
                    one.mean + one.pixels[i] - share * one.residual[i];
                cover[at + y * shape.cols + x]++;
            }
        }
    }
    for (int at = 0; at < count; at++)
        clean[at] = (1.2 * noisy[at] + clean[at]) / (1.2 + cover[at]);
    free(cover);
    free(self);
    return clean;
}
