#include "bench/interrupt.h"

#include <signal.h>
#include <stdatomic.h>

static atomic_int caught;

static void remember(int number)
{
    caught = number;
}

void interrupt_watch(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction action = {.sa_handler = remember, .sa_flags = SA_RESETHAND | SA_RESTART};

    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        struct sigaction before;

        /* What nohup has set aside stays so. */
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            (void)sigaction(numbers[i], &action, NULL);
    }
}

void interrupt_request(void)
{
    int none = 0;

    atomic_compare_exchange_strong(&caught, &none, SIGTERM);
}

bool interrupt_pending(void)
{
    return caught != 0;
}

int interrupt_check(struct error *err)
{
    return caught ? error_set(err, -EINTR, "interrupted") : 0;
}

void interrupt_pass_on(void)
{
    if (caught)
        (void)raise(caught);
}
