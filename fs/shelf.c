#include "fs/shelf.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/util.h"

void shelf_init(struct shelf *shelf)
{
    *shelf = (struct shelf){PTHREAD_MUTEX_INITIALIZER};
}

void shelf_clear(struct shelf *shelf)
{
    for (int i = 0; i < SHELF_PLACES; i++)
        free(shelf->places[i].text);
}

/* An asker that is killed leaves its answer here, and no user may crowd out another's. */
static struct shelved *find_place(struct shelf *shelf, uid_t user)
{
    struct shelved *const end = shelf->places + SHELF_PLACES;
    struct shelved *chosen = shelf->places;
    unsigned most = 0;

    for (struct shelved *place = shelf->places; place < end; place++) {
        unsigned held = place->user == user; /* with the newcomer */

        if (!place->text)
            return place;
        for (const struct shelved *other = shelf->places; other < end; other++)
            held += other->user == place->user;
        if (held > most || (held == most && place->turn < chosen->turn)) {
            most = held;
            chosen = place;
        }
    }
    return chosen;
}

uint64_t shelf_put(struct shelf *shelf, uid_t user, char *text)
{
    struct shelved answer = {.user = user, .text = text, .size = strlen(text)};

    if (getentropy(&answer.ticket, sizeof answer.ticket) < 0) {
        free(text);
        return 0;
    }
    answer.ticket = answer.ticket >> 1 | 1;
    pthread_mutex_lock(&shelf->lock);
    struct shelved *place = find_place(shelf, user);
    answer.turn = shelf->put_count++;
    free(place->text);
    *place = answer;
    pthread_mutex_unlock(&shelf->lock);
    return answer.ticket;
}

size_t shelf_take(struct shelf *shelf, uint64_t ticket, char *out, size_t room)
{
    size_t size = 0;

    pthread_mutex_lock(&shelf->lock);
    for (struct shelved *place = shelf->places; place < shelf->places + SHELF_PLACES; place++) {
        if (!place->text || place->ticket != ticket)
            continue;
        size = MIN(room, place->size - place->taken);
        memcpy(out, place->text + place->taken, size);
        place->taken += size;
        if (place->taken == place->size) {
            free(place->text);
            place->text = NULL;
        }
    }
    pthread_mutex_unlock(&shelf->lock);
    return size;
}
