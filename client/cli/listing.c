#include "listing.h"

#include <dirent.h>
#include <string.h>

static int add_file(struct listing *listing, const char *path, vki_error *err) {
    if (listing->count == listing->capacity) {
        size_t capacity = 2 * listing->capacity + 1;
        struct listed *grown = reallocarray(listing->items, capacity, sizeof *grown);
        if (!grown)
            return fail_no_memory(err);
        listing->items = grown;
        listing->capacity = capacity;
    }

    const char *name = basename(path);
    const char *dot = strrchr(name, '.');
    struct listed *item = &listing->items[listing->count++];
    item->path = strdup(path);
    /* A stem of dots would name another folder. */
    item->stem = dot && *name != '.' ? strndup(name, (size_t)(dot - name)) : strdup(name);
    return item->path && item->stem ? 0 : fail_no_memory(err);
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

/* A link that leads nowhere is listed, so that it is reported. */
static int add_entry(struct listing *listing, const char *folder, const char *name,
                     vki_error *err) {
    AUTO_FREE char *path = path_join(folder, name, "");
    struct stat status;

    if (!path)
        return fail_no_memory(err);
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode) ? 0 : add_file(listing, path, err);
}

static int add_folder(struct listing *listing, const char *folder, vki_error *err) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_visible, versionsort);
    int result = count < 0 ? fail(err, VKI_ERROR_IO, "%s: cannot list: %m", folder) : 0;

    for (int i = 0; i < count; i++) {
        result = result ?: add_entry(listing, folder, entries[i]->d_name, err);
        free(entries[i]);
    }
    free((void *)entries);
    return result;
}

static int compare_stems(const void *left, const void *right) {
    const struct listed *a = *(struct listed *const *)left;
    const struct listed *b = *(struct listed *const *)right;

    return strcasecmp(a->stem, b->stem) ?: (a > b) - (a < b);
}

/* The later holders of a stem get their place in the list added. That may be taken too. */
static int separate_stems(struct listing *listing, struct listed **sorted, vki_error *err) {
    for (bool changed = true; changed;) {
        changed = false;
        qsort((void *)sorted, listing->count, sizeof(struct listed *), compare_stems);
        for (size_t i = listing->count - 1; i > 0; i--) {
            char *stem = NULL;
            if (strcasecmp(sorted[i]->stem, sorted[i - 1]->stem) != 0)
                continue;
            if (asprintf(&stem, "%s+%td", sorted[i]->stem, sorted[i] - listing->items + 1) < 0)
                return fail_no_memory(err);
            free(sorted[i]->stem);
            sorted[i]->stem = stem;
            changed = true;
        }
    }
    return 0;
}

static int compare_identities(const void *left, const void *right) {
    const struct identity *a = left;
    const struct identity *b = right;

    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

static bool identify(const char *path, struct identity *ret) {
    struct stat status;

    if (stat(path, &status) != 0)
        return false;
    *ret = (struct identity){status.st_dev, status.st_ino};
    return true;
}

int listing_make(const struct words *paths, struct listing *listing, vki_error *err) {
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if ((is_folder(path) ? add_folder(listing, path, err) : add_file(listing, path, err)) != 0)
            return -1;
    }
    if (listing->count == 0)
        return fail_file(err, "%s has no files; folders within it are not searched",
                         paths->items[0]);

    AUTO_FREE struct listed **sorted = (struct listed **)calloc(listing->count, sizeof(void *));
    listing->identities = calloc(listing->count, sizeof *listing->identities);
    if (!sorted || !listing->identities)
        return fail_no_memory(err);
    for (size_t i = 0; i < listing->count; i++) {
        sorted[i] = &listing->items[i];
        identify(listing->items[i].path, &listing->identities[i]);
    }
    qsort(listing->identities, listing->count, sizeof *listing->identities, compare_identities);
    return separate_stems(listing, sorted, err);
}

void listing_clear(struct listing *listing) {
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->items[i].path);
        free(listing->items[i].stem);
    }
    free(listing->items);
    free(listing->identities);
}

bool listing_has(const struct listing *listing, const char *path) {
    struct identity identity;

    return listing->count > 0 && identify(path, &identity) &&
           bsearch(&identity, listing->identities, listing->count, sizeof identity,
                   compare_identities);
}
