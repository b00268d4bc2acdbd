/*
 * A *premount* is a mount that another program has made, and of which we get only the descriptor:
 * the mount point is then given as /dev/fd/N. Apptainer does that. The mount may lie in a namespace
 * that we never see, and it is not ours to unmount.
 */
#pragma once

#include <sys/types.h>

#include "base/estate.h"

bool premount_is_named(const char *mount_point);

/* Checks the descriptor, and moves it into the estate. Before anything forks. */
int premount_adopt(const char *mount_point, struct estate *estate, struct error *err);

/* Takes it out again, for the first serving process. Returns the descriptor. */
int premount_take(struct estate *estate, struct error *err);

/* The mount's device number, or 0 before Linux 6.16. */
dev_t premount_number(int fd);
