/*
 * A mount's namespace against a model, in seeded steps. A child takes them until it is killed, and
 * its heir must find the state from before the last step or from after it.
 */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cache/amend.h"
#include "cache/names.h"
#include "tests/support/support.h"

#define SEEDS 6
#define KILLS 25
#define STEPS_PER_LIFE_MAX 120
#define NAMES 6
#define VERSIONS 3
#define FILES_MAX (KILLS * STEPS_PER_LIFE_MAX * NAMES + 1)
#define TIMES 8              /* of the last steps, as of which a fact may be */
#define MAP_BYTES (64 * KIB) /* so that it grows, and steps are repeated */
#define NO_FILE 0
#define NOT_YET_SEEN NODE_NEVER /* a time that the namespace takes from the clock */

enum action { LOOK_UP, LIST, SWEEP, FORGET, STALE, HOLD, LET_GO, AMEND, REMOVE, RENAME, ACTIONS };

struct file {
    uint64_t ino; /* 0 until it has been seen */
    uint8_t name, version;
    bool is_stale, is_held, is_removed;
};

struct name {
    bool is_known;
    enum name_standing standing;
    int64_t as_of_ns;
    unsigned file;
};

struct step {
    enum action action;
    unsigned name, other_name;
    uint8_t versions[NAMES]; /* 0 for a name that a listing leaves out */
    int64_t now_ns, as_of_ns;
    uint64_t ino;
};

struct model {
    uint64_t random;
    int64_t now_ns, times_ns[TIMES];
    struct name names[NAMES];
    unsigned file_count;
    struct file files[FILES_MAX];
};

/* What the child shares with the test. Model `steps` % 2 is the present one. */
static struct {
    struct model models[2];
    _Atomic unsigned steps, planned;
    _Atomic bool has_begun;
} * shared;

static const char *const texts[] = {"0", "1", "2", "3", "4", "5"};
static const struct node root = {NAMESPACE_ROOT, .entry = {"", "", .mode = S_IFDIR}, .path = "top"};

static void see(struct model *model, unsigned index, uint8_t version, const struct step *step)
{
    struct name *name = &model->names[index];
    const struct file *file = &model->files[name->file];

    if (name->is_known && name->as_of_ns > step->as_of_ns)
        return;
    if (!name->is_known || name->file == NO_FILE || file->is_stale || file->version != version) {
        name->file = model->file_count++;
        model->files[name->file] = (struct file){0, (uint8_t)index, version};
    }
    if (step->action == LIST)
        name->standing = NAME_LISTED;
    else if (!name->is_known || name->standing == NAME_GONE)
        name->standing = NAME_FOUND;
    name->is_known = true;
    name->as_of_ns = step->as_of_ns;
}

static void sweep(struct model *model, int64_t as_of_ns)
{
    for (struct name *name = model->names; name < model->names + NAMES; name++) {
        if (!name->is_known || name->as_of_ns >= as_of_ns)
            continue;
        if (name->standing == NAME_FOUND || name->standing == NAME_OMITTED)
            name->standing = NAME_OMITTED;
        else
            *name = (struct name){0};
    }
}

static void remove_name(struct model *model, struct name *name, int64_t as_of_ns)
{
    model->files[name->file].is_removed = true;
    *name = (struct name){true, NAME_GONE, as_of_ns};
}

/* False if a mount would not take that step now. */
static bool change_file(struct model *model, const struct step *step)
{
    struct name *name = &model->names[step->name];
    struct name *other = &model->names[step->other_name];
    const unsigned index = name->file;
    struct file *file = &model->files[index];

    if (index == NO_FILE || file->is_held != (step->action != STALE && step->action != HOLD))
        return false;
    switch (step->action) {
    case STALE:
        file->is_stale = true;
        name->as_of_ns = NOT_YET_SEEN;
        return true;
    case HOLD:
        if (file->is_stale || name->standing == NAME_GONE)
            return false;
        file->is_held = true;
        name->as_of_ns = NODE_ALWAYS;
        return true;
    case LET_GO:
        file->is_held = false;
        name->as_of_ns = step->now_ns;
        return true;
    case AMEND:
        file->version = step->versions[0] + 1;
        return true;
    default:
        if (other == name)
            return false;
        *name = (struct name){true, NAME_GONE, NODE_ALWAYS};
        remove_name(model, other, 0);
        *other = (struct name){true, NAME_LISTED, NODE_ALWAYS, index};
        file->name = (uint8_t)step->other_name;
        return true;
    }
}

static bool foresee(struct model *model, const struct step *step)
{
    struct name *name = &model->names[step->name];

    if (step->action == LOOK_UP || step->action == LIST) {
        for (unsigned i = 0; i < NAMES; i++)
            if (step->versions[i] > 0)
                see(model, i, step->versions[i], step);
    } else if (step->action == SWEEP) {
        sweep(model, step->as_of_ns);
    } else if (step->action == FORGET) {
        if (name->is_known && name->as_of_ns <= step->as_of_ns)
            *name = (struct name){true, NAME_GONE, step->as_of_ns, name->file};
    } else if (step->action == REMOVE) {
        remove_name(model, name, step->now_ns);
    } else {
        return change_file(model, step);
    }
    return true;
}

static unsigned draw(struct model *model, unsigned choices)
{
    return (unsigned)(random_next(&model->random) % choices);
}

static struct step plan(struct model *model, unsigned number)
{
    struct step step;

    model->now_ns = model->times_ns[number % TIMES] = clock_now_ns();
    do {
        step = (struct step){.now_ns = model->now_ns};
        step.action = draw(model, ACTIONS);
        step.name = draw(model, NAMES);
        step.other_name = draw(model, NAMES);
        step.as_of_ns = draw(model, 2) ? step.now_ns : model->times_ns[draw(model, TIMES)];
        step.ino = model->files[model->names[step.name].file].ino;
        for (unsigned i = 0; i < NAMES; i++)
            if (step.action != LOOK_UP || i == step.name)
                step.versions[i] = (uint8_t)draw(model, VERSIONS + 1);
    } while (!foresee(model, &step));
    return step;
}

static int record(struct names *names, const struct step *step, struct error *err)
{
    uint8_t memory[KIB];
    struct writer entries = writer_over(memory, sizeof memory);

    for (unsigned i = 0; i < NAMES; i++)
        if (step->versions[i] > 0)
            entry_put(&entries, &(struct entry){texts[i], texts[step->versions[i]],
                                                step->versions[i], .mode = S_IFREG});
    return namespace_record(names,
                            &(struct sighting){&root, "store", 0, step->as_of_ns,
                                               reader_over(memory, entries.size),
                                               step->action == LIST},
                            NULL, err);
}

static int take(struct names *names, const struct step *step, struct error *err)
{
    const uint64_t version = step->versions[0] + 1U;
    int64_t seen_ns;

    switch (step->action) {
    case SWEEP:
        return namespace_sweep(names, root.ino, step->as_of_ns, err);
    case FORGET:
        return namespace_forget(names, root.ino, texts[step->name], step->as_of_ns, err);
    case STALE:
        return namespace_set_stale(names, step->ino, NODE_ALWAYS, err);
    case HOLD:
        return namespace_hold(names, step->ino, &seen_ns, err);
    case LET_GO:
        return namespace_let_go(names, step->ino, step->now_ns, err);
    case AMEND:
        return namespace_amend(names, step->ino,
                               &(struct amendment){"store", 0, texts[version], .size = &version},
                               err);
    case REMOVE:
        return namespace_remove(names, root.ino, texts[step->name], step->now_ns, err);
    case RENAME:
        return namespace_rename(
            names, &(struct renaming){step->ino, root.ino, texts[step->other_name], "store"}, err);
    default:
        return record(names, step, err);
    }
}

static bool is_like(const struct node *node, const struct file *file)
{
    char path[16];

    (void)snprintf(path, sizeof path, "top/%s", texts[file->name]);
    const struct file_key key =
        file_key_of(&(struct file_ref){"store", path, texts[file->version], file->version});
    return strcmp(node->path, path) == 0 &&
           strcmp(node->entry.version, texts[file->version]) == 0 &&
           node->entry.size == file->version && memcmp(&node->key, &key, sizeof key) == 0 &&
           node->stale == file->is_stale && node->is_held == file->is_held &&
           node->is_removed == file->is_removed;
}

static bool note_shown(void *shown, const struct node *node)
{
    *(unsigned *)shown |= 1U << (node->entry.name[0] - '0');
    return true;
}

/* Its row is read too, since a name that is gone still decides what later facts do. */
static bool has_name(struct names *names, struct model *model, unsigned index, bool is_shown)
{
    struct name *name = &model->names[index];
    struct file *file = &model->files[name->file];
    bool is_there = name->is_known && name->standing != NAME_GONE;
    struct name_row row;
    MDB_txn *txn;
    struct error err;
    int code = names_begin(names, &txn)
                   ?: tables_get_name(&names->database, txn, root.ino, texts[index], &row);

    if (names_finish(names, txn, code == MDB_NOTFOUND ? 0 : code, &err) < 0 ||
        (code == 0) != name->is_known || is_shown != (is_there && name->standing != NAME_OMITTED))
        return false;
    if (!name->is_known)
        return true;
    if (name->file != NO_FILE && file->ino == 0)
        file->ino = row.ino;
    if (name->as_of_ns == NOT_YET_SEEN && row.seen_ns > model->now_ns &&
        row.seen_ns <= clock_now_ns())
        name->as_of_ns = row.seen_ns;

    struct node_copy found;
    return row.ino == file->ino && row.standing == name->standing &&
           row.seen_ns == name->as_of_ns &&
           namespace_find(names, root.ino, texts[index], &found, &err) == is_there &&
           (!is_there || is_like(&found.node, file));
}

/* It learns new files' inodes. Each must be above all before, and the last `files` must be there.
 */
static bool agrees(struct names *names, struct model *model, unsigned files)
{
    struct node_copy found;
    struct error err;
    unsigned shown = 0;
    bool is_so = namespace_scan(names, root.ino, "", note_shown, &shown, &err) == 0;

    for (unsigned i = 0; is_so && i < NAMES; i++)
        is_so = has_name(names, model, i, shown & 1U << i);
    for (unsigned i = model->file_count - 1; is_so && i > NO_FILE && files > 0; i--, files--)
        is_so = model->files[i].ino > model->files[i - 1].ino &&
                namespace_get(names, model->files[i].ino, &found, &err) == 0 &&
                is_like(&found.node, &model->files[i]);
    return is_so;
}

static _Noreturn void live(const struct namespace_config *config)
{
    struct names *names;
    struct error err;

    if (namespace_open(config, &names, &err) < 0)
        _exit(1);
    shared->has_begun = true;
    for (int left = STEPS_PER_LIFE_MAX; left > 0; left--) {
        const unsigned number = shared->steps + 1;
        const struct model *now = &shared->models[shared->steps % 2];
        struct model *next = &shared->models[number % 2];

        memcpy(next, now, offsetof(struct model, files) + now->file_count * sizeof *now->files);
        const struct step step = plan(next, number);
        shared->planned = number;
        if (take(names, &step, &err) < 0 || !agrees(names, next, 2 * NAMES)) {
            (void)fprintf(stderr, "step %u, of action %d, has gone wrong\n", number, step.action);
            _exit(1);
        }
        shared->steps = number;
    }
    _exit(0);
}

/* The kill comes at any point of a step, or of the take-over. */
static void live_and_die(const struct namespace_config *config, uint64_t *random)
{
    const unsigned last_step = shared->steps + random_next(random) % STEPS_PER_LIFE_MAX;
    const bool may_begin = random_next(random) % 5 > 0;
    int status = 0;

    shared->has_begun = false;
    pid_t child = fork_when_quiet();
    cr_assert(child >= 0);
    if (child == 0)
        live(config);
    pid_t ended = 0;
    while (may_begin && (!shared->has_begun || shared->steps < last_step) && ended == 0) {
        (void)usleep(50);
        ended = waitpid(child, &status, WNOHANG);
    }
    if (ended == 0) {
        (void)usleep((useconds_t)(may_begin ? 0 : random_next(random) % 1000));
        cr_assert(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
    }
    cr_assert(WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == 0);
}

static void run_seed(uint64_t seed)
{
    const struct namespace_config config = {temp_folder(), true, estate_create(), false, MAP_BYTES};
    struct node top = root;
    struct lost_inodes lost;
    struct names *names;
    struct error err;

    memset(shared, 0, sizeof *shared);
    shared->models[0].random = seed;
    shared->models[0].file_count = NO_FILE + 1;
    assert_ok(namespace_open(&config, &names, &err), err);
    assert_ok(namespace_graft(names, &top, &err), err);
    estate_begin_passing(config.estate);
    for (uint64_t kills = 0, random = ~seed; kills < KILLS; kills++) {
        namespace_close(names);
        live_and_die(&config, &random);
        assert_ok(namespace_open(&config, &names, &err), err);
        cr_assert_not(namespace_next_lost(names, &lost), "seed %ju: it was rebuilt", seed);
        if (!agrees(names, &shared->models[shared->steps % 2], FILES_MAX))
            shared->steps = shared->planned;
        cr_assert(agrees(names, &shared->models[shared->steps % 2], FILES_MAX), "seed %ju, step %u",
                  seed, shared->steps);
        shared->planned = shared->steps;
    }
    namespace_close(names);
    estate_free(config.estate);
}

Test(namespace_model, an_heir_finds_every_step_whole_or_not_at_all)
{
    skip_lone_thread_under_tsan();
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert(shared != MAP_FAILED);
    for (uint64_t seed = 1; seed <= SEEDS; seed++)
        run_seed(seed);
}
