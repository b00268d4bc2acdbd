/*
 * Which program serves next, and how the last one ended. It is all kept in the estate. After a
 * crash the heir is the same program, even if its file has been replaced; only a restart moves on,
 * and if the new program does not come to serve, the old one returns.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "base/estate.h"

struct succession {
    struct estate *estate;
    const char *command;
    char *const *args;
    char path[PATH_MAX]; /* by which the first process was started, with its links unresolved */

    /* Of an heir, or else "". */
    char end[ERROR_TEXT_MAX];     /* of its predecessor: "process 12 was killed by SIGSEGV" */
    char failure[ERROR_TEXT_MAX]; /* why the program that a restart had chosen does not serve */

    _Atomic bool has_served;
    _Atomic(const char *) veto; /* why it cannot be restarted now, or NULL */
    void (*leave)(void);        /* has the process make way; any thread */
};

/* Takes over the estate, or begins one. With no other thread. `command` and `args` outlive it. */
int succession_begin(struct succession *succession, const char *command, char *const *args,
                     struct error *err);

/* On failure too. */
void succession_end(struct succession *succession);

/* This process serves, so its program is the one to return to. */
void succession_confirm(struct succession *succession, void (*leave)(void));

/* Chooses the program that is at the path now, if it runs, and calls `leave`. It may block. */
int succession_restart(struct succession *succession, struct error *err);

/* A program that was chosen has failed to start, so the old one is next. False if none was. */
bool succession_fall_back(struct succession *succession, const char *cause);

/* Makes the estate the heir's. `end` says how this generation ended. */
void succession_advance(struct succession *succession, const char *end);

/* Becomes the heir. With no other thread. Returns only if it fails. */
int succession_exec(struct succession *succession, struct error *err);
