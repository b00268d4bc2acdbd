#include "cache/node.h"

#include "base/clock.h"

enum { STALE = 1, HELD = 2, DRAFT = 4, REMOVED = 8, OWN_ATTRIBUTES = 16 };

static uint8_t flags_of(const struct node *node)
{
    return (node->stale ? STALE : 0) | (node->is_held ? HELD : 0) | (node->is_draft ? DRAFT : 0) |
           (node->is_removed ? REMOVED : 0) | (node->has_own_attributes ? OWN_ATTRIBUTES : 0);
}

static void set_flags(struct node *node, uint8_t flags)
{
    node->stale = flags & STALE;
    node->is_held = flags & HELD;
    node->is_draft = flags & DRAFT;
    node->is_removed = flags & REMOVED;
    node->has_own_attributes = flags & OWN_ATTRIBUTES;
}

void node_put(struct writer *writer, const struct node *node)
{
    put_u64(writer, node->parent);
    put_u32(writer, node->source);
    put_u8(writer, flags_of(node));
    entry_put(writer, &node->entry);
    put_string(writer, node->path);
    put_bytes(writer, node->key.bytes, sizeof node->key.bytes);
    put_u64(writer, (uint64_t)node->listed_ns);
    put_u64(writer, (uint64_t)node->changed_ns);
}

bool node_get(struct reader *reader, struct node *node)
{
    node->parent = get_u64(reader);
    node->source = get_u32(reader);
    set_flags(node, get_u8(reader));
    if (!entry_get(reader, &node->entry))
        return false;
    node->path = get_string(reader, PATH_LENGTH_MAX);
    get_bytes(reader, node->key.bytes, sizeof node->key.bytes);
    node->listed_ns = (int64_t)get_u64(reader);
    node->changed_ns = (int64_t)get_u64(reader);
    return !reader->failed;
}

int64_t node_age_ms(int64_t time_ns)
{
    int64_t now_ns = clock_now_ns();

    if (time_ns == NODE_NEVER)
        return FOREVER_MS + 1;
    return time_ns > now_ns ? 0 : (now_ns - time_ns) / NS_PER_MS + 1;
}
