/* Holds control answers that are too long for one ioctl, until they are fetched in parts. Any
 * thread. */
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <sys/types.h>

#define SHELF_PLACES 16

struct shelf {
    pthread_mutex_t lock;
    unsigned next; /* the place whose answer is given up next, when none is free */
    struct shelved {
        uint64_t ticket;
        char *text; /* NULL if the place is free */
        size_t size;
        size_t taken;
    } places[SHELF_PLACES];
};

void shelf_init(struct shelf *shelf);
void shelf_clear(struct shelf *shelf);

/* Takes `text`, from the heap. Returns a ticket that cannot be guessed, below 2^63; 0 on failure.
 */
uint64_t shelf_put(struct shelf *shelf, char *text);

/* Copies the next part. 0 after the last, and for an unknown ticket. */
size_t shelf_take(struct shelf *shelf, uint64_t ticket, char *out, size_t room);
