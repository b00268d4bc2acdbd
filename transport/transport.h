/* What both ends of a connection are told. */
#pragma once

#include "transport/keyring.h"
#include "transport/rdma_settings.h"

#define TRANSPORT_DEFAULT_PORT "7460"

enum transport_kind { TRANSPORT_AUTO, TRANSPORT_RDMA, TRANSPORT_SHM, TRANSPORT_TCP };

/* "auto", "rdma", "shm", "tcp", NULL. */
extern const char *const transport_names[];

struct transport_config {
    const char *address; /* HOST, HOST:PORT or [IPV6]:PORT; copied */
    enum transport_kind kind;
    const struct keyring *keys; /* outlives its user; NULL for no authentication at either end */
    const struct rdma_settings *rdma; /* outlives its user; NULL for the defaults */
};
