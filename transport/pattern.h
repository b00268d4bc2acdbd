/* OP_PATTERN: bytes that both ends can compute, so that a link can be tried without a source. */
#pragma once

#include "transport/messages.h"

#define PATTERN_BODY_BYTES 8
#define PATTERN_BYTES_MAX (128 * KIB) /* they are made on the loop that serves readers */

/* The call asks for as many bytes as its reply may hold. */
void pattern_call_put(struct writer *body, uint64_t seed);

/* The first `size` bytes of a pattern. */
void pattern_write(uint64_t seed, uint8_t *out, size_t size);

/* For a service. */
void pattern_answer(struct call *call);

/* The offset of the first byte of a reply that is wrong or missing, or else its `reply_limit`. */
size_t pattern_check(const struct call *call, uint64_t seed);
