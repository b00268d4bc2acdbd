#include "bench/files/mapped.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

static _Thread_local sigjmp_buf *volatile way_out;
static _Thread_local bool is_prepared;

static void on_fault(int number)
{
    if (way_out)
        siglongjmp(*way_out, 1);
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

/* SA_NODEFER, since restoring the mask after a jump would cost a system call for each read. */
static void prepare_thread(void)
{
    sigset_t fault;

    if (is_prepared)
        return;
    (void)sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_NODEFER},
                    NULL);
    (void)sigemptyset(&fault);
    (void)sigaddset(&fault, SIGBUS);
    (void)pthread_sigmask(SIG_UNBLOCK, &fault, NULL);
    is_prepared = true;
}

static void touch(const volatile char *bytes, size_t size)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);

    for (size_t at = 0; at < size; at += page_bytes)
        (void)bytes[at];
    if (size > 0)
        (void)bytes[size - 1];
}

int mapped_read(void *to, const void *from, size_t size)
{
    sigjmp_buf here;

    prepare_thread();
    if (sigsetjmp(here, 0) != 0) {
        way_out = NULL;
        is_prepared = false; /* ThreadSanitizer blocks it during a handler, whatever the flags */
        return -EFAULT;
    }
    way_out = &here;
    atomic_signal_fence(memory_order_seq_cst);
    if (to)
        memcpy(to, from, size);
    else
        touch(from, size);
    atomic_signal_fence(memory_order_seq_cst);
    way_out = NULL;
    return 0;
}
