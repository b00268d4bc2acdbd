/* A client's tree as a read-only FUSE mount. */
#pragma once

#include "client/client.h"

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
    const char *state_dir;
    const char *mount_point; /* as mount_point_check() gave it */
    const char *label;       /* what df and the mount table show as the device */
    bool allow_other;
    bool direct_io;
    struct fs_ownership ownership;
    const struct strings *mount_flags; /* for CONTROL_DESCRIBE */
    void (*ended)(void);               /* it has been unmounted from outside; on any thread */
};

/* Returns once the mount answers. Takes `client`, even on failure, which leaves nothing mounted. */
int fs_mount(const struct fs_config *config, struct client *client, struct fs **out,
             struct error *err);

struct peer_route fs_route(const struct fs *fs);

/* Fails what is in flight, unmounts if that is still to do, and frees it. */
void fs_stop(struct fs *fs);
