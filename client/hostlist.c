#include "client/hostlist.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz-_." DIGITS
#define NUMBER_DIGITS_MAX 9
#define RANGES_MAX 8
/* Repeats count here. An MPI host file may name each host once for every slot. */
#define NAMES_READ_MAX ((size_t)16 * MEMBERS_MAX)

struct parser {
    struct hostlist *list;
    const char *port;
    struct error *err;
};

/* A pair of brackets in a pattern, and how far the counting through it has come. */
struct range {
    const char *opening, *closing;
    const char *span_end; /* the comma or bracket after the current "N" or "N-M" */
    long value, last;
    int width;
};

static bool is_numeric(const struct host_and_port *parts, union address *out)
{
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM,
                                    .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    struct addrinfo *found;
    struct in_addr v4;

    /* By itself getaddrinfo() takes 10.1 for 10.0.0.1, and 10.0.0.010 for 10.0.0.8. */
    if (!strchr(parts->host, ':') && inet_pton(AF_INET, parts->host, &v4) != 1)
        return false;
    if (getaddrinfo(parts->host, parts->port, &wanted, &found) != 0)
        return false;
    memset(out, 0, sizeof *out);
    memcpy(out, found->ai_addr, MIN(found->ai_addrlen, sizeof *out));
    freeaddrinfo(found);
    return true;
}

bool hostlist_is_numeric(const char *name, union address *out)
{
    struct host_and_port parts;

    return address_split(name, "0", &parts) && is_numeric(&parts, out) && address_port(out) != 0;
}

static bool is_host_name(const char *host)
{
    return !host[strspn(host, NAME_CHARACTERS)] && host[strspn(host, DIGITS ".")] &&
           !strchr("-.", *host) && !strstr(host, "..");
}

static int refuse_as_too_many(struct parser *parser)
{
    return error_set(parser->err, -EINVAL, "that is too many hosts; the limit is %d", MEMBERS_MAX);
}

static int add_host(struct parser *parser, const char *text)
{
    struct hostlist *list = parser->list;
    char name[MEMBER_NAME_LENGTH_MAX + 1];
    struct host_and_port parts;
    union address address;

    if (!address_split(text, parser->port, &parts) || strcmp(parts.port, "0") == 0)
        return error_set(parser->err, -EINVAL,
                         "\"%.200s\" is not an address; write HOST:PORT, with a port of 1 to 65535",
                         text);
    if (is_numeric(&parts, &address)) {
        (void)snprintf(name, sizeof name, "%s", address_format(&address).text);
    } else {
        for (char *at = parts.host; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        if (!is_host_name(parts.host))
            return error_set(parser->err, -EINVAL, "\"%.200s\" is not a host's name or address",
                             text);
        (void)snprintf(name, sizeof name, "%s:%s", parts.host, parts.port);
    }
    if (list->count == NAMES_READ_MAX)
        return refuse_as_too_many(parser);
    char **names = array_make_room(list->names, list->count, &list->capacity, sizeof *names);
    if (names)
        list->names = names;
    if (!names || !(names[list->count] = strdup(name)))
        return error_no_memory(parser->err);
    list->count++;
    return 0;
}

/* Goes to the span that follows the bracket or comma at `before`. False if it is malformed. */
static bool enter_span(struct range *range, const char *before)
{
    const char *at = before + 1;
    size_t digits = strspn(at, DIGITS);

    range->width = (int)digits;
    range->value = range->last = strtol(at, NULL, 10);
    if (digits > 0 && digits <= NUMBER_DIGITS_MAX && at[digits] == '-') {
        at += digits + 1;
        digits = strspn(at, DIGITS);
        range->last = strtol(at, NULL, 10);
    }
    range->span_end = at + digits;
    return digits > 0 && digits <= NUMBER_DIGITS_MAX && range->value <= range->last &&
           (*range->span_end == ',' || *range->span_end == ']');
}

/* Steps as a wheel of an odometer does. False when it comes round to its start. */
static bool turn(struct range *range)
{
    if (range->value++ < range->last)
        return true;
    bool more = range->span_end != range->closing;
    (void)enter_span(range, more ? range->span_end : range->opening);
    return more;
}

/* How many numbers it holds, or 0 if it is malformed. It is left at its start. */
static uint64_t measure(struct range *range)
{
    uint64_t size = 0;

    for (const char *at = range->opening; at != range->closing; at = range->span_end) {
        if (!enter_span(range, at))
            return 0;
        size += (uint64_t)(range->last - range->value + 1);
    }
    (void)enter_span(range, range->opening);
    return size;
}

/* Returns how many there are. The size is judged here, before any name is made. */
static int find_ranges(struct parser *parser, const char *pattern, struct range *ranges)
{
    uint64_t names = 1;
    int count = 0;

    for (const char *at = strchr(pattern, '['); at; at = strchr(at + 1, '[')) {
        struct range range = {.opening = at, .closing = strchr(at, ']')};

        if (at == pattern && at[strcspn(at, ":]")] == ':')
            continue; /* an IPv6 address */
        uint64_t size = range.closing ? measure(&range) : 0;
        if (size == 0)
            return error_set(parser->err, -EINVAL,
                             "\"%.200s\" has a bad range; write it like gpu[01-04,09]", pattern);
        if (count == RANGES_MAX)
            return error_set(parser->err, -EINVAL, "\"%.200s\" has more than %d ranges", pattern,
                             RANGES_MAX);
        if (size > MEMBERS_MAX || (names *= size) > MEMBERS_MAX)
            return error_set(parser->err, -EINVAL, "\"%.200s\" is too many hosts; the limit is %d",
                             pattern, MEMBERS_MAX);
        ranges[count++] = range;
    }
    return count;
}

static int add_pattern(struct parser *parser, const char *pattern)
{
    struct range ranges[RANGES_MAX];

    /* Not quoted, since what precedes the sign may be a password. */
    if (strchr(pattern, '@'))
        return error_set(parser->err, -EINVAL, "a host cannot hold an @");
    int count = find_ranges(parser, pattern, ranges);
    if (count < 0)
        return count;
    for (bool more = true; more;) {
        char text[2 * MEMBER_NAME_LENGTH_MAX];
        struct writer name = writer_over(text, sizeof text);
        const char *rest = pattern;

        for (int i = 0; i < count; i++) {
            char number[NUMBER_DIGITS_MAX + 1];

            (void)snprintf(number, sizeof number, "%0*ld", ranges[i].width, ranges[i].value);
            put_bytes(&name, rest, (size_t)(ranges[i].opening - rest));
            put_bytes(&name, number, strlen(number));
            rest = ranges[i].closing + 1;
        }
        put_bytes(&name, rest, strlen(rest) + 1);
        if (name.failed)
            return error_set(parser->err, -EINVAL, "\"%.40s...\" is too long for a host", pattern);
        int rc = add_host(parser, text);
        if (rc < 0)
            return rc;
        more = false;
        for (int i = count; i > 0 && !more; i--)
            more = turn(&ranges[i - 1]);
    }
    return 0;
}

/* Cuts the next word out of `*text`, and drops spaces in its brackets. NULL at the end. */
static char *next_word(char **text)
{
    char *word = *text + strspn(*text, ", \t\n");
    char *in = word;
    char *out = word;

    for (bool bracketed = false; *in && (bracketed || !strchr(", \t\n", *in)); in++) {
        bracketed = *in == '[' || (bracketed && *in != ']');
        /* "[1 2]" keeps its space and is refused: it does not mean 12. */
        if (*in != ' ' || (isdigit((unsigned char)out[-1]) && isdigit((unsigned char)in[1])))
            *out++ = *in;
    }
    *text = *in ? in + 1 : in;
    *out = '\0';
    return *word ? word : NULL;
}

static int add_words(struct parser *parser, char *text, bool in_file)
{
    bool after_host = false;
    int rc = 0;

    text = text_trim(text);
    for (char *word; rc == 0 && (word = next_word(&text)); after_host = true) {
        /* The host files of MPI and DeepSpeed go on with settings, such as slots=8. */
        if (!(in_file && after_host && strchr(word, '=')))
            rc = add_pattern(parser, word);
    }
    return rc;
}

int hostlist_order(const char *name, const char *other)
{
    return strverscmp(name, other);
}

static int compare_names(const void *left, const void *right)
{
    return hostlist_order(*(char *const *)left, *(char *const *)right);
}

static int sort_and_count(struct parser *parser)
{
    struct hostlist *list = parser->list;
    size_t kept = 1;

    if (list->count == 0)
        return error_set(parser->err, -EINVAL, "it names no host");
    qsort(list->names, list->count, sizeof *list->names, compare_names);
    for (size_t i = 1; i < list->count; i++) {
        if (strcmp(list->names[i], list->names[kept - 1]) == 0) {
            list->repeated = list->names[kept - 1];
            free(list->names[i]);
        } else {
            list->names[kept++] = list->names[i];
        }
    }
    list->count = kept;
    return kept > MEMBERS_MAX ? refuse_as_too_many(parser) : 0;
}

static int finish(struct parser *parser, int rc)
{
    if (rc == 0)
        rc = sort_and_count(parser);
    if (rc < 0)
        hostlist_free(parser->list);
    return rc;
}

int hostlist_parse(const char *text, const char *port, struct hostlist *out, struct error *err)
{
    struct parser parser = {out, port, err};
    char *copy = strdup(text);

    *out = (struct hostlist){0};
    int rc = copy ? add_words(&parser, copy, false) : error_no_memory(err);
    free(copy);
    return finish(&parser, rc);
}

int hostlist_parse_lines(char *text, const char *port, struct hostlist *out, struct error *err)
{
    struct parser parser = {out, port, err};
    int rc = 0;

    *out = (struct hostlist){0};
    for (unsigned number = 1; rc == 0 && text; number++) {
        char *line = strsep(&text, "\n");

        line[strcspn(line, "#")] = '\0';
        if (add_words(&parser, line, true) < 0)
            rc = error_wrap(err, "line %u", number);
    }
    return finish(&parser, rc);
}

void hostlist_free(struct hostlist *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->names[i]);
    free(list->names);
    *list = (struct hostlist){0};
}
