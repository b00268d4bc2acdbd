/* Makes the nth of this process's allocations and I/O calls fail. calls.c lists them. */
#pragma once

#include <stdbool.h>

/* Counts calls anew, on every thread. If the fault `lasts`, all after the nth fail too. */
void faults_plan(unsigned nth, bool lasts);

/* Calls are counted, and may fail, only while this is on. */
void faults_switch(bool on);

/* While this is on, the calling thread's calls are the test's own, and are left alone. */
void faults_spare_thread(bool on);

/* The first function that has failed since the plan, or NULL. */
const char *faults_first(void);

/* Whether a call of `function` has been counted since the plan. */
bool faults_have_met(const char *function);

/* For calls.c: counts a call, and returns whether it is to fail. */
bool faults_strike(const char *function);
