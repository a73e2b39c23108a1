/* Preloaded into shardgate, it stands in for a disk that can lose power, fill up and fail.
 *
 * In the working directory, "flushed/INODE" gets what each file held, or each folder listed, when it was last flushed.
 * Writes under "data" fail while a file "full" exists, and flushes while "broken" does. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int is_full(int fd) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return access("full", F_OK) == 0 && readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/data/");
}

static int fail(int cause) {
    errno = cause;
    return -1;
}

/* A write that finds the disk full may still have stored its beginning. */
ssize_t write(int fd, const void *bytes, size_t count) {
    if (!is_full(fd)) return syscall(SYS_write, fd, bytes, count);
    return count > 40 ? syscall(SYS_write, fd, bytes, count / 2) : fail(ENOSPC);
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    return is_full(fd) ? fail(ENOSPC) : syscall(SYS_writev, fd, parts, count);
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t at) {
    return is_full(fd) ? fail(ENOSPC) : syscall(SYS_pwrite64, fd, bytes, count, at);
}

/* A second name keeps the inode's number from being used again. */
static void pin(int folder, const char *name, unsigned long inode) {
    char kept[64];
    snprintf(kept, sizeof kept, "pinned/%lu", inode);
    if (linkat(folder, name, AT_FDCWD, kept, AT_SYMLINK_FOLLOW)) errno = 0;
}

int fsync(int fd) {
    char self[64], draft[64], done[64];
    struct stat about;
    if (access("broken", F_OK) == 0 || fstat(fd, &about)) return fail(EIO);
    snprintf(self, sizeof self, "/proc/self/fd/%d", fd);
    snprintf(draft, sizeof draft, "flushed/draft-%d", gettid());
    snprintf(done, sizeof done, "flushed/%lu", about.st_ino);
    int out = open(draft, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (S_ISDIR(about.st_mode)) {
        DIR *folder = opendir(self);
        for (struct dirent *entry; (entry = readdir(folder));) {
            if (entry->d_name[0] == '.') continue;
            pin(dirfd(folder), entry->d_name, entry->d_ino);
            dprintf(out, "%lu %c %s\n", entry->d_ino, entry->d_type == DT_DIR ? 'd' : 'f', entry->d_name);
        }
        closedir(folder);
    } else {
        int in = open(self, O_RDONLY);
        pin(AT_FDCWD, self, about.st_ino);
        for (off_t at = 0; at < about.st_size && sendfile(out, in, &at, about.st_size - at) > 0;) continue;
        close(in);
    }
    close(out);
    return rename(draft, done);
}

int fdatasync(int fd) { return fsync(fd); }
