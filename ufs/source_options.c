/*
 * The settings of a source, as flags and as the keys of a sources file.
 * source_flags.c says which sources each is for, and which hold paths and secrets.
 */
#include "ufs/source.h"

#define FIELD(member) .offset = offsetof(struct source_settings, member)

static const char *const addressing_names[] = {"auto", "path", "virtual", NULL};
static const char *const encoding_names[] = {"auto", "url", "none", NULL};

const struct option_spec source_options[] = {
    {"metadata-ttl", OPTION_DURATION, FIELD(metadata_ttl_ms), "DURATION", NULL,
     "how long a listing is believed: 1s, 5m, forever (default: the worker's, or 5m)"},
    {"manifest", OPTION_TEXT, FIELD(manifest), "FILE_OR_URL", NULL,
     "take the files from this list, and do not list the source"},
    {"replicas", OPTION_COUNT, FIELD(replicas), "N", NULL,
     "read each block from any of N workers (default: the worker's, or 1)", .min = 1,
     .max = SOURCE_REPLICAS_MAX},
    {"rw", OPTION_SWITCH, FIELD(rw), NULL, NULL,
     "let programs write to a bucket or a directory through the mount"},
    {"endpoint", OPTION_TEXT, FIELD(endpoint), "URL", NULL,
     "the S3 server (default: $AWS_ENDPOINT_URL or the profile's, else AWS)",
     .is_for_access = true},
    {"region", OPTION_TEXT, FIELD(region), "REGION", NULL,
     "the bucket's region (default: $AWS_REGION or the profile's, else it is found out)",
     .is_for_access = true},
    {"profile", OPTION_TEXT, FIELD(profile), "NAME", NULL,
     "the AWS profile to use (default: $AWS_PROFILE)", .is_for_access = true},
    {"no-sign-request", OPTION_SWITCH, FIELD(no_sign_request), NULL, NULL,
     "read a public bucket without credentials", .is_for_access = true},
    {"requester-pays", OPTION_SWITCH, FIELD(requester_pays), NULL, NULL,
     "accept the charges of a requester-pays bucket", .is_for_access = true},
    {"addressing-style", OPTION_CHOICE, FIELD(addressing_style), "STYLE", NULL,
     "the bucket goes in the URL's path or its host: auto, path or virtual",
     .choices = addressing_names, .is_for_access = true},
    {"list-encoding", OPTION_CHOICE, FIELD(list_encoding), "NAME", NULL,
     "how listed keys are spelt, for a store that misstates it: auto, url or none",
     .choices = encoding_names, .is_for_access = true},
    {"ca-bundle", OPTION_TEXT, FIELD(ca_bundle), "FILE", NULL,
     "trust the certificates in this PEM file, and not the system's", .is_for_access = true},
    {"proxy", OPTION_TEXT, FIELD(proxy), "URL", NULL,
     "the proxy to go through, or none (default: $https_proxy, $http_proxy, $no_proxy)",
     .is_for_access = true},
    {"header", OPTION_LIST, FIELD(headers), "'NAME: VALUE'", NULL,
     "send this to a web folder's server; may repeat", .is_for_access = true, .holds_commas = true},
    {"bearer-token-file", OPTION_TEXT, FIELD(bearer_token_file), "FILE", NULL,
     "send a web folder's server the token in this file, which may be rewritten",
     .is_for_access = true},
    {"allow-links-into", OPTION_LIST, FIELD(link_targets), "DIR", NULL,
     "follow a directory source's links into this folder too; may repeat", .is_for_access = true},
    {0},
};

void source_settings_free(struct source_settings *settings)
{
    strings_free(&settings->headers);
    strings_free(&settings->link_targets);
}
