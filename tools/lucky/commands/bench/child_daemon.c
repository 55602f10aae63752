#include "tools/lucky/commands/bench/child_daemon.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "daemon/config/table.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

static bool make_scratch(lk_path *folder, const char *parent, lk_error *error)
{
    *folder = lk_path_of("%s/luckyd-bench.XXXXXX", parent);
    if (mkdtemp(folder->text))
        return true;
    folder->text[0] = '\0';
    return lk_fail_errno(error, "cannot make a scratch folder in %s", parent);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static void remove_scratch(const lk_path *folder)
{
    if (folder->text[0] && nftw(folder->text, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0)
        lk_log(LK_WARNING, "cannot remove %s", folder->text);
}

/* Prints the members of `group` in the syntax of the settings file. */
static void print_members(FILE *file, json_t *group)
{
    const char *name;
    json_t *value;
    json_object_foreach (group, name, value) {
        fprintf(file, "%s = ", name);
        if (json_is_string(value)) {
            fputc('"', file);
            for (const char *at = json_string_value(value); *at; at++)
                fprintf(file, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
            fputc('"', file);
        } else {
            json_dumpf(value, file, JSON_ENCODE_ANY);
        }
        fputs(";\n", file);
    }
}

/* Returns the settings that differ from their defaults, by group. The top level has the key "". */
static json_t *changed_settings(const lk_settings *settings)
{
    static lk_settings defaults_only;
    lk_settings_init(&defaults_only);
    json_t *groups = json_pack("{s:{}, s:{}}", "", "output");
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        const size_t offset =
            setting->offset + (setting->scope == LK_GLOBAL ? 0 : offsetof(lk_settings, defaults));
        const char *value = (const char *)settings + offset, *dot = strchr(setting->name, '.');
        if (setting->scope == LK_CHANNEL ||
            memcmp(value, (const char *)&defaults_only + offset, setting->size) == 0)
            continue;
        json_t *json = lk_setting_to_json(setting, value);
        if (!json)
            continue;
        const size_t length = dot ? (size_t)(dot - setting->name) : 0;
        if (!json_object_getn(groups, setting->name, length))
            json_object_setn_new(groups, setting->name, length, json_object());
        json_object_set_new(json_object_getn(groups, setting->name, length),
                            dot ? dot + 1 : setting->name, json);
    }
    return groups;
}

static bool write_settings(const lk_child_daemon *self, const char *path,
                           const lk_settings *settings, const lk_cameras *cameras,
                           lk_child_work work, lk_error *error)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return lk_fail_errno(error, "cannot create %s", path);
    const char *name;
    json_t *group, *groups = changed_settings(settings);
    json_object_set_new(json_object_get(groups, "output"), "root",
                        json_string_nocheck(self->folder.text));
    json_object_foreach (groups, name, group) {
        fprintf(file, "%s%s", name, *name ? " = {\n" : "");
        print_members(file, group);
        fputs(*name ? "};\n" : "", file);
    }
    json_decref(groups);

    if (work.stage)
        fprintf(file, "post = [\"%s\"];\n", work.stage);
    const lk_shape shape = cameras->loop->format.shape;
    fprintf(file, "publish = \"%s\";\nshapes = ([%d, %d]);\nchannels = (\n", self->events,
            shape.rows, shape.cols);
    for (int i = 0; i < cameras->count; i++)
        fprintf(file, "%s{ name = \"bench%d\"; endpoint = \"%s\"; bind = false; dry_run = %s; }\n",
                i ? ", " : "", i, cameras->at[i].endpoint, work.dry_run ? "true" : "false");
    fputs(");\n", file);
    return fclose(file) == 0 || lk_fail_errno(error, "cannot write %s", path);
}

/* Prefers the luckyd of this build or installation to one on the PATH. */
static lk_path find_luckyd(void)
{
    static const char *const folders[] = {"../daemon", ".", "../sbin"};
    lk_path own = {""};
    const bool known = readlink("/proc/self/exe", own.text, sizeof own.text - 1) > 0;
    for (int i = 0; known && i < LK_LENGTH(folders); i++) {
        const lk_path path = lk_path_of("%s/%s/luckyd", lk_path_parent(own.text).text, folders[i]);
        if (access(path.text, X_OK) == 0)
            return path;
    }
    return lk_path_of("luckyd");
}

static lk_path log_of(const lk_child_daemon *self)
{
    return lk_path_of("%s/log", self->folder.text);
}

static bool launch(lk_child_daemon *self, const char *settings_path, lk_error *error)
{
    static const char absent[] = "cannot run luckyd: it is neither beside lucky nor on the PATH\n";
    const lk_path program = find_luckyd();
    const int log = open(log_of(self).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (log < 0)
        return lk_fail_errno(error, "cannot create %s", log_of(self).text);
    self->pid = fork();
    if (self->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(log, STDERR_FILENO);
        execlp(program.text, "luckyd", "--config", settings_path, NULL);
        lk_write_at(log, absent, strlen(absent), 0, error);
        _exit(EXIT_FAILURE);
    }
    const bool ok = self->pid > 0 || lk_fail_errno(error, "cannot start luckyd");
    close(log);
    return ok;
}

bool lk_child_daemon_start(lk_child_daemon *self, const lk_settings *settings, const char *parent,
                           lk_cameras *cameras, lk_child_work work, lk_error *error)
{
    *self = (lk_child_daemon){0};
    if (!make_scratch(&self->folder, parent, error))
        return false;
    snprintf(self->events, sizeof self->events, "ipc://@%s", strrchr(self->folder.text, '/') + 1);
    const lk_path path = lk_path_of("%s/luckyd.conf", self->folder.text);
    return write_settings(self, path.text, settings, cameras, work, error) &&
           launch(self, path.text, error) &&
           lk_cameras_subscribe(cameras, self->pid, self->events, error);
}

static void show_log(const lk_child_daemon *self)
{
    FILE *log = fopen(log_of(self).text, "re");
    if (!log)
        return;
    for (char line[2048]; fgets(line, sizeof line, log);)
        fputs(line, stderr);
    fclose(log);
}

void lk_child_daemon_stop(lk_child_daemon *self, bool failed)
{
    if (self->pid > 0) {
        kill(self->pid, SIGKILL); /* nothing that it holds is wanted */
        waitpid(self->pid, NULL, 0);
        if (failed)
            show_log(self);
    }
    remove_scratch(&self->folder);
    *self = (lk_child_daemon){0};
}

double lk_child_daemon_cpu_s(const lk_child_daemon *self)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(self->pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return NAN;
    return (double)used.tv_sec + (double)used.tv_nsec / LK_NS_PER_S;
}

/* Reads the start of a file in /proc. On failure `text` is empty. */
static char *read_text(const char *path, char *text, size_t size)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    text[LK_MAX(length, 0)] = '\0';
    if (fd >= 0)
        close(fd);
    return text;
}

/* `stat` is "PID (NAME) STATE", ten more fields, and the user and system time in ticks. */
static void add_thread(json_t *threads, char *stat)
{
    char *name = strchr(stat, '('), *at = strrchr(stat, ')');
    if (!name || !at)
        return;
    *at++ = '\0';
    for (int i = 0; i < 11; i++)
        at += 1 + strcspn(at + 1, " ");
    const double user = strtod(at, &at), system = strtod(at, NULL);
    const char *key = strncmp(name, "(ZMQ", 4) == 0 ? "ZeroMQ" : name + 1;
    json_object_set_new(threads, key,
                        json_real(json_real_value(json_object_get(threads, key)) +
                                  (user + system) / (double)sysconf(_SC_CLK_TCK)));
}

json_t *lk_child_daemon_thread_cpu_s(const lk_child_daemon *self)
{
    json_t *threads = json_object();
    char stat[1024];
    glob_t found = {0};
    glob(lk_path_of("/proc/%d/task/*/stat", self->pid).text, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_thread(threads, read_text(found.gl_pathv[i], stat, sizeof stat));
    globfree(&found);
    return threads;
}

double lk_child_daemon_peak_mib(const lk_child_daemon *self)
{
    char status[8192];
    read_text(lk_path_of("/proc/%d/status", self->pid).text, status, sizeof status);
    const char *line = strstr(status, "VmHWM:");
    return line ? strtod(line + strlen("VmHWM:"), NULL) / 1024 : NAN;
}
