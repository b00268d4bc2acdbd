/* The keys that mounts and workers prove to each other. A key file is text, a key a line. */
#pragma once

#include "base/error.h"

/* The first key signs, and all are accepted. */
struct keyring;

int keyring_load(const char *file, struct keyring **out, struct error *err);

/* Wipes the keys from memory. NULL is allowed. */
void keyring_free(struct keyring *keys);

/* Creates `file`, mode 0600, with a new random key, whole or not at all. -EEXIST if it exists. */
int keyring_generate(const char *file, struct error *err);
