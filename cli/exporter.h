/* Serves /metrics and /health over HTTP, on a thread of its own. */
#pragma once

#include "transport/address.h"

enum health { HEALTH_OK, HEALTH_DEGRADED, HEALTH_DOWN };

struct exporter_config {
    const char *address; /* HOST:PORT */
    /* Sets `cause` unless all is well. It must not block. */
    enum health (*health)(void *owner, struct error *cause);
    void *owner;
};

struct exporter;

int exporter_start(const struct exporter_config *config, struct exporter **out, struct error *err);

/* NULL is allowed. */
void exporter_stop(struct exporter *exporter);
