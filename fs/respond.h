/* Every reply to the kernel but an ioctl's answer. Each ends the request's watch, and frees it. */
#pragma once

#include "fs/gateway.h"

/* 0, or a negative errno that is an ordinary answer, such as -ENOENT. */
void respond_code(fuse_req_t request, int code);

/* The program gets `code`, a negative errno, and `warmfs errors` the cause. It does not log. */
void respond_failure(fuse_req_t request, int code, const struct error *cause);
void respond_no_memory(fuse_req_t request);

/* Of an operation that changes nothing: logs it, and is EIO unless it is -ESTALE or -EACCES. */
void respond_fault(fuse_req_t request, const char *action, const struct error *cause);

/* An inode of 0 says that there is no such name. */
void respond_entry(fuse_req_t request, const struct fuse_entry_param *entry);
void respond_attributes(fuse_req_t request, const struct stat *attributes, double valid_s);
void respond_listing(fuse_req_t request, const char *bytes, size_t size);
void respond_space(fuse_req_t request, const struct statvfs *space);
void respond_read(fuse_req_t request, const struct read_result *result);
void respond_written(fuse_req_t request, size_t size);

/* These two return a negative errno if the kernel has not taken it, and so sends no release. */
int respond_opened(fuse_req_t request, const struct fuse_file_info *file);
int respond_created(fuse_req_t request, const struct fuse_entry_param *entry,
                    const struct fuse_file_info *file);

/* The open succeeds, and the kernel sends no more opens or releases of files. */
void respond_opens_are_needless(fuse_req_t request);

/* A reply that went round these would leave its request in flight for good. */
#ifndef RESPOND_OWN_FILE
#pragma GCC poison fuse_reply_err fuse_reply_entry fuse_reply_attr fuse_reply_buf fuse_reply_iov
#pragma GCC poison fuse_reply_statfs fuse_reply_write fuse_reply_open fuse_reply_create
#endif
