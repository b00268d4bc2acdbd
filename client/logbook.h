/*
 * Small records that outlive the serving process, in memory that the estate keeps. So they last
 * just as long as the kernel's open files do, and cost no disk. A kill at any instant leaves a
 * record as it was before a write, or as it is after.
 *
 * Any thread, but one at a time for each record. Nothing waits for a device.
 */
#pragma once

#include "base/bytes.h"
#include "base/estate.h"

#define LOGBOOK_RECORD_BYTES_MAX (8 * KIB)

struct logbook;

struct logbook_format {
    const char *name; /* in the estate */
    uint32_t version; /* of the records */
    uint32_t record_bytes;
};

/* Takes over the estate's, or starts one. One of another format is refused untouched. */
int logbook_open(struct estate *estate, const struct logbook_format *format, struct logbook **out,
                 struct error *err);

/* The records stay. NULL is allowed. */
void logbook_close(struct logbook *book);

/* Visits what an earlier process has left, before any is added. A visit may change its record. */
int logbook_replay(struct logbook *book,
                   int (*visit)(void *arg, uint64_t id, struct reader *record, struct error *err),
                   void *arg, struct error *err);

/*
 * Makes room for a record, so that no write of it can fail. The id is never 0, and once the record
 * has been written no other gets it, in any process.
 */
int logbook_add(struct logbook *book, void *owner, uint64_t *id, struct error *err);

/* It costs next to nothing if the record is as it was. */
void logbook_write(struct logbook *book, uint64_t id, const struct writer *record);

void logbook_erase(struct logbook *book, uint64_t id);

/* For a record that has been replayed. */
void logbook_set_owner(struct logbook *book, uint64_t id, void *owner);

/* Any number may be asked about. NULL if no record has it. */
void *logbook_owner(struct logbook *book, uint64_t id);
