/* Drives a target by libFuzzer, which is given the seeds as files. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/fuzz/support/fuzz.h"

#define SEEDS_FLAG "-seed_inputs="
#define ARGS_MAX 256

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static struct writer flag;

static void keep(const uint8_t *bytes, size_t size)
{
    static unsigned count;
    char name[32];

    (void)snprintf(name, sizeof name, "seed-%u", count++);
    const char *path = fuzz_file(name, bytes, size);
    put_bytes(&flag, path, strlen(path));
    put_u8(&flag, ',');
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static char *args[ARGS_MAX];

    put_bytes(&flag, SEEDS_FLAG, strlen(SEEDS_FLAG));
    fuzz_start(keep);
    require(!flag.failed && *argc + 1 < ARGS_MAX);
    flag.data[flag.size - 1] = '\0';
    memcpy(args, *argv, (size_t)*argc * sizeof *args);
    args[(*argc)++] = (char *)flag.data;
    *argv = args;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    fuzz_try(bytes, size);
    return 0;
}
