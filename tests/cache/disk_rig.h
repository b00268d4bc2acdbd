/* A disk tier in temporary folders, with a clock that the test moves. Block n has pattern n. */
#pragma once

#include <stdatomic.h>

#include "cache/disk.h"
#include "tests/support/support.h"

#define REFUSED 1 /* as the result of a write */

extern struct disk *disk;
extern struct disk_config disk_config;
extern _Atomic int64_t disk_clock_ms;

/* Sets up `disk_config`, which the test may change before it starts the tier. */
void disk_rig_prepare(size_t folder_count, uint64_t bytes);
void disk_rig_start(void);
void disk_rig_restart(void);

/* Also checks that no descriptor is left. */
void disk_rig_end(void);

/* The path of one of the first folder's files. */
const char *disk_rig_file(const char *name);

struct block_id id_of(uint32_t n);

enum how { AS_MISS, AS_ORDER, AS_PIN };

struct pending_write {
    struct disk_write write;
    struct latch latch;
    int result;
};

enum disk_write_answer begin_write(struct pending_write *pending, uint32_t n, uint32_t size,
                                   enum how how);
int end_write(struct pending_write *pending);

/* These wait, and may be called on any thread. A wrong byte ends the process. */
int store(uint32_t n, uint32_t size, enum how how);
bool recall(uint32_t n, uint32_t size);

void store_all(uint32_t first, uint32_t count, uint32_t size, enum how how);
uint32_t count_recalled(uint32_t first, uint32_t count, uint32_t size);

/* What the next reads or writes of `faulty_files` do, as no real disk will on demand. */
enum fault { FAULT_NONE, FAULT_EIO, FAULT_HANG };

extern _Atomic enum fault read_fault;
extern _Atomic enum fault write_fault;
extern _Atomic unsigned hanging_calls;
extern const char *_Atomic faulty_files; /* a part of their paths; at first, all data files */
