/* What a process leaves in memory for its heir, and what it tells its supervisor. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/arena_state.h"
#include "cache/cache_state.h"
#include "cli/bequest.h"
#include "client/desk_state.h"
#include "fs/cord.h"
#include "tests/fuzz/support/fuzz.h"

#define FIRST_SPARE_FD 100
#define SPARE_FDS 2
#define BLOCKS 4
#define RECORDS_BYTES ((BLOCKS + 1) * sizeof(struct record))
#define KEY "0123456789abcdef\n"

/* Frees the estate. */
static struct writer take_item(struct estate *estate, const char *name)
{
    struct writer item = {0};
    struct error err;

    require(estate_get_bytes(estate, name, (char **)&item.data, &item.size, &err) == 0);
    estate_free(estate);
    return item;
}

static struct estate *estate_with(const char *name, struct input input)
{
    struct estate *estate = estate_create();
    struct error err;

    require(estate && estate_put_bytes(estate, name, input.bytes, input.size, &err) == 0);
    return estate;
}

/* An estate closes what it is given, and the fuzzer needs its own descriptors. */
static bool names_only_spare_fds(const char *text)
{
    for (const char *sign = text; (sign = strchr(sign, '='));) {
        int fd = (int)strtol(++sign, NULL, 10);

        if (fd > STDERR_FILENO && fd < FIRST_SPARE_FD)
            return false;
    }
    return true;
}

/* The variable's text, less the process's id. */
static bool try_variable(struct input input)
{
    struct estate *estate;
    struct error err;
    char *variable;

    if (!names_only_spare_fds(input.text))
        return false;
    const char *version = strsep(&input.text, " ");
    require(asprintf(&variable, "WARMFS_ESTATE=%s %d %s", version, getpid(), input.text ?: "") > 0);
    require(putenv(variable) == 0);
    for (int fd = FIRST_SPARE_FD; fd < FIRST_SPARE_FD + SPARE_FDS; fd++)
        require(dup2(STDERR_FILENO, fd) == fd);
    bool is_taken = succeeded(estate_import(&estate, &err), &err);
    require(!getenv("WARMFS_ESTATE"));
    if (is_taken) {
        is_taken = estate_is_inherited(estate);
        estate_free(estate);
    }
    free(variable);
    return is_taken;
}

static bool recode_bequest(struct reader *in, struct writer *out)
{
    struct estate *estate = estate_with("bequest", (struct input){in->next, in->left});
    struct sources sources = {0};
    struct strings flags = {0};
    struct keyring *keys = NULL;
    char folder[PATH_MAX];
    struct error err;
    bool writes;
    const struct bequest bequest = {folder, &flags, &sources, &keys, &writes};

    bool is_taken = succeeded(bequest_take(&bequest, estate, &err), &err);
    for (size_t i = 0; i < sources.count; i++)
        require(path_is_valid(sources.items[i].prefix) && sources.items[i].kind <= SOURCE_LOCAL);
    require(!is_taken || bequest_leave(&bequest, estate, &err) == 0);
    *out = take_item(estate, "bequest");
    strings_free(&flags);
    sources_free(&sources);
    keyring_free(keys);
    return is_taken;
}

static bool try_bequest(struct input input)
{
    return check_lenient_codec(input, recode_bequest);
}

static const struct logbook_format book_format = {"book", 1, 8};

static int count_record(void *count, uint64_t id, struct reader *record, struct error *err)
{
    require(id != 0 && record->left <= book_format.record_bytes);
    ++*(int *)count;
    return 0;
}

/* Returns how many records it had before, or -1. */
static int add_to_logbook(struct estate *estate)
{
    struct logbook *book;
    struct error err;
    int count = 0;
    uint64_t id;

    if (!succeeded(logbook_open(estate, &book_format, &book, &err), &err))
        return -1;
    require(logbook_replay(book, count_record, &count, &err) == 0);
    require(logbook_add(book, NULL, &id, &err) == 0);
    logbook_write(book, id, &(struct writer){(uint8_t *)"record", 6});
    logbook_close(book);
    return count;
}

/* Whatever is torn, what is left can be read, and added to. */
static bool try_logbook(struct input input)
{
    struct estate *estate = estate_with(book_format.name, input);
    int count = add_to_logbook(estate);

    require(count < 0 || add_to_logbook(estate) == count + 1);
    estate_free(estate);
    return count > 0;
}

static bool try_open_file(struct input input)
{
    struct open_file file = {0};
    struct error failure;
    const char *staged;

    if (!open_file_load(&(struct reader){input.bytes, input.size}, &file, &staged, &failure))
        return false;
    require(!strchr(staged, '/') && failure.code <= 0 && file.gap_code <= 0);
    return true;
}

static bool try_handle(struct input input)
{
    struct handle handle = {0};
    uint64_t ino;

    if (!handle_load(&(struct reader){input.bytes, input.size}, &handle, &ino))
        return false;
    require(handle.authors.count <= AUTHORS_MAX && handle.state <= HANDLE_CLOSING);
    return true;
}

static bool try_intent(struct input input)
{
    static struct intent intent;

    if (!intent_load(&(struct reader){input.bytes, input.size}, &intent))
        return false;
    require(intent.kind == INTENT_ATTRIBUTES || intent.site.name);
    require(intent.kind != INTENT_RENAME || intent.to.name);
    return true;
}

static bool try_note(struct input input)
{
    struct note note = {0};
    int ends[2];

    require(cord_create(ends) == 0 && write(ends[0], input.bytes, input.size) >= 0);
    close(ends[0]);
    int rc = cord_receive(ends[1], &note);
    close(ends[1]);
    require(rc < 0 || (note.fd == -1 && strnlen(note.text, sizeof note.text) < sizeof note.text));
    return rc == 0 && note.kind != 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses the names. */
__typeof__(cache_start_checkers) __wrap_cache_start_checkers;
__typeof__(runway_start) __wrap_runway_start;
__typeof__(runway_extend) __wrap_runway_extend;

/* A cache without its threads. */
int __wrap_cache_start_checkers(struct cache *cache, struct error *err)
{
    return 0;
}

int __wrap_runway_start(const struct region *arena, uint64_t capacity, struct runway **out,
                        struct error *err)
{
    return 0;
}

void __wrap_runway_extend(struct runway *runway, uint64_t end)
{
}
/* NOLINTEND(bugprone-reserved-identifier) */

static struct cache *open_cache(struct estate *estate)
{
    struct cache *cache;
    struct error err;

    require(cache_create(&(struct cache_config){BLOCK_BYTES, true, &policy_auto, .estate = estate},
                         &cache, &err) == 0);
    return cache;
}

/* A block's size and bytes follow from its index. */
static uint32_t size_of(uint32_t index)
{
    return 300 * (index + 1);
}

static void add_block(struct cache *cache, uint32_t index)
{
    struct block *block;

    if (cache_reserve(cache, &(struct block_id){.index = index}, size_of(index), MOTIVE_READ,
                      &block) < 0)
        return;
    memset(cache_data(cache, block), (int)index + 1, size_of(index));
    cache_fill_advance(cache, block, size_of(index), (struct supply){0});
    cache_fill_end(cache, block, (struct supply){0}, &(struct error){0});
}

/* Returns how many recovered blocks would be served. */
static unsigned check_blocks(struct cache *cache)
{
    uint64_t end = VAULT_LABEL_BYTES;
    unsigned count = 0;

    for (const struct extent *at = extents_first(cache->arena->extents); at; at = at->after) {
        struct block *block = at->owner;

        require(at->offset >= end);
        end = at->offset + at->size;
        if (!block || !block->unchecked || !cache_passes_check(cache, block))
            continue;
        require(block->size == size_of(block->id.index) && block->size <= at->size);
        for (uint32_t i = 0; i < block->size; i++)
            require(cache_data(cache, block)[i] == block->id.index + 1);
        count++;
    }
    require(end <= VAULT_LABEL_BYTES + cache->capacity);
    return count;
}

static struct cache *fill_cache(struct estate *estate)
{
    struct cache *cache = open_cache(estate);

    for (uint32_t index = 0; index < BLOCKS; index++)
        add_block(cache, index);
    return cache;
}

/* The input replaces the records of an arena that has a few blocks, and then its label. */
static bool try_arena(struct input input)
{
    struct estate *estate = estate_create();
    struct cache *cache = fill_cache(estate);
    off_t records = (off_t)cache->vault.shape.records_offset;
    size_t size = MIN(input.size, RECORDS_BYTES);
    int fd = estate_get(estate, "arena");

    cache_destroy(cache);
    require(pwrite(fd, input.bytes, size, records) >= 0);
    require(pwrite(fd, input.bytes + size, input.size - size, 0) >= 0);
    close(fd);
    cache = open_cache(estate);
    add_block(cache, BLOCKS);
    unsigned count = check_blocks(cache);
    cache_destroy(cache);
    estate_free(estate);
    return count == BLOCKS;
}

fuzz_part *const fuzz_parts[] = {try_variable, try_bequest, try_logbook, try_open_file, try_handle,
                                 try_intent,   try_note,    try_arena,   NULL};

static void sow_bequest(void)
{
    struct strings flags = {(char *[]){"--endpoint=http://127.0.0.1:9", "--replicas=2", NULL}, 2};
    struct estate *estate = estate_create();
    struct sources sources = {0};
    struct keyring *keys;
    struct error err;

    require(keyring_load(fuzz_file("key", KEY, strlen(KEY)), &keys, &err) == 0);
    require(sources_add(&sources, "a", "s3://bucket/top", &flags, &err) == 0);
    *sources.items->working_dir = '\0'; /* or the seed would depend on it */
    require(bequest_leave(&(struct bequest){"/", &flags, &sources, &keys, &(bool){true}}, estate,
                          &err) == 0);
    struct writer bytes = take_item(estate, "bequest");
    seed(try_bequest, &bytes);
    sources_free(&sources);
    keyring_free(keys);
}

static void sow_desk(void)
{
    static const uint8_t zeros[128];
    struct estate *estate = estate_create();

    for (int count = 0; count < 2; count++)
        require(add_to_logbook(estate) == count);
    struct writer bytes = take_item(estate, book_format.name);
    seed(try_logbook, &bytes);
    put_bytes(&bytes, zeros, sizeof zeros);
    seed(try_open_file, &bytes);
    put_bytes(&bytes, zeros, sizeof zeros);
    seed(try_handle, &bytes);
    put_u8(&bytes, INTENT_RENAME);
    put_u64(&bytes, 1);
    for (int site = 0; site < 2; site++) {
        put_u64(&bytes, NAMESPACE_ROOT);
        put_string(&bytes, "a");
    }
    put_bytes(&bytes, zeros, sizeof zeros);
    seed(try_intent, &bytes);
}

static void sow_arena(void)
{
    struct estate *estate = estate_create();
    struct cache *cache = fill_cache(estate);
    struct writer bytes = {0};

    put_bytes(&bytes, cache->table.table, RECORDS_BYTES);
    put_bytes(&bytes, cache->vault.label, sizeof *cache->vault.label);
    cache_destroy(cache);
    estate_free(estate);
    seed(try_arena, &bytes);
}

void fuzz_sow(void)
{
    struct writer bytes = {0};

    seed_text(try_variable, "1 7 arena=100 open-files=101");
    put_u8(&bytes, CORD_VERSION);
    put_u8(&bytes, NOTE_FAILED);
    put_string(&bytes, "no such bucket");
    seed(try_note, &bytes);
    sow_bequest();
    sow_desk();
    sow_arena();
}
