/* An open file's bytes: into staging, changed there, and on to the store. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "client/await.h"
#include "client/desk_state.h"

/* The cache's read-ahead makes it parallel. The resize refuses at once what cannot fit. */
static int copy_version(struct desk *desk, const struct node *node, uint64_t size,
                        struct staged *staged, struct error *err)
{
    char *bytes = malloc(MIN(size, CLIENT_READ_BYTES_MAX));
    int rc = bytes ? staged_resize(staged, size, err) : error_no_memory(err);

    for (uint64_t at = 0; rc == 0 && at < size; at += CLIENT_READ_BYTES_MAX) {
        ssize_t count = client_await_read(desk->client, node, at, bytes,
                                          MIN(size - at, CLIENT_READ_BYTES_MAX), err);

        rc = count < 0 ? (int)count : staged_write(staged, at, bytes, (size_t)count, err);
    }
    free(bytes);
    return rc;
}

static void set_staged(struct open_file *file, struct staged *staged)
{
    pthread_mutex_lock(&file->desk->lock);
    struct staged *old = atomic_exchange(&file->staged, staged);
    pthread_mutex_unlock(&file->desk->lock);
    open_file_save(file);
    staged_let_go(old);
}

void draft_drop_upload(struct open_file *file)
{
    struct upload *upload = file->upload;

    file->upload = NULL;
    upload_free(upload);
    if (upload && access(file->journal, F_OK) == 0)
        file->has_left_upload = true;
    free(file->journal);
    file->journal = NULL;
}

static void replace_staged(struct open_file *file, struct staged *staged)
{
    draft_drop_upload(file);
    file->is_kept = false;
    set_staged(file, staged);
    if (file->has_left_upload)
        file->desk->may_have_leftovers = true;
    file->has_left_upload = false;
}

void draft_drop(struct open_file *file)
{
    replace_staged(file, NULL);
}

void draft_unmark(struct open_file *file)
{
    if (file->staged && !file->is_kept)
        staged_unmark(file->staged);
}

/* To empty a file begins a new one, since the old one may be kept. */
int draft_stage(struct open_file *file, const struct node *node, uint64_t size, struct error *err)
{
    struct staged *staged;

    if (file->staged && (size > 0 || staged_size(file->staged) == 0))
        return 0;
    if (node->is_draft && !file->staged && size > 0)
        return error_set(err, -ESTALE, "/%s could not be published", node->path);
    if (open_file_enrol(file, err) < 0 || staged_create(file->desk->staging, &staged, err) < 0)
        return err->code;
    if (size > 0 && copy_version(file->desk, node, size, staged, err) < 0) {
        staged_let_go(staged);
        return error_wrap(err, "cannot bring /%s to staging", node->path);
    }
    draft_unmark(file);
    replace_staged(file, staged);
    return 0;
}

static int prepare_upload(struct open_file *file, const char *path, struct error *err)
{
    char journal[PATH_MAX];

    if (file->upload && strcmp(file->upload_path, path) == 0)
        return 0;
    draft_drop_upload(file);
    staged_name_journal(file->staged, journal);
    size_t journal_bytes = strlen(journal) + 1;
    file->journal = malloc(journal_bytes + strlen(path) + 1);
    if (!file->journal)
        return error_no_memory(err);
    char *upload_path = mempcpy(file->journal, journal, journal_bytes);
    file->upload_path = memcpy(upload_path, path, strlen(path) + 1);

    const struct upload_config config = {path, staged_fd(file->staged), journal};
    return upload_create(file->outlet, &config, &file->upload, err);
}

/* NULL if nothing is to be sent ahead. */
static struct upload *upload_ahead(struct open_file *file, const struct node *node)
{
    struct error ignored; /* publishing tries again */

    return node->is_removed || prepare_upload(file, node->path, &ignored) < 0 ? NULL : file->upload;
}

/* An heir then takes the file for a draft, whatever its node says. */
static void mark_changed(struct open_file *file)
{
    file->is_changed = true;
    open_file_save(file);
}

int draft_match_node(struct open_file *file, struct node *node, struct error *err)
{
    const struct amendment changed = {
        .makes_draft = true, .size = &node->entry.size, .mtime_ns = &node->entry.mtime_ns};

    node->is_draft = true;
    node->entry.size = staged_size(file->staged);
    return namespace_amend(file->desk->names, node->ino, &changed, err);
}

static int note_change(struct open_file *file, struct node *node, struct error *err)
{
    node->entry.mtime_ns = clock_date_ns();
    file->is_flushed = false;
    free(file->failure);
    file->failure = NULL;
    return draft_match_node(file, node, err);
}

static int check_size(const struct open_file *file, const struct node *node, uint64_t size,
                      struct error *err)
{
    if (size > MIN(ufs_file_bytes_max(file->outlet), FILE_BYTES_MAX))
        return error_set(err, -EFBIG, "/%s would be larger than the store allows", node->path);
    return 0;
}

bool draft_has_gap(const struct open_file *file)
{
    return file->gap_start < file->gap_end;
}

void draft_note_gap(struct open_file *file, uint64_t start, uint64_t end, int code)
{
    bool widens = draft_has_gap(file);

    file->gap_start = widens ? MIN(file->gap_start, start) : start;
    file->gap_end = widens ? MAX(file->gap_end, end) : end;
    file->gap_code = code;
}

static int write_staged(struct open_file *file, struct node *node, const struct desk_write *write,
                        struct error *err)
{
    file->is_mapped |= write->is_mapped;
    mark_changed(file);
    if (check_size(file, node, write->offset + write->size, err) < 0 ||
        draft_stage(file, node, node->entry.size, err) < 0)
        return err->code;
    int rc = staged_write(file->staged, write->offset, write->bytes, write->size, err);
    if (rc < 0) {
        draft_drop_upload(file);
        return rc;
    }
    struct upload *upload = upload_ahead(file, node);
    if (upload)
        upload_note_write(upload, write->offset, write->size);
    return note_change(file, node, err);
}

int draft_write(struct open_file *file, struct node *node, const struct desk_write *write,
                struct error *err)
{
    uint64_t end = write->offset + write->size;
    int rc = write_staged(file, node, write, err);

    if (rc < 0)
        draft_note_gap(file, write->offset, end, rc);
    else if (write->offset <= file->gap_start && end > file->gap_start)
        file->gap_start = MIN(end, file->gap_end);
    open_file_save(file);
    return rc;
}

/* One that fails leaves no draft, so until it has worked, an heir goes by the staged length. */
int draft_resize(struct open_file *file, struct node *node, uint64_t size, struct error *err)
{
    if (check_size(file, node, size, err) < 0 ||
        draft_stage(file, node, MIN(size, node->entry.size), err) < 0 ||
        staged_resize(file->staged, size, err) < 0)
        return err->code;
    mark_changed(file);
    if (file->upload)
        upload_note_resize(file->upload, size);
    file->gap_end = MIN(file->gap_end, size);
    int rc = note_change(file, node, err);
    open_file_save(file);
    return rc;
}

int draft_check_whole(const struct open_file *file, const struct node *node, struct error *err)
{
    if (!draft_has_gap(file) || node->is_removed)
        return 0;
    return error_sys(err, file->gap_code == -ESTALE ? -EIO : file->gap_code,
                     "/%s is not published, because a write to it has failed", node->path);
}

/* Whoever can read the file may come to see what is remembered, so that has no new name in it. */
static void note_failure(struct open_file *file, bool is_renaming, struct error *err)
{
    struct error cause = *err;

    error_set(err, cause.code == -ESTALE ? -EIO : cause.code,
              "cannot publish a file, which is kept as %s: %s", staged_path(file->staged),
              cause.text);
    file->desk->failed_publishes++;
    if (!file->failure)
        file->failure = malloc(sizeof *file->failure);
    if (file->failure && is_renaming)
        error_set(file->failure, err->code,
                  "a rename could not publish a file, which is kept as %s",
                  staged_path(file->staged));
    else if (file->failure)
        *file->failure = *err;
}

int draft_send(struct open_file *file, const struct node *node, const char *path,
               struct stored *out, struct error *err)
{
    const struct entry *entry = &node->entry;
    const struct attributes attributes = {
        ATTRIBUTE_MODE | ATTRIBUTE_UID | ATTRIBUTE_GID | ATTRIBUTE_MTIME |
            (file->group_yields ? ATTRIBUTE_GID_YIELDS : 0),
        entry->mode & ACCESSPERMS, entry->uid, entry->gid, entry->mtime_ns};
    struct desk *desk = file->desk;
    char url[SOURCE_URL_MAX];

    desk_format_url(desk, node, path, url);
    if (staged_begin_publishing(file->staged, url, err) < 0)
        log_warn("%s", err->text); /* all the more reason to get it off this disk */
    bool was_in_store = file->is_in_store;
    file->is_in_store = true; /* for all that an heir can tell */
    open_file_save(file);
    int rc = prepare_upload(file, path, err);
    if (rc == 0)
        rc = upload_publish(file->upload, entry->size, &attributes, out, err);
    staged_end_publishing(file->staged, rc == 0);
    file->is_kept = rc < 0;
    if (rc < 0) {
        bool is_renaming = strcmp(path, node->path) != 0;

        file->is_in_store = was_in_store || err->code == -EIO;
        note_failure(file, is_renaming, err);
        open_file_save(file);
        desk_report_failure(desk, node, is_renaming, err);
    }
    draft_drop_upload(file);
    if (rc < 0)
        return err->code;

    free(file->failure);
    file->failure = NULL;
    file->is_published = true;
    file->group_yields = false;
    file->seen_ns = clock_now_ns();
    desk->published_files++;
    desk->published_bytes += entry->size;
    desk_sweep(desk);
    return 0;
}

/* Until the workers have been told, an heir would publish it again, even if nobody wrote to it. */
int draft_adopt(struct open_file *file, const struct node *node, const char *path,
                const struct stored *stored, struct error *err)
{
    mark_changed(file);
    if (desk_adopt(file->desk, node, file->outlet, stored, err) < 0)
        return err->code;
    herald_announce(file->desk->herald, node->source, path);
    file->is_changed = file->is_mapped = false;
    open_file_save(file);
    return 0;
}

int draft_publish(struct open_file *file, struct node *node, struct error *err)
{
    struct desk *desk = file->desk;
    struct stored stored;

    if (draft_check_whole(file, node, err) < 0) {
        desk_report_failure(desk, node, false, err);
        return err->code;
    }
    if (!node->is_draft || node->is_removed)
        return 0;
    if (!file->staged)
        return error_set(err, -EIO, "/%s could not be published", node->path);
    if (draft_send(file, node, node->path, &stored, err) < 0 ||
        draft_adopt(file, node, node->path, &stored, err) < 0)
        return err->code;
    node->is_draft = false;
    herald_warm(desk->herald, node->ino);
    return 0;
}
