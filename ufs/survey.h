/* Completes a list that gives some files by name alone, by asking about those in parallel. */
#pragma once

#include "ufs/backend.h"

struct survey;

/* NULL if out of memory, which the other functions take too. */
struct survey *survey_create(struct ufs *ufs, struct query *list);

/*
 * Adds a file of the listed directory. `clue` is a hash of what the source says of it, if that
 * holds its time to the minute or better, and else 0. While the clue stays the same, it is not
 * asked again.
 */
void survey_add(struct survey *survey, const char *name, uint64_t clue);

/*
 * Ends the list with ufs_query_done(), and frees the survey. A file that is not there is left out,
 * and one that cannot be asked about is listed without attributes.
 */
void survey_run(struct survey *survey, struct ufs *ufs, struct query *list);

/* Has the next survey ask about `path`, whatever its clue. */
void survey_forget(struct ufs *ufs, const char *path);
