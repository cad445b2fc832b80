/* One command's connection, with the model and job of the commands that take a model. */
#pragma once

#include "options.h"

struct session {
    const struct options *options;
    const char *operand; /* the model or file that the command names */
    struct words files;  /* the operands after that */
    vki_client *client;
    vki_model *model;
    vki_job *job;
    bool has_answered; /* standard output has its JSON, though the command fails */
    char *daemon_log;  /* of the private daemon, if this process started it */
};

/* Finds the daemon, or starts a private one. */
int session_connect(struct session *session, vki_error *err);
/* Loads the operand, and makes a job for it. */
int session_load(struct session *session, vki_error *err);
int session_new_job(struct session *session, vki_error *err);
/* Passes on to standard error what a private daemon has said. */
void session_print_daemon_log(const struct session *session);
void session_clear(struct session *session);

/* The commands. Each gets a connected session, with the model loaded if it takes one. */
int command_run(struct session *session, vki_error *err);
int command_check(struct session *session, vki_error *err);
int command_plan(struct session *session, vki_error *err);
int command_tune(struct session *session, vki_error *err);
int command_bench(struct session *session, vki_error *err);
int command_profile(struct session *session, vki_error *err);
int command_status(struct session *session, vki_error *err);
int command_devices(struct session *session, vki_error *err);
int command_gc(struct session *session, vki_error *err);
int command_cache_list(struct session *session, vki_error *err);
int command_cache_export(struct session *session, vki_error *err);
int command_cache_import(struct session *session, vki_error *err);
int command_cache_clear(struct session *session, vki_error *err);
