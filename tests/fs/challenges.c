#include "fs/challenges.h"

#include "tests/support/support.h"

static const struct challenged alice = {1000, 77, 1};
static struct challenges challenges;

static void set_up(void)
{
    challenges_init(&challenges);
}

TestSuite(challenges, .init = set_up);

Test(challenges, a_nonce_is_good_once_and_only_for_its_asker)
{
    const struct challenged others[] = {{1001, 77, 1}, {1000, 78, 1}, {1000, 77, 2}};
    uint64_t nonce = challenges_issue(&challenges, alice, 1);

    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        cr_assert_not(challenges_redeem(&challenges, nonce, others[i], 2));
    cr_assert_not(challenges_redeem(&challenges, nonce + 2, alice, 2));
    cr_assert(challenges_redeem(&challenges, nonce, alice, 2));
    cr_assert_not(challenges_redeem(&challenges, nonce, alice, 2));
    cr_assert_not(challenges_redeem(&challenges, 0, (struct challenged){0}, 2));
}

Test(challenges, a_nonce_lapses)
{
    uint64_t nonce = challenges_issue(&challenges, alice, 1);

    cr_assert_not(challenges_redeem(&challenges, nonce, alice, 1 + CHALLENGE_LIFE_MS * NS_PER_MS));
}

Test(challenges, a_busy_user_displaces_only_its_own)
{
    const struct challenged bob = {1001, 5, 1};
    uint64_t alices = challenges_issue(&challenges, alice, 1);
    uint64_t first = challenges_issue(&challenges, bob, 2);
    uint64_t last = 0;

    for (int i = 0; i < 2 * CHALLENGES_MAX; i++)
        last = challenges_issue(&challenges, bob, 3 + i);
    cr_assert_not(challenges_redeem(&challenges, first, bob, 1000));
    cr_assert(challenges_redeem(&challenges, last, bob, 1000));
    cr_assert(challenges_redeem(&challenges, alices, alice, 1000));
}

static struct keyring *new_keys(void)
{
    const char *file = path_in(temp_folder(), "key");
    struct keyring *keys = NULL;
    struct error err;

    assert_ok(keyring_generate(file, &err), err);
    assert_ok(keyring_load(file, &keys, &err), err);
    return keys;
}

Test(challenges, a_signature_holds_for_one_key_and_one_question_to_one_mount)
{
    const struct signed_question asked = {9, 40, 4, reader_over("ab", 2)};
    const struct signed_question others[] = {{11, 40, 4, asked.fields},
                                             {9, 41, 4, asked.fields},
                                             {9, 40, 5, asked.fields},
                                             {9, 40, 4, reader_over("ac", 2)},
                                             {9, 40, 4}};
    struct keyring *keys = new_keys();
    struct keyring *strangers = new_keys();
    uint8_t signature[SIGNATURE_BYTES];

    cr_assert(question_sign(&asked, keys, signature));
    cr_assert(question_verify(&asked, keys, signature));
    cr_assert_not(question_verify(&asked, strangers, signature));
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        cr_assert_not(question_verify(&others[i], keys, signature));
    keyring_free(keys);
    keyring_free(strangers);
}
