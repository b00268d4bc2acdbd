/* What a listening process serves: its worker's calls, and those about the process itself. */
#pragma once

#include "base/crew.h"
#include "fs/shelf.h"
#include "fs/succession.h"
#include "transport/testbeds.h"

/* The caller sets the first part and zeroes the rest. */
struct porter {
    struct service *worker;
    int (*reload)(void *owner, struct error *err); /* it may block */
    void *owner;
    struct transport_config transport; /* of the server that offers it */
    struct succession *succession;

    struct service service;
    struct testbeds *testbeds;
    struct crew *reloader;
    struct crew *inquirer; /* apart, since a reload may wait for an origin */
    struct shelf shelf;
};

/* On failure too, porter_stop() is due. */
int porter_start(struct porter *porter, struct error *err);

/* Once no more calls come. A zeroed one is allowed. */
void porter_stop(struct porter *porter);
