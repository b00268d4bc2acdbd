/*
 * The file is a title, and then a slot for each record. A slot has two leaves, which are written in
 * turn, and the later of those that are whole counts.
 *
 *   title   "WFLB", this layout's version, the records' version, their greatest size: 32 bits each
 *   leaf    checksum, sequence number, id (0 if erased): 64 bits each; a 32-bit size; the record
 *
 * An id is its slot's index and a sequence number of that slot, which only ever grows.
 */
#include "client/logbook.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/log.h"

#define MAGIC 0x424c4657U /* "WFLB" */
#define LAYOUT_VERSION 1
#define TITLE_BYTES 16
#define HEAD_BYTES 28
#define INDEX_BITS 24
#define NO_SLOT (UINT32_C(1) << INDEX_BITS)

struct slot {
    uint64_t id; /* 0 if it is free */
    uint64_t sequence;
    uint64_t digest; /* of the record as this process last wrote it */
    void *owner;
    uint32_t next_free;
};

struct leaf {
    uint64_t sequence, id;
    struct reader record;
    uint8_t bytes[HEAD_BYTES + LOGBOOK_RECORD_BYTES_MAX];
};

struct logbook {
    struct logbook_format format;
    int fd; /* -1 without an estate */

    pthread_mutex_t lock; /* over the rest */
    struct slot *slots;
    size_t count, capacity;
    uint32_t first_free;
};

static size_t leaf_bytes(const struct logbook *book)
{
    return HEAD_BYTES + book->format.record_bytes;
}

static off_t leaf_offset(const struct logbook *book, size_t index, uint64_t sequence)
{
    return (off_t)(TITLE_BYTES + (2 * index + sequence % 2) * leaf_bytes(book));
}

static uint32_t index_of(uint64_t id)
{
    return (uint32_t)(id % NO_SLOT);
}

static uint64_t checksum_of(const uint8_t head[HEAD_BYTES], uint64_t digest)
{
    return XXH3_64bits_withSeed(head + sizeof(uint64_t), HEAD_BYTES - sizeof(uint64_t), digest);
}

/* False if it has never been written, is torn, or belongs elsewhere. */
static bool read_leaf(const struct logbook *book, size_t index, uint64_t sequence, struct leaf *out)
{
    ssize_t size =
        pread(book->fd, out->bytes, leaf_bytes(book), leaf_offset(book, index, sequence));
    struct reader in = reader_over(out->bytes, size > 0 ? (size_t)size : 0);
    uint64_t checksum = get_u64(&in);

    out->sequence = get_u64(&in);
    out->id = get_u64(&in);
    size_t record_bytes = get_u32(&in);
    out->record = reader_over(in.next, record_bytes);
    return !in.failed && record_bytes <= in.left && out->sequence % 2 == sequence % 2 &&
           (out->id == 0 || index_of(out->id) == index) &&
           checksum == checksum_of(out->bytes, XXH3_64bits(in.next, record_bytes));
}

static void write_leaf(const struct logbook *book, size_t index, const struct slot *slot,
                       const struct writer *record)
{
    uint8_t head[HEAD_BYTES];
    struct writer out = writer_over(head, sizeof head);
    const struct iovec pieces[] = {{head, sizeof head}, {record->data, record->size}};

    put_u64(&out, 0);
    put_u64(&out, slot->sequence);
    put_u64(&out, slot->id);
    put_u32(&out, (uint32_t)record->size);
    out.size = 0;
    put_u64(&out, checksum_of(head, slot->digest));
    if (pwritev(book->fd, pieces, ARRAY_SIZE(pieces), leaf_offset(book, index, slot->sequence)) < 0)
        log_error("cannot keep '%s' for a restart: %s", book->format.name, strerror(errno));
}

static void free_slot(struct logbook *book, uint32_t index)
{
    book->slots[index] =
        (struct slot){.sequence = book->slots[index].sequence, .next_free = book->first_free};
    book->first_free = index;
}

static int append_slot(struct logbook *book, struct slot slot, struct error *err)
{
    struct slot *slots = array_make_room(book->slots, book->count, &book->capacity, sizeof *slots);

    if (!slots)
        return error_no_memory(err);
    book->slots = slots;
    slots[book->count++] = slot;
    if (slot.id == 0)
        free_slot(book, (uint32_t)book->count - 1);
    return 0;
}

static int load_slots(struct logbook *book, struct error *err)
{
    struct stat status;
    struct leaf leaf;
    int rc = fstat(book->fd, &status) < 0 ? error_sys(err, -errno, "cannot read it") : 0;

    while (rc == 0 && book->count < NO_SLOT && leaf_offset(book, book->count, 0) < status.st_size) {
        struct slot slot = {0};

        for (unsigned side = 0; side < 2; side++)
            if (read_leaf(book, book->count, side, &leaf) && leaf.sequence > slot.sequence)
                slot = (struct slot){leaf.id, leaf.sequence};
        rc = append_slot(book, slot, err);
    }
    return rc;
}

static void make_title(const struct logbook_format *format, uint8_t title[TITLE_BYTES])
{
    struct writer out = writer_over(title, TITLE_BYTES);

    put_u32(&out, MAGIC);
    put_u32(&out, LAYOUT_VERSION);
    put_u32(&out, format->version);
    put_u32(&out, format->record_bytes);
}

static int attach(struct logbook *book, struct estate *estate, struct error *err)
{
    uint8_t title[TITLE_BYTES];
    uint8_t found[TITLE_BYTES];

    make_title(&book->format, title);
    book->fd = estate_get(estate, book->format.name);
    if (book->fd == -ENOENT) {
        book->fd = memfd_create("warmfs-logbook", MFD_CLOEXEC);
        if (book->fd < 0 || pwrite(book->fd, title, sizeof title, 0) < 0)
            return error_sys(err, -errno, "cannot make it");
        return estate_put(estate, book->format.name, book->fd, err);
    }
    if (book->fd < 0)
        return error_sys(err, book->fd, "cannot take it over");
    if (pread(book->fd, found, sizeof found, 0) != sizeof found ||
        memcmp(found, title, sizeof title) != 0)
        return error_set(err, -EPROTO, "it is of a format that this release cannot read");
    return load_slots(book, err);
}

int logbook_open(struct estate *estate, const struct logbook_format *format, struct logbook **out,
                 struct error *err)
{
    struct logbook *book = malloc(sizeof *book);

    assert(format->record_bytes <= LOGBOOK_RECORD_BYTES_MAX);
    if (!book)
        return error_no_memory(err);
    *book = (struct logbook){*format, -1, PTHREAD_MUTEX_INITIALIZER, .first_free = NO_SLOT};
    if (estate && attach(book, estate, err) < 0) {
        logbook_close(book);
        return error_wrap(err, "the record of the mount's %s", format->name);
    }
    *out = book;
    return 0;
}

void logbook_close(struct logbook *book)
{
    if (!book)
        return;
    if (book->fd >= 0)
        close(book->fd);
    free(book->slots);
    free(book);
}

int logbook_replay(struct logbook *book,
                   int (*visit)(void *arg, uint64_t id, struct reader *record, struct error *err),
                   void *arg, struct error *err)
{
    struct leaf leaf;
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < book->count; i++) {
        if (book->slots[i].id == 0)
            continue;
        rc = read_leaf(book, i, book->slots[i].sequence, &leaf)
                 ? visit(arg, leaf.id, &leaf.record, err)
                 : error_set(err, -EIO, "it is damaged");
    }
    return rc < 0 ? error_wrap(err, "the record of the mount's %s", book->format.name) : 0;
}

static int grow(struct logbook *book, struct error *err)
{
    off_t start = leaf_offset(book, book->count, 0);

    if (book->count == NO_SLOT)
        return error_set(err, -ENFILE, "the mount has too many %s", book->format.name);
    if (book->fd >= 0 && fallocate(book->fd, 0, start, (off_t)(2 * leaf_bytes(book))) < 0)
        return error_sys(err, -ENOMEM, "cannot record the mount's %s", book->format.name);
    return append_slot(book, (struct slot){0}, err);
}

int logbook_add(struct logbook *book, void *owner, uint64_t *id, struct error *err)
{
    pthread_mutex_lock(&book->lock);
    int rc = book->first_free == NO_SLOT ? grow(book, err) : 0;
    if (rc == 0) {
        uint32_t index = book->first_free;
        struct slot *slot = &book->slots[index];

        book->first_free = slot->next_free;
        slot->owner = owner;
        *id = slot->id = (slot->sequence + 1) << INDEX_BITS | index;
    }
    pthread_mutex_unlock(&book->lock);
    return rc;
}

static void turn_leaf(struct logbook *book, uint32_t index, uint64_t id,
                      const struct writer *record)
{
    uint64_t digest = XXH3_64bits(record->data, record->size);

    pthread_mutex_lock(&book->lock);
    struct slot *slot = &book->slots[index];
    bool is_news = slot->id != id || slot->digest != digest;
    slot->id = id;
    slot->digest = digest;
    slot->sequence += is_news;
    const struct slot written = *slot;
    pthread_mutex_unlock(&book->lock);
    if (is_news && book->fd >= 0)
        write_leaf(book, index, &written, record);
}

void logbook_write(struct logbook *book, uint64_t id, const struct writer *record)
{
    assert(!record->failed && record->size <= book->format.record_bytes);
    turn_leaf(book, index_of(id), id, record);
}

void logbook_erase(struct logbook *book, uint64_t id)
{
    turn_leaf(book, index_of(id), 0, &(struct writer){0});
    pthread_mutex_lock(&book->lock);
    free_slot(book, index_of(id));
    pthread_mutex_unlock(&book->lock);
}

void logbook_set_owner(struct logbook *book, uint64_t id, void *owner)
{
    pthread_mutex_lock(&book->lock);
    book->slots[index_of(id)].owner = owner;
    pthread_mutex_unlock(&book->lock);
}

void *logbook_owner(struct logbook *book, uint64_t id)
{
    uint32_t index = index_of(id);

    pthread_mutex_lock(&book->lock);
    bool is_there = id != 0 && index < book->count && book->slots[index].id == id;
    void *owner = is_there ? book->slots[index].owner : NULL;
    pthread_mutex_unlock(&book->lock);
    return owner;
}
