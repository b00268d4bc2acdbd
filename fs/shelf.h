/* Holds control answers that are too long for one ioctl, until they are fetched in parts. Any
 * thread. */
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <sys/types.h>

#define SHELF_PLACES 16

struct shelf {
    pthread_mutex_t lock;
    uint64_t put_count;
    struct shelved {
        uint64_t ticket;
        uint64_t turn; /* the lowest is the oldest */
        uid_t user;
        char *text; /* NULL if the place is free */
        size_t size;
        size_t taken;
    } places[SHELF_PLACES];
};

void shelf_init(struct shelf *shelf);
void shelf_clear(struct shelf *shelf);

/*
 * Takes `text`, from the heap. Returns a ticket that cannot be guessed, below 2^63; 0 on failure.
 * On a full shelf, the user with the most answers loses its oldest.
 */
uint64_t shelf_put(struct shelf *shelf, uid_t user, char *text);

/* Copies the next part. 0 after the last, and for an unknown ticket. */
size_t shelf_take(struct shelf *shelf, uint64_t ticket, char *out, size_t room);
