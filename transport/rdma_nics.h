/* Which of this machine's addresses lie on RDMA devices. Read from sysfs, so no device is opened.
 */
#pragma once

#include <net/if.h>

#include "transport/address.h"
#include "transport/wire.h"

struct rdma_nic {
    char device[64];
    char interface[IF_NAMESIZE];
    union address address;
    union address netmask;
};

struct rdma_nics {
    struct rdma_nic items[RAILS_MAX];
    unsigned count;
};

bool rdma_nics_exist(void);

/* Words their absence, as -ENODEV. */
int rdma_no_device(struct error *err);

/*
 * An address of each interface that `names` picks by device, interface or address, or of every one
 * if it is NULL. It is of `family` where there is one.
 */
void rdma_nics_find(const char *names, int family, struct rdma_nics *out);

/* Those of a worker that listens at `address`: `names`, else all for a wildcard, else that one. */
void rdma_nics_for_listener(const char *names, const union address *address, struct rdma_nics *out);

/* The address to reach `remote` from: one of `names` in its subnet, or else any, each in `turn`. */
int rdma_nics_choose_source(const char *names, const union address *remote, unsigned turn,
                            union address *out, struct error *err);

/* The NUMA node that they are all on, or -1. */
int rdma_nics_node(const struct rdma_nics *nics);
