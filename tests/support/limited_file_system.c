/*
 * With LD_PRELOAD, makes every file system behave like the one that FILE_SYSTEM names:
 *
 *     nfs       no RENAME_NOREPLACE, and each process is a host: a lock on a folder stops no other
 *     exfat     no RENAME_NOREPLACE, and no hard links
 *     lockless  flock fails, as on NFS without its lock daemon
 */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool imitates(const char *name)
{
    const char *chosen = getenv("FILE_SYSTEM");
    return chosen && strcmp(chosen, name) == 0;
}

static int fail(int cause)
{
    errno = cause;
    return -1;
}

int flock(int fd, int operation)
{
    struct stat info;
    if (imitates("nfs") && fstat(fd, &info) == 0 && S_ISDIR(info.st_mode))
        return 0;
    return imitates("lockless") ? fail(ENOLCK) : (int)syscall(SYS_flock, fd, operation);
}

int renameat2(int oldfd, const char *old, int newfd, const char *new, unsigned flags)
{
    return flags && (imitates("nfs") || imitates("exfat"))
               ? fail(EINVAL)
               : (int)syscall(SYS_renameat2, oldfd, old, newfd, new, flags);
}

int linkat(int fromfd, const char *from, int tofd, const char *to, int flags)
{
    return imitates("exfat") ? fail(EPERM)
                             : (int)syscall(SYS_linkat, fromfd, from, tofd, to, flags);
}
