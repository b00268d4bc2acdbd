#include "client/resolver.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/thread.h"

/* Look-ups beyond this many wait in line. */
#define THREADS_MAX 128

enum lookup_state { LOOKUP_QUEUED, LOOKUP_RUNNING, LOOKUP_ANSWERED, LOOKUP_DROPPED };

struct lookup {
    struct host_and_port name;
    enum lookup_state state; /* under the resolver's lock */
    struct resolution answer;
    TAILQ_ENTRY(lookup) link;
};

struct resolver {
    pthread_mutex_t lock; /* guards all below */
    TAILQ_HEAD(, lookup) queue;
    int wake_fd;
    unsigned threads;
    bool destroyed; /* the last thread to end frees it */
};

int resolver_create(int wake_fd, struct resolver **out, struct error *err)
{
    struct resolver *resolver = calloc(1, sizeof *resolver);

    if (!resolver)
        return error_no_memory(err);
    pthread_mutex_init(&resolver->lock, NULL);
    TAILQ_INIT(&resolver->queue);
    resolver->wake_fd = wake_fd;
    *out = resolver;
    return 0;
}

static void unlock_and_free_if_unused(struct resolver *resolver)
{
    bool unused = resolver->destroyed && resolver->threads == 0;

    pthread_mutex_unlock(&resolver->lock);
    if (unused) {
        pthread_mutex_destroy(&resolver->lock);
        free(resolver);
    }
}

void resolver_destroy(struct resolver *resolver)
{
    pthread_mutex_lock(&resolver->lock);
    resolver->destroyed = true;
    unlock_and_free_if_unused(resolver);
}

static struct resolution resolve(const struct host_and_port *name)
{
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    struct resolution answer = {.failure = getaddrinfo(name->host, name->port, &wanted, &found)};
    size_t count = 1;

    if (answer.failure != 0)
        return answer;
    for (const struct addrinfo *at = found->ai_next; at; at = at->ai_next)
        count++;
    answer.addresses = calloc(count, sizeof *answer.addresses);
    if (!answer.addresses)
        answer.failure = EAI_MEMORY;
    for (const struct addrinfo *at = found; at && answer.addresses; at = at->ai_next)
        memcpy(&answer.addresses[answer.count++], at->ai_addr,
               MIN(at->ai_addrlen, sizeof *answer.addresses));
    freeaddrinfo(found);
    return answer;
}

static void free_lookup(struct lookup *lookup)
{
    free(lookup->answer.addresses);
    free(lookup);
}

static struct lookup *claim(struct resolver *resolver)
{
    struct lookup *lookup = TAILQ_FIRST(&resolver->queue);

    if (lookup) {
        TAILQ_REMOVE(&resolver->queue, lookup, link);
        lookup->state = LOOKUP_RUNNING;
    }
    return lookup;
}

static void *work(void *arg)
{
    struct resolver *resolver = arg;

    pthread_mutex_lock(&resolver->lock);
    for (struct lookup *lookup; (lookup = claim(resolver));) {
        pthread_mutex_unlock(&resolver->lock);
        lookup->answer = resolve(&lookup->name);
        pthread_mutex_lock(&resolver->lock);
        if (lookup->state == LOOKUP_DROPPED) {
            free_lookup(lookup);
        } else {
            lookup->state = LOOKUP_ANSWERED;
            (void)eventfd_write(resolver->wake_fd, 1);
        }
    }
    resolver->threads--;
    unlock_and_free_if_unused(resolver);
    return NULL;
}

struct lookup *resolver_ask(struct resolver *resolver, const char *name)
{
    struct lookup *lookup = calloc(1, sizeof *lookup);
    struct error ignored; /* the threads that there are get to it */
    pthread_t thread;

    if (!lookup || !address_split(name, "0", &lookup->name)) {
        free(lookup);
        return NULL;
    }
    pthread_mutex_lock(&resolver->lock);
    if (resolver->threads < THREADS_MAX &&
        thread_start(&thread, "resolver", work, resolver, &ignored) == 0) {
        pthread_detach(thread);
        resolver->threads++;
    }
    if (resolver->threads > 0) {
        TAILQ_INSERT_TAIL(&resolver->queue, lookup, link);
    } else {
        free(lookup);
        lookup = NULL;
    }
    pthread_mutex_unlock(&resolver->lock);
    return lookup;
}

bool resolver_take(struct resolver *resolver, struct lookup *lookup, struct resolution *out)
{
    pthread_mutex_lock(&resolver->lock);
    bool answered = lookup->state == LOOKUP_ANSWERED;
    pthread_mutex_unlock(&resolver->lock);
    if (answered) {
        *out = lookup->answer;
        free(lookup);
    }
    return answered;
}

void resolver_drop(struct resolver *resolver, struct lookup *lookup)
{
    if (!lookup)
        return;
    pthread_mutex_lock(&resolver->lock);
    if (lookup->state == LOOKUP_QUEUED)
        TAILQ_REMOVE(&resolver->queue, lookup, link);
    if (lookup->state == LOOKUP_RUNNING)
        lookup->state = LOOKUP_DROPPED;
    else
        free_lookup(lookup);
    pthread_mutex_unlock(&resolver->lock);
}
