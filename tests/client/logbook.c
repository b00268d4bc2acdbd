#include "client/logbook.h"

#include <string.h>
#include <unistd.h>

#include "tests/support/support.h"

static const struct logbook_format format = {"notes", 1, 64};
static struct estate *estate;
static struct logbook *book;
static struct error err;

static void begin(void)
{
    estate = estate_create();
    assert_ok(logbook_open(estate, &format, &book, &err), err);
}

static void end(void)
{
    logbook_close(book);
    estate_free(estate);
}

TestSuite(logbook, .init = begin, .fini = end);

static void write_note(uint64_t id, const char *text)
{
    uint8_t bytes[64];
    struct writer record = writer_over(bytes, sizeof bytes);

    put_string(&record, text);
    logbook_write(book, id, &record);
}

static uint64_t add_note(const char *text)
{
    uint64_t id;

    assert_ok(logbook_add(book, &book, &id, &err), err);
    write_note(id, text);
    return id;
}

static int append_note(void *text, uint64_t id, struct reader *record, struct error *unused)
{
    const char *note = get_string(record, 64);

    put_bytes(text, note, strlen(note));
    return 0;
}

/* All the notes that an heir finds, run together. */
static const char *inherit(void)
{
    static char bytes[256];
    struct writer text = writer_over(bytes, sizeof bytes);

    logbook_close(book);
    assert_ok(logbook_open(estate, &format, &book, &err), err);
    assert_ok(logbook_replay(book, append_note, &text, &err), err);
    put_u8(&text, '\0');
    return bytes;
}

Test(logbook, an_heir_finds_the_last_state_and_gives_no_old_id)
{
    uint64_t erased = add_note("erased");

    write_note(add_note("first"), "second");
    logbook_erase(book, erased);
    cr_assert_str_eq(inherit(), "second");
    uint64_t id = add_note("new");
    cr_assert_neq(id, erased);
    cr_assert_eq(logbook_owner(book, id), &book);
    cr_assert_null(logbook_owner(book, erased));
    cr_assert_null(logbook_owner(book, (uintptr_t)book));
}

Test(logbook, a_write_that_is_cut_short_anywhere_leaves_the_old_record_or_the_new)
{
    uint64_t id = add_note("oldest");
    int fd = estate_get(estate, format.name);
    uint8_t before[512], after[512];

    write_note(id, "old");
    ssize_t size = pread(fd, before, sizeof before, 0);
    write_note(id, "the new one");
    cr_assert_eq(pread(fd, after, sizeof after, 0), size);
    for (ssize_t cut = 0; cut <= size; cut++) {
        cr_assert_eq(pwrite(fd, before, (size_t)size, 0), size);
        cr_assert_eq(pwrite(fd, after, (size_t)cut, 0), cut);
        bool is_whole = memcmp(before + cut, after + cut, (size_t)(size - cut)) == 0;
        cr_assert_str_eq(inherit(), is_whole ? "the new one" : "old");
    }
    close(fd);
}

Test(logbook, a_leaf_on_the_wrong_side_is_no_record)
{
    const off_t title_bytes = 16;
    int fd = estate_get(estate, format.name);
    uint8_t leaves[512] = {0};

    add_note("note");
    ssize_t size = pread(fd, leaves, sizeof leaves, title_bytes);
    cr_assert_eq(pwrite(fd, leaves + size / 2, (size_t)size, title_bytes), size);
    cr_assert_str_eq(inherit(), "");
    close(fd);
}

Test(logbook, another_version_is_refused_untouched)
{
    struct logbook *other;

    add_note("note");
    assert_error(logbook_open(estate, &(struct logbook_format){"notes", 2, 64}, &other, &err), err,
                 -EPROTO, "format");
    cr_assert_str_eq(inherit(), "note");
}
