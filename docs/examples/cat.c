/*
 * Writes files of a source to standard output, having read them in one batch.
 *
 *   cc cat.c $(pkg-config --cflags --libs warmfs) -o warmfs-cat
 *   warmfs-cat SOURCE [--FLAG=VALUE...] PATH...
 */
#include <stdio.h>
#include <stdlib.h>
#include <warmfs.h>

static int complain(const char *cause)
{
    (void)fprintf(stderr, "warmfs-cat: %s\n", cause);
    return -1;
}

/* Gives each read its place in `memory`, which it registers so that RDMA needs no copy. */
static int read_and_print(struct warmfs *fs, struct warmfs_read *reads, size_t count, char *memory,
                          size_t size)
{
    struct warmfs_batch *batch;

    for (size_t i = 0, at = 0; i < count; at += reads[i++].size)
        reads[i].buffer = memory + at;
    if (warmfs_register(fs, memory, size + 1) < 0)
        complain(warmfs_error()); /* the reads work all the same */
    int rc = warmfs_submit(fs, reads, count, &batch);
    if (rc == 0)
        rc = warmfs_wait(batch, -1);
    if (rc < 0)
        complain(warmfs_error());
    else if (fwrite(memory, 1, size, stdout) != size || fflush(stdout) != 0)
        rc = complain("cannot write");
    warmfs_unregister(fs, memory);
    return rc;
}

static int cat(struct warmfs *fs, char **paths, size_t count)
{
    struct warmfs_read *reads = calloc(count, sizeof *reads);
    size_t size = 0;
    int rc = reads ? 0 : complain("out of memory");

    for (size_t i = 0; rc == 0 && i < count; i++) {
        struct warmfs_info info = {0};

        if (warmfs_open(fs, paths[i], &info, &reads[i].file) < 0)
            rc = complain(warmfs_error());
        reads[i].size = info.size;
        size += info.size;
    }
    char *memory = rc == 0 ? malloc(size + 1) : NULL;
    if (rc == 0)
        rc = memory ? read_and_print(fs, reads, count, memory, size) : complain("out of memory");
    for (size_t i = 0; reads && i < count; i++)
        warmfs_close(reads[i].file);
    free(memory);
    free(reads);
    return rc;
}

int main(int argc, char **argv)
{
    const char *flags[64] = {0};
    struct warmfs *fs;
    int first = 2;

    for (; first < argc && first < 64 && argv[first][0] == '-'; first++)
        flags[first - 2] = argv[first];
    if (first >= argc) {
        complain("give SOURCE [--FLAG=VALUE...] PATH...");
        return 2;
    }
    if (warmfs_connect(argv[1], flags, &fs) < 0) {
        complain(warmfs_error());
        return 1;
    }
    int rc = cat(fs, argv + first, (size_t)(argc - first));
    warmfs_disconnect(fs);
    return rc < 0;
}
