/* The `lucky` program: runs the subcommand that its first argument names. */
#include <stdlib.h>

#include "daemon/util/cleanup.h"
#include "daemon/util/log.h"
#include "tools/lucky/command.h"

/* Each is defined in commands/. */
extern const lk_command lk_bench_command, lk_calibrate_command, lk_control_command,
    lk_denoise_command, lk_export_command, lk_keygen_command, lk_monitor_command, lk_rank_command,
    lk_reconstruct_command, lk_report_command, lk_select_command, lk_send_command,
    lk_simulate_command, lk_status_command, lk_verify_command, lk_watch_command;

static const lk_command *const commands[] = {
    &lk_rank_command,      &lk_select_command, &lk_reconstruct_command, &lk_denoise_command,
    &lk_calibrate_command, &lk_send_command,   &lk_simulate_command,    &lk_watch_command,
    &lk_monitor_command,   &lk_status_command, &lk_control_command,     &lk_report_command,
    &lk_export_command,    &lk_verify_command, &lk_keygen_command,      &lk_bench_command,
};

static void print_usage(FILE *stream)
{
    fputs("usage: lucky COMMAND [OPTION...]\n\n", stream);
    for (int i = 0; i < LK_LENGTH(commands); i++)
        fprintf(stream, "  %-13s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nlucky COMMAND --help says more. Exit status: 0 done, 1 failed (wholly or for some\n"
          "input), 2 wrong usage or settings.\n",
          stream);
}

static int run(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    for (int i = 0; i < LK_LENGTH(commands); i++)
        if (strcmp(name, commands[i]->name) == 0)
            return lk_command_run(commands[i], argc - 1, argv + 1);

    if (strcmp(name, "--version") == 0) {
        puts("lucky " LK_VERSION);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (*name)
        lk_log(LK_ERROR, "%s is not a command", name);
    print_usage(stderr);
    return LK_EXIT_USAGE;
}

int main(int argc, char **argv)
{
    setvbuf(stderr, NULL, _IOLBF, 0);
    int status = run(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        lk_log(LK_ERROR, "cannot write to standard output");
        status = EXIT_FAILURE;
    }
    if (lk_cleanup_is_pending())
        _Exit(status);
    return status;
}
