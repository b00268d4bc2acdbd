/*
 * The kernel does not tell us when a command is killed, so each question is short, and a job whose
 * command falls silent is checked against that process's life.
 */
#include "fs/jobs.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "client/job.h"
#include "fs/control_answers.h"
#include "fs/internal.h"
#include "fs/rights.h"

#define GENERATION_SHIFT 32 /* in a job's id */
#define JOBS_MAX 64
#define GUEST_JOBS_MAX 48 /* of other users together, so that the mount's own always has a turn */
#define LIST_BYTES_MAX (16 * GIB)
#define GUEST_LIST_BYTES_MAX (128 * MIB) /* since it lies on the disk of the mount's own user */
#define WATCH_MS 100
#define ABANDONED_MS 600000 /* of silence, from a process that we cannot see */
#define STOP_WAIT_MS 3000

struct post {
    struct jobs *jobs;
    struct job *job;
    uint64_t id;
    struct rights rights;
    bool is_guest, is_pin;
    int process;        /* a pidfd, or -1 */
    unsigned questions; /* being answered; under the lock, as is the next */
    bool is_closed;
};

struct jobs {
    struct fs *fs;
    struct crew *crew;
    _Atomic unsigned page_droppers;

    pthread_mutex_t lock; /* over the rest */
    struct post *posts[JOBS_MAX];
    unsigned count;
    uint64_t last_id;
};

struct question {
    struct task task;
    struct jobs *jobs;
    fuse_req_t request;
    fuse_ino_t ino;
    unsigned command;
    bool is_trusted;
    size_t size;
    uint8_t fields[];
};

static bool permits(void *owner, const struct node *node, int access)
{
    const struct post *post = owner;
    const struct stat attributes = fs_attributes(post->jobs->fs, node);

    return rights_permit(&post->rights, &attributes, access);
}

static void drop_attributes(void *owner, uint64_t ino)
{
    fs_drop_attributes(((struct post *)owner)->jobs->fs, ino);
}

/*
 * This waits for the file's reads in flight. So it cannot be the notifier's work, since a read of a
 * changed file is answered from there, and the mount must go on answering until it is over.
 */
static void drop_pages(void *owner, uint64_t ino)
{
    struct jobs *jobs = ((struct post *)owner)->jobs;
    struct ward *ward = jobs->fs->config.ward;

    jobs->page_droppers++;
    if (!jobs->fs->stopping && !(ward && ward_drop_pages(ward, ino)))
        gateway_drop_pages(jobs->fs->gateway, ino);
    jobs->page_droppers--;
}

static bool is_abandoned(void *owner, int64_t silent_ms)
{
    const struct post *post = owner;

    if (post->process < 0)
        return silent_ms > ABANDONED_MS;
    return poll(&(struct pollfd){post->process, POLLIN}, 1, 0) > 0;
}

static void free_post(struct post *post)
{
    if (post->job)
        job_destroy(post->job);
    if (post->process >= 0)
        close(post->process);
    rights_free(&post->rights);
    free(post);
}

/* Under the lock. Their threads have ended, so it does not wait. */
static void clear_ended(struct jobs *jobs)
{
    for (unsigned i = jobs->count; i-- > 0;) {
        struct post *post = jobs->posts[i];

        if (post->questions == 0 && job_has_ended(post->job) &&
            (post->is_closed || is_abandoned(post, job_silent_ms(post->job)))) {
            jobs->posts[i] = jobs->posts[--jobs->count];
            free_post(post);
        }
    }
}

/* Under the lock. */
static int check_has_room(struct jobs *jobs, bool is_guest, struct error *err)
{
    unsigned guests = 0;

    clear_ended(jobs);
    for (unsigned i = 0; i < jobs->count; i++)
        guests += jobs->posts[i]->is_guest;
    if (jobs->fs->stopping)
        return error_set(err, -ECANCELED, "it is being unmounted");
    if (jobs->count == JOBS_MAX || (is_guest && guests >= GUEST_JOBS_MAX))
        return error_set(err, -EBUSY, "it has %u such commands running; wait for one to end",
                         jobs->count);
    return 0;
}

static int open_process(pid_t pid)
{
#ifdef SYS_pidfd_open
    return pid > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
#else
    return -1;
#endif
}

static int open_job(const struct question *question, struct reader *fields, json_t **answer,
                    struct error *err)
{
    struct jobs *jobs = question->jobs;
    fuse_req_t request = question->request;
    const struct fs_config *mount = &jobs->fs->config;
    enum job_kind kind = get_u8(fields);
    bool is_list = get_u8(fields);
    bool is_guest = !question->is_trusted;

    if (fields->failed || kind > JOB_FREE)
        return error_set(err, -EINVAL, "its daemon does not know this command; mount it again");
    if (kind != JOB_LOAD && is_guest)
        return control_refuse("pin, unpin or free", err);
    struct post *post = malloc(sizeof *post);
    if (!post)
        return error_no_memory(err);
    *post = (struct post){.jobs = jobs,
                          .rights = rights_of(request),
                          .is_guest = is_guest,
                          .is_pin = kind == JOB_PIN,
                          .process = open_process(fuse_req_ctx(request)->pid)};
    const struct job_config config = {.client = jobs->fs->client,
                                      .kind = kind,
                                      .is_list = is_list,
                                      .list_bytes_max =
                                          is_guest ? GUEST_LIST_BYTES_MAX : LIST_BYTES_MAX,
                                      .state_dir = mount->state_dir,
                                      .top_name = mount->mount_point,
                                      .permits = permits,
                                      .outdated = drop_attributes,
                                      .freed = drop_pages,
                                      .is_abandoned = is_abandoned,
                                      .owner = post};

    pthread_mutex_lock(&jobs->lock);
    int rc = check_has_room(jobs, is_guest, err);
    if (rc == 0)
        rc = job_start(&config, &post->job, err);
    if (rc == 0) {
        post->id = ++jobs->last_id;
        jobs->posts[jobs->count++] = post;
        *answer = json_pack("{s:I}", "job", (json_int_t)post->id);
    }
    pthread_mutex_unlock(&jobs->lock);
    if (rc != 0)
        free_post(post);
    return rc;
}

static int add_paths(struct job *job, fuse_ino_t anchor, struct reader *fields, json_t **answer,
                     struct error *err)
{
    const char *name = get_string(fields, JOB_PATH_MAX);

    for (unsigned left = get_u16(fields); left > 0; left--) {
        const char *path = get_string(fields, JOB_PATH_MAX);

        if (fields->failed)
            return error_set(err, -EINVAL, "a path is malformed");
        if (job_add(job, anchor, name, path, err) < 0)
            return err->code;
    }
    *answer = json_object();
    return 0;
}

static json_t *text_or_null(const struct error *err)
{
    return err->code < 0 ? control_text(err->text) : json_null();
}

static json_t *describe_status(const struct job_status *status)
{
    json_t *answer =
        json_pack("{s:i, s:o, s:o}", "phase", (int)status->phase, "misfit",
                  text_or_null(&status->misfit), "fault", text_or_null(&status->error));

#define SET_COUNT(name) control_set_count(answer, #name, status->counts.name);
    JOB_COUNTS(SET_COUNT)
#undef SET_COUNT
    return answer;
}

static json_t *take_step(struct post *post, struct reader *fields)
{
    enum control_step step = get_u8(fields);
    uint64_t bytes_per_s = get_u64(fields);
    struct job_status status;

    if (step == CONTROL_STEP_PLAN)
        job_plan(post->job);
    else if (step == CONTROL_STEP_GO)
        job_go(post->job, bytes_per_s);
    else if (step == CONTROL_STEP_TOP_UP)
        job_top_up(post->job, bytes_per_s);
    else
        job_cancel(post->job);
    job_watch(post->job, step == CONTROL_STEP_CLOSE ? 0 : WATCH_MS, &status);
    pthread_mutex_lock(&post->jobs->lock);
    post->is_closed |= step == CONTROL_STEP_CLOSE;
    pthread_mutex_unlock(&post->jobs->lock);
    return describe_status(&status);
}

/* A path is cut so that it fits an answer however it is escaped. */
static json_t *describe_failure(const struct job_failure *failure)
{
    char subject[CONTROL_ANSWER_BYTES / 8];

    if (!failure)
        return json_object();
    (void)snprintf(subject, sizeof subject, "%s", failure->subject);
    return json_pack("{s:o, s:o}", failure->is_worker ? "worker" : "path", control_text(subject),
                     "cause", control_text(failure->cause));
}

static struct post *hold_post(struct jobs *jobs, uint64_t id, uid_t uid)
{
    struct post *post = NULL;

    pthread_mutex_lock(&jobs->lock);
    for (unsigned i = 0; i < jobs->count; i++)
        if (jobs->posts[i]->id == id && jobs->posts[i]->rights.uid == uid &&
            !jobs->posts[i]->is_closed)
            post = jobs->posts[i];
    if (post)
        post->questions++;
    pthread_mutex_unlock(&jobs->lock);
    return post;
}

static int ask_job(const struct question *question, struct reader *fields, json_t **answer,
                   struct error *err)
{
    struct jobs *jobs = question->jobs;
    uint64_t id = get_u64(fields);
    struct post *post = hold_post(jobs, id, fuse_req_ctx(question->request)->uid);
    int rc = 0;

    if (id >> GENERATION_SHIFT != estate_generation(jobs->fs->config.estate))
        return error_set(err, -ESRCH, "its daemon has been restarted; run the command again");
    if (!post)
        return error_set(err, -ESRCH, "its daemon has given up waiting for this command");
    if (question->command == CONTROL_IOCTL(CONTROL_JOB_ADD))
        rc = add_paths(post->job, question->ino, fields, answer, err);
    else if (question->command == CONTROL_IOCTL(CONTROL_JOB_STEP))
        *answer = take_step(post, fields);
    else
        *answer = describe_failure(job_failure(post->job, get_u32(fields)));
    pthread_mutex_lock(&jobs->lock);
    post->questions--;
    clear_ended(jobs);
    pthread_mutex_unlock(&jobs->lock);
    return rc;
}

static void answer_question(struct task *task)
{
    struct question *question = CONTAINER_OF(task, struct question, task);
    struct reader fields = reader_over(question->fields, question->size);
    json_t *answer = NULL;
    struct error err;

    int rc = question->command == CONTROL_IOCTL(CONTROL_JOB_OPEN)
                 ? open_job(question, &fields, &answer, &err)
                 : ask_job(question, &fields, &answer, &err);
    if (rc < 0)
        control_reply_error(question->request, &err);
    else
        control_reply(question->request, answer);
    free(question);
}

void jobs_answer(struct jobs *jobs, fuse_req_t request, fuse_ino_t ino, unsigned command,
                 bool is_trusted, const struct reader *fields)
{
    struct question *question = malloc(sizeof *question + fields->left);

    if (!question) {
        respond_no_memory(request);
        return;
    }
    *question =
        (struct question){{answer_question}, jobs, request, ino, command, is_trusted, fields->left};
    if (fields->left > 0)
        memcpy(question->fields, fields->next, fields->left);
    crew_post(jobs->crew, &question->task);
}

int jobs_start(struct fs *fs, struct jobs **out, struct error *err)
{
    struct jobs *jobs = calloc(1, sizeof *jobs);

    if (!jobs)
        return error_no_memory(err);
    jobs->fs = fs;
    jobs->last_id = estate_generation(fs->config.estate) << GENERATION_SHIFT;
    pthread_mutex_init(&jobs->lock, NULL);

    int rc = crew_start("warmfs-usher", JOBS_MAX, &jobs->crew, err);
    if (rc < 0)
        free(jobs);
    else
        *out = jobs;
    return rc;
}

/* Returns whether every pin has ended. */
static bool cancel_all(struct jobs *jobs)
{
    bool have_ended = true;

    pthread_mutex_lock(&jobs->lock);
    for (unsigned i = 0; i < jobs->count; i++) {
        const struct post *post = jobs->posts[i];

        job_cancel(post->job);
        have_ended &= !post->is_pin || job_has_ended(post->job);
    }
    pthread_mutex_unlock(&jobs->lock);
    return have_ended;
}

void jobs_stop(struct jobs *jobs)
{
    int64_t end_ms = clock_now_ms() + STOP_WAIT_MS;

    while (jobs && ((!cancel_all(jobs) && clock_now_ms() < end_ms) || jobs->page_droppers > 0))
        clock_sleep_ms(5);
}

void jobs_free(struct jobs *jobs)
{
    if (!jobs)
        return;
    crew_stop(jobs->crew);
    for (unsigned i = 0; i < jobs->count; i++)
        free_post(jobs->posts[i]);
    free(jobs);
}
