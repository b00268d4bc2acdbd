/* What a process does for RDMA's sake while it has one thread and no cache. */
#pragma once

#include "transport/transport.h"

/*
 * Moves it to --cpus, or else to the NUMA node of the NICs that it will use, if they share one.
 * `listen` is NULL if it serves nobody. It opens no device, and only a bad --cpus is an error.
 */
int rdma_host_prepare(const struct rdma_settings *settings, enum transport_kind kind,
                      const char *listen, bool has_workers, struct error *err);
