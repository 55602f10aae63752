#include "tools/monitor/archive.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "daemon/archive/layout.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/monitor/history.h"

enum {
    /* Besides today's and yesterday's: replayed files and wrong clocks lead to any day's folder. */
    OTHER_DAYS = 2,
    HEAD_BYTES = 4096,
    MOST_MANIFEST_BYTES = 64 << 20,
};

struct lk_archive_reading {
    lk_archive_query query;
    lk_state *state;
    pthread_t thread;
    atomic_bool done, cancelled;
    lk_error trouble; /* the latest, or empty */
};

typedef struct day {
    char name[LK_DAY_SIZE];
    int64_t changed_ns;
} day;

/* The burst that a channel stored last. */
typedef struct newest {
    lk_path stem; /* of its manifests */
    int64_t stored_ns;
} newest;

static int64_t changed_ns(const struct stat *about)
{
    return about->st_mtim.tv_sec * LK_NS_PER_S + about->st_mtim.tv_nsec;
}

/* A channel has no folder before its first burst, nor a day without one. */
static DIR *open_folder(lk_archive_reading *self, const char *path)
{
    DIR *folder = opendir(path);
    if (!folder && errno != ENOENT)
        lk_error_set_errno(&self->trouble, "cannot read %s", path);
    return folder;
}

static json_t *load_whole(const char *path)
{
    struct stat about;
    const bool fits =
        stat(path, &about) == 0 && S_ISREG(about.st_mode) && about.st_size <= MOST_MANIFEST_BYTES;
    return fits ? json_load_file(path, 0, NULL) : NULL;
}

/* A manifest without its frames, which come last and are nearly all of it. NULL if it is none. */
static json_t *load_head(lk_archive_reading *self, const char *path)
{
    char text[HEAD_BYTES];
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
    if (size < 0)
        lk_error_set_errno(&self->trouble, "cannot read %s", path);
    if (fd >= 0)
        close(fd);
    if (size < 0)
        return NULL;

    static const char mark[] = ", \"frames\": [", end[] = "}";
    text[size] = '\0';
    char *cut = strstr(text, mark);
    if (cut)
        memcpy(cut, end, sizeof end);
    json_t *head = cut ? json_loads(text, 0, NULL) : NULL;
    if (!json_object_get(head, "quality")) { /* a long `run`, or a file that was reformatted */
        json_decref(head);
        head = load_whole(path);
        json_object_del(head, "frames");
    }
    return head;
}

static void read_manifest(lk_archive_reading *self, const char *folder, const char *file,
                          int64_t stored_ns, newest *latest)
{
    json_t *head = load_head(self, lk_path_of("%s/%s", folder, file).text);
    const char *name = lk_json_string_at(head, "name");
    /* Only the first revision was written when the burst was stored. */
    if (strcmp(lk_path_of("%s.json", name).text, file) == 0) {
        if (stored_ns >= self->query.since_ns)
            lk_state_recall(self->state, head, stored_ns);
        if (stored_ns > latest->stored_ns)
            *latest = (newest){lk_path_of("%s/%s", folder, name), stored_ns};
    }
    json_decref(head);
}

static void read_day(lk_archive_reading *self, const char *path, newest *latest)
{
    DIR *folder = open_folder(self, path);
    if (!folder)
        return;
    for (struct dirent *entry; !self->cancelled && (entry = readdir(folder));) {
        struct stat about;
        if (!lk_text_equal(strrchr(entry->d_name, '.'), ".json") ||
            fstatat(dirfd(folder), entry->d_name, &about, 0) != 0 || !S_ISREG(about.st_mode))
            continue;
        const int64_t stored_ns = LK_MIN(changed_ns(&about), lk_clock_epoch_ns());
        if (stored_ns >= self->query.since_ns || stored_ns > latest->stored_ns)
            read_manifest(self, path, entry->d_name, stored_ns, latest);
    }
    closedir(folder);
}

static day days_ago(int count)
{
    day out = {0};
    struct tm parts;
    const time_t then = time(NULL) - (time_t)count * 24 * 3600;
    strftime(out.name, sizeof out.name, "%Y%m%d", gmtime_r(&then, &parts));
    return out;
}

/* Keeps the days that changed last, in that order. */
static void consider(day others[OTHER_DAYS], day candidate)
{
    for (int i = 0; i < OTHER_DAYS; i++) {
        if (candidate.changed_ns > others[i].changed_ns) {
            const day displaced = others[i];
            others[i] = candidate;
            candidate = displaced;
        }
    }
}

static void choose_days(lk_archive_reading *self, const char *path, day days[2 + OTHER_DAYS])
{
    days[0] = days_ago(0);
    days[1] = days_ago(1);
    DIR *folder = open_folder(self, path);
    if (!folder)
        return;
    for (struct dirent *entry; !self->cancelled && (entry = readdir(folder));) {
        const char *name = entry->d_name;
        struct stat about;
        if (strlen(name) != LK_DAY_SIZE - 1 || name[strspn(name, "0123456789")] ||
            strcmp(name, days[0].name) == 0 || strcmp(name, days[1].name) == 0 ||
            fstatat(dirfd(folder), name, &about, 0) != 0 || !S_ISDIR(about.st_mode))
            continue;
        day candidate = {.changed_ns = changed_ns(&about)};
        memcpy(candidate.name, name, LK_DAY_SIZE);
        consider(days + 2, candidate);
    }
    closedir(folder);
}

static void read_newest(const lk_archive_reading *self, const newest *latest)
{
    json_t *manifest = load_whole(lk_path_of("%s.json", latest->stem.text).text);
    for (int revision = 2;; revision++) {
        json_t *next = load_whole(lk_path_of("%s.r%d.json", latest->stem.text, revision).text);
        if (lk_json_integer_at(next, "revision") != revision) {
            json_decref(next);
            break;
        }
        json_decref(manifest);
        manifest = next;
    }
    lk_state_recall(self->state, manifest, latest->stored_ns);
    json_decref(manifest);
}

static void read_channel(lk_archive_reading *self, const char *name)
{
    const lk_path folder = lk_path_of("%s/%s", self->query.manifests, name);
    day days[2 + OTHER_DAYS] = {0};
    newest latest = {0};
    choose_days(self, folder.text, days);
    for (int i = 0; i < LK_LENGTH(days) && days[i].name[0]; i++)
        read_day(self, lk_path_of("%s/%s", folder.text, days[i].name).text, &latest);
    if (latest.stored_ns > 0)
        read_newest(self, &latest);
}

static void *run(void *argument)
{
    lk_archive_reading *self = argument;
    pthread_setname_np(pthread_self(), "manifests");
    if (access(self->query.manifests, X_OK) != 0)
        lk_error_set_errno(&self->trouble, "cannot read %s", self->query.manifests);
    else
        for (int i = 0; i < self->query.channel_count; i++)
            read_channel(self, self->query.channels[i]);

    const char *trouble = self->trouble.text[0] ? self->trouble.text : NULL;
    if (trouble)
        lk_log(LK_WARNING, "the history lacks earlier bursts: %s", trouble);
    lk_state_set_trouble(self->state, LK_TROUBLE_MANIFESTS, trouble);
    self->done = true;
    return NULL;
}

lk_archive_reading *lk_archive_read(const lk_archive_query *query, lk_state *state)
{
    lk_archive_reading *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    const int64_t day_ago_ns = lk_clock_epoch_ns() - LK_HISTORY_S * LK_NS_PER_S;
    self->query = *query;
    self->query.since_ns = LK_MAX(query->since_ns, day_ago_ns + LK_NS_PER_S);
    self->state = state;
    if (pthread_create(&self->thread, NULL, run, self) == 0)
        return self;
    free(self);
    return NULL;
}

bool lk_archive_is_done(const lk_archive_reading *self)
{
    return self->done;
}

void lk_archive_end(lk_archive_reading *self)
{
    if (!self)
        return;
    self->cancelled = true;
    pthread_join(self->thread, NULL);
    free(self);
}
