#include "tests/cli/doctor_rig.h"

#include <string.h>

#include "cli/json_fields.h"

struct findings rig_findings = {PTHREAD_MUTEX_INITIALIZER};

void rig_clear(void)
{
    findings_free(&rig_findings);
}

void assert_says(const char *check, const char *words)
{
    struct phrase said = {"nothing"};

    for (size_t i = json_array_size(rig_findings.items); i-- > 0;) {
        const json_t *item = json_array_get(rig_findings.items, i);

        if (strcmp(text_at(item, "check"), check) == 0)
            said = phrase("%s: %s -> %s", text_at(item, "status"), text_at(item, "finding"),
                          text_at(item, "cure"));
    }
    cr_assert(strstr(said.text, words), "%s says \"%s\", without \"%s\"", check, said.text, words);
}
