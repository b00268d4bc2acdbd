/*
 * The nodes whose mounts use the same workers. They divide the files, so that each byte is cold for
 * the cluster once, and they divide what the workers count, so that it is added up once. A node
 * with a worker of its own is a party of one.
 *
 * Each function meets all the nodes, so every node calls each, in the same order.
 */
#pragma once

#include "bench/cloud/guest.h"

struct party {
    struct trial *trial;
    uint64_t digest; /* of its workers */
    unsigned size;
};

/* `hosts` is NULL with a worker of its own. Its room falls to the least that any member sees. */
int party_form(struct party *party, struct trial *trial, struct hosts *hosts, struct error *err);

/* Gives each member a run of files, of about the same bytes. Fails if they have found others. */
int party_divide(struct party *party, const struct cloud *cloud, struct share *out,
                 struct error *err);

/*
 * Once all members have ended a phase: of what the workers have `counted` during it, the part that
 * goes with this member's `bytes`. The parts add up to one member's count.
 */
uint64_t party_apportion(const struct party *party, uint64_t counted, uint64_t bytes);

/* False if another member goes on reading. */
bool party_leave(const struct party *party);
