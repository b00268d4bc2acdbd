#include "transport/reply.h"

#include <malloc.h>

#include "tests/support/support.h"

static void ignore(struct call *call)
{
}

/* A session holds its further calls back by what its leases say that they pin. */
Test(reply, a_copy_pins_nothing_whatever_the_heap_held)
{
    uint8_t bytes[2 * KIB] = {1, 2, 3}; /* glibc leaves small pieces as they were */
    struct call call = {.reply_limit = sizeof bytes, .done = ignore};

    (void)mallopt(M_PERTURB, 0x5a);
    reply_copy(&call, &(struct writer){bytes, sizeof bytes});
    cr_assert(call.error.code == 0 && call.size == sizeof bytes);
    cr_assert_arr_eq(call.data, bytes, sizeof bytes);
    cr_assert(call.lease->leased_bytes == 0 && !call.lease->arena && !call.lease->lend);
    lease_release(call.lease);
}
