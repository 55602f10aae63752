#include "tools/monitor/manifest_scan.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "daemon/archive/stored_bursts.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/monitor/history.h"

enum {
    /* Whatever `output.day_starts` is, the last 24 hours lie in the days from tomorrow back. */
    RECENT_DAYS = 4,
    /* The day folders to read besides: replayed files and wrong clocks can use any day. */
    OTHER_DAYS = 2,
    MAX_MANIFEST_BYTES = 64 << 20, /* a larger file is not a manifest */
};

struct lk_manifest_scan {
    lk_manifest_query query;
    lk_monitor_state *state;
    pthread_t thread;
    atomic_bool done, cancelled;
    lk_error error; /* the latest, or empty */
};

typedef struct day {
    char name[LK_DAY_SIZE];
    int64_t changed_ns;
} day;

/* The burst that a channel stored last. */
typedef struct latest_burst {
    lk_path stem; /* the path of its manifests, without revision and extension */
    int64_t stored_ns;
} latest_burst;

static int64_t changed_ns(const struct stat *info)
{
    return info->st_mtim.tv_sec * LK_NS_PER_S + info->st_mtim.tv_nsec;
}

/* A missing folder is no error: a channel or a day has none before its first burst. */
static DIR *open_folder(lk_manifest_scan *self, const char *path)
{
    DIR *folder = opendir(path);
    if (!folder && errno != ENOENT)
        lk_error_set_errno(&self->error, "cannot read %s", path);
    return folder;
}

static json_t *load_whole(const char *path)
{
    struct stat info;
    const bool fits =
        stat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_size <= MAX_MANIFEST_BYTES;
    return fits ? json_load_file(path, 0, NULL) : NULL;
}

static void read_manifest(lk_manifest_scan *self, const char *folder, const char *file,
                          int64_t stored_ns, latest_burst *latest)
{
    json_t *head;
    lk_load_manifest_head(lk_path_of("%s/%s", folder, file).text, &head, &self->error);
    const char *name = lk_json_string_at(head, "name");
    /* Only the first revision was written when the burst was stored. */
    if (strcmp(lk_path_of("%s.json", name).text, file) == 0) {
        if (stored_ns >= self->query.since_ns)
            lk_monitor_add_manifest(self->state, head, stored_ns);
        if (stored_ns > latest->stored_ns)
            *latest = (latest_burst){lk_path_of("%s/%s", folder, name), stored_ns};
    }
    json_decref(head);
}

static void read_day(lk_manifest_scan *self, const char *path, latest_burst *latest)
{
    DIR *folder = open_folder(self, path);
    if (!folder)
        return;
    for (struct dirent *entry; !self->cancelled && (entry = readdir(folder));) {
        struct stat info;
        if (!lk_text_equal(strrchr(entry->d_name, '.'), ".json") ||
            fstatat(dirfd(folder), entry->d_name, &info, 0) != 0 || !S_ISREG(info.st_mode))
            continue;
        const int64_t stored_ns = LK_MIN(changed_ns(&info), lk_clock_epoch_ns());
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

/* Keeps in `others` the days that changed last, with the most recent first. */
static void insert_by_recency(day others[OTHER_DAYS], day candidate)
{
    for (int i = 0; i < OTHER_DAYS; i++) {
        if (candidate.changed_ns > others[i].changed_ns) {
            const day displaced = others[i];
            others[i] = candidate;
            candidate = displaced;
        }
    }
}

static void choose_days(lk_manifest_scan *self, const char *path,
                        day days[RECENT_DAYS + OTHER_DAYS])
{
    for (int i = 0; i < RECENT_DAYS; i++)
        days[i] = days_ago(i - 1);
    DIR *folder = open_folder(self, path);
    if (!folder)
        return;
    for (struct dirent *entry; !self->cancelled && (entry = readdir(folder));) {
        const char *name = entry->d_name;
        struct stat info;
        if (!lk_is_day(name) ||
            (strcmp(name, days[0].name) <= 0 && strcmp(name, days[RECENT_DAYS - 1].name) >= 0) ||
            fstatat(dirfd(folder), name, &info, 0) != 0 || !S_ISDIR(info.st_mode))
            continue;
        day candidate = {.changed_ns = changed_ns(&info)};
        memcpy(candidate.name, name, LK_DAY_SIZE);
        insert_by_recency(days + RECENT_DAYS, candidate);
    }
    closedir(folder);
}

static void read_latest_burst(const lk_manifest_scan *self, const latest_burst *latest)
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
    lk_monitor_add_manifest(self->state, manifest, latest->stored_ns);
    json_decref(manifest);
}

static void read_channel(lk_manifest_scan *self, const char *name)
{
    const lk_path folder = lk_path_of("%s/%s", self->query.manifests, name);
    day days[RECENT_DAYS + OTHER_DAYS] = {0};
    latest_burst latest = {0};
    choose_days(self, folder.text, days);
    for (int i = 0; i < LK_LENGTH(days) && days[i].name[0]; i++)
        read_day(self, lk_path_of("%s/%s", folder.text, days[i].name).text, &latest);
    if (latest.stored_ns > 0)
        read_latest_burst(self, &latest);
}

static void *run(void *argument)
{
    lk_manifest_scan *self = argument;
    pthread_setname_np(pthread_self(), "manifests");
    if (access(self->query.manifests, X_OK) != 0)
        lk_error_set_errno(&self->error, "cannot read %s", self->query.manifests);
    else
        for (int i = 0; i < self->query.channel_count; i++)
            read_channel(self, self->query.channels[i]);

    const char *error = self->error.text[0] ? self->error.text : NULL;
    if (error)
        lk_log(LK_WARNING, "the history lacks earlier bursts: %s", error);
    lk_monitor_set_error(self->state, LK_MONITOR_MANIFESTS_ERROR, error);
    self->done = true;
    return NULL;
}

lk_manifest_scan *lk_manifest_scan_start(const lk_manifest_query *query, lk_monitor_state *state)
{
    lk_manifest_scan *self = calloc(1, sizeof *self);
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

bool lk_manifest_scan_is_done(const lk_manifest_scan *self)
{
    return self->done;
}

void lk_manifest_scan_stop(lk_manifest_scan *self)
{
    if (!self)
        return;
    self->cancelled = true;
    pthread_join(self->thread, NULL);
    free(self);
}
