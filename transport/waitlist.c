#include "transport/waitlist.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

void waitlist_init(struct waitlist *list)
{
    *list = (struct waitlist){0};
    for (size_t i = 0; i < CALL_CLASSES; i++)
        TAILQ_INIT(&list->queues[i]);
}

bool waitlist_is_empty(const struct waitlist *list)
{
    for (size_t i = 0; i < CALL_CLASSES; i++)
        if (!TAILQ_EMPTY(&list->queues[i]))
            return false;
    return true;
}

void waitlist_add(struct waitlist *list, struct ticket *ticket)
{
    ticket->since_ns = clock_now_ns();
    TAILQ_INSERT_TAIL(&list->queues[ticket->call->class], ticket, queue);
}

/* The ticket's time since it was last accounted for. */
static int64_t take_time_ns(struct ticket *ticket)
{
    int64_t since_ns = ticket->since_ns;

    ticket->since_ns = clock_now_ns();
    return since_ns ? ticket->since_ns - since_ns : 0;
}

/* Time that a call spends here behind others is the mount's own, and not the network's. */
static void send_class(struct waitlist *list, struct lanes *lanes, enum call_class class)
{
    for (struct ticket *ticket; (ticket = TAILQ_FIRST(&list->queues[class]));) {
        if (!lanes_send(lanes, &list->queues[class])) {
            list->stalls[class].is_on = true;
            list->stalls[class].lack = ticket->lacks;
            return;
        }
        if (list->stalls[class].is_on && class != CALL_BACKGROUND)
            waits_note(list->stalls[class].lack, take_time_ns(ticket));
    }
    list->stalls[class].is_on = false;
}

void waitlist_send(struct waitlist *list, struct lanes *lanes)
{
    if (!lanes_any(lanes)) {
        memset(list->stalls, 0, sizeof list->stalls);
        return;
    }
    /* Prompt calls go last: they cannot be shut out, and a steady stream of them could do that. */
    for (unsigned i = CALL_CLASSES; i-- > 0;)
        send_class(list, lanes, i);
}

void waitlist_put_back(struct waitlist *list, struct ticket_queue *unanswered, unsigned sends_max,
                       const char *cause)
{
    for (struct ticket *ticket = TAILQ_LAST(unanswered, ticket_queue), *earlier; ticket;
         ticket = earlier) {
        earlier = TAILQ_PREV(ticket, ticket_queue, queue);
        ticket->call->account.ns[PART_NETWORK] += take_time_ns(ticket);
        if (ticket->sends < sends_max)
            TAILQ_INSERT_HEAD(&list->queues[ticket->class], ticket, queue);
        else
            ticket_fail(ticket, -ENOTCONN, cause);
    }
}

void waitlist_fail(struct waitlist *list, int code, const char *cause)
{
    for (size_t i = 0; i < CALL_CLASSES; i++) {
        struct ticket *ticket = TAILQ_FIRST(&list->queues[i]);
        TAILQ_INIT(&list->queues[i]);
        for (struct ticket *next; ticket; ticket = next) {
            next = TAILQ_NEXT(ticket, queue);
            ticket_fail(ticket, code, cause);
        }
    }
}

void ticket_fail(struct ticket *ticket, int code, const char *cause)
{
    struct call *call = ticket->call;

    call->account.ns[PART_NETWORK] += take_time_ns(ticket);
    free(ticket);
    error_set(&call->error, code, "%s", cause);
    call_fail(call);
}
