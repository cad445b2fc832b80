#include "engine/model_files.h"

#include <fcntl.h>
#include <pthread.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/parallel.h"

enum {
    PIECE_BYTES = 4 << 20, /* hashed on its own, so that threads can share a file */
    READ_BYTES = 256 << 10,
    COPIES_MAX = 4,
    COARSE_TICK_S = 2, /* of the file systems whose times have no fraction of a second */
};

struct model_files {
    struct digest digest;
    pthread_mutex_t repair_lock; /* held while files are read; taken before `lock` */

    pthread_mutex_t lock;
    struct file_set live; /* its `fds` are the model's */
    struct file_set copies[COPIES_MAX];
    size_t next_copy;
    uint64_t generation; /* of `live` */
};

static int read_identity(int fd, struct file_identity *ret, struct error *err) {
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_from_errno(err, "cannot examine the file: %m");
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERROR_INVALID_ARGUMENT, "the descriptor is not a regular file");
    *ret = (struct file_identity){
        .device = status.st_dev,
        .inode = status.st_ino,
        .bytes = (uint64_t)status.st_size,
        .owner = status.st_uid,
        .modified_s = status.st_mtim.tv_sec,
        .modified_ns = status.st_mtim.tv_nsec,
        .changed_s = status.st_ctim.tv_sec,
        .changed_ns = status.st_ctim.tv_nsec,
    };
    return 0;
}

/* File times come from a coarse clock: a second write within its tick would leave them the same. */
static bool changed_this_tick(const struct file_identity *identity) {
    struct timespec now;

    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (identity->changed_s > now.tv_sec + 1 || identity->changed_s <= now.tv_sec - COARSE_TICK_S)
        return false;
    if (identity->changed_ns == 0)
        return true;
    return identity->changed_s > now.tv_sec ||
           (identity->changed_s == now.tv_sec && identity->changed_ns >= now.tv_nsec);
}

int file_identify(int fd, struct file_identity *ret, struct error *err) {
    int flags = fcntl(fd, F_GETFL);

    if (read_identity(fd, ret, err) < 0)
        return -1;
    if (flags < 0 || (flags & O_PATH) || (flags & O_ACCMODE) == O_WRONLY)
        return error_set(err, ERROR_INVALID_ARGUMENT, "the descriptor is not open for reading");
    while (changed_this_tick(ret))
        nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS}, NULL);
    return 0;
}

int file_set_resize(struct file_set *set, size_t count, struct error *err) {
    int *fds = reallocarray(set->fds, count, sizeof *fds);
    if (!fds)
        return error_no_memory(err);
    set->fds = fds;

    struct file_identity *identities = reallocarray(set->identities, count, sizeof *identities);
    if (!identities)
        return error_no_memory(err);
    set->identities = identities;

    while (set->count < count)
        fds[set->count++] = -1;
    return 0;
}

void file_set_reset(struct file_set *set) {
    for (size_t i = 0; i < set->count; i++)
        close_cleanup(&set->fds[i]);
    free(set->fds);
    free(set->identities);
    *set = (struct file_set){0};
}

bool file_set_is_unchanged(const struct file_set *set) {
    struct file_identity now;
    struct error ignored;

    for (size_t i = 0; i < set->count; i++)
        if (read_identity(set->fds[i], &now, &ignored) < 0 ||
            memcmp(&now, &set->identities[i], sizeof now) != 0)
            return false;
    return true;
}

uint64_t file_set_bytes(const struct file_set *set) {
    uint64_t bytes = 0;

    for (size_t i = 0; i < set->count; i++)
        bytes = saturating_add(bytes, set->identities[i].bytes);
    return bytes;
}

struct piece {
    int fd;
    uint64_t offset, bytes;
    struct digest digest;
};

struct hashing {
    struct piece *pieces;
    const struct client *client;
};

static int hash_piece(void *context, size_t index, struct error *err) {
    const struct hashing *hashing = context;
    struct piece *piece = &hashing->pieces[index];
    crypto_generichash_state state;

    if (hashing->client && atomic_load(&hashing->client->gone))
        return error_set(err, ERROR_CANCELLED, "the client is gone");
    AUTO_FREE uint8_t *block = malloc(READ_BYTES);
    if (!block)
        return error_no_memory(err);

    crypto_generichash_init(&state, NULL, 0, DIGEST_BYTES);
    for (uint64_t done = 0; done < piece->bytes; done += READ_BYTES) {
        size_t bytes = MIN(piece->bytes - done, READ_BYTES);
        if (read_exactly(piece->fd, block, bytes, piece->offset + done, err) < 0)
            return -1;
        crypto_generichash_update(&state, block, bytes);
    }
    crypto_generichash_final(&state, piece->digest.bytes, DIGEST_BYTES);
    return 0;
}

int file_set_digest(const struct file_set *set, const struct client *client, struct digest *ret,
                    struct error *err) {
    AUTO_FREE struct piece *pieces =
        calloc(file_set_bytes(set) / PIECE_BYTES + set->count, sizeof *pieces);
    size_t count = 0;

    if (!pieces)
        return error_no_memory(err);
    /* Each file ends in a short piece, if only an empty one, so that their bounds count too. */
    for (size_t i = 0; i < set->count; i++) {
        uint64_t bytes = set->identities[i].bytes;
        for (uint64_t offset = 0; offset <= bytes; offset += PIECE_BYTES)
            pieces[count++] = (struct piece){set->fds[i], offset, MIN(bytes - offset, PIECE_BYTES)};
    }
    if (parallel_for(count, 0, hash_piece, &(struct hashing){pieces, client}, err) < 0)
        return -1;

    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, DIGEST_BYTES);
    for (size_t i = 0; i < count; i++)
        crypto_generichash_update(&state, pieces[i].digest.bytes, DIGEST_BYTES);
    crypto_generichash_final(&state, ret->bytes, DIGEST_BYTES);
    return 0;
}

int model_files_new(const int *fds, const struct file_set *set, const struct digest *digest,
                    struct model_files **ret, struct error *err) {
    struct model_files *files = calloc(1, sizeof *files);

    if (!files)
        return error_no_memory(err);
    files->digest = *digest;
    pthread_mutex_init(&files->repair_lock, NULL);
    pthread_mutex_init(&files->lock, NULL);
    if (file_set_resize(&files->live, set->count, err) < 0) {
        model_files_free(files);
        return -1;
    }
    memcpy(files->live.fds, fds, set->count * sizeof *fds);
    memcpy(files->live.identities, set->identities, set->count * sizeof *set->identities);
    *ret = files;
    return 0;
}

void model_files_free(struct model_files *files) {
    if (!files)
        return;
    files->live.count = 0; /* the model closes them */
    file_set_reset(&files->live);
    for (size_t i = 0; i < COPIES_MAX; i++)
        file_set_reset(&files->copies[i]);
    pthread_mutex_destroy(&files->repair_lock);
    pthread_mutex_destroy(&files->lock);
    free(files);
}

static bool begins_with(const struct file_set *set, const struct file_identity *identities,
                        size_t count) {
    return set->count >= count &&
           memcmp(set->identities, identities, count * sizeof *identities) == 0;
}

bool model_files_match(struct model_files *files, const struct file_identity *identities,
                       size_t count) {
    pthread_mutex_lock(&files->lock);
    bool found = begins_with(&files->live, identities, count);
    for (size_t i = 0; i < COPIES_MAX && !found; i++)
        found = begins_with(&files->copies[i], identities, count);
    pthread_mutex_unlock(&files->lock);
    return found;
}

/* Exchanges `set` with a copy, which is how a copy is both stored and taken out. */
static void swap_copy(struct model_files *files, size_t index, struct file_set *set) {
    pthread_mutex_lock(&files->lock);
    struct file_set old = files->copies[index];
    files->copies[index] = *set;
    pthread_mutex_unlock(&files->lock);
    *set = old;
}

void model_files_add_copy(struct model_files *files, struct file_set *set) {
    pthread_mutex_lock(&files->repair_lock);
    if (!model_files_match(files, set->identities, set->count))
        swap_copy(files, files->next_copy++ % COPIES_MAX, set);
    pthread_mutex_unlock(&files->repair_lock);
    file_set_reset(set);
}

/* Makes `source`, which may be `live` itself, the live set if its content is still the model's. */
static bool adopt(struct model_files *files, const struct file_set *source) {
    size_t size = source->count * sizeof *source->identities;
    AUTO_FREE struct file_identity *identities = malloc(size);
    struct file_set now = {source->count, source->fds, identities};
    struct digest digest;
    struct error ignored;

    if (!identities)
        return false;
    for (size_t i = 0; i < now.count; i++)
        if (file_identify(now.fds[i], &identities[i], &ignored) < 0 ||
            identities[i].bytes != source->identities[i].bytes)
            return false;
    if (memcmp(identities, source->identities, size) != 0 &&
        (file_set_digest(&now, NULL, &digest, &ignored) < 0 ||
         memcmp(&digest, &files->digest, sizeof digest) != 0))
        return false;

    files->generation++;
    for (size_t i = 0; i < now.count && source != &files->live; i++)
        if (dup3(now.fds[i], files->live.fds[i], O_CLOEXEC) < 0)
            return false;
    pthread_mutex_lock(&files->lock);
    memcpy(files->live.identities, identities, size);
    pthread_mutex_unlock(&files->lock);
    return true;
}

static bool repair(struct model_files *files) {
    if (adopt(files, &files->live))
        return true;
    for (size_t i = 0; i < COPIES_MAX; i++) {
        if (files->copies[i].count == 0)
            continue;
        bool adopted = adopt(files, &files->copies[i]);
        struct file_set spent = {0};
        swap_copy(files, i, &spent);
        file_set_reset(&spent);
        if (adopted)
            return true;
    }
    return false;
}

int model_files_begin_reading(struct model_files *files, uint64_t *ret_ticket, struct error *err) {
    pthread_mutex_lock(&files->repair_lock);
    bool intact = file_set_is_unchanged(&files->live) || repair(files);
    uint64_t generation = files->generation;
    pthread_mutex_unlock(&files->repair_lock);

    if (!intact)
        return error_set(err, ERROR_IO,
                         "the model's file has changed since it was loaded; load it again");
    *ret_ticket = generation;
    return 0;
}

bool model_files_end_reading(struct model_files *files, uint64_t ticket) {
    pthread_mutex_lock(&files->repair_lock);
    bool intact = files->generation == ticket && file_set_is_unchanged(&files->live);
    pthread_mutex_unlock(&files->repair_lock);
    return intact;
}
