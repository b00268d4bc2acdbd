/*
 * The formats of what the desk leaves to an heir. The heir may be of a later release, so a new
 * field goes last, and has a default for a record that ends before it.
 */
#include "client/desk_state.h"

#define FILE_RECORD_BYTES (ERROR_TEXT_MAX + STAGED_ID_BYTES + 64)
#define HANDLE_RECORD_BYTES (AUTHORS_MAX * 4 + 32)
#define INTENT_RECORD_BYTES (2 * NAME_LENGTH_MAX + 2 * VERSION_LENGTH_MAX + 128)

int desk_open_books(struct desk *desk, struct error *err)
{
    static const struct logbook_format files = {"open-files", 1, FILE_RECORD_BYTES};
    static const struct logbook_format handles = {"handles", 1, HANDLE_RECORD_BYTES};
    static const struct logbook_format intents = {"intents", 1, INTENT_RECORD_BYTES};
    struct estate *estate = desk->config.estate;

    if (logbook_open(estate, &files, &desk->file_book, err) < 0 ||
        logbook_open(estate, &handles, &desk->handle_book, err) < 0)
        return err->code;
    return logbook_open(estate, &intents, &desk->intent_book, err);
}

int open_file_enrol(struct open_file *file, struct error *err)
{
    return file->record ? 0 : logbook_add(file->desk->file_book, NULL, &file->record, err);
}

void open_file_save(const struct open_file *file)
{
    uint8_t bytes[FILE_RECORD_BYTES];
    struct writer out = writer_over(bytes, sizeof bytes);
    const struct staged *staged = file->staged;

    if (!file->record)
        return;
    put_u64(&out, file->ino);
    put_string(&out, staged ? staged_id(staged) : "");
    put_u64(&out, (uint64_t)file->seen_ns);
    put_u8(&out, file->is_being_written);
    put_u8(&out, file->is_changed);
    put_u8(&out, file->is_in_store);
    put_u8(&out, file->is_published);
    put_u8(&out, file->is_mapped);
    put_u8(&out, file->is_flushed);
    put_u8(&out, file->group_yields);
    put_u64(&out, file->gap_start);
    put_u64(&out, file->gap_end);
    put_u16(&out, (uint16_t)-file->gap_code);
    put_u16(&out, file->failure ? (uint16_t)-file->failure->code : 0);
    put_string(&out, file->failure ? file->failure->text : "");
    put_u8(&out, file->is_kept);
    logbook_write(file->desk->file_book, file->record, &out);
}

bool open_file_load(struct reader *record, struct open_file *out, const char **staged_id,
                    struct error *failure)
{
    out->ino = get_u64(record);
    *staged_id = get_string(record, STAGED_ID_BYTES - 1);
    out->seen_ns = (int64_t)get_u64(record);
    out->is_being_written = get_u8(record);
    out->is_changed = get_u8(record);
    out->is_in_store = get_u8(record);
    out->is_published = get_u8(record);
    out->is_mapped = get_u8(record);
    out->is_flushed = get_u8(record);
    out->group_yields = get_u8(record);
    out->gap_start = get_u64(record);
    out->gap_end = get_u64(record);
    out->gap_code = -get_u16(record);
    failure->code = -get_u16(record);
    (void)snprintf(failure->text, sizeof failure->text, "%s",
                   get_string(record, ERROR_TEXT_MAX - 1));
    out->is_kept = record->left == 0 || get_u8(record);
    return !record->failed && !strchr(*staged_id, '/') &&
           (out->gap_code < 0 || !draft_has_gap(out));
}

void handle_save(const struct handle *handle)
{
    uint8_t bytes[HANDLE_RECORD_BYTES];
    struct writer out = writer_over(bytes, sizeof bytes);
    const struct authors *authors = &handle->authors;

    put_u64(&out, handle->file->ino);
    put_u64(&out, handle->ticket);
    put_u8(&out, (uint8_t)handle->state);
    put_u8(&out, handle->writes);
    put_u8(&out, handle->is_lost);
    put_u8(&out, authors->may_be_anyone);
    put_u8(&out, (uint8_t)authors->count);
    for (unsigned i = 0; i < authors->count; i++)
        put_u32(&out, (uint32_t)authors->processes[i]);
    logbook_write(handle->file->desk->handle_book, handle->id, &out);
}

bool handle_load(struct reader *record, struct handle *out, uint64_t *ino)
{
    struct authors *authors = &out->authors;

    *ino = get_u64(record);
    out->ticket = get_u64(record);
    out->state = get_u8(record);
    out->writes = get_u8(record);
    out->is_lost = get_u8(record);
    authors->may_be_anyone = get_u8(record);
    authors->count = get_u8(record);
    if (authors->count > AUTHORS_MAX || out->state > HANDLE_CLOSING)
        return false;
    for (unsigned i = 0; i < authors->count; i++)
        authors->processes[i] = (pid_t)get_u32(record);
    return !record->failed;
}

static void put_site(struct writer *out, const struct site *site)
{
    put_u64(out, site->ino);
    put_string(out, site->name ?: "");
}

static void get_site(struct reader *record, struct site *out)
{
    uint64_t ino = get_u64(record);
    const char *name = get_string(record, NAME_LENGTH_MAX);

    site_init(out, ino, *name ? name : NULL);
}

void intent_save(const struct intent *intent)
{
    uint8_t bytes[INTENT_RECORD_BYTES];
    struct writer out = writer_over(bytes, sizeof bytes);

    put_u8(&out, (uint8_t)intent->kind);
    put_u64(&out, intent->ticket.number);
    put_site(&out, &intent->site);
    put_site(&out, &intent->to);
    put_u32(&out, intent->attributes.given);
    put_u32(&out, intent->attributes.mode);
    put_u32(&out, intent->attributes.uid);
    put_u32(&out, intent->attributes.gid);
    put_u64(&out, (uint64_t)intent->attributes.mtime_ns);
    put_u64(&out, intent->ino);
    put_u8(&out, intent->holds);
    put_u64(&out, (uint64_t)intent->seen_ns);
    put_u8(&out, (uint8_t)intent->move.stage);
    put_u8(&out, intent->move.was_draft);
    put_u64(&out, intent->move.displaced);
    put_string(&out, intent->move.old_version);
    put_string(&out, intent->move.new_version);
    put_u8(&out, intent->move.was_in_store);
    logbook_write(intent->desk->intent_book, intent->record, &out);
}

static void get_version(struct reader *record, char out[VERSION_LENGTH_MAX + 1])
{
    (void)snprintf(out, VERSION_LENGTH_MAX + 1, "%s", get_string(record, VERSION_LENGTH_MAX));
}

bool intent_load(struct reader *record, struct intent *out)
{
    out->kind = get_u8(record);
    out->ticket = (struct ticket){get_u64(record), .is_repeated = true};
    get_site(record, &out->site);
    get_site(record, &out->to);
    out->attributes.given = get_u32(record);
    out->attributes.mode = get_u32(record);
    out->attributes.uid = get_u32(record);
    out->attributes.gid = get_u32(record);
    out->attributes.mtime_ns = (int64_t)get_u64(record);
    out->ino = get_u64(record);
    out->holds = get_u8(record);
    out->seen_ns = (int64_t)get_u64(record);
    out->move.stage = get_u8(record);
    out->move.was_draft = get_u8(record);
    out->move.displaced = get_u64(record);
    get_version(record, out->move.old_version);
    get_version(record, out->move.new_version);
    out->move.was_in_store = record->left == 0 || get_u8(record);
    return !record->failed && out->kind <= INTENT_ATTRIBUTES && out->move.stage <= MOVE_ARRIVED &&
           !out->site.name == (out->kind == INTENT_ATTRIBUTES) &&
           !out->to.name == (out->kind != INTENT_RENAME);
}
