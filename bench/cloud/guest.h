/*
 * A run as a guest in a cache that outlasts it. Its blocks have a salt of their own, take only the
 * room that is free, and are freed at the end.
 */
#pragma once

#include "bench/cloud/cloud.h"
#include "bench/own_mount.h"

/* The workers that are up, as a mount sees them. */
struct hosts {
    uint64_t digest;     /* of all their ids */
    uint64_t first;      /* of the first in some fixed order */
    uint64_t room_bytes; /* how much can be read without any of them evicting a block */
};

int guest_survey(const struct own_mount *mount, const struct sources *sources, struct hosts *out,
                 struct error *err);

/* For `workers` as CONTROL_COUNTERS gives them, by id. */
uint64_t guest_room_bytes(const json_t *workers, uint64_t replicas);

/* Has the workers keep the whole files of `share`, in place of whatever is idlest. */
int guest_load(struct trial *trial, const struct own_mount *mount, const struct cloud *cloud,
               struct share share, struct error *err);

/* Frees `share` and the cloud's spare files on every worker. Works on after Ctrl-C. It fails if
 * more than `workers_down` are, which is how many were when the run began. */
int guest_free(struct trial *trial, const struct own_mount *mount, const struct cloud *cloud,
               struct share share, uint64_t workers_down, struct error *err);
