#include "tools/lucky/command.h"

#include <getopt.h>
#include <stdlib.h>

#include "daemon/formats/calibration_files.h"
#include "daemon/util/text.h"

enum { MAX_OPTIONS = 48, FIRST_CODE = 256 /* beyond what getopt returns of its own */ };

static lk_settings command_settings; /* see `lk_args_settings` */
static char *config_text;            /* of --config, which may be a pipe; or NULL */

int lk_exit_status(bool ok, const lk_error *error)
{
    if (!ok)
        lk_log(LK_ERROR, "%s", error->text);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int lk_usage_error(const char *message)
{
    lk_log(LK_ERROR, "%s", message);
    return LK_EXIT_USAGE;
}

static void print_help(const lk_command *command)
{
    printf("usage: lucky %s [OPTION...] %s\n\n%s.\n", command->name, command->operands,
           command->summary);
    if (command->details)
        printf("\n%s\n", command->details);
    putchar('\n');
    for (const lk_option *option = command->options; option->name; option++) {
        char form[64];
        snprintf(form, sizeof form, "--%s %s", option->name, option->value ? option->value : "");
        printf("  %-24s%s\n", form, option->help);
    }
    printf("  %-24s%s\n", "--help", "print this");
}

/* Inside a word such as -keep, getopt has not advanced `optind`, and knows only the letter. */
static void log_bad_option(const lk_command *command, int code, char **argv)
{
    const char letter[] = {'-', (char)optopt, '\0'};
    const bool is_letter = optopt != 0 && optopt != 'h' && optopt < FIRST_CODE;
    lk_log(LK_ERROR, "%s %s; see lucky %s --help", is_letter ? letter : argv[optind - 1],
           code == ':' ? "needs a value" : "is not an option here", command->name);
}

/* Returns an exit status, or -1 if the command should run. */
static int parse(const lk_command *command, int argc, char **argv, lk_args *args)
{
    struct option table[MAX_OPTIONS] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; command->options[i].name; i++)
        table[i + 1] = (struct option){command->options[i].name, command->options[i].value != NULL,
                                       NULL, FIRST_CODE + i};

    for (int code; (code = getopt_long(argc, argv, ":h", table, NULL)) != -1;) {
        if (code == 'h') {
            print_help(command);
            return EXIT_SUCCESS;
        }
        if (code < FIRST_CODE) {
            log_bad_option(command, code, argv);
            return LK_EXIT_USAGE;
        }
        args->options[args->option_count++] =
            (lk_given_option){command->options[code - FIRST_CODE].name, optarg ? optarg : ""};
    }
    args->operands = argv + optind;
    args->operand_count = argc - optind;
    if (args->operand_count >= command->min_operands &&
        (command->max_operands < 0 || args->operand_count <= command->max_operands))
        return -1;
    lk_log(LK_ERROR, "usage: lucky %s [OPTION...] %s", command->name, command->operands);
    return LK_EXIT_USAGE;
}

int lk_command_run(const lk_command *command, int argc, char **argv)
{
    lk_args args = {.options = calloc(argc, sizeof(lk_given_option))};
    int status = args.options ? parse(command, argc, argv, &args) : EXIT_FAILURE;
    if (status < 0)
        status = command->run(&args);
    lk_calibration_unref(command_settings.defaults.params.scoring.calibration);
    free(config_text);
    free(args.options);
    return status;
}

const char *lk_args_get(const lk_args *args, const char *name)
{
    for (int i = args->option_count - 1; i >= 0; i--)
        if (strcmp(args->options[i].name, name) == 0)
            return args->options[i].value;
    return NULL;
}

static bool read_number(const lk_args *args, const char *name, double low, double high, bool whole,
                        double *value)
{
    const char *text = lk_args_get(args, name);
    if (!text)
        return true;
    char *end;
    *value = strtod(text, &end);
    if (end > text && !*end && *value >= low && *value <= high &&
        (!whole || *value == floor(*value)))
        return true;
    return lk_fail_logged("--%s must be a %snumber from %.10g to %.10g", name,
                          whole ? "whole " : "", low, high);
}

bool lk_args_real(const lk_args *args, const char *name, double low, double high, double *value)
{
    return read_number(args, name, low, high, false, value);
}

bool lk_args_int(const lk_args *args, const char *name, int low, int high, int *value)
{
    double number = *value;
    if (!read_number(args, name, low, high, true, &number))
        return false;
    *value = (int)number;
    return true;
}

bool lk_args_shape(const lk_args *args, const char *name, lk_shape *shape)
{
    const char *text = lk_args_get(args, name);
    if (!text)
        return true;
    char *end;
    const long cols = strtol(text, &end, 10), rows = *end == 'x' ? strtol(end + 1, &end, 10) : cols;
    *shape = (lk_shape){(int)rows, (int)cols};
    if (!*end && LK_MIN(rows, cols) >= 1 && LK_MAX(rows, cols) <= LK_MAX_SIDE)
        return true;
    return lk_fail_logged("--%s must be WIDTHxHEIGHT, each from 1 to %d", name, LK_MAX_SIDE);
}

bool lk_args_kind(const lk_args *args, lk_kind last, lk_kind *kind)
{
    const char *text = lk_args_get(args, "kind");
    const int found = lk_name_find(lk_kind_names, text);
    if (text && (found < 0 || found > (int)last))
        return lk_fail_logged("--kind must be science, %s",
                              last == LK_OTHER ? "dark, flat or other" : "dark or flat");
    *kind = text ? (lk_kind)found : *kind;
    return true;
}

static bool apply(lk_settings *settings, lk_given_option given, lk_error *error)
{
    static const char *const shorthands[] = {"backend", "metric", "keep", "frames", NULL};
    if (lk_name_find(shorthands, given.name) >= 0)
        return lk_settings_set(settings, given.name, given.value, error);
    if (strcmp(given.name, "byte-order") == 0)
        return lk_settings_set(settings, "ser.byte_order", given.value, error);
    if (strcmp(given.name, "out") == 0) {
        snprintf(settings->output.root, sizeof settings->output.root, "%s", given.value);
        return (*given.value && strcmp(settings->output.root, given.value) == 0) ||
               lk_fail(error, "a folder's path has 1 to %d bytes", LK_FOLDER_SIZE - 1);
    }
    return strcmp(given.name, "set") != 0 || lk_settings_assign(settings, given.value, error);
}

const char *lk_args_assigned(const lk_args *args, const char *setting)
{
    for (int i = args->option_count - 1; i >= 0; i--) {
        const lk_given_option given = args->options[i];
        const char *rest =
            strcmp(given.name, "set") == 0 ? lk_text_after(given.value, setting) : NULL;
        const char *equals = rest ? rest + strspn(rest, " ") : "";
        if (*equals == '=')
            return equals + 1 + strspn(equals + 1, " ");
    }
    return NULL;
}

bool lk_args_apply_options(const lk_args *args, lk_settings *settings, lk_error *error)
{
    lk_noise_params *noise = &settings->defaults.post.noise;
    const lk_noise_params from_file = lk_noise_settings_begin(noise);
    for (const lk_given_option *given = args->options; given < args->options + args->option_count;
         given++)
        if (!apply(settings, *given, error))
            return lk_fail_prefix(error, "--%s %s", given->name, given->value);
    return lk_noise_settings_end(noise, from_file, error) &&
           lk_telescope_check(settings->defaults.params.telescope, error);
}

bool lk_apply_config(lk_settings *settings, const char *channel, lk_error *error)
{
    if (config_text && !lk_settings_override(settings, config_text, error))
        return false;
    const lk_channel_settings *own = lk_settings_channel(settings, channel);
    if (own)
        settings->defaults = *own;
    return true;
}

static bool load_config(lk_settings *settings, const char *path, lk_error *error)
{
    size_t size;
    return (config_text = lk_settings_read_file(path, &size, error)) &&
           lk_settings_parse(settings, path, config_text, size, LK_FOR_FILES, error);
}

const lk_settings *lk_args_settings(const lk_args *args)
{
    lk_error error;
    const char *path = lk_args_get(args, "config");
    lk_settings *settings = &command_settings;
    lk_settings_init(settings);
    if (path && !load_config(settings, path, &error)) {
        lk_log_unprefixed(error.text);
        return NULL;
    }
    /* --out replaces the file's folders, and the limits for their disks. */
    if (lk_args_get(args, "out"))
        settings->output = (lk_output){.day_starts_minute = settings->output.day_starts_minute,
                                       .packing = settings->output.packing};

    lk_channel_params *params = &settings->defaults.params;
    if (lk_args_apply_options(args, settings, &error) &&
        lk_settings_load_calibration(&settings->defaults, &params->scoring.calibration, NULL,
                                     &error))
        return settings;
    lk_log(LK_ERROR, "%s", error.text);
    return NULL;
}
