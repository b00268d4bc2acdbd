/*
 * Opens and closes a process's testbeds (testbed.h). Until the first is asked for, it has no thread
 * and no memory to speak of.
 */
#pragma once

#include "transport/testbed.h"

#define TESTBEDS_MAX 4        /* a further run gets an error */
#define TESTBED_IDLE_MS 60000 /* one that has had no call for so long is closed, by twice that */

struct testbeds;

/* They take the address, keys and NICs of `transport`, all of which outlive them, and serve only
 * the transports that it allows. */
int testbeds_create(const struct transport_config *transport, struct testbeds **out,
                    struct error *err);

/* Once no more calls come. Closes them all. NULL is allowed. */
void testbeds_free(struct testbeds *testbeds);

/* Answers OP_TESTBED_OPEN and OP_TESTBED_CLOSE. */
struct service *testbeds_service(struct testbeds *testbeds);
