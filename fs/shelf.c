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

uint64_t shelf_put(struct shelf *shelf, char *text)
{
    struct shelved answer = {.text = text, .size = strlen(text)};

    if (getentropy(&answer.ticket, sizeof answer.ticket) < 0) {
        free(text);
        return 0;
    }
    answer.ticket = answer.ticket >> 1 | 1;
    pthread_mutex_lock(&shelf->lock);
    struct shelved *place = shelf->places;
    while (place < shelf->places + SHELF_PLACES && place->text)
        place++;
    if (place == shelf->places + SHELF_PLACES)
        place = &shelf->places[shelf->next++ % SHELF_PLACES];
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
