#include "fs/key_table.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/proc.h"
#include "base/region.h"
#include "base/thread.h"
#include "client/shim/contract.h"

#define ESTATE_ITEM "key-table"
#define SLOTS (UINT64_C(1) << 24) /* only those that are used take memory */
#define SLOTS_UNDER_ULIMIT (UINT64_C(1) << 18)

_Static_assert(SHIM_FILE_INO_MIN >> NAMESPACE_SERIAL_BITS == 1, "epochs count from 1");

struct key_table {
    struct region region;
    struct key_table_layout *shared;
    uint64_t slot_count;
    struct names *changing;
    _Atomic bool is_lent; /* by this process, or perhaps by one before it */
    /* Over a look at a changing node and its listing, so that none follows its withdrawal. */
    pthread_mutex_t lock;
};

static size_t table_bytes(const struct key_table *table)
{
    return sizeof(struct key_table_layout) + table->slot_count * sizeof(struct key_slot);
}

static bool take_over(struct key_table *table, struct estate *estate)
{
    struct key_table_layout head;
    struct error ignored; /* then it begins empty */
    int fd = estate_get(estate, ESTATE_ITEM);

    if (fd < 0)
        return false;
    if (pread(fd, &head, sizeof head, 0) == sizeof head && head.version == SHIM_VERSION &&
        head.slot_count == table->slot_count)
        return region_map(&table->region, fd, table_bytes(table), &ignored) == 0;
    close(fd);
    return false;
}

/* Only a mount that never writes leaves it to its heir, since only there an inode keeps its key. */
static int create(struct key_table *table, struct estate *estate, struct error *err)
{
    estate_remove(estate, ESTATE_ITEM);
    if (region_create(&table->region, "warmfs-keys", table_bytes(table), true, err) < 0)
        return err->code;
    if (fchmod(table->region.fd, S_IRUSR | S_IWUSR) < 0)
        return error_sys(err, -errno, "cannot keep the key table from other users");
    struct key_table_layout *shared = (void *)table->region.base;
    shared->version = SHIM_VERSION;
    shared->slot_count = table->slot_count;
    return table->changing ? 0 : estate_put(estate, ESTATE_ITEM, table->region.fd, err);
}

int key_table_open(struct estate *estate, struct names *changing, struct key_table **out,
                   struct error *err)
{
    struct key_table *table = calloc(1, sizeof *table);
    struct rlimit room;

    if (!table)
        return error_no_memory(err);
    table->changing = changing;
    table->slot_count = getrlimit(RLIMIT_AS, &room) == 0 && room.rlim_cur == RLIM_INFINITY
                            ? SLOTS
                            : SLOTS_UNDER_ULIMIT;
    pthread_mutex_init(&table->lock, NULL);
    table->is_lent = !changing && take_over(table, estate);
    if (!table->is_lent && create(table, estate, err) < 0) {
        key_table_close(table);
        return err->code;
    }
    table->shared = (void *)table->region.base;
    *out = table;
    return 0;
}

void key_table_close(struct key_table *table)
{
    if (!table)
        return;
    region_destroy(&table->region);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

void key_table_begin_serving(struct key_table *table)
{
    mutex_hold_for_life(&table->shared->life.mutex);
}

void key_table_end_serving(struct key_table *table)
{
    pthread_mutex_unlock(&table->shared->life.mutex);
}

int key_table_lend(struct key_table *table)
{
    table->is_lent = true;
    int fd = open(proc_fd_path(table->region.fd).text, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

void key_table_set_arenas_mark(struct key_table *table, uint64_t mark)
{
    table->shared->arenas_mark = mark;
}

static struct key_slot *slot_of(const struct key_table *table, uint64_t ino)
{
    return &table->shared->slots[key_slot_number(ino, table->slot_count)];
}

static void list(struct key_table *table, const struct node *node)
{
    const struct shown_file file = {node->ino, node->entry.size, node->entry.mtime_ns};
    struct key_slot *slot = slot_of(table, node->ino);
    uint64_t key[2];

    if (!S_ISREG(node->entry.mode) || entry_is_bare(&node->entry))
        return;
    memcpy(key, node->key.bytes, sizeof key);
    uint64_t check = key_slot_check(&file, key);
    if (slot->check == check && slot->key[0] == key[0] && slot->key[1] == key[1])
        return; /* which leaves the line in its readers' caches */
    atomic_store_explicit(&slot->key[0], key[0], memory_order_relaxed);
    atomic_store_explicit(&slot->key[1], key[1], memory_order_relaxed);
    atomic_store_explicit(&slot->check, check, memory_order_relaxed);
}

void key_table_note_node(struct key_table *table, const struct node *node)
{
    if (table && !table->changing)
        list(table, node);
}

void key_table_note_read(struct key_table *table, const struct node *node)
{
    if (table && table->is_lent)
        key_table_note_node(table, node);
}

void key_table_note_use(struct key_table *table, uint64_t ino)
{
    struct node_copy found;
    const struct node *node = &found.node;
    struct error ignored; /* then it is not listed */

    if (!table)
        return;
    pthread_mutex_lock(&table->lock);
    if (namespace_get(table->changing, ino, &found, &ignored) == 0 && !node->is_held &&
        !node->is_draft && !node->is_removed && !node->stale)
        list(table, node);
    pthread_mutex_unlock(&table->lock);
}

void key_table_withdraw(struct key_table *table, uint64_t ino)
{
    if (!table)
        return;
    pthread_mutex_lock(&table->lock);
    slot_of(table, ino)->check = 0;
    pthread_mutex_unlock(&table->lock);
}
