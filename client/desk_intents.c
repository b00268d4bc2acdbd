/* The life that all changes of names and attributes share: claim, record, run, erase. */
#include "base/log.h"
#include "client/desk_state.h"

int intent_claim(struct intent *intent, struct error *err)
{
    return desk_claim(intent->desk, &intent->claim, &intent->site,
                      intent->kind == INTENT_RENAME ? &intent->to : NULL, err);
}

int intent_run(struct intent *intent, struct error *err)
{
    static int (*const runs[])(struct intent *,
                               struct error *) = {[INTENT_CREATE] = intent_create,
                                                  [INTENT_MKDIR] = intent_make_directory,
                                                  [INTENT_REMOVE] = intent_remove,
                                                  [INTENT_RENAME] = intent_rename,
                                                  [INTENT_ATTRIBUTES] = intent_set_attributes};

    int rc = runs[intent->kind](intent, err);
    intent_let_go(intent); /* an inherited one may fail before it comes to its grip */
    return rc;
}

void intent_let_go(struct intent *intent)
{
    struct error err;

    if (intent->holds &&
        namespace_let_go(intent->desk->names, intent->ino, intent->seen_ns, &err) < 0)
        log_error("cannot record a change: %s", err.text);
    intent->holds = false;
}

/* The record goes first, so the claims that an heir takes for the records never overlap. */
void intent_end(struct intent *intent)
{
    if (intent->record)
        logbook_erase(intent->desk->intent_book, intent->record);
    claim_end(&intent->desk->claims, &intent->claim);
}

int intent_perform(struct intent *intent, struct error *err)
{
    int rc;

    if (legacy_finish(intent, &rc, err))
        return rc;
    if (intent_claim(intent, err) < 0)
        return err->code;
    rc = logbook_add(intent->desk->intent_book, NULL, &intent->record, err);
    if (rc == 0) {
        intent_save(intent);
        rc = intent_run(intent, err);
    }
    intent_end(intent);
    return rc;
}
