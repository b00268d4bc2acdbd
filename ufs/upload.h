/*
 * Puts a local file into an under-store, whole or not at all, and begins while the file is still
 * being written. change.h says how its calls block and what their errors mean. One call at a time
 * for each upload, on any thread.
 *
 * Memory does not grow with the file, and all of an engine's uploads share one bound on the parts
 * that are in flight.
 */
#pragma once

#include "ufs/change.h"

struct upload;

struct upload_config {
    const char *path; /* where it is to appear */
    int fd;           /* is only read, until upload_free(); its own offset may move */
    /*
     * A local file of the upload's own. For as long as anything unfinished is in the store, it says
     * what, so that upload_abort_left() can clear up after a crash. Otherwise it is absent.
     */
    const char *journal;
};

/* It copies the strings, and asks nobody. */
int upload_create(struct ufs *ufs, const struct upload_config *config, struct upload **out,
                  struct error *err);

/*
 * Each follows a change to the file, and never waits. Parts that have been written in order are
 * sent in the background, and any that changes afterwards is sent again. A failure there costs
 * nothing but time.
 */
void upload_note_write(struct upload *upload, uint64_t offset, uint64_t length);
void upload_note_resize(struct upload *upload, uint64_t size);

/*
 * Sends what is left of the file's `size` bytes, noted or not, which must not change meanwhile.
 * On success they are durable under `path`; until then the old file stays. An owner that cannot be
 * given is no error, and an owner or mode that is not named is the old file's. Only upload_free()
 * may follow.
 */
int upload_publish(struct upload *upload, uint64_t size, const struct attributes *attributes,
                   struct stored *out, struct error *err);

/*
 * Aborts what has not been published, which may block for a few seconds. If that fails, the
 * journal stays. NULL is allowed.
 */
void upload_free(struct upload *upload);

/*
 * Aborts the upload that a journal was left for, and removes the journal. -ENXIO, at once, if it
 * is of another store or format, lies outside this source, or the source lacks `rw`.
 */
int upload_abort_left(struct ufs *ufs, const char *journal, struct error *err);
