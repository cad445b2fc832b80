#include "generate/kept_caches.h"

#include <utlist.h>

/* The latest comes first. */
struct kept_cache {
    struct kv_cache *cache;
    uint32_t *tokens;
    uint32_t count;
    struct kept_cache *prev, *next;
};

static void drop(struct model_handle *handle, struct kept_cache *kept) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is on the list */
    DL_DELETE(handle->kept, kept);
    kv_cache_free(kept->cache);
    free(kept->tokens);
    free(kept);
}

void kept_caches_free(struct model_handle *handle) {
    while (handle->kept)
        drop(handle, handle->kept);
}

/* The prompt's last token is always computed, for its logits. */
static uint32_t common_prefix(const struct kept_cache *kept, const struct generation *generation) {
    size_t most = kept->cache->buffer ? MIN(kept->count, generation->prompt_count - 1) : 0;
    uint32_t count = 0;

    while (count < most && kept->tokens[count] == generation->tokens.items[count])
        count++;
    return count;
}

static int count_kept(const struct model_handle *handle) {
    const struct kept_cache *kept;
    int count;

    DL_COUNT(handle->kept, kept, count);
    return count;
}

/* A conversation that shares little with it keeps its cache, unless that is the next to go. That
 * one serves even with nothing in common, since its commands are recorded already. */
void kept_caches_take(struct generation *generation) {
    struct model_handle *handle = generation->spec.handle;
    bool is_full = count_kept(handle) == LIMIT_KEPT_CACHES;
    struct kept_cache *best = NULL;

    for (struct kept_cache *kept = handle->kept; kept && !generation->encoded.buffer;
         kept = kept->next) {
        uint32_t common = common_prefix(kept, generation);
        bool goes_next = is_full && !kept->next;
        bool is_spare =
            goes_next || 2 * (uint64_t)common >= MIN(kept->count, generation->prompt_count);
        if ((is_spare && common > generation->cached) || (goes_next && !best)) {
            best = kept;
            generation->cached = common;
        }
    }
    if (best) {
        generation->slot = (struct kv_slot){TAKE(best->cache)};
        drop(handle, best);
    }
}

void kept_caches_put(struct generation *generation) {
    struct model_handle *handle = generation->spec.handle;
    struct kept_cache *kept =
        generation->cached > 0 && !generation->encoded.buffer ? malloc(sizeof *kept) : NULL;

    if (!kept)
        return;
    if (count_kept(handle) == LIMIT_KEPT_CACHES)
        drop(handle, handle->kept->prev);
    *kept = (struct kept_cache){TAKE(generation->slot.cache), TAKE(generation->tokens.items),
                                generation->cached};
    DL_PREPEND(handle->kept, kept);
    handle->free_kept = kept_caches_free;
}
