// Work on many names of one open folder. Names are passed back to back, each ending in a NUL.

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

#define BILLION 1000000000
// A call that the kernel answers from its cache takes a fiftieth of this.
#define SLOW_NS 100000
#define SLOW_IN_A_ROW 3

struct record {
    uint64_t inode;
    int64_t offset;
    uint16_t length;
    uint8_t type;
    char name[];
};

// The fields of Python's `os.stat_result`, in its order.
struct status {
    uint64_t mode, inode, device, links, uid, gid;
    int64_t size, whole_seconds[3];
    double seconds[3];
    int64_t nanoseconds[3], block_size, blocks;
    uint64_t special_device;
};

// Reads on in a folder. `names`, `types` and `scratch` each have `room` bytes; `used` is told how
// many of `names` were. Returns how many names there are, 0 at the end, or a negated errno.
int read_names(int folder, char *names, uint8_t *types, char *scratch, int room, int *used) {
    int count = 0;
    char *next = names;
    while (!count) {
        long size = syscall(SYS_getdents64, folder, scratch, room);
        if (size < 0 && errno == EINTR) {
            continue;
        }
        if (size <= 0) {
            return size && errno != ENOENT ? -errno : 0; // A removed folder is empty.
        }
        for (long at = 0; at < size;) {
            struct record *record = (struct record *)(scratch + at);
            if (strcmp(record->name, ".") && strcmp(record->name, "..")) {
                next = stpcpy(next, record->name) + 1;
                types[count++] = record->type;
            }
            at += record->length;
        }
    }
    *used = next - names;
    return count;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * BILLION + time.tv_nsec;
}

static int describe(const struct stat *found, struct status *status) {
    *status = (struct status){
        .mode = found->st_mode,
        .inode = found->st_ino,
        .device = found->st_dev,
        .links = found->st_nlink,
        .uid = found->st_uid,
        .gid = found->st_gid,
        .size = found->st_size,
        .block_size = found->st_blksize,
        .blocks = found->st_blocks,
        .special_device = found->st_rdev,
    };
    const struct timespec times[] = {found->st_atim, found->st_mtim, found->st_ctim};
    for (int i = 0; i < 3; i++) {
        if (times[i].tv_sec >= INT64_MAX / BILLION || times[i].tv_sec <= INT64_MIN / BILLION) {
            return 0;
        }
        status->whole_seconds[i] = times[i].tv_sec;
        status->seconds[i] = times[i].tv_sec + times[i].tv_nsec * 1e-9;
        status->nanoseconds[i] = (int64_t)times[i].tv_sec * BILLION + times[i].tv_nsec;
    }
    return 1;
}

// Returns how many it got. It stops at one that fails, and once they turn out to need the network:
// those are better shared among threads.
int read_statuses(int folder, const char *names, int count, struct status *statuses) {
    int done = 0;
    int64_t before = now();
    for (int slow = 0; done < count && slow < SLOW_IN_A_ROW; done++) {
        struct stat found;
        if (fstatat(folder, names, &found, AT_SYMLINK_NOFOLLOW) ||
            !describe(&found, &statuses[done])) {
            break;
        }
        int64_t after = now();
        slow = after - before > SLOW_NS ? slow + 1 : 0;
        before = after;
        names += strlen(names) + 1;
    }
    return done;
}

// Returns how many it set before one failed. A link fails.
int set_modes(int folder, const char *names, int count, const uint32_t *modes) {
    int done = 0;
    for (; done < count; done++, names += strlen(names) + 1) {
        // Before Linux 6.6, the C library does the same in four calls.
        if (syscall(SYS_fchmodat2, folder, names, modes[done], AT_SYMLINK_NOFOLLOW) &&
            (errno != ENOSYS || fchmodat(folder, names, modes[done], AT_SYMLINK_NOFOLLOW))) {
            break;
        }
    }
    return done;
}
