/*
 * The socket between a supervisor and its serving process, its *ward*. A supervisor outlasts
 * upgrades, so the numbers are a promise, and a note of an unknown kind is passed over.
 *
 * A note is one packet: u8 CORD_VERSION, u8 kind, string text; and perhaps a descriptor.
 */
#pragma once

#include "base/error.h"

#define CORD_VERSION 1
#define CORD_IN_ESTATE "cord" /* the ward's end */

enum note_kind {
    /* To the ward. */
    NOTE_PING = 1,
    NOTE_NOT_KEPT = 10, /* text: the name of a NOTE_PUT that an heir will lack */

    /* To the supervisor. */
    NOTE_PONG = 2,     /* it is well */
    NOTE_PUT = 3,      /* text: a name in the estate. Without a descriptor, it is removed. */
    NOTE_SERVING = 4,  /* from now on it gets an heir */
    NOTE_FAILED = 5,   /* text: why it cannot start */
    NOTE_PASSING = 6,  /* it is about to end for a restart */
    NOTE_STOPPING = 7, /* it is to have no heir */
    NOTE_DROPPER = 8,  /* the descriptor is for page_dropper_serve() */
    NOTE_READY = 9,    /* after NOTE_SERVING: it can be reloaded and restarted too */
};

struct note {
    enum note_kind kind; /* 0 if it cannot be read */
    char text[ERROR_TEXT_MAX];
    int fd; /* the receiver's to close; -1 if none was sent, -EMFILE if it could not be received */
};

int cord_create(int ends[2]);

/* `fd` may be -1. -EPIPE if the other has gone. */
int cord_send(int cord, enum note_kind kind, const char *text, int fd);

/* -EPIPE once the other has gone and all is read; -EAGAIN if the socket does not block. */
int cord_receive(int cord, struct note *out);
