#include "ufs/survey.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"

#define ASKERS_MAX 128U

/* So many failures in a row are the store's, not single files', so the rest are not asked about. */
#define FAILURES_MAX (2 * ASKERS_MAX)
#define WARNINGS_MAX 10

/* A file that changes again within the minute of its last change may keep its clue. */
#define SETTLED_S 120

struct asker {
    struct query query;
    struct survey *survey;
    uint64_t clue;
    char path[PATH_LENGTH_MAX + 1];
};

struct survey {
    struct ufs *ufs;
    struct writer files; /* each a name and a clue */
    size_t count;
    struct asker *askers;
    _Atomic unsigned holds; /* one for each question under way */

    pthread_mutex_t lock; /* over the rest, and the list's answer */
    struct query *list;
    struct reader unasked;
    unsigned failures; /* in a row */
    unsigned warnings;
};

struct survey *survey_create(struct ufs *ufs, struct query *list)
{
    struct survey *survey = malloc(sizeof *survey);

    if (survey)
        *survey = (struct survey){
            .ufs = ufs, .list = list, .holds = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    return survey;
}

static bool recall(struct survey *survey, const char *path, uint64_t clue)
{
    uint8_t value[MEMO_VALUE_MAX];
    struct entry entry;

    if (clue == 0 || survey->list->max_age_ms == 0)
        return false;
    struct reader note =
        reader_over(value, memo_get(&survey->ufs->memo, memo_key(MEMO_SURVEY, path, ""), value));
    if (get_u64(&note) != clue || !entry_get(&note, &entry))
        return false;
    entry.name = path_name(path);
    ufs_list_add(survey->ufs, survey->list, &entry);
    return true;
}

static void remember(const struct asker *asker, struct entry entry)
{
    struct ufs *ufs = asker->survey->ufs;
    uint8_t value[MEMO_VALUE_MAX];
    struct writer note = writer_over(value, sizeof value);

    if (asker->clue == 0 || entry.mtime_ns == 0 ||
        entry.mtime_ns / NS_PER_S + SETTLED_S > http_site_now_s(&ufs->site))
        return;
    entry.name = "";
    put_u64(&note, asker->clue);
    entry_put(&note, &entry);
    memo_put(&ufs->memo, memo_key(MEMO_SURVEY, asker->path, ""), value, note.size);
}

void survey_forget(struct ufs *ufs, const char *path)
{
    memo_put(&ufs->memo, memo_key(MEMO_SURVEY, path, ""), NULL, 0);
}

void survey_add(struct survey *survey, const char *name, uint64_t clue)
{
    char path[PATH_LENGTH_MAX + 1];

    if (!survey || !ufs_list_admits(survey->ufs, survey->list, name))
        return;
    path_join(path, survey->list->path, name);
    if (recall(survey, path, clue))
        return;
    put_string(&survey->files, name);
    put_u64(&survey->files, clue);
    survey->count++;
}

static void let_go(struct survey *survey)
{
    if (--survey->holds > 0)
        return;
    while (survey->list->error.code == 0 && survey->unasked.left > 0) {
        struct entry bare = ufs_file_entry(get_string(&survey->unasked, NAME_LENGTH_MAX), "", 0, 0);
        get_u64(&survey->unasked);
        ufs_list_add(survey->ufs, survey->list, &bare);
    }
    ufs_query_done(survey->ufs, survey->list, &survey->list->error);
    pthread_mutex_destroy(&survey->lock);
    writer_free(&survey->files);
    free(survey->askers);
    free(survey);
}

static void answered(struct query *query);

static bool ask_next(struct survey *survey, struct asker *asker)
{
    const struct query *list = survey->list;

    pthread_mutex_lock(&survey->lock);
    bool has_work =
        list->error.code == 0 && survey->unasked.left > 0 && survey->failures < FAILURES_MAX;
    if (has_work) {
        path_join(asker->path, list->path, get_string(&survey->unasked, NAME_LENGTH_MAX));
        asker->clue = get_u64(&survey->unasked);
    }
    pthread_mutex_unlock(&survey->lock);
    if (!has_work)
        return false;
    asker->survey = survey;
    asker->query =
        (struct query){QUERY_STAT, list->store, asker->path, "", 0, answered, .is_hurried = true};
    survey->holds++;
    survey->ufs->ops->stat_file(survey->ufs, &asker->query);
    return true;
}

static void take_answer(struct survey *survey, const struct asker *asker)
{
    const struct error *fault = &asker->query.error;
    struct reader answer = reader_over(asker->query.entries.data, asker->query.entries.size);
    struct entry entry = ufs_file_entry(path_name(asker->path), "", 0, 0);

    survey->failures = fault->code == -EIO ? survey->failures + 1 : 0;
    if (fault->code == -ECANCELED) {
        survey->list->error = *fault;
    } else if (fault->code == -ENOENT) {
        ufs_list_hide(survey->ufs, survey->list, entry.name, fault->text);
    } else {
        if (fault->code < 0 && survey->warnings++ < WARNINGS_MAX)
            log_warn("listing a file without its size: %s", fault->text);
        if (fault->code == 0 && entry_get(&answer, &entry))
            remember(asker, entry);
        ufs_list_add(survey->ufs, survey->list, &entry);
    }
}

static void answered(struct query *query)
{
    struct asker *asker = CONTAINER_OF(query, struct asker, query);
    struct survey *survey = asker->survey;

    pthread_mutex_lock(&survey->lock);
    take_answer(survey, asker);
    pthread_mutex_unlock(&survey->lock);
    query_clear(query);
    ask_next(survey, asker);
    let_go(survey);
}

void survey_run(struct survey *survey, struct ufs *ufs, struct query *list)
{
    if (!survey) {
        error_no_memory(&list->error);
        ufs_query_done(ufs, list, &list->error);
        return;
    }
    size_t count = MIN(survey->count, ASKERS_MAX);
    survey->unasked = reader_over(survey->files.data, survey->files.size);
    survey->askers = calloc(MAX(count, 1U), sizeof *survey->askers);
    if (!survey->askers || survey->files.failed)
        error_no_memory(&list->error);
    for (size_t i = 0; survey->askers && i < count && ask_next(survey, &survey->askers[i]); i++)
        continue;
    let_go(survey);
}
