#include "ufs/aws_xml.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/bytes.h"
#include "base/util.h"

#define CDATA_OPENING "<![CDATA["
#define CDATA_CLOSING "]]>"

enum tag { TAG_NONE, TAG_BROKEN, TAG_START, TAG_END, TAG_EMPTY };

struct xml xml_over(const void *text, size_t size)
{
    const char *at = size > 0 ? text : "";

    return (struct xml){at, at + size};
}

static size_t length_of(struct xml xml)
{
    return (size_t)(xml.end - xml.at);
}

static bool take(struct xml *xml, const char *text)
{
    size_t length = strlen(text);
    bool is_next = length <= length_of(*xml) && memcmp(xml->at, text, length) == 0;

    xml->at += is_next ? length : 0;
    return is_next;
}

static bool skip_past(struct xml *xml, const char *text)
{
    const char *found = memmem(xml->at, length_of(*xml), text, strlen(text));

    xml->at = found ? found + strlen(text) : xml->end;
    return found;
}

/* From just after the "<". */
static enum tag take_tag(struct xml *xml, struct xml *name)
{
    bool is_end = take(xml, "/");
    char quote = '\0';

    for (name->at = xml->at; xml->at < xml->end && !strchr("/> \t\r\n", *xml->at); xml->at++)
        if (*xml->at == ':')
            name->at = xml->at + 1;
    name->end = xml->at;
    while (xml->at < xml->end) {
        char byte = *xml->at++;
        if (quote && byte == quote)
            quote = '\0';
        else if (!quote && (byte == '"' || byte == '\''))
            quote = byte;
        else if (!quote && byte == '>')
            return is_end ? TAG_END : xml->at[-2] == '/' ? TAG_EMPTY : TAG_START;
    }
    return TAG_BROKEN;
}

/* Moves past text, comments and the like, and the tag that follows them, which is at `start`. */
static enum tag next_tag(struct xml *xml, struct xml *name, const char **start)
{
    while ((*start = memchr(xml->at, '<', length_of(*xml)))) {
        const char *closing = NULL;

        xml->at = *start;
        if (take(xml, CDATA_OPENING))
            closing = CDATA_CLOSING;
        else if (take(xml, "<!--"))
            closing = "-->";
        else if (take(xml, "<?") || take(xml, "<!"))
            closing = ">";
        if (!closing) {
            xml->at++;
            return take_tag(xml, name);
        }
        if (!skip_past(xml, closing))
            return TAG_BROKEN;
    }
    return TAG_NONE;
}

static bool spells(struct xml name, const char *text, size_t length)
{
    return length_of(name) == length && memcmp(name.at, text, length) == 0;
}

int xml_next(struct xml *parent, struct xml_element *child)
{
    const char *start;
    struct xml name;

    enum tag tag = next_tag(parent, &child->name, &start);
    if (tag != TAG_START && tag != TAG_EMPTY)
        return tag == TAG_NONE ? 0 : -1;
    child->content = (struct xml){parent->at, parent->at};
    if (tag == TAG_EMPTY)
        return 1;
    for (size_t depth = 1; depth > 0;) {
        tag = next_tag(parent, &name, &child->content.end);
        if (tag == TAG_NONE || tag == TAG_BROKEN)
            return -1;
        depth += tag == TAG_START;
        depth -= tag == TAG_END;
    }
    return spells(child->name, name.at, length_of(name)) ? 1 : -1;
}

bool xml_is_named(const struct xml_element *element, const char *name)
{
    return spells(element->name, name, strlen(name));
}

bool xml_find(struct xml parent, const char *path, struct xml *out)
{
    for (struct xml_element child; xml_next(&parent, &child) > 0;) {
        size_t length = strcspn(path, "/");
        if (!spells(child.name, path, length))
            continue;
        parent = child.content;
        if (path[length] == '\0') {
            *out = parent;
            return true;
        }
        path += length + 1;
    }
    return false;
}

static void put_utf8(struct writer *out, unsigned long code)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    put_u8(out, (uint8_t)(leads[more] | code >> 6 * more));
    while (more-- > 0)
        put_u8(out, 0x80 | (code >> 6 * more & 0x3f));
}

/* From just after the "&". */
static unsigned long take_reference(struct xml *xml)
{
    static const char *const names[] = {"quot;", "amp;", "lt;", "gt;", "apos;"};
    char text[16] = "";
    char *end;

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (take(xml, names[i]))
            return (unsigned char)"\"&<>'"[i];
    memcpy(text, xml->at, MIN(length_of(*xml), sizeof text - 1));
    bool is_hex = text[1] == 'x' || text[1] == 'X';
    const char *digits = text + 1 + is_hex;
    if (text[0] != '#' || !isxdigit((unsigned char)*digits))
        return '&';
    unsigned long code = strtoul(digits, &end, is_hex ? 16 : 10);
    if (*end != ';' || code > 0x10ffff)
        return '&';
    xml->at += end + 1 - text;
    return code;
}

bool xml_copy(struct xml content, char *out, size_t size)
{
    struct writer text = writer_over(out, size - 1);

    while (content.at < content.end && !text.failed) {
        if (*content.at != '&' && *content.at != '<') {
            put_u8(&text, (uint8_t)*content.at++);
        } else if (take(&content, "&")) {
            put_utf8(&text, take_reference(&content));
        } else {
            const char *data = content.at + strlen(CDATA_OPENING);
            if (take(&content, CDATA_OPENING) && skip_past(&content, CDATA_CLOSING))
                put_bytes(&text, data, (size_t)(content.at - data) - strlen(CDATA_CLOSING));
            else
                text.failed = true;
        }
    }
    bool is_text = !text.failed && !memchr(out, '\0', text.size);
    out[is_text ? text.size : 0] = '\0';
    return is_text;
}

bool xml_field(struct xml parent, const char *path, char *out, size_t size)
{
    struct xml content;

    *out = '\0';
    return xml_find(parent, path, &content) && xml_copy(content, out, size);
}

int64_t aws_parse_time(const char *text)
{
    struct tm time = {0};
    struct tm zone = {0};

    text = strptime(text, "%Y-%m-%d", &time);
    if (text && *text)
        text = strptime(text + 1, "%H:%M:%S", &time);
    if (!text)
        return 0;
    text += strspn(text, ".0123456789");
    if ((*text == '+' || *text == '-') && !strptime(text, "%z", &zone))
        return 0;
    return timegm(&time) - zone.tm_gmtoff;
}
