/*
 * Checks every kernel on every back end against a plain reference implementation. Each suite is
 * named after the kernel that it tests.
 *
 *     conformance-test [--require-gpu] [--quick] [SUITE...]
 *
 * --quick is for the sanitizers. It leaves out the large frames, and runs fewer cases of the rest.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/conformance/backends.h"
#include "tests/conformance/suites.h"

static struct {
    const char *name;
    void (*run)(bool quick);
    bool is_selected;
} suites[] = {
    {.name = "gradient", gradient_suite},
    {.name = "spectral_ratio", spectral_ratio_suite},
    {.name = "mfgs", mfgs_suite},
    {.name = "clarity", clarity_suite},
    {.name = "frame_stats", frame_stats_suite},
    {.name = "rice", rice_suite},
    {.name = "noise", noise_suite},
    {.name = "wavelet", wavelet_suite},
    {.name = "perona_malik", perona_malik_suite},
    {.name = "ksvd", ksvd_suite},
    {.name = "detail_restorer", detail_restorer_suite},
    {.name = "sensor", sensor_suite},
    {.name = "stack", stack_suite},
    {.name = "reconstruct", reconstruct_suite},
};

static bool select_suite(const char *name)
{
    for (int i = 0; i < LK_LENGTH(suites); i++)
        if (strcmp(name, suites[i].name) == 0)
            return suites[i].is_selected = true;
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
        else if (select_suite(argv[i]))
            all = false;
        else
            return usage();
    }

    bool ok = backends_open(require_gpu);
    for (int i = 0; ok && i < LK_LENGTH(suites); i++)
        if (all || suites[i].is_selected)
            suites[i].run(quick);
    ok = ok && backends_report();
    backends_close();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
