/* What a process stores on a disk. */
#include <stdlib.h>
#include <sys/stat.h>

#include "cache/disk_format.h"
#include "cache/node.h"
#include "cli/state.h"
#include "tests/fuzz/support/fuzz.h"
#include "ufs/journal.h"
#include "worker/ledger_state.h"

#define SEGMENT 3
#define NUMBER 5

static bool recode_node(struct reader *in, struct writer *out)
{
    struct node node = {0};

    if (!node_get(in, &node))
        return false;
    node_put(out, &node);
    require(out->size <= NODE_RECORD_MAX);
    return true;
}

static bool try_node(struct input input)
{
    return check_lenient_codec(input, recode_node);
}

static bool try_ledger_row(struct input input)
{
    uint8_t key[LEDGER_KEY_MAX];
    struct row row;

    if (ledger_decode_row(&(MDB_val){input.size, (void *)input.bytes}, &row) != 0)
        return false;
    const struct block_id id = ledger_id_of(&row.block);
    size_t size = ledger_make_key(key, &row.block.file, &id).mv_size;
    require(size <= sizeof key && size != summary_key.mv_size);
    return true;
}

static bool try_journal(struct input input)
{
    const char *file = fuzz_file("journal", input.bytes, input.size);
    static struct journal journal, again;
    struct error err;

    if (!succeeded(journal_read(file, &journal, &err), &err))
        return false;
    require(remove(file) == 0);
    journal_write(file, journal.store, journal.path, journal.token);
    require(journal_read(file, &again, &err) == 0 && same(again.store, journal.store));
    require(same(again.path, journal.path) && same(again.token, journal.token));
    return true;
}

static bool try_identity(struct input input)
{
    struct state_dir state = {0};
    struct error err;
    uint64_t id;

    fuzz_file("identity", input.bytes, input.size);
    (void)snprintf(state.path, sizeof state.path, "%s", fuzz_folder());
    return succeeded(state_load_identity(&state, NULL, &id, &err), &err);
}

/*
 * No fuzzer guesses a checksum. So an input is a record's fields, which are sealed as the tier
 * seals them, and then the bits that the disk flips. Returns whether it has flipped any.
 */
static bool damage(uint8_t *record, size_t size, struct reader *flips)
{
    bool has_flipped = false;

    for (size_t i = 0; i < size; i++) {
        uint8_t bits = get_u8(flips);

        has_flipped |= bits != 0;
        record[i] ^= bits;
    }
    return has_flipped;
}

static bool try_disk_label(struct input input)
{
    struct reader in = reader_over(input.bytes, input.size);
    uint8_t record[DISK_LABEL_BYTES];
    struct disk_label label, found;

    get_bytes(&in, &label, sizeof label);
    disk_label_put(record, label);
    bool is_whole = !damage(record, sizeof record, &in);
    require(disk_label_get(record, &found) == is_whole);
    require(!is_whole || memcmp(&found, &label, sizeof label) == 0);
    return is_whole;
}

static bool try_disk_head(struct input input)
{
    struct reader in = reader_over(input.bytes, input.size);
    uint8_t states[UINT8_MAX];
    struct disk_head head = {.count = get_u8(&in), .states = states};
    size_t size = DISK_HEAD_BYTES + head.count;
    uint8_t *record = malloc(size);
    struct disk_head found;

    if (disk_head_get(input.bytes, input.size, SEGMENT, &found))
        require(DISK_HEAD_BYTES + found.count <= input.size);
    head.used_unix_ms = (int64_t)get_u64(&in);
    get_bytes(&in, states, head.count);
    disk_head_put(record, SEGMENT, &head);
    require(!disk_head_get(record, size, SEGMENT + 1, &found));
    bool is_whole = !damage(record, size, &in);
    bool is_taken = disk_head_get(record, size, SEGMENT, &found);
    require(is_whole ? is_taken : !is_taken || found.count == 0);
    require(!is_whole || (found.used_unix_ms == head.used_unix_ms && found.count == head.count &&
                          memcmp(found.states, states, head.count) == 0));
    free(record);
    return is_taken;
}

/* Its checksum has 32 bits, which a long run would match by chance; so it has few flips. */
static bool try_disk_entry(struct input input)
{
    struct reader in = reader_over(input.bytes, input.size);
    uint8_t record[DISK_ENTRY_BYTES];
    struct disk_entry entry, found;

    get_bytes(&in, &entry, sizeof entry);
    disk_entry_put(record, SEGMENT, NUMBER, &entry);
    size_t at = get_u8(&in) % sizeof record;
    bool is_sound = !damage(record + at, 1, &in) && entry.size > 0 && entry.size <= BLOCK_BYTES &&
                    entry.offset % DISK_GRAIN == 0;
    require(disk_entry_get(record, SEGMENT, NUMBER, &found) == is_sound);
    require(!is_sound || memcmp(&found, &entry, sizeof entry) == 0);
    return is_sound;
}

fuzz_part *const fuzz_parts[] = {try_node,       try_ledger_row, try_journal,    try_identity,
                                 try_disk_label, try_disk_head,  try_disk_entry, NULL};

static void sow_file(fuzz_part *part, const char *path)
{
    struct writer bytes = {0};
    FILE *file = fopen(path, "rb");

    require(file);
    for (int byte; (byte = getc(file)) != EOF;)
        put_u8(&bytes, (uint8_t)byte);
    require(fclose(file) == 0);
    seed(part, &bytes);
}

static void sow_files(void)
{
    const char *file = fuzz_file("journal", "", 0);

    journal_write(file, "s3://bucket", "top/a", "upload-id");
    sow_file(try_journal, file);
    seed_text(try_identity, "warmfs identity 1: 0123456789abcdef\n");
}

void fuzz_sow(void)
{
    const struct file_ref file = {"s3://bucket", "top/a", "v1", 100};
    struct writer bytes = {0};

    node_put(&bytes, &(struct node){.entry = {"a", "v1", 100, 1, S_IFREG | 0644}, .path = "top/a"});
    seed(try_node, &bytes);
    put_bytes(&bytes, (uint64_t[3]){0}, 3 * sizeof(uint64_t));
    range_put(&bytes, &(struct range){file, 0, 100});
    seed(try_ledger_row, &bytes);
    put_bytes(&bytes, &(struct disk_label){DISK_FORMAT, 16 * MIB}, sizeof(struct disk_label));
    seed(try_disk_label, &bytes);
    put_u8(&bytes, 2);
    put_u64(&bytes, 1700000000000);
    put_u16(&bytes, DISK_STORED_LIVE);
    seed(try_disk_head, &bytes);
    put_bytes(&bytes, &(struct disk_entry){.size = 100}, sizeof(struct disk_entry));
    seed(try_disk_entry, &bytes);
    sow_files();
}
