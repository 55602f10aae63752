/*
 * Dictionary learning. The workers code slices of the examples, and each slice keeps its own sums,
 * so the atoms do not depend on the number of threads.
 */
#include <stdlib.h>

#include "kernels/post/ksvd/blas.h"
#include "kernels/post/ksvd/cpu.h"

enum { SLICE = 2048, OUTER_BATCH = 64 };

/* Sums over the examples that use an atom. */
typedef struct demand {
    float usage;                /* of the weight squared */
    float pull[LK_KSVD_PIXELS]; /* of the weight times the residual */
} demand;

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
    demand (*demands)[LK_KSVD_MOST_ATOMS]; /* by slice; then their sum is in the first */
    uint64_t *claims;
    example *examples; /* these two only if atoms are updated in turn */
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
    if ((self->demands = calloc(self->slices, sizeof *self->demands)) &&
        (self->claims = calloc(series.count, sizeof *self->claims)) &&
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
    free(self->claims);
    free(self->demands);
    free(self);
}

static void note_example(void *context, const lk_ksvd_patch *patch, const lk_ksvd_code *code)
{
    const lk_ksvd_trainer *self = context;
    self->claims[patch->index] = lk_ksvd_claim(patch->energy, patch->index);
    for (int j = 0; j < code->held; j++) {
        demand *sums = &self->demands[patch->index / SLICE][code->atoms[j]];
        sums->usage += code->weights[j] * code->weights[j];
        lk_ksvd_add(sums->pull, code->weights[j], patch->pixels);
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
    memset(self->demands[slice], 0, sizeof *self->demands);
    lk_ksvd_coder_run(self->coder, self->plane, &self->series, slice * SLICE,
                      LK_MIN((slice + 1) * SLICE, self->series.count), scratch, note_example, self);
}

static void add_slices(const lk_ksvd_trainer *self)
{
    for (int slice = 1; slice < self->slices; slice++) {
        for (int k = 0; k < self->coder->count; k++) {
            self->demands[0][k].usage += self->demands[slice][k].usage;
            lk_ksvd_add(self->demands[0][k].pull, 1, self->demands[slice][k].pull);
        }
    }
}

/* Turns an atom to a direction, if that is one. Gives the square of the distance that it moved. */
static float turn(float *atom, const float *direction)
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

static void update_at_once(const lk_ksvd_trainer *self)
{
    for (int k = 1; k < self->coder->count; k++) {
        demand *sums = &self->demands[0][k];
        lk_ksvd_add(sums->pull, sums->usage, self->coder->atoms[k]);
        turn(self->coder->atoms[k], sums->pull);
    }
}

static int find_users(const lk_ksvd_trainer *self, int atom)
{
    int count = 0;
    for (example *each = self->examples; each < self->examples + self->series.count; each++)
        for (int j = 0; j < each->code.held; j++)
            if (each->code.atoms[j] == atom)
                self->users[count++] = (user){each->residual, each->code.weights[j]};
    return count;
}

static void turn_to_weighted_sum(float *atom, const user *users, int count)
{
    float sum[LK_KSVD_PIXELS] = {0};
    for (int i = 0; i < count; i++)
        lk_ksvd_add(sum, users[i].weight, users[i].residual);
    turn(atom, sum);
}

/* By the power method. The old atom is a close start, and lends its sign. */
static void turn_to_eigenvector(float *atom, const user *users, int count)
{
    float scatter[LK_KSVD_PIXELS][LK_KSVD_PIXELS] = {{0}};
    for (int start = 0; start < count; start += OUTER_BATCH) {
        float rows[OUTER_BATCH][LK_KSVD_PIXELS];
        const int taken = LK_MIN(OUTER_BATCH, count - start);
        for (int i = 0; i < taken; i++)
            memcpy(rows[i], users[start + i].residual, sizeof *rows);
        lk_blas_add_outer(rows[0], taken, LK_KSVD_PIXELS, scatter[0]);
    }
    for (int step = 0; step < LK_KSVD_POWER_STEPS; step++) {
        float image[LK_KSVD_PIXELS] = {0};
        for (int i = 0; i < LK_KSVD_PIXELS; i++)
            lk_ksvd_add(image, atom[i], scatter[i]);
        if (turn(atom, image) < LK_KSVD_SETTLED)
            break;
    }
}

/* An atom's part is put back into its users' residuals, fitted anew, and taken out again. */
static void update_in_turn(const lk_ksvd_trainer *self)
{
    const user *users = self->users;
    for (int k = 1; k < self->coder->count; k++) {
        float *atom = self->coder->atoms[k];
        const int count = find_users(self, k);
        for (int i = 0; i < count; i++)
            lk_ksvd_add(users[i].residual, users[i].weight, atom);
        if (self->update == LK_SVD)
            turn_to_eigenvector(atom, users, count);
        else
            turn_to_weighted_sum(atom, users, count);
        for (int i = 0; i < count; i++)
            lk_ksvd_add(users[i].residual, -lk_ksvd_dot(users[i].residual, atom), atom);
    }
}

/* The `wanted` largest claims, in order. Gives their number, which is less if examples are few. */
static int best_claims(const lk_ksvd_trainer *self, uint64_t *best, int wanted)
{
    int count = 0;
    for (int i = 0; i < self->series.count; i++) {
        const uint64_t claim = self->claims[i];
        int place = count;
        for (; place > 0 && best[place - 1] < claim; place--)
            best[place] = best[place - 1];
        best[place] = claim; /* `best` has room for one more than is wanted */
        count = LK_MIN(count + 1, wanted);
    }
    return count;
}

static void replace_unused(const lk_ksvd_trainer *self)
{
    int unused[LK_KSVD_MOST_ATOMS], count = 0;
    for (int k = 1; k < self->coder->count; k++)
        if (self->demands[0][k].usage == 0)
            unused[count++] = k;

    uint64_t best[LK_KSVD_MOST_ATOMS];
    const int claims = best_claims(self, best, count);
    for (int i = 0; i < count && i < claims; i++) {
        float pixels[LK_KSVD_PIXELS];
        const int corner = lk_ksvd_corner(&self->series, lk_ksvd_claimant(best[i]));
        lk_ksvd_cut(&self->series.grid, self->plane + corner, pixels);
        turn(self->coder->atoms[unused[i]], pixels);
    }
}

void lk_ksvd_trainer_round(lk_ksvd_trainer *self, lk_thread_pool *workers, const float *plane)
{
    self->plane = plane;
    lk_thread_pool_share(workers, code_slice, self, self->slices);
    add_slices(self);
    if (self->update == LK_PARALLEL)
        update_at_once(self);
    else
        update_in_turn(self);
    replace_unused(self);
    lk_ksvd_coder_refresh(self->coder);
}
