/* Mount options, as fstab and `mount -o` have them. */
#pragma once

#include "base/options.h"

/*
 * Appends the flags of `warmfs mount` that `options` stand for, each checked against the option
 * table. With `is_sloppy`, an unknown one is left out.
 */
int fstab_add_flags(struct strings *flags, const char *options, bool is_sloppy, struct error *err);
