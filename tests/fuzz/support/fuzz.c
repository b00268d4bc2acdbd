#include "tests/fuzz/support/fuzz.h"

#include <ctype.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

static char folder[PATH_MAX];
static size_t part_count;
static struct error last_refusal;
static void (*keep_seed)(const uint8_t *bytes, size_t size);

void fuzz_fail(const char *file, int line, const char *condition)
{
    (void)fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

bool writers_equal(const struct writer *one, const struct writer *other)
{
    return one->size == other->size &&
           (one->size == 0 || memcmp(one->data, other->data, one->size) == 0);
}

bool fits_header(const char *text)
{
    while (*text && !iscntrl((unsigned char)*text))
        text++;
    return *text == '\0';
}

bool succeeded(int result, const struct error *err)
{
    if (result >= 0)
        return true;
    require(err->code == result && *err->text);
    require(fits_header(err->text) && text_is_utf8(err->text));
    last_refusal = *err;
    return false;
}

static bool check_codec(struct input input, recoder *recode, bool is_exact)
{
    struct reader in = reader_over(input.bytes, input.size);
    struct writer once = {0};
    struct writer twice = {0};

    bool is_taken = recode(&in, &once);
    if (is_taken) {
        const struct writer taken = {(uint8_t *)input.bytes, input.size - in.left};

        require(!in.failed && (!is_exact || writers_equal(&once, &taken)));
        in = reader_over(once.data, once.size);
        require(recode(&in, &twice) && writers_equal(&once, &twice));
    }
    writer_free(&once);
    writer_free(&twice);
    return is_taken;
}

bool check_exact_codec(struct input input, recoder *recode)
{
    return check_codec(input, recode, true);
}

bool check_lenient_codec(struct input input, recoder *recode)
{
    return check_codec(input, recode, false);
}

const char *fuzz_folder(void)
{
    return folder;
}

/* Some filesystems flush a file that is emptied and written again, so it is cut afterwards. */
const char *fuzz_file(const char *name, const void *bytes, size_t size)
{
    static char path[PATH_MAX + NAME_MAX];

    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    require(fd >= 0 && write(fd, bytes, size) == (ssize_t)size && ftruncate(fd, (off_t)size) == 0);
    close(fd);
    return path;
}

bool fuzz_try(const uint8_t *bytes, size_t size)
{
    if (size == 0)
        return false;
    uint8_t *copy = malloc(size);
    char *text = strndup((const char *)bytes + 1, size - 1);

    require(copy && text && part_count > 0);
    memcpy(copy, bytes, size);
    bool is_taken = fuzz_parts[*bytes % part_count]((struct input){copy + 1, size - 1, text});
    free(copy);
    free(text);
    return is_taken;
}

/* A seed that is refused would leave most of its parser out of reach, and nobody would notice. */
void seed(fuzz_part *part, struct writer *bytes)
{
    struct writer whole = {0};
    uint8_t index = 0;

    for (; fuzz_parts[index] != part; index++)
        require(fuzz_parts[index]);
    put_u8(&whole, index);
    put_bytes(&whole, bytes->data, bytes->size);
    *last_refusal.text = '\0';
    if (!fuzz_try(whole.data, whole.size)) {
        (void)fprintf(stderr, "part %u refuses a seed (%s): %.*s\n", index, last_refusal.text,
                      (int)bytes->size, (char *)whole.data + 1);
        abort();
    }
    keep_seed(whole.data, whole.size);
    writer_free(&whole);
    writer_free(bytes);
}

void seed_text(fuzz_part *part, const char *text)
{
    struct writer bytes = {0};

    put_bytes(&bytes, text, strlen(text));
    seed(part, &bytes);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

static void remove_folder(void)
{
    (void)nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* The user's variables and AWS files would change what the parsers do. */
static void isolate(void)
{
    (void)snprintf(folder, sizeof folder, "%s/warmfs-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    require(mkdtemp(folder) && atexit(remove_folder) == 0);
    for (char **variable = environ; *variable; variable++)
        if (text_starts_with(*variable, "AWS_"))
            *variable = "HIDDEN=";
    require(setenv("HOME", folder, 1) == 0 && setenv("AWS_EC2_METADATA_DISABLED", "true", 1) == 0);
}

void fuzz_start(void (*keep)(const uint8_t *bytes, size_t size))
{
    struct error err;

    isolate();
    require(log_set_levels("error", &err) == 0);
    while (fuzz_parts[part_count])
        part_count++;
    keep_seed = keep;
    fuzz_sow();
}
