/*
 * The files that `fsbench write` makes. A file's name gives its size and decides every byte, so any
 * stretch can be checked on its own, and a file that is cut short gives itself away. It also says
 * how many files its node wrote, so the others give away one that is gone.
 *
 * Version 1: the name is NODEofNODES-NUMBERofCOUNT-SIZE-NONCE.fsb1, and its XXH3-64 is the key.
 * With s = key + i * 0xa0761d6478bd642f, the little-endian 64-bit word i of the file is the upper
 * half of the 128-bit product s * (s ^ 0xe7037ed1a0b428db), XOR its lower half.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define STAMP_NAME_BYTES 112
#define STAMP_FOLDER_PREFIX "fsbench-" /* of the folders that hold them */

struct stamp {
    unsigned node, node_count; /* that wrote it */
    uint64_t number, count;    /* among that node's files */
    uint64_t size;
    uint64_t nonce; /* tells one dataset from another of the same shape */
};

void stamp_name(const struct stamp *stamp, char name[STAMP_NAME_BYTES]);

/* False unless stamp_name() gives this very name. */
bool stamp_parse(const char *name, struct stamp *stamp);

uint64_t stamp_key(const char *name);

/* Any offset, size and alignment. */
void stamp_fill(uint64_t key, uint64_t offset, void *out, size_t size);

/* How many bytes at the start of `bytes` are right, which is `size` if all are. */
size_t stamp_match(uint64_t key, uint64_t offset, const void *bytes, size_t size);
