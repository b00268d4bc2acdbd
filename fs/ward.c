#include "fs/ward.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/thread.h"
#include "fs/page_dropper.h"

struct ward {
    struct ward_config config;
    int cord;
    pthread_t thread;
    _Atomic bool is_stopping, is_orphan;

    pthread_mutex_t check_lock; /* over these two, and held for the call */
    bool (*is_well)(void *arg);
    void *check_arg;

    pthread_mutex_t dropper_lock; /* held for each exchange with it */
    int dropper;                  /* or -1 */
};

void ward_tell(struct ward *ward, enum note_kind kind, const char *text)
{
    (void)cord_send(ward->cord, kind, text, -1);
}

static void answer_ping(struct ward *ward)
{
    pthread_mutex_lock(&ward->check_lock);
    bool is_well = !ward->is_well || ward->is_well(ward->check_arg);
    pthread_mutex_unlock(&ward->check_lock);
    if (is_well)
        ward_tell(ward, NOTE_PONG, "");
}

static void *attend(void *arg)
{
    struct ward *ward = arg;
    struct note note;

    while (cord_receive(ward->cord, &note) == 0) {
        if (note.kind == NOTE_PING)
            answer_ping(ward);
        if (note.kind == NOTE_NOT_KEPT)
            log_error("the supervisor could not keep '%s', so a restart would lack it; has it too "
                      "many files open?",
                      note.text);
        if (note.fd >= 0)
            close(note.fd);
    }
    if (ward->is_stopping)
        return NULL;
    ward->is_orphan = true;
    ward->config.orphaned(ward->config.owner);
    return NULL;
}

/* A descriptor on its way outlives its sender, so there is nothing to wait for. */
static int copy(void *arg, const char *name, int fd, struct error *err)
{
    const struct ward *ward = arg;
    int rc = cord_send(ward->cord, NOTE_PUT, name, fd);

    return rc < 0 && rc != -EPIPE ? error_sys(err, rc, "cannot give '%s' to the supervisor", name)
                                  : 0;
}

int ward_start(const struct ward_config *config, struct ward **out, struct error *err)
{
    struct ward *ward = malloc(sizeof *ward);

    if (!ward)
        return error_no_memory(err);
    *ward = (struct ward){*config, estate_get(config->estate, CORD_IN_ESTATE),
                          .check_lock = PTHREAD_MUTEX_INITIALIZER,
                          .dropper_lock = PTHREAD_MUTEX_INITIALIZER, .dropper = -1};
    estate_remove(config->estate, CORD_IN_ESTATE);
    int rc = ward->cord < 0 ? error_sys(err, ward->cord, "cannot reach the supervisor")
                            : thread_start(&ward->thread, "warmfs-ward", attend, ward, err);
    if (rc < 0) {
        if (ward->cord >= 0)
            close(ward->cord);
        free(ward);
        return rc;
    }
    estate_set_copier(config->estate, copy, ward);
    *out = ward;
    return 0;
}

void ward_stop(struct ward *ward)
{
    if (!ward)
        return;
    estate_set_copier(ward->config.estate, NULL, NULL);
    ward->is_stopping = true;
    (void)shutdown(ward->cord, SHUT_RD);
    pthread_join(ward->thread, NULL);
    close(ward->cord);
    if (ward->dropper >= 0)
        close(ward->dropper);
    free(ward);
}

void ward_set_check(struct ward *ward, bool (*is_well)(void *arg), void *arg)
{
    pthread_mutex_lock(&ward->check_lock);
    ward->is_well = is_well;
    ward->check_arg = arg;
    pthread_mutex_unlock(&ward->check_lock);
}

bool ward_is_orphan(const struct ward *ward)
{
    return ward->is_orphan;
}

/* If the supervisor starts none, the socket is simply closed. */
static int call_dropper(const struct ward *ward)
{
    int ends[2];

    if (cord_create(ends) < 0)
        return -1;
    (void)cord_send(ward->cord, NOTE_DROPPER, "", ends[1]);
    close(ends[1]);
    return ends[0];
}

bool ward_drop_pages(struct ward *ward, uint64_t ino)
{
    pthread_mutex_lock(&ward->dropper_lock);
    if (ward->dropper < 0 && !ward->is_orphan)
        ward->dropper = call_dropper(ward);
    bool is_done = ward->dropper >= 0 && page_dropper_ask(ward->dropper, ino) == 0;
    if (!is_done && ward->dropper >= 0) {
        close(ward->dropper);
        ward->dropper = -1;
    }
    pthread_mutex_unlock(&ward->dropper_lock);
    return is_done;
}
