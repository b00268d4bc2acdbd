/* The keys that mounts and workers prove to each other. A key file is text, a key a line. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "base/error.h"

/* The first key signs, and all are accepted. */
struct keyring;

int keyring_load(const char *file, struct keyring **out, struct error *err);

/* The keys in the clear: u32 size, and a line for each. NULL is allowed, and comes back.
 * Not while they are being swapped. */
void keyring_put(struct writer *writer, const struct keyring *keys);
int keyring_get(struct reader *reader, struct keyring **out, struct error *err);

/* Others may be using `keys` meanwhile, but not `other`. */
void keyring_swap(struct keyring *keys, struct keyring *other);

/* Wipes the keys from memory. NULL is allowed. */
void keyring_free(struct keyring *keys);

#define SIGNATURE_BYTES 32

/* HMAC-SHA256 under the key at `index`. False if libcrypto failed, or that key has just gone. */
bool keyring_sign(const struct keyring *keys, unsigned index, const void *bytes, size_t size,
                  uint8_t signature[SIGNATURE_BYTES]);

/* The index of the key that made `signature`, or -1. */
int keyring_verify(const struct keyring *keys, const void *bytes, size_t size,
                   const uint8_t signature[SIGNATURE_BYTES]);

/* Creates `file`, mode 0600, with a new random key, whole or not at all. -EEXIST if it exists. */
int keyring_generate(const char *file, struct error *err);
