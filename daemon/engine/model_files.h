/* The files that a model was loaded from. Weights are read from them long after the load, so they
 * are known by a digest of their content, and watched through their identity: what fstat() says.
 * Everything here may block, and may be called from any thread. */
#pragma once

#include "base/error.h"
#include "engine/engine.h"

enum {
    DIGEST_BYTES = 32
};

struct digest {
    uint8_t bytes[DIGEST_BYTES];
};

/* Compared with memcmp. */
struct file_identity {
    uint64_t device, inode, bytes, owner;
    int64_t modified_s, modified_ns, changed_s, changed_ns;
};

/* Refuses all but regular files that are open for reading. Waits, if the file was written just now,
 * until another write would show in its times. */
int file_identify(int fd, struct file_identity *ret, struct error *err);

/* A model's own file, then its external data. */
struct file_set {
    size_t count;
    int *fds; /* -1 for one that has not come yet */
    struct file_identity *identities;
};

int file_set_resize(struct file_set *set, size_t count, struct error *err);
/* Closes the descriptors. */
void file_set_reset(struct file_set *set);
bool file_set_is_unchanged(const struct file_set *set);
uint64_t file_set_bytes(const struct file_set *set);

/* Reads all of it, on several threads. Stops when `client`, which may be NULL, is gone. */
int file_set_digest(const struct file_set *set, const struct client *client, struct digest *ret,
                    struct error *err);

/* The descriptors that a model reads, and other copies of the same content to fall back on. */
struct model_files;

/* `fds` are the model's duplicates of `set`. They must outlive the result, which may point them at
 * another copy. */
int model_files_new(const int *fds, const struct file_set *set, const struct digest *digest,
                    struct model_files **ret, struct error *err);
void model_files_free(struct model_files *files);

/* Whether some copy begins with these `count` files. Never blocks. */
bool model_files_match(struct model_files *files, const struct file_identity *identities,
                       size_t count);
/* Takes `set`, which has the same digest, and leaves it empty. */
void model_files_add_copy(struct model_files *files, struct file_set *set);

/* Before reading: makes sure that the descriptors hold the content that was loaded. A file that was
 * only renamed or touched is read again; one that changed is replaced by a copy, or is an error. */
int model_files_begin_reading(struct model_files *files, uint64_t *ret_ticket, struct error *err);
/* After reading: whether nothing has changed since the ticket was given. */
bool model_files_end_reading(struct model_files *files, uint64_t ticket);
