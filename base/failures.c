#include "base/failures.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/process.h"

/* Its strings lie behind it. It never changes, so it is read without the lock. */
struct record {
    struct failure failure;
    unsigned holds; /* the list's and the visitors'; under the lock */
    char text[];
};

static struct {
    pthread_mutex_t lock;
    struct record *records[FAILURES_MAX]; /* by when they were last seen */
    size_t count;
    int64_t dropped;
} recent = {PTHREAD_MUTEX_INITIALIZER};

static struct record *record_create(const struct failure *failure)
{
    struct failure copy = *failure;
    const char **texts[] = {&copy.path, &copy.process, &copy.cause};
    size_t bytes = 0;

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        *texts[i] = *texts[i] ?: "";
        bytes += strlen(*texts[i]) + 1;
    }
    struct record *record = malloc(sizeof *record + bytes);
    if (!record)
        return NULL;
    char *next = record->text;
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        const char *text = *texts[i];

        *texts[i] = next;
        next = stpcpy(next, text) + 1;
    }
    copy.count = 1;
    copy.first_ns = copy.last_ns = clock_date_ns();
    *record = (struct record){copy, 1};
    return record;
}

/* These three are under the lock. */
static void let_go(struct record *record)
{
    if (--record->holds == 0)
        free(record);
}

static void take_out(size_t index)
{
    let_go(recent.records[index]);
    for (recent.count--; index < recent.count; index++)
        recent.records[index] = recent.records[index + 1];
}

static void absorb_earlier(struct failure *failure)
{
    for (size_t i = recent.count; i-- > 0;) {
        const struct failure *earlier = &recent.records[i]->failure;

        if (earlier->code == failure->code && strcmp(earlier->path, failure->path) == 0 &&
            strcmp(earlier->op, failure->op) == 0) {
            failure->count += earlier->count;
            failure->first_ns = earlier->first_ns;
            take_out(i);
            return;
        }
    }
}

void failures_note(const struct failure *failure)
{
    if (process_is_guest())
        return;
    struct record *record = record_create(failure);

    pthread_mutex_lock(&recent.lock);
    if (record)
        absorb_earlier(&record->failure);
    if (!record || recent.count == FAILURES_MAX)
        recent.dropped++;
    if (record && recent.count == FAILURES_MAX)
        take_out(0);
    if (record)
        recent.records[recent.count++] = record;
    pthread_mutex_unlock(&recent.lock);
}

int64_t failures_visit(void (*visit)(void *arg, const struct failure *failure), void *arg)
{
    struct record *held[FAILURES_MAX];

    pthread_mutex_lock(&recent.lock);
    const size_t count = recent.count;
    const int64_t dropped = recent.dropped;
    for (size_t i = 0; i < count; i++) {
        held[i] = recent.records[i];
        held[i]->holds++;
    }
    pthread_mutex_unlock(&recent.lock);

    for (size_t i = 0; i < count; i++)
        visit(arg, &held[i]->failure);

    pthread_mutex_lock(&recent.lock);
    for (size_t i = 0; i < count; i++)
        let_go(held[i]);
    pthread_mutex_unlock(&recent.lock);
    return dropped;
}
