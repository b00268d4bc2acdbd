/*
 * Tells a service manager how the process is, by the datagrams of sd_notify(3). Its address is kept
 * in the estate and not in the environment, so an heir has it and no other child does.
 */
#pragma once

#include "base/estate.h"

enum readiness {
    READINESS_SERVING,
    READINESS_RESTARTING, /* on request, and READINESS_SERVING follows */
    READINESS_RECOVERING, /* likewise after a crash, which is no change of state for the manager */
    READINESS_STOPPING,
};

/*
 * Takes $NOTIFY_SOCKET out of the environment, with no other thread. With a NULL `estate` it is
 * dropped, for a process that is not the service itself.
 */
int readiness_adopt(struct estate *estate, struct error *err);

/*
 * Only the service's main process is heard. `detail` is one line, or "". Without a manager it does
 * nothing. A failure is for the manager to notice.
 */
void readiness_tell(struct estate *estate, enum readiness state, const char *detail);
