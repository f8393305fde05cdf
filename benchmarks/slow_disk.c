// Stands in for a NAS: a FUSE view of a folder that answers every request a millisecond late.
//
//     slow_disk FOLDER MOUNT_POINT
//
// As with NFS, a listing brings attributes along (READDIRPLUS), the kernel keeps them for three
// seconds, and requests overlap. It has only what listing, chmod, chown and removing need.

#define _GNU_SOURCE
#define FUSE_USE_VERSION 312

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define LATENCY_NS 1000000
#define CACHE_SECONDS 3.0
#define THREADS 256
#define BUCKETS (1 << 18)

// Its address is its number for the kernel. Nothing is renamed, so its path stays good.
struct node {
    struct node *next;
    ino_t inode;
    char path[];
};

static int root;
static struct node *nodes[BUCKETS];
static pthread_mutex_t nodes_lock = PTHREAD_MUTEX_INITIALIZER;

static void delay(void) {
    struct timespec left = {.tv_nsec = LATENCY_NS};
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}

static const char *path_of(fuse_ino_t id) {
    return id == FUSE_ROOT_ID ? "." : ((struct node *)id)->path;
}

static char *join(char path[PATH_MAX], fuse_ino_t folder, const char *name) {
    if (strlen(path_of(folder)) + strlen(name) + 2 > PATH_MAX) {
        abort();
    }
    stpcpy(stpcpy(stpcpy(path, path_of(folder)), "/"), name);
    return path;
}

static fuse_ino_t id_of(ino_t inode, const char *path) {
    pthread_mutex_lock(&nodes_lock);
    struct node **bucket = &nodes[inode % BUCKETS], *node = *bucket;
    while (node && node->inode != inode) {
        node = node->next;
    }
    if (!node) {
        if (!(node = malloc(sizeof *node + strlen(path) + 1))) {
            abort();
        }
        node->next = *bucket;
        node->inode = inode;
        strcpy(node->path, path);
        *bucket = node;
    }
    pthread_mutex_unlock(&nodes_lock);
    return (fuse_ino_t)node;
}

// `opened` is the folder, if that is open.
static int describe(fuse_ino_t folder, DIR *opened, const char *name,
                    struct fuse_entry_param *entry) {
    char path[PATH_MAX];
    *entry =
        (struct fuse_entry_param){.attr_timeout = CACHE_SECONDS, .entry_timeout = CACHE_SECONDS};
    join(path, folder, name);
    if (fstatat(opened ? dirfd(opened) : root, opened ? name : path, &entry->attr,
                AT_SYMLINK_NOFOLLOW)) {
        return errno;
    }
    entry->ino = id_of(entry->attr.st_ino, path);
    return 0;
}

static void reply_attributes(fuse_req_t request, fuse_ino_t id) {
    struct stat status;
    if (fstatat(root, path_of(id), &status, AT_SYMLINK_NOFOLLOW)) {
        fuse_reply_err(request, errno);
    } else {
        fuse_reply_attr(request, &status, CACHE_SECONDS);
    }
}

static void on_init(void *data, struct fuse_conn_info *connection) {
    connection->want |= FUSE_CAP_READDIRPLUS | FUSE_CAP_PARALLEL_DIROPS;
    connection->want &= ~FUSE_CAP_READDIRPLUS_AUTO;
}

static void on_lookup(fuse_req_t request, fuse_ino_t folder, const char *name) {
    delay();
    struct fuse_entry_param entry;
    int error = describe(folder, NULL, name, &entry);
    if (error) {
        fuse_reply_err(request, error);
    } else {
        fuse_reply_entry(request, &entry);
    }
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file) {
    delay();
    reply_attributes(request, id);
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int which,
                       struct fuse_file_info *file) {
    delay();
    uid_t uid = which & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1;
    gid_t gid = which & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1;
    int has_owner = which & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID);
    if ((has_owner && fchownat(root, path_of(id), uid, gid, AT_SYMLINK_NOFOLLOW)) ||
        (which & FUSE_SET_ATTR_MODE && fchmodat(root, path_of(id), wanted->st_mode, 0))) {
        fuse_reply_err(request, errno);
    } else {
        reply_attributes(request, id);
    }
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file) {
    delay();
    int opened = openat(root, path_of(id), O_RDONLY | O_DIRECTORY);
    DIR *folder = opened < 0 ? NULL : fdopendir(opened);
    if (folder) {
        file->fh = (uintptr_t)folder;
        fuse_reply_open(request, file);
    } else {
        fuse_reply_err(request, errno);
    }
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                           struct fuse_file_info *file) {
    delay();
    DIR *folder = (DIR *)file->fh;
    char *reply = malloc(size);
    size_t used = 0;
    if (telldir(folder) != offset) {
        seekdir(folder, offset);
    }
    for (struct dirent *found; reply && (found = readdir(folder));) {
        struct fuse_entry_param entry = {.attr = {.st_ino = found->d_ino, .st_mode = S_IFDIR}};
        int is_dots = !strcmp(found->d_name, ".") || !strcmp(found->d_name, "..");
        if (!is_dots && describe(id, folder, found->d_name, &entry)) {
            continue;
        }
        size_t needed = fuse_add_direntry_plus(request, reply + used, size - used, found->d_name,
                                               &entry, found->d_off);
        if (needed > size - used) {
            break;
        }
        used += needed;
    }
    fuse_reply_buf(request, reply, used);
    free(reply);
}

// Nobody waits for this answer.
static void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file) {
    closedir((DIR *)file->fh);
    fuse_reply_err(request, 0);
}

static void remove_name(fuse_req_t request, fuse_ino_t folder, const char *name, int flags) {
    delay();
    char path[PATH_MAX];
    fuse_reply_err(request, unlinkat(root, join(path, folder, name), flags) ? errno : 0);
}

static void on_unlink(fuse_req_t request, fuse_ino_t folder, const char *name) {
    remove_name(request, folder, name, 0);
}

static void on_rmdir(fuse_req_t request, fuse_ino_t folder, const char *name) {
    remove_name(request, folder, name, AT_REMOVEDIR);
}

static const struct fuse_lowlevel_ops operations = {
    .init = on_init,
    .lookup = on_lookup,
    .getattr = on_getattr,
    .setattr = on_setattr,
    .opendir = on_opendir,
    .readdirplus = on_readdirplus,
    .releasedir = on_releasedir,
    .unlink = on_unlink,
    .rmdir = on_rmdir,
};

int main(int count, char **words) {
    if (count != 3 || (root = open(words[1], O_RDONLY | O_DIRECTORY)) < 0) {
        fprintf(stderr, "Usage: slow_disk FOLDER MOUNT_POINT\n");
        return 2;
    }
    prctl(PR_SET_TIMERSLACK, 1); // Or else each sleep would be a twentieth longer.
    struct fuse_args arguments = FUSE_ARGS_INIT(1, words);
    struct fuse_session *session =
        fuse_session_new(&arguments, &operations, sizeof operations, NULL);
    if (!session || fuse_set_signal_handlers(session) || fuse_session_mount(session, words[2])) {
        return 1;
    }
    struct fuse_loop_config *config = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(config, THREADS);
    fuse_session_loop_mt(session, config);
    fuse_session_unmount(session);
    return 0;
}
