#include "ufs/fetch.h"

#include "base/thread.h"

struct fetch {
    struct ufs_read read;
    struct writer *out;
    struct latch done;
};

static void keep_bytes(struct ufs_read *read, const void *bytes, size_t size)
{
    put_bytes(CONTAINER_OF(read, struct fetch, read)->out, bytes, size);
}

static void end(struct ufs_read *read)
{
    latch_open(&CONTAINER_OF(read, struct fetch, read)->done);
}

int ufs_fetch(struct ufs *ufs, fetch_starter *start, struct file_ref file, uint64_t length,
              struct writer *out, struct error *err)
{
    struct fetch fetch = {
        {.file = file, .length = length, .progress = keep_bytes, .done = end}, out, LATCH_INIT};

    if (length > 0) {
        start(ufs, &fetch.read);
        latch_wait(&fetch.done);
    }
    *err = fetch.read.error;
    return err->code == 0 && out->failed ? error_no_memory(err) : err->code;
}
