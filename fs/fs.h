/* A client's tree as a FUSE mount. */
#pragma once

#include "client/client.h"
#include "client/staging.h"
#include "fs/succession.h"
#include "fs/ward.h"
#include "transport/keyring.h"

struct fs;

/* What is shown for the files of a store that has no owners or modes. */
struct fs_ownership {
    uid_t uid;
    gid_t gid;
    mode_t file_mode;
    mode_t directory_mode;
};

/* All that it points to outlives the mount. */
struct fs_config {
    struct estate *estate;
    struct succession *succession; /* or NULL */
    struct ward *ward;             /* or NULL */
    int64_t hang_ms;               /* as the supervisor has it */
    const char *state_dir;
    const char *mount_point; /* as mount_point_check() gave it, or a premount's name */
    const char *label;       /* what df and the mount table show as the device */
    bool allow_other, noexec;
    bool direct_io;
    struct staging_config staging; /* without a folder, the mount is read-only */
    bool warms_writes;
    struct fs_ownership ownership;
    const struct strings *mount_flags; /* for CONTROL_DESCRIBE */
    const struct keyring *keys;        /* whose holders are trusted as its owner is, or NULL */
    void (*ended)(void);               /* it has been unmounted from outside; on any thread */
    int (*reload)(void *owner, struct error *err); /* for CONTROL_RELOAD; it may block */
    void *owner;
};

/*
 * Returns once the mount answers. Takes `client`, even on failure, which leaves nothing mounted.
 * But an heir that fails leaves all as it is for the next, and must end at once.
 */
int fs_mount(const struct fs_config *config, struct client *client, struct fs **out,
             struct error *err);

/* As client_change_tree(), and returns once the kernel shows it. `sources` outlives the mount. */
int fs_set_sources(struct fs *fs, const struct sources *sources, struct error *err);

/* Takes no more requests, and gives those in flight a while. The process must then end as it is. */
void fs_make_way(struct fs *fs);

/* Finishes the changes that are in flight and fails the rest, unmounts if that is still to do, and
 * frees it. On the thread that mounted it. */
void fs_stop(struct fs *fs);
