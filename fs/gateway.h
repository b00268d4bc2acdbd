/*
 * The kernel's side of a FUSE mount: its options, its tuning, and the threads that take
 * requests. fsbench's yardsticks use it too, so that they differ from warmfs only in their answers.
 */
#pragma once

#include "client/client.h"
#include "fs/intake.h"

#define GATEWAY_READ_BYTES_MAX CLIENT_READ_BYTES_MAX

struct gateway;

/* All that it points to outlives the gateway. */
struct gateway_config {
    const struct fuse_lowlevel_ops *operations; /* its `init` calls gateway_tune() */
    void *userdata;
    const char *type; /* the mount table shows "fuse.TYPE" */
    const char *label;
    const char *mount_point; /* a real path, or a premount's name */
    bool allow_other, noexec;
    bool writes;
    struct intake_config intake;
    void (*taken_over)(void *userdata); /* optional: it may notify, and no request is taken yet */
    struct estate *estate; /* which keeps the mount; an heir takes it over from there */
};

/* Returns once the mount answers. Sets `out` before the first request, and perhaps on failure. */
int gateway_open(const struct gateway_config *config, struct gateway **out, struct error *err);

/* Once this returns no request is taken, but replies still get through. NULL is allowed. */
void gateway_stop(struct gateway *gateway);

/* As intake_is_stuck(). */
bool gateway_is_stuck(struct gateway *gateway);

/* Whether the mount outlives this process. Only a premount may not. */
bool gateway_is_kept(const struct gateway *gateway);

/* Whether an heir would be sent the requests that are in flight. */
bool gateway_can_resend(const struct gateway *gateway);

/* After gateway_stop(). Unmounts if that is still to do. NULL is allowed. */
void gateway_close(struct gateway *gateway);

/* Whether the kernel has ended the mount, so that no file is open. NULL is allowed. */
bool gateway_is_cut_off(const struct gateway *gateway);

struct fuse_session *gateway_session(const struct gateway *gateway);

/* 0 until the mount has answered, and for good if it is a premount on an older kernel. */
dev_t gateway_device(const struct gateway *gateway);

void gateway_tune(void *userdata, struct fuse_conn_info *connection);

/* As intake_note_read(). */
void gateway_note_read(struct gateway *gateway, size_t size);

/* As page_dropper_drop(). */
void gateway_drop_pages(struct gateway *gateway, uint64_t ino);
