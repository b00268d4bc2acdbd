/* The reasons why two results may not be comparable. */
#pragma once

#include "bench/change/saved.h"

/* Adds a sentence for each as a key of the object `doubts`, so that none is there twice. */
void doubts_gather(const struct saved *before, const struct saved *after, json_t *doubts);
