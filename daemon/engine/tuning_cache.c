#include "engine/tuning_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "base/io.h"
#include "engine/plan_cache.h"
#include "engine/state.h"
#include "tune/tuner.h"

int tuning_cache_list(struct engine *engine, tuning_record_visitor *visit, void *context,
                      struct error *err) {
    return tuning_store_list(engine->store, gpu_device(engine->gpu)->identity, visit, context, err);
}

static int count_record(void *count, const struct tuning_record *record, struct error *err) {
    ++*(size_t *)count;
    return 0;
}

static int count_records(struct engine *engine, size_t *ret_count, struct error *err) {
    *ret_count = 0;
    return tuning_store_list(engine->store, NULL, count_record, ret_count, err);
}

int tuning_cache_export(struct engine *engine, int *ret_fd, size_t *ret_count, struct error *err) {
    AUTO_FREE char *text = NULL;
    size_t bytes;

    if (tuning_store_export(engine->store, &text, &bytes, err) < 0 ||
        count_records(engine, ret_count, err) < 0)
        return -1;

    errno = ENOSPC; /* what a short write means */
    AUTO_CLOSE int fd = memfd_create("vkinfer-cache", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || pwrite(fd, text, bytes, 0) != (ssize_t)bytes ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_SEAL) < 0)
        return error_from_errno(err, "cannot put the export in a memfd: %m");
    *ret_fd = TAKE_FD(fd);
    return 0;
}

static int reload(struct engine *engine, struct error *err) {
    if (tuner_reload(engine->tuner, err) < 0)
        return -1;
    plan_cache_drop(engine->plans, NULL);
    return 0;
}

int tuning_cache_import(struct engine *engine, int fd, size_t *ret_count, struct error *err) {
    struct file_identity file;

    if (file_identify(fd, &file, err) < 0)
        return -1;
    if (file.bytes > LIMIT_TUNING_IMPORT_BYTES)
        return error_set(err, ERROR_LIMIT, "the file is past the limit of %" PRIu64 " bytes",
                         LIMIT_TUNING_IMPORT_BYTES);

    AUTO_FREE char *text = calloc(file.bytes + 1, 1);
    if (!text)
        return error_no_memory(err);
    if (read_exactly(fd, text, file.bytes, 0, err) < 0 ||
        tuning_store_import(engine->store, text, file.bytes, ret_count, err) < 0)
        return -1;
    return reload(engine, err);
}

int tuning_cache_clear(struct engine *engine, size_t *ret_count, struct error *err) {
    if (count_records(engine, ret_count, err) < 0 || tuning_store_clear(engine->store, err) < 0)
        return -1;
    return reload(engine, err);
}
