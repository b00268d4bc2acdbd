/* The fields of an answer, which may be of another release: one that is missing is empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* It lies in `object`. */
static inline const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

static inline double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline bool is_true_at(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}
