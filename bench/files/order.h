/* The orders in which `fsbench read` and `fsbench layers` read files. */
#pragma once

enum order {
    ORDER_SEQUENTIAL, /* whole files, by name */
    ORDER_SHUFFLED,   /* whole files, in a fixed random order */
    ORDER_RANDOM,     /* single reads at random places, none twice */
    ORDER_MMAP,       /* whole files, mapped, touching each page; only `fsbench read` does this */
};

/* "sequential", "shuffled", "random", "mmap", NULL. */
extern const char *const order_names[];
