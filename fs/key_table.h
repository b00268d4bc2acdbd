/*
 * The daemon's side of the key table (client/shim/contract.h), from which shims learn the file key
 * of an inode. It is lossy: a file that it lacks is read through FUSE, which lists it again.
 *
 * Any thread, unless a function says otherwise.
 */
#pragma once

#include "cache/namespace.h"

struct key_table;

/* `changing` is the namespace if the mount writes, and else NULL. An heir's then begins empty. */
int key_table_open(struct estate *estate, struct names *changing, struct key_table **out,
                   struct error *err);
void key_table_close(struct key_table *table); /* NULL is allowed */

/* Shims use it only between these two calls, by one thread, and while that thread lives. */
void key_table_begin_serving(struct key_table *table);
void key_table_end_serving(struct key_table *table);

/* A descriptor that can only read it, or a negative errno. */
int key_table_lend(struct key_table *table);

void key_table_set_arenas_mark(struct key_table *table, uint64_t mark);

/* Lists a node that is being shown, unless the mount writes. NULL is allowed. */
void key_table_note_node(struct key_table *table, const struct node *node);

/* Likewise for one that is being read, but not before a shim can have missed it. */
void key_table_note_read(struct key_table *table, const struct node *node);

/* In a mount that writes: lists a file that is opened or read, unless it is being written. NULL is
 * allowed. */
void key_table_note_use(struct key_table *table, uint64_t ino);

/* Once the node is held or removed, and before its bytes change. NULL is allowed. */
void key_table_withdraw(struct key_table *table, uint64_t ino);
