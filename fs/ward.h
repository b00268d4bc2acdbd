/* The serving process's side of its cord to the supervisor. Any thread. */
#pragma once

#include "base/estate.h"
#include "fs/cord.h"

struct ward;

struct ward_config {
    struct estate *estate; /* it has the cord; from now on the supervisor gets a copy of all */
    void (*orphaned)(void *owner); /* the supervisor has gone */
    void *owner;
};

int ward_start(const struct ward_config *config, struct ward **out, struct error *err);

/* NULL is allowed. */
void ward_stop(struct ward *ward);

/*
 * From now on a ping is answered only if `is_well` says so; with NULL, always. It must not wait.
 * Once this returns, the one before is not called.
 */
void ward_set_check(struct ward *ward, bool (*is_well)(void *arg), void *arg);

void ward_tell(struct ward *ward, enum note_kind kind, const char *text);

bool ward_is_orphan(const struct ward *ward);

/* As page_dropper_drop(), in a process of the supervisor's. False if there is none to be had. */
bool ward_drop_pages(struct ward *ward, uint64_t ino);
