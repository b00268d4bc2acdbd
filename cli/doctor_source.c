#include "cli/doctor_source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/units.h"
#include "ufs/await.h"

#define LISTINGS_MAX 16 /* in the search for a file to read */
#define SAMPLE_BYTES (64 * KIB)
#define SKEW_MAX_S 30
#define READ_MS_MAX 1000 /* a cloud in the same region takes a tenth of it */
#define NOT_OPEN "the source did not open"
#define REACH_CURE                                                                              \
    "see to the URL or --endpoint, the name server, any proxy or firewall, and that the store " \
    "runs"

/* A file that is not empty. */
struct sample {
    char path[PATH_LENGTH_MAX + 1];
    char version[VERSION_LENGTH_MAX + 1];
    uint64_t size;      /* 0 until one is found */
    int64_t listing_ms; /* of the source's top */
    int64_t read_ms;
};

static void take(struct sample *sample, const struct entry *entry)
{
    (void)snprintf(sample->version, sizeof sample->version, "%s", entry->version);
    sample->size = S_ISREG(entry->mode) ? entry->size : 0;
}

static int complete(struct ufs *ufs, struct sample *sample, struct error *err)
{
    struct writer entries;
    struct entry entry;

    int rc = ufs_await_query(ufs, ufs_query, QUERY_STAT, sample->path, &entries, err);
    struct reader reader = reader_over(entries.data, entries.size);
    if (rc == 0 && entry_get(&reader, &entry))
        take(sample, &entry);
    writer_free(&entries);
    return rc;
}

/* Takes a file of `folder`, and notes its subfolders. */
static int search(struct ufs *ufs, const char *folder, struct strings *folders,
                  struct sample *sample, struct error *err)
{
    struct writer entries;
    struct entry entry;

    int rc = ufs_await_query(ufs, ufs_query, QUERY_LIST, folder, &entries, err);
    struct reader reader = reader_over(entries.data, entries.size);
    while (rc == 0 && sample->size == 0 && entry_get(&reader, &entry)) {
        if (path_join(sample->path, folder, entry.name) < 0)
            continue;
        if (S_ISDIR(entry.mode))
            rc = folders->count < 2 * LISTINGS_MAX ? strings_add(folders, err, "%s", sample->path)
                                                   : 0;
        else if (entry_is_bare(&entry))
            rc = complete(ufs, sample, err);
        else
            take(sample, &entry);
    }
    writer_free(&entries);
    return rc;
}

/* Depth first, since datasets keep their files at the bottom. A closed subfolder is passed over. */
static int find_sample(struct ufs *ufs, const struct source *source, struct sample *sample,
                       struct error *err)
{
    struct strings folders = {0};

    int64_t began_ms = clock_now_ms();
    int rc = search(ufs, source->prefix, &folders, sample, err);
    sample->listing_ms = clock_now_ms() - began_ms;
    for (int i = 1; i < LISTINGS_MAX && sample->size == 0 && folders.count > 0; i++) {
        char *folder = folders.items[--folders.count];

        folders.items[folders.count] = NULL;
        rc = search(ufs, folder, &folders, sample, err);
        free(folder);
    }
    strings_free(&folders);
    return rc;
}

static int read_sample(struct ufs *ufs, const char *store, struct sample *sample, struct error *err)
{
    struct file_ref file = {store, sample->path, sample->version, sample->size};
    struct writer bytes = {0};

    int64_t began_ms = clock_now_ms();
    int rc = ufs_await_read(ufs, ufs_read, file, MIN(sample->size, SAMPLE_BYTES), &bytes, err);
    sample->read_ms = clock_now_ms() - began_ms;
    writer_free(&bytes);
    return rc;
}

static void blame(const struct source_checkup *checkup, struct check check, const struct error *err)
{
    static const char *const access_cures[] = {
        [SOURCE_S3] = ("give a key or --profile that has s3:ListBucket and s3:GetObject, or for a "
                       "public bucket --no-sign-request"),
        [SOURCE_HTTP] = "give the --header or --bearer-token-file that the server asks for",
        [SOURCE_LOCAL] = "let this user read it"};
    enum source_kind kind = checkup->source.kind;
    const char *cure = kind == SOURCE_LOCAL ? "see that it is there, and mounted" : REACH_CURE;

    check.subject = NULL; /* the error names it */
    check_note(check, checkup->grade,
               phrase("%s%s", err->code == -EACCES ? access_cures[kind] : cure,
                      checkup->grade == GRADE_FAIL
                          ? ""
                          : "; with workers, only --origin-fallback needs it")
                   .text,
               "%s", err->text);
}

/* Only the read is judged, since a listing takes as long as its folder is large. */
static void judge_latency(const struct sample *sample, struct check check)
{
    struct phrase took = phrase("a listing took %jd ms, and a small read %jd ms",
                                (intmax_t)sample->listing_ms, (intmax_t)sample->read_ms);

    if (sample->read_ms > READ_MS_MAX)
        check_warn(
            check,
            "see to the store's load and region, and any proxy; warmfs load fetches ahead of "
            "the job",
            "%s", took.text);
    else
        check_pass(check, "%s", took.text);
}

static void check_credentials(const struct source_checkup *checkup, struct ufs *ufs,
                              struct check check)
{
    const struct source *source = &checkup->source;
    struct sample sample = {0};
    struct error err;

    if (find_sample(ufs, source, &sample, &err) < 0 ||
        (sample.size > 0 && read_sample(ufs, source->store, &sample, &err) < 0)) {
        blame(checkup, check, &err);
    } else if (sample.size == 0) {
        check_unknown(check, "name a folder that holds a file",
                      "it can be listed, but no file was found to read");
    } else {
        check_pass(check, "listed it, and read %s of %s",
                   units_size(MIN(sample.size, SAMPLE_BYTES)).text,
                   path_below(source->prefix, sample.path));
        judge_latency(&sample, (struct check){check.findings, "latency", check.subject});
    }
}

static void check_clock(const struct ufs *ufs, struct check check)
{
    const char *cure = "compare with date -u, and run chrony or systemd-timesyncd";
    int64_t ahead_s;

    if (!ufs)
        check_unknown(check, "mend that first", NOT_OPEN);
    else if (!ufs_clock_ahead_s(ufs, &ahead_s))
        check_unknown(check, cure, "the store does not tell its time");
    else if (imaxabs(ahead_s) > SKEW_MAX_S)
        check_warn(check, cure, "this machine's clock is %jd s %s the store's", imaxabs(ahead_s),
                   ahead_s > 0 ? "behind" : "ahead of");
    else
        check_pass(check, "within %jd s of this machine's", imaxabs(ahead_s) + 1);
}

static void examine_with(struct source_checkup *checkup, struct ufs_engine *engine)
{
    struct exam *exam = &checkup->exam;
    struct check reach = exam_begin(exam, "source");
    struct ufs *ufs = NULL;
    struct error err;

    int rc = ufs_open(engine, &checkup->source, &ufs, &err);
    if (rc == 0) {
        check_pass(reach, "it answers");
        check_credentials(checkup, ufs, exam_begin(exam, "credentials"));
    } else if (rc == -EACCES) {
        check_unknown(reach, "mend the credentials first", NOT_OPEN);
        blame(checkup, exam_begin(exam, "credentials"), &err);
    } else {
        blame(checkup, reach, &err);
        check_unknown(exam_begin(exam, "credentials"), "mend that first", NOT_OPEN);
    }
    if (checkup->is_for_writing)
        check_unknown(exam_begin(exam, "writing"), "write a file through the mount, and fsync it",
                      "the right to write is not tried, since that would change the source");
    if (checkup->source.kind != SOURCE_LOCAL)
        check_clock(ufs, exam_begin(exam, "clock"));
    ufs_engine_stop(engine);
    if (ufs)
        ufs_close(ufs);
}

static void examine(struct exam *exam)
{
    struct source_checkup *checkup = CONTAINER_OF(exam, struct source_checkup, exam);
    const struct ufs_limits limits = {.threads = 1, .deadline_ms = checkup->patience_ms};
    struct ufs_engine *engine;
    struct error err;

    if (ufs_engine_start(&limits, &engine, &err) < 0) {
        check_fail(exam_begin(exam, "source"), "try again", "%s", err.text);
        return;
    }
    examine_with(checkup, engine);
    ufs_engine_free(engine);
}

void source_checkup_begin(struct source_checkup *checkup, const struct source *source,
                          const struct settings *settings, struct examiner *examiner)
{
    checkup->source = *source;
    checkup->source.settings.rw = false;
    checkup->is_for_writing = source->settings.rw;
    source_format_url(checkup->url, source->store, source->prefix);
    /* The under-store gives up first, since it knows more of the cause. */
    checkup->patience_ms = MAX(examiner->timeout_ms / 2, 1);
    checkup->grade = grade_fail_if(settings_have_worker(settings) || source->settings.rw);
    checkup->exam = (struct exam){examine, checkup->url, REACH_CURE, checkup->grade, "source"};
    examiner_add(examiner, &checkup->exam);
}
