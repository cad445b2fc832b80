#include "plan/plan.h"

#include <stdio.h>

enum {
    MARKS_PER_ROW_MAX = 65536, /* the texels that every device allows a buffer's view */
    /* Dispatches that run side by side get a row each, up to this many. */
    SEPARATE_MARK_ROWS = 64,
    /* So many neighbours have the same number in their rows, and may share their parameters. */
    SHARING_MARK_ROWS = 48,
};

const char *variant_format(const struct variant *variant, char text[VARIANT_TEXT_MAX]) {
    int knobs = VARIANT_KNOBS;
    int length = snprintf(text, VARIANT_TEXT_MAX, "algorithm %u, %u threads", variant->algorithm,
                          variant->workgroup[0] * variant->workgroup[1] * variant->workgroup[2]);

    while (knobs > 0 && variant->knobs[knobs - 1] == 0)
        knobs--;
    for (int i = 0; i < knobs; i++)
        length += snprintf(text + length, VARIANT_TEXT_MAX - length, "%s %u",
                           i == 0 ? ", knobs" : "", variant->knobs[i]);
    if (variant->subgroup)
        length += snprintf(text + length, VARIANT_TEXT_MAX - length, ", subgroups of %u",
                           variant->subgroup);
    snprintf(text + length, VARIANT_TEXT_MAX - length, "%s", variant->baked ? ", baked" : "");
    return text;
}

struct plan *plan_new(void) {
    AUTO(arena) *memory = arena_new(LIMIT_COMPILER_BYTES);
    struct plan *plan = memory ? ARENA_NEW(memory, struct plan, 1) : NULL;

    if (plan)
        plan->memory = TAKE(memory);
    return plan;
}

void plan_free(struct plan *plan) {
    if (!plan)
        return;
    free(plan->literals.items);
    free(plan->dispatches.items);
    arena_free(plan->memory);
}

int plan_reserve(struct plan *plan, size_t dispatches, struct error *err) {
    if (dispatches == 0)
        return 0;
    plan->dispatches.items = reallocarray(NULL, dispatches, sizeof(struct dispatch));
    plan->literals.items = reallocarray(NULL, dispatches, PARAMETER_BLOCK_BYTES);
    if (!plan->dispatches.items || !plan->literals.items)
        return error_no_memory(err);
    plan->dispatches.capacity = dispatches;
    plan->literals.capacity = dispatches * PARAMETER_BLOCK_BYTES;
    return 0;
}

int plan_add_storage(struct plan *plan, enum space space, uint32_t index, uint64_t bytes,
                     storage_id *ret, struct error *err) {
    struct storage storage = {.space = space, .index = index, .bytes = round_up(bytes, 4)};

    if (space == SPACE_COUNTERS || space == SPACE_STATUS) {
        uint64_t *end = space == SPACE_COUNTERS ? &plan->counter_bytes : &plan->status_bytes;
        storage.offset = *end;
        *end += round_up(bytes, STORAGE_ALIGNMENT);
    }
    if (!ARRAY_PUSH(plan->memory, &plan->storages, storage))
        return error_no_memory(err);
    *ret = (storage_id)plan->storages.count - 1;
    return 0;
}

int plan_add_literal(struct plan *plan, const void *data, size_t bytes, uint64_t *ret_offset,
                     struct error *err) {
    size_t offset = plan->literals.count;
    size_t end = offset + round_up(bytes, STORAGE_ALIGNMENT);

    while (plan->literals.capacity < end)
        if (!array_grow(NULL, (void **)&plan->literals.items, &plan->literals.capacity, 1))
            return error_no_memory(err);
    memcpy(plan->literals.items + offset, data, bytes);
    memset(plan->literals.items + offset + bytes, 0, end - offset - bytes);
    plan->literals.count = end;
    *ret_offset = offset;
    return 0;
}

/* A model's layers repeat a few blocks. The weights push a block that is used once a job out of the
 * cache, and a dispatch can do nothing until it has come back. */
static void share_parameters(const struct plan *plan, const struct dispatch *first,
                             struct dispatch *dispatch) {
    const uint8_t *blocks = plan->literals.items;

    for (const struct dispatch *earlier = first; earlier < dispatch; earlier++) {
        if (earlier->shader == dispatch->shader &&
            memcmp(blocks + earlier->parameters, blocks + dispatch->parameters,
                   PARAMETER_BLOCK_BYTES) == 0) {
            dispatch->parameters = earlier->parameters;
            return;
        }
    }
}

void plan_number_marks(struct plan *plan) {
    size_t count = plan->dispatches.count;
    size_t rows = MAX(ceil_div(count, MARKS_PER_ROW_MAX),
                      MIN(count, count > SHARING_MARK_ROWS / 2 ? SHARING_MARK_ROWS : 1));
    size_t side_by_side = 0;

    ARRAY_FOREACH (dispatch, &plan->dispatches) {
        side_by_side = dispatch->barrier ? 1 : side_by_side + 1;
        rows = MAX(rows, MIN(side_by_side, SEPARATE_MARK_ROWS));
    }
    plan->mark_rows = (uint32_t)rows;
    for (size_t i = 0; i < count; i++) {
        uint8_t *frame = plan->literals.items + plan->dispatches.items[i].parameters;
        uint32_t mark = (uint32_t)(i / rows);
        memcpy(frame + offsetof(struct frame_parameters, mark), &mark, sizeof mark);
        share_parameters(plan, &plan->dispatches.items[mark * rows], &plan->dispatches.items[i]);
    }
}

size_t plan_barrier_count(const struct plan *plan) {
    size_t count = 0;

    ARRAY_FOREACH (dispatch, &plan->dispatches)
        count += dispatch->barrier;
    return count;
}
