/* For a thread that can wait for a call, which a channel's loop cannot. */
#pragma once

#include "transport/service.h"

/*
 * As service_submit(), for a call without a `done`, and returns once it has ended. On success its
 * lease needs releasing, and otherwise `err` gets its error.
 */
int service_await(struct service *service, struct call *call, struct error *err);
