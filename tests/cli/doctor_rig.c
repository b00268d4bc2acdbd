#include "tests/cli/doctor_rig.h"

#include <string.h>

struct findings rig_findings = {PTHREAD_MUTEX_INITIALIZER};

void rig_clear(void)
{
    findings_free(&rig_findings);
}

static const char *field(const json_t *item, const char *key)
{
    return json_string_value(json_object_get(item, key)) ?: "";
}

void assert_says(const char *check, const char *words)
{
    struct phrase said = {"nothing"};

    for (size_t i = json_array_size(rig_findings.items); i-- > 0;) {
        const json_t *item = json_array_get(rig_findings.items, i);

        if (strcmp(field(item, "check"), check) == 0)
            said = phrase("%s: %s -> %s", field(item, "status"), field(item, "finding"),
                          field(item, "cure"));
    }
    cr_assert(strstr(said.text, words), "%s says \"%s\", without \"%s\"", check, said.text, words);
}
