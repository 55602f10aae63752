#include "tests/conformance/backends.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/simd.h"

enum { MAX_SUITES = 16 };

typedef struct results {
    int passed, failed, skipped;
    double max_error;
} results;

typedef struct tested_backend {
    const char *name;
    lk_backend_options options;
    lk_backend *backend;
    lk_error open_error; /* It says why `backend` is NULL. */
    results by_suite[MAX_SUITES];
} tested_backend;

static tested_backend backends[BACKENDS] = {
    {.name = "cpu baseline", .options = {LK_CPU, .threads = 1, .baseline_simd = true}},
    {.name = "cpu avx2", .options = {LK_CPU, .threads = 3}},
    {.name = "cuda", .options = {.choice = LK_CUDA}},
};
static tested_backend *const avx2 = &backends[1], *const cuda = &backends[2],
                             *const end = &backends[3];

static const char *suites[MAX_SUITES]; /* The names are in the order of their first cases. */
static bool skips_gpu;

bool backends_open(bool require_gpu)
{
    bool ok = true;
    for (tested_backend *each = backends; each < end; each++) {
        if (each == avx2 && lk_simd_best() != LK_SIMD_AVX2) {
            lk_error_set(&each->open_error, "this processor has no AVX2");
        } else if (!(each->backend = lk_backend_open(&each->options, &each->open_error)) &&
                   (each != cuda || require_gpu)) {
            printf("FAILED %s is required: %s\n", each->name, each->open_error.text);
            ok = false;
        }
    }
    return ok;
}

void backends_close(void)
{
    for (tested_backend *each = backends; each < end; each++)
        lk_backend_close(each->backend);
}

lk_backend *backend_at(int number)
{
    return backends[number].backend;
}

static int suite_number(const char *suite)
{
    for (int i = 0; i < MAX_SUITES; i++) {
        if (!suites[i])
            suites[i] = suite;
        if (strcmp(suites[i], suite) == 0)
            return i;
    }
    abort();
}

void backends_skip_gpu(bool skip)
{
    skips_gpu = skip;
}

void backends_run_case(const char *suite, case_function *run, const void *context,
                       const char *format, ...)
{
    for (tested_backend *each = backends; each < end; each++) {
        if (each == cuda && skips_gpu)
            continue;
        results *counts = &each->by_suite[suite_number(suite)];
        lk_error error = {"out of memory"};
        if (!each->backend) {
            counts->skipped++;
        } else if (run(each->backend, context, &counts->max_error, &error)) {
            counts->passed++;
        } else {
            counts->failed++;
            va_list arguments;
            va_start(arguments, format);
            printf("FAILED %s, %s, ", each->name, suite);
            vprintf(format, arguments);
            printf(": %s\n", error.text);
            va_end(arguments);
        }
    }
}

bool backends_report(void)
{
    results total = {0};
    for (const tested_backend *each = backends; each < end; each++) {
        for (int i = 0; i < MAX_SUITES && suites[i]; i++) {
            const results *counts = &each->by_suite[i];
            printf("%-14s%-16s", each->name, suites[i]);
            if (counts->skipped)
                printf("skipped: %s\n", each->open_error.text);
            else
                printf("%s: %d cases, worst relative error %.1e\n",
                       counts->failed ? "FAILED" : "passed", counts->passed + counts->failed,
                       counts->max_error);
            total.passed += counts->passed;
            total.failed += counts->failed;
            total.skipped += counts->skipped;
        }
    }
    printf("%d passed, %d failed, %d skipped\n", total.passed, total.failed, total.skipped);
    return total.passed > 0 && total.failed == 0;
}
