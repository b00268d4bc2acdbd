#include "fs/readiness.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/unix_socket.h"

#define VARIABLE "NOTIFY_SOCKET"
#define ADDRESS_IN_ESTATE "notify-socket"
#define SEND_LIMIT_S 5 /* a manager's queue fills while a machine boots */

static const struct {
    const char *assignment, *status;
} messages[] = {
    [READINESS_SERVING] = {"READY=1\n", "serving"},
    [READINESS_RESTARTING] = {"RELOADING=1\n", "restarting"},
    [READINESS_RECOVERING] = {"", "recovering"},
    [READINESS_STOPPING] = {"STOPPING=1\n", "stopping"},
};

int readiness_adopt(struct estate *estate, struct error *err)
{
    const char *address = getenv(VARIABLE);

    int rc = address && *address
                 ? estate_put_bytes(estate, ADDRESS_IN_ESTATE, address, strlen(address), err)
                 : 0;
    (void)unsetenv(VARIABLE);
    return rc;
}

/* `name` is a path, or "@" and a name in the abstract namespace. */
static void send_to(const char *name, size_t length, const char *text)
{
    struct unix_address to;

    if (length >= sizeof to.address.sun_path || (*name != '/' && *name != '@'))
        return;
    to = unix_address_of(name + 1, length - 1);
    if (*name == '/')
        *to.address.sun_path = '/';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){SEND_LIMIT_S},
                     sizeof(struct timeval));
    (void)TEMP_FAILURE_RETRY(sendto(fd, text, strlen(text), MSG_NOSIGNAL,
                                    (const struct sockaddr *)&to.address, to.size));
    close(fd);
}

void readiness_tell(struct estate *estate, enum readiness state, const char *detail)
{
    char text[ERROR_TEXT_MAX + 128];
    struct error absent;
    struct timespec now;
    char *name;
    size_t length;

    if (estate_get_bytes(estate, ADDRESS_IN_ESTATE, &name, &length, &absent) < 0)
        return;
    clock_gettime(CLOCK_MONOTONIC, &now); /* the manager's clock, whichever ours is */
    (void)snprintf(text, sizeof text, "%sMONOTONIC_USEC=%" PRId64 "\nSTATUS=%s%s%s",
                   messages[state].assignment, timespec_to_ns(now) / 1000, messages[state].status,
                   *detail ? ": " : "", detail);
    send_to(name, length, text);
    free(name);
}
