/*
 * Holds every kernel on every back end against a plain reference.
 *
 *     conformance-test [--require-gpu] [--quick] [SUITE...]
 *
 * --quick is for the sanitizers. It leaves out the large frames, and gives the GPU few cases.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/conformance/metrics.h"
#include "tests/conformance/post/post.h"
#include "tests/conformance/variants.h"

static struct {
    const char *name;
    void (*run)(bool quick);
    bool named;
} suites[] = {
    {.name = "gradient", gradient_trials},  {.name = "spectral_ratio", spectral_ratio_trials},
    {.name = "mfgs", mfgs_trials},          {.name = "clarity", clarity_trials},
    {.name = "frame_stats", survey_trials}, {.name = "noise", noise_trials},
    {.name = "wavelet", wavelet_trials},    {.name = "perona_malik", perona_malik_trials},
    {.name = "ksvd", ksvd_trials},          {.name = "safeguard", safeguard_trials},
    {.name = "stack", stack_trials},
};

static bool name_suite(const char *name)
{
    for (int i = 0; i < LK_LENGTH(suites); i++)
        if (strcmp(name, suites[i].name) == 0)
            return suites[i].named = true;
    return false;
}

static int usage(void)
{
    fputs("usage: conformance-test [--require-gpu] [--quick]", stderr);
    for (int i = 0; i < LK_LENGTH(suites); i++)
        fprintf(stderr, " [%s]", suites[i].name);
    fputc('\n', stderr);
    return 2;
}

int main(int argc, char **argv)
{
    bool require_gpu = false, quick = false, all = true;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--require-gpu") == 0)
            require_gpu = true;
        else if (strcmp(argv[i], "--quick") == 0)
            quick = true;
        else if (name_suite(argv[i]))
            all = false;
        else
            return usage();
    }

    bool ok = variants_open(require_gpu);
    for (int i = 0; ok && i < LK_LENGTH(suites); i++)
        if (all || suites[i].named)
            suites[i].run(quick);
    ok = ok && variants_report();
    variants_close();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
