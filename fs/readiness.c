#include "fs/readiness.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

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
    struct sockaddr_un address = {AF_UNIX};

    if (length >= sizeof address.sun_path || (*name != '/' && *name != '@'))
        return;
    memcpy(address.sun_path, name, length);
    if (*name == '@')
        *address.sun_path = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){SEND_LIMIT_S},
                     sizeof(struct timeval));
    (void)TEMP_FAILURE_RETRY(sendto(fd, text, strlen(text), MSG_NOSIGNAL,
                                    (const struct sockaddr *)&address,
                                    (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)));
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
                   messages[state].assignment, (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000,
                   messages[state].status, *detail ? ": " : "", detail);
    send_to(name, length, text);
    free(name);
}
