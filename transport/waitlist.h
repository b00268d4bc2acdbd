/* The calls of a channel that are not on a link: a queue for each class. All on its loop. */
#pragma once

#include "transport/lanes.h"

struct waitlist {
    struct ticket_queue queues[CALL_CLASSES];
    struct {
        bool is_on; /* its queue has not been empty since a call lacked this */
        enum wait_kind lack;
    } stalls[CALL_CLASSES];
};

void waitlist_init(struct waitlist *list);
bool waitlist_is_empty(const struct waitlist *list);

void waitlist_add(struct waitlist *list, struct ticket *ticket);

/* Sends as many as there are lanes, credits and buffers for. */
void waitlist_send(struct waitlist *list, struct lanes *lanes);

/* Puts calls back at the head of their queues. One that has had `sends_max` fails with `cause`. */
void waitlist_put_back(struct waitlist *list, struct ticket_queue *unanswered, unsigned sends_max,
                       const char *cause);

void waitlist_fail(struct waitlist *list, int code, const char *cause);

/* Frees a ticket that is in no queue, and fails its call. Any thread. */
void ticket_fail(struct ticket *ticket, int code, const char *cause);
