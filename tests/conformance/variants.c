#include "tests/conformance/variants.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/simd.h"

enum { MOST_KERNELS = 16 };

typedef struct tally {
    int passed, failed, skipped;
    double worst;
} tally;

typedef struct variant {
    const char *name;
    lk_backend_options options;
    lk_backend *backend;
    lk_error absence; /* why there is none */
    tally tallies[MOST_KERNELS];
} variant;

static variant variants[VARIANTS] = {
    {.name = "cpu baseline", .options = {LK_CPU, .threads = 1, .baseline_simd = true}},
    {.name = "cpu avx2", .options = {LK_CPU, .threads = 3}},
    {.name = "cuda", .options = {.choice = LK_CUDA}},
};
static variant *const avx2 = &variants[1], *const cuda = &variants[2], *const end = &variants[3];

static const char *kernels[MOST_KERNELS]; /* in the order first tried */
static bool gpu_is_spared;

bool variants_open(bool require_gpu)
{
    bool ok = true;
    for (variant *each = variants; each < end; each++) {
        if (each == avx2 && lk_simd_best() != LK_SIMD_AVX2) {
            lk_error_set(&each->absence, "this processor has no AVX2");
        } else if (!(each->backend = lk_backend_open(&each->options, &each->absence)) &&
                   (each != cuda || require_gpu)) {
            printf("FAILED %s is required: %s\n", each->name, each->absence.text);
            ok = false;
        }
    }
    return ok;
}

void variants_close(void)
{
    for (variant *each = variants; each < end; each++)
        lk_backend_close(each->backend);
}

lk_backend *variant_backend(int number)
{
    return variants[number].backend;
}

static int number_of(const char *kernel)
{
    for (int i = 0; i < MOST_KERNELS; i++) {
        if (!kernels[i])
            kernels[i] = kernel;
        if (strcmp(kernels[i], kernel) == 0)
            return i;
    }
    abort();
}

void variants_spare_gpu(bool spare)
{
    gpu_is_spared = spare;
}

void variants_try(const char *kernel, check *run, const void *context, const char *format, ...)
{
    for (variant *each = variants; each < end; each++) {
        if (each == cuda && gpu_is_spared)
            continue;
        tally *counts = &each->tallies[number_of(kernel)];
        lk_error error = {"out of memory"};
        if (!each->backend) {
            counts->skipped++;
        } else if (run(each->backend, context, &counts->worst, &error)) {
            counts->passed++;
        } else {
            counts->failed++;
            va_list arguments;
            va_start(arguments, format);
            printf("FAILED %s, %s, ", each->name, kernel);
            vprintf(format, arguments);
            printf(": %s\n", error.text);
            va_end(arguments);
        }
    }
}

bool variants_report(void)
{
    tally total = {0};
    for (const variant *each = variants; each < end; each++) {
        for (int i = 0; i < MOST_KERNELS && kernels[i]; i++) {
            const tally *counts = &each->tallies[i];
            printf("%-14s%-16s", each->name, kernels[i]);
            if (counts->skipped)
                printf("skipped: %s\n", each->absence.text);
            else
                printf("%s: %d cases, worst relative error %.1e\n",
                       counts->failed ? "FAILED" : "passed", counts->passed + counts->failed,
                       counts->worst);
            total.passed += counts->passed;
            total.failed += counts->failed;
            total.skipped += counts->skipped;
        }
    }
    printf("%d passed, %d failed, %d skipped\n", total.passed, total.failed, total.skipped);
    return total.passed > 0 && total.failed == 0;
}
