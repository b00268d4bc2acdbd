/*
 * Lists directories for readers. A program that walks a tree asks for one at a time, and so would
 * wait out the origin's latency for each. Once it has waited for a few, the siblings that follow
 * the directory that it asks for are listed alongside.
 */
#include <sys/stat.h>

#include "base/clock.h"
#include "client/internal.h"

#define PROOF_LISTINGS 3U
#define WALK_PAUSE_MS 2000 /* without a listing for so long, the walk is over */
#define SIBLINGS_AHEAD 32
#define NAMES_SEARCHED 512
#define LISTINGS_AHEAD_MAX 64U
#define FAILURE_PAUSE_MS 60000

struct siblings {
    const struct client *client;
    int searched;
    int seen;
    int count;
    uint64_t unlisted[SIBLINGS_AHEAD];
};

static bool needs_listing(const struct client *client, const struct node *directory)
{
    return node_age_ms(directory->listed_ns) > client->served[directory->source].ttl_ms;
}

static bool note_sibling(void *arg, const struct node *node)
{
    struct siblings *siblings = arg;

    if (S_ISDIR(node->entry.mode)) {
        siblings->seen++;
        if (needs_listing(siblings->client, node))
            siblings->unlisted[siblings->count++] = node->ino;
    }
    return siblings->seen < SIBLINGS_AHEAD && ++siblings->searched < NAMES_SEARCHED;
}

static void listed_ahead(void *arg, const struct catalog_answer *answer)
{
    struct client *client = arg;

    if (answer->error)
        client->guess_again_ms = clock_now_ms() + FAILURE_PAUSE_MS;
    client->listings_ahead--;
}

/* The counts may race, which only moves the start of the guessing by one listing. */
static bool is_walking(struct client *client, const struct node *directory)
{
    int64_t now_ms = clock_now_ms();

    if (now_ms - atomic_exchange(&client->listed_ms, now_ms) > WALK_PAUSE_MS)
        client->listings_awaited = 0;
    if (client->listings_awaited < PROOF_LISTINGS && needs_listing(client, directory))
        client->listings_awaited++;
    bool follows_sibling =
        atomic_exchange(&client->listed_in, directory->parent) == directory->parent;
    return client->listings_awaited >= PROOF_LISTINGS && follows_sibling &&
           now_ms >= client->guess_again_ms;
}

static void list_siblings(struct client *client, const struct node *directory)
{
    unsigned limit = MIN(LISTINGS_AHEAD_MAX, client_spare_listings(client));
    struct siblings siblings = {client};
    struct error ignored; /* this is only a guess */

    /* A listing that is out of date before the walk gets to it would just be asked for twice. */
    if (client->served[directory->source].ttl_ms < WALK_PAUSE_MS)
        return;
    namespace_scan(client->names, directory->parent, directory->entry.name, note_sibling, &siblings,
                   &ignored);
    for (int i = 0; i < siblings.count && client->listings_ahead < limit; i++) {
        if (catalog_is_listing(client->catalog, siblings.unlisted[i]))
            continue;
        client->listings_ahead++;
        catalog_list(client->catalog, siblings.unlisted[i], FOREVER_MS, listed_ahead, client);
    }
}

void client_list(struct client *client, uint64_t directory, catalog_done *done, void *arg)
{
    struct node_copy found;
    struct error ignored; /* the catalog reports it */

    bool guesses = client->readahead && directory != NAMESPACE_ROOT &&
                   namespace_get(client->names, directory, &found, &ignored) == 0 &&
                   is_walking(client, &found.node);
    catalog_list(client->catalog, directory, FOREVER_MS, done, arg);
    if (guesses)
        list_siblings(client, &found.node);
}
