/* The AWS CLI's settings: its variables, and one profile of its config and credentials files. */
#pragma once

#include "base/options.h"

/* Each setting is "key=value"; one that is nested under `s3 =` has the key "s3.NAME". */
struct aws_profile {
    char *name;
    bool exists;                /* either file has a section for it */
    bool was_named;             /* rather than taken by default */
    struct strings credentials; /* its section of the credentials file */
    struct strings config;      /* and of the config file */
    struct strings services;    /* the section that its `services` names */
};

/*
 * `name` may be NULL for $AWS_PROFILE or else "default". Relative paths start from `folder`, or if
 * that is NULL, from the working directory. A missing file is an empty one. On failure too,
 * aws_profile_free() is due.
 */
int aws_profile_load(struct aws_profile *profile, const char *name, const char *folder,
                     struct error *err);

void aws_profile_free(struct aws_profile *profile);

/* These give NULL for what is unset or empty. */
const char *aws_variable(const char *name);
const char *aws_setting(const struct strings *section, const char *key);
const char *aws_profile_get(const struct aws_profile *profile, const char *key);

enum aws_service { AWS_S3, AWS_STS };

/* The endpoint that the variables or else the profile give a service. */
const char *aws_endpoint(const struct aws_profile *profile, enum aws_service service);

/* "amazonaws.com", or its like in the region's part of the world. */
const char *aws_domain(const char *region);

/* `path` with "~/" expanded, and from `folder` if it is relative. On the heap; NULL without room.
 */
char *aws_path(const char *folder, const char *path);
