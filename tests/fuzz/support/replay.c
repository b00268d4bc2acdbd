/* Drives a target without libFuzzer: by its seeds, each cut and with a bit flipped at every byte.
 */
#include <stdlib.h>

#include "tests/fuzz/support/fuzz.h"

static void try_damaged(const uint8_t *bytes, size_t size)
{
    struct writer copy = {0};

    put_bytes(&copy, bytes, size);
    require(!copy.failed);
    for (size_t at = 1; at < size; at++) {
        fuzz_try(bytes, at);
        copy.data[at] ^= 1U << at % 8;
        fuzz_try(copy.data, size);
        copy.data[at] = bytes[at];
    }
    writer_free(&copy);
}

int main(void)
{
    fuzz_start(try_damaged);
    return 0;
}
