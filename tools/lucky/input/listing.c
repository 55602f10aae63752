#include "tools/lucky/input/listing.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "daemon/util/log.h"

int lk_natural_compare(const char *a, const char *b)
{
    static const char digits[] = "0123456789";
    const char *x = a, *y = b;
    while (*x && *y) {
        if (!strchr(digits, *x) || !strchr(digits, *y)) {
            if (*x != *y)
                break;
            x++, y++;
            continue;
        }
        x += strspn(x, "0");
        y += strspn(y, "0");
        const size_t length = strspn(x, digits), other = strspn(y, digits);
        const int order = length == other ? strncmp(x, y, length) : length < other ? -1 : 1;
        if (order)
            return order;
        x += length, y += length;
    }
    return *x == *y ? strcmp(a, b) : (unsigned char)*x - (unsigned char)*y;
}

/* Returns `length` without the first of `suffixes` that the name ends in. They end with NULL. */
static size_t without_suffix(const char *name, size_t length, const char *const *suffixes)
{
    for (; *suffixes; suffixes++) {
        const size_t size = strlen(*suffixes);
        if (length > size && strncasecmp(name + length - size, *suffixes, size) == 0)
            return length - size;
    }
    return length;
}

size_t lk_stem_length(const char *name)
{
    static const char *const zips[] = {".gz", ".bz2", ".Z", NULL}, *const fpack[] = {".fz", NULL};
    static const char *const formats[] = {".fits", ".fit", ".fts", ".ser", NULL};
    const size_t whole = strlen(name), unzipped = without_suffix(name, whole, zips);
    const size_t stem = without_suffix(name, without_suffix(name, unzipped, fpack), formats);
    return stem < unzipped ? stem : whole;
}

static void add(lk_listing *self, const char *folder, const char *name)
{
    if (self->count == self->capacity) {
        char **paths = reallocarray(self->paths, 2 * self->count + 16, sizeof *paths);
        if (paths) {
            self->paths = paths;
            self->capacity = 2 * self->count + 16;
        }
    }
    const char *slash = *folder && folder[strlen(folder) - 1] != '/' ? "/" : "";
    if (self->count < self->capacity &&
        asprintf(&self->paths[self->count], "%s%s%s", folder, slash, name) >= 0) {
        self->count++;
    } else {
        lk_log(LK_ERROR, "%s: out of memory", name);
        self->failed = true;
    }
}

/* This follows links, and works on file systems that give no `d_type`. */
static bool is_folder(DIR *parent, const struct dirent *item)
{
    struct stat info;
    return item->d_type != DT_REG && fstatat(dirfd(parent), item->d_name, &info, 0) == 0 &&
           S_ISDIR(info.st_mode);
}

static bool is_input_file(DIR *parent, const struct dirent *item)
{
    return item->d_name[0] != '.' && lk_stem_length(item->d_name) < strlen(item->d_name) &&
           !is_folder(parent, item);
}

bool lk_has_input_files(const char *path)
{
    DIR *folder = opendir(path);
    bool found = false;
    for (const struct dirent *item; folder && !found && (item = readdir(folder));)
        found = is_input_file(folder, item);
    if (folder)
        closedir(folder);
    return found;
}

static void add_folder(lk_listing *self, const char *path, DIR *folder)
{
    const size_t before = self->count;
    for (const struct dirent *item; (item = readdir(folder));)
        if (is_input_file(folder, item))
            add(self, path, item->d_name);
    if (self->count == before) {
        lk_log(LK_ERROR,
               "%s: this folder holds no .fits, .fit, .fts, .fz or .ser file, and subfolders are "
               "not searched",
               path);
        self->failed = true;
    }
}

static int compare_paths(const void *a, const void *b)
{
    return lk_natural_compare(*(char *const *)a, *(char *const *)b);
}

lk_listing lk_listing_make(char *const *given, int count)
{
    lk_listing self = {0};
    for (int i = 0; i < count; i++) {
        DIR *folder = opendir(given[i]);
        if (folder) {
            add_folder(&self, given[i], folder);
            closedir(folder);
        } else {
            add(&self, "", given[i]); /* its reader will say what is wrong with it */
        }
    }
    if (self.count > 0)
        qsort(self.paths, self.count, sizeof *self.paths, compare_paths);
    return self;
}

void lk_listing_free(lk_listing *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->paths[i]);
    free(self->paths);
}
