/*
 * With LD_PRELOAD, watches the calls that take a path. Two environment variables control it:
 *
 *     FILE_LOG    a file to which each call appends the calling thread's name and the path
 *     HANG_WHILE  a file; while it exists, calls on the archive's index wait, as on a hung disk
 *
 * The build has 64-bit file offsets, so the headers give most functions here names ending in 64.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { THREAD_NAME_SIZE = 16, POLL_US = 5000 };

/* It makes system calls directly, so that it does not watch itself. */
static void watch(const char *path)
{
    const char *log = getenv("FILE_LOG"), *hang = getenv("HANG_WHILE");
    if (log && *path) {
        char thread[THREAD_NAME_SIZE] = "";
        prctl(PR_GET_NAME, thread);
        const int fd = (int)syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_CREAT | O_APPEND, 0600);
        dprintf(fd, "%s %s\n", thread, path);
        close(fd);
    }
    while (hang && strstr(path, "ledger") && syscall(SYS_faccessat, AT_FDCWD, hang, F_OK) == 0)
        usleep(POLL_US);
}

/* Watches `path`, then calls the C library's `function`, which it exports as `symbol`. */
#define FORWARD(function, symbol, ...)          \
    __typeof__(function) *real;                 \
    *(void **)&real = dlsym(RTLD_NEXT, symbol); \
    watch(path);                                \
    return real(__VA_ARGS__)

static int mode_argument(int flags, va_list arguments)
{
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, int) : 0;
}

int open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    const int mode = mode_argument(flags, arguments);
    va_end(arguments);
    FORWARD(open, "open64", path, flags, mode);
}

int openat(int fd, const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    const int mode = mode_argument(flags, arguments);
    va_end(arguments);
    FORWARD(openat, "openat64", fd, path, flags, mode);
}

FILE *fopen(const char *path, const char *mode)
{
    FORWARD(fopen, "fopen64", path, mode);
}

DIR *opendir(const char *path)
{
    FORWARD(opendir, "opendir", path);
}

int stat(const char *path, struct stat *status)
{
    FORWARD(stat, "stat64", path, status);
}

int lstat(const char *path, struct stat *status)
{
    FORWARD(lstat, "lstat64", path, status);
}

int fstatat(int fd, const char *path, struct stat *status, int flags)
{
    FORWARD(fstatat, "fstatat64", fd, path, status, flags);
}

int statvfs(const char *path, struct statvfs *status)
{
    FORWARD(statvfs, "statvfs64", path, status);
}

int access(const char *path, int mode)
{
    FORWARD(access, "access", path, mode);
}

int unlinkat(int fd, const char *path, int flags)
{
    FORWARD(unlinkat, "unlinkat", fd, path, flags);
}
