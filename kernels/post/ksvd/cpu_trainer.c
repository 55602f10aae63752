/*
 * The pool's threads code slices of the examples. Each slice keeps its own sums, so the atoms do
 * not depend on the number of threads. An atom's users are the examples whose code includes it.
 */
#include "kernels/post/ksvd/cpu_trainer.h"

#include <stdlib.h>

#include "kernels/post/ksvd/blas.h"

enum { SLICE = 2048, OUTER_BATCH = 64 };

/* Sums over the examples that use an atom. */
typedef struct atom_sums {
    float usage;                    /* This sums the squared weights. */
    float gradient[LK_KSVD_PIXELS]; /* This sums the weights times the residuals. */
} atom_sums;

typedef struct example {
    lk_ksvd_code code;
    float residual[LK_KSVD_PIXELS];
} example;

typedef struct user {
    float *residual;
    float weight;
} user;

struct lk_ksvd_trainer {
    lk_ksvd_coder *coder;
    lk_atom_update update;
    lk_ksvd_series series;
    int slices;
    const float *plane;
    /* add_slices leaves the total in the first. */
    atom_sums (*sums_by_slice)[LK_KSVD_MAX_ATOMS];
    uint64_t *keys;    /* Each example has its lk_ksvd_sort_key here. */
    example *examples; /* These two are NULL for LK_PARALLEL. */
    user *users;
};

lk_ksvd_trainer *lk_ksvd_trainer_new(lk_ksvd_coder *coder, const lk_ksvd_params *params,
                                     lk_shape shape)
{
    lk_ksvd_trainer *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    const lk_ksvd_series series = lk_ksvd_examples(params, shape);
    *self = (lk_ksvd_trainer){coder, params->update, series,
                              .slices = LK_CEIL_DIV(series.count, SLICE)};
    if ((self->sums_by_slice = calloc(self->slices, sizeof *self->sums_by_slice)) &&
        (self->keys = calloc(series.count, sizeof *self->keys)) &&
        (self->update == LK_PARALLEL ||
         ((self->examples = calloc(series.count, sizeof *self->examples)) &&
          (self->users = calloc(series.count, sizeof *self->users)))))
        return self;
    lk_ksvd_trainer_free(self);
    return NULL;
}

void lk_ksvd_trainer_free(lk_ksvd_trainer *self)
{
    if (!self)
        return;
    free(self->users);
    free(self->examples);
    free(self->keys);
    free(self->sums_by_slice);
    free(self);
}

static void record_example(void *context, const lk_ksvd_patch *patch, const lk_ksvd_code *code)
{
    const lk_ksvd_trainer *self = context;
    self->keys[patch->index] = lk_ksvd_sort_key(patch->energy, patch->index);
    for (int j = 0; j < code->count; j++) {
        atom_sums *sums = &self->sums_by_slice[patch->index / SLICE][code->atoms[j]];
        sums->usage += code->weights[j] * code->weights[j];
        lk_ksvd_add(sums->gradient, code->weights[j], patch->pixels);
    }
    if (self->examples) {
        example *kept = &self->examples[patch->index];
        kept->code = *code;
        memcpy(kept->residual, patch->pixels, sizeof kept->residual);
    }
}

static void code_slice(void *context, int slice, void *scratch)
{
    lk_ksvd_trainer *self = context;
    memset(self->sums_by_slice[slice], 0, sizeof *self->sums_by_slice);
    lk_ksvd_coder_run(self->coder, self->plane, &self->series, slice * SLICE,
                      LK_MIN((slice + 1) * SLICE, self->series.count), scratch, record_example,
                      self);
}

static void add_slices(const lk_ksvd_trainer *self)
{
    for (int slice = 1; slice < self->slices; slice++) {
        for (int k = 0; k < self->coder->count; k++) {
            self->sums_by_slice[0][k].usage += self->sums_by_slice[slice][k].usage;
            lk_ksvd_add(self->sums_by_slice[0][k].gradient, 1,
                        self->sums_by_slice[slice][k].gradient);
        }
    }
}

/*
 * Sets `atom` to the unit vector along `direction`, unless that is zero. Returns the squared
 * distance that the atom moved.
 */
static float set_direction(float *atom, const float *direction)
{
    double energy = 0;
    for (int i = 0; i < LK_KSVD_PIXELS; i++)
        energy += (double)direction[i] * direction[i];
    if (!(energy > 0))
        return 0;
    const double scale = 1 / sqrt(energy);
    float moved = 0;
    for (int i = 0; i < LK_KSVD_PIXELS; i++) {
        const float pixel = (float)(direction[i] * scale);
        moved += (pixel - atom[i]) * (pixel - atom[i]);
        atom[i] = pixel;
    }
    return moved;
}

static void update_in_parallel(const lk_ksvd_trainer *self)
{
    for (int k = 1; k < self->coder->count; k++) {
        atom_sums *sums = &self->sums_by_slice[0][k];
        lk_ksvd_add(sums->gradient, sums->usage, self->coder->atoms[k]);
        set_direction(self->coder->atoms[k], sums->gradient);
    }
}

static int find_users(const lk_ksvd_trainer *self, int atom)
{
    int count = 0;
    for (example *each = self->examples; each < self->examples + self->series.count; each++)
        for (int j = 0; j < each->code.count; j++)
            if (each->code.atoms[j] == atom)
                self->users[count++] = (user){each->residual, each->code.weights[j]};
    return count;
}

static void fit_weighted_sum(float *atom, const user *users, int count)
{
    float sum[LK_KSVD_PIXELS] = {0};
    for (int i = 0; i < count; i++)
        lk_ksvd_add(sum, users[i].weight, users[i].residual);
    set_direction(atom, sum);
}

/* Uses the power method. The old atom is a close starting point, and decides the sign. */
static void fit_eigenvector(float *atom, const user *users, int count)
{
    float scatter[LK_KSVD_PIXELS][LK_KSVD_PIXELS] = {{0}};
    for (int start = 0; start < count; start += OUTER_BATCH) {
        float rows[OUTER_BATCH][LK_KSVD_PIXELS];
        const int taken = LK_MIN(OUTER_BATCH, count - start);
        for (int i = 0; i < taken; i++)
            memcpy(rows[i], users[start + i].residual, sizeof *rows);
        lk_blas_add_outer(rows[0], taken, LK_KSVD_PIXELS, scatter[0]);
    }
    for (int step = 0; step < LK_KSVD_MAX_POWER_STEPS; step++) {
        float image[LK_KSVD_PIXELS] = {0};
        for (int i = 0; i < LK_KSVD_PIXELS; i++)
            lk_ksvd_add(image, atom[i], scatter[i]);
        if (set_direction(atom, image) < LK_KSVD_CONVERGED)
            break;
    }
}

/* Adds each atom back into its users' residuals, fits it again, and subtracts it again. */
static void update_in_sequence(const lk_ksvd_trainer *self)
{
    const user *users = self->users;
    for (int k = 1; k < self->coder->count; k++) {
        float *atom = self->coder->atoms[k];
        const int count = find_users(self, k);
        for (int i = 0; i < count; i++)
            lk_ksvd_add(users[i].residual, users[i].weight, atom);
        if (self->update == LK_SVD)
            fit_eigenvector(atom, users, count);
        else
            fit_weighted_sum(atom, users, count);
        for (int i = 0; i < count; i++)
            lk_ksvd_add(users[i].residual, -lk_ksvd_dot(users[i].residual, atom), atom);
    }
}

/* Writes the `wanted` largest keys to `best` in falling order, and returns how many there were. */
static int largest_keys(const lk_ksvd_trainer *self, uint64_t *best, int wanted)
{
    int count = 0;
    for (int i = 0; i < self->series.count; i++) {
        const uint64_t key = self->keys[i];
        int at = count;
        for (; at > 0 && best[at - 1] < key; at--)
            best[at] = best[at - 1];
        best[at] = key; /* `best` holds one more than `wanted`. */
        count = LK_MIN(count + 1, wanted);
    }
    return count;
}

static void replace_unused(const lk_ksvd_trainer *self)
{
    int unused[LK_KSVD_MAX_ATOMS], count = 0;
    for (int k = 1; k < self->coder->count; k++)
        if (self->sums_by_slice[0][k].usage == 0)
            unused[count++] = k;

    uint64_t best[LK_KSVD_MAX_ATOMS];
    const int found = largest_keys(self, best, count);
    for (int i = 0; i < count && i < found; i++) {
        float pixels[LK_KSVD_PIXELS];
        const int corner = lk_ksvd_corner(&self->series, lk_ksvd_example_of_key(best[i]));
        lk_ksvd_extract_patch(&self->series.grid, self->plane + corner, pixels);
        set_direction(self->coder->atoms[unused[i]], pixels);
    }
}

void lk_ksvd_trainer_round(lk_ksvd_trainer *self, lk_thread_pool *pool, const float *plane)
{
    self->plane = plane;
    lk_thread_pool_parallel_for(pool, code_slice, self, self->slices);
    add_slices(self);
    if (self->update == LK_PARALLEL)
        update_in_parallel(self);
    else
        update_in_sequence(self);
    replace_unused(self);
    lk_ksvd_coder_update_gram(self->coder);
}
