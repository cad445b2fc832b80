/* Sorts the dispatches into levels, with one barrier between neighbours: a dependent dispatch costs
 * many times what an independent one does. Each runs as late as it can, which keeps its result
 * alive for the shortest time. A repeat has its levels to itself. */
#include "compiler/compilation.h"

enum section {
    SECTION_TAIL,
    SECTION_BODY,
    SECTION_HEAD
};

/* Heights count levels from the end, starting at 1. */
struct later_uses {
    uint32_t any, write;
};

static bool touches(const struct plan *plan, const struct dispatch *dispatch, enum space space) {
    for (int slot = 0; slot < SLOTS; slot++)
        if (dispatch->slots[slot] != NO_STORAGE &&
            plan->storages.items[dispatch->slots[slot]].space == space)
            return true;
    return false;
}

static bool moves_chunk(const struct compilation *c, const struct dispatch *dispatch) {
    for (int slot = 0; slot < SLOTS; slot++)
        if (dispatch->slots[slot] != NO_STORAGE && moves_in_chunks(c, dispatch->slots[slot]))
            return true;
    return false;
}

static enum section section_of(const struct compilation *c, const struct dispatch *dispatch) {
    if (touches(c->plan, dispatch, SPACE_OUTPUT))
        return SECTION_TAIL;
    return touches(c->plan, dispatch, SPACE_INPUT) && !moves_chunk(c, dispatch) ? SECTION_HEAD
                                                                                : SECTION_BODY;
}

static uint32_t place_dispatch(const struct dispatch *dispatch, struct later_uses *uses,
                               uint32_t height) {
    for (int slot = 0; slot < SLOTS; slot++) {
        if (dispatch->slots[slot] == NO_STORAGE)
            continue;
        const struct later_uses *use = &uses[dispatch->slots[slot]];
        height = MAX(height, 1 + (dispatch->written_slots >> slot & 1 ? use->any : use->write));
    }
    for (int slot = 0; slot < SLOTS; slot++) {
        if (dispatch->slots[slot] == NO_STORAGE)
            continue;
        struct later_uses *use = &uses[dispatch->slots[slot]];
        use->any = MAX(use->any, height);
        if (dispatch->written_slots >> slot & 1)
            use->write = height;
    }
    return height;
}

/* Returns the number of levels. */
static uint32_t find_heights(struct compilation *c, uint32_t *heights) {
    struct plan *plan = c->plan;
    struct later_uses *uses = ARENA_NEW(c->builder.arena, struct later_uses, plan->storages.count);
    uint32_t top = 0;

    for (enum section section = SECTION_TAIL; section <= SECTION_HEAD; section++) {
        uint32_t lowest = top + 1;
        const struct repeat *repeat = NULL;
        for (size_t i = plan->dispatches.count; i-- > 0;) {
            if (section_of(c, &plan->dispatches.items[i]) != section)
                continue;
            if (plan->dispatches.items[i].repeat != repeat)
                lowest = top + 1;
            repeat = plan->dispatches.items[i].repeat;
            heights[i] = place_dispatch(&plan->dispatches.items[i], uses, lowest);
            top = MAX(top, heights[i]);
            plan->head_count += section == SECTION_HEAD;
            plan->tail_count += section == SECTION_TAIL;
        }
    }
    return top;
}

/* So far a repeat's `end` follows its last dispatch, and others lie between its own. None of those
 * needs its results, so they go before it. */
static void gather_repeats(struct compilation *c) {
    struct dispatch *dispatches = c->plan->dispatches.items;
    size_t count = c->plan->dispatches.count;
    const struct dispatch *unsorted =
        arena_copy(c->builder.arena, dispatches, count * sizeof *dispatches);
    uint32_t *starts = ARENA_NEW(c->builder.arena, uint32_t, count + 1);

    for (size_t i = 0; i < count; i++)
        starts[unsorted[i].repeat ? unsorted[i].repeat->end : i + 1]++;
    for (size_t i = 1; i < count; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        dispatches[starts[unsorted[i].repeat ? unsorted[i].repeat->end - 1 : i]++] = unsorted[i];
}

static void bound_repeats(struct plan *plan) {
    for (uint32_t i = 0; i < plan->dispatches.count; i++) {
        struct repeat *repeat = (struct repeat *)plan->dispatches.items[i].repeat;
        if (!repeat)
            continue;
        if (i == 0 || plan->dispatches.items[i - 1].repeat != repeat)
            repeat->first = i;
        repeat->end = i + 1;
    }
}

/* The head is bound for each job, so it goes on for as long as inputs or state are used. */
static void extend_head(struct plan *plan) {
    for (size_t i = plan->head_count; i < plan->dispatches.count - plan->tail_count; i++) {
        const struct dispatch *dispatch = &plan->dispatches.items[i];
        if (touches(plan, dispatch, SPACE_STATE) || touches(plan, dispatch, SPACE_INPUT))
            plan->head_count = dispatch->repeat ? dispatch->repeat->end : i + 1;
    }
}

uint32_t *sort_into_levels(struct compilation *c) {
    struct arena *arena = c->builder.arena;

    if (c->plan->turns > 0)
        gather_repeats(c);
    struct dispatch *dispatches = c->plan->dispatches.items;
    size_t count = c->plan->dispatches.count;
    uint32_t *heights = ARENA_NEW(arena, uint32_t, count);
    uint32_t *levels = ARENA_NEW(arena, uint32_t, count);
    uint32_t level_count = find_heights(c, heights);

    uint32_t *starts = ARENA_NEW(arena, uint32_t, level_count + 1);
    for (size_t i = 0; i < count; i++)
        starts[level_count - heights[i] + 1]++;
    for (uint32_t level = 1; level < level_count; level++)
        starts[level] += starts[level - 1];

    const struct dispatch *unsorted = arena_copy(arena, dispatches, count * sizeof *dispatches);
    /* A chunk's transfer starts first, or it would wait for a free compute unit. */
    for (int is_first = true; is_first >= false; is_first--) {
        for (size_t i = 0; i < count; i++) {
            uint32_t level = level_count - heights[i];
            if (moves_chunk(c, &unsorted[i]) != is_first)
                continue;
            levels[starts[level]] = level;
            dispatches[starts[level]++] = unsorted[i];
        }
    }
    for (size_t i = 1; i < count; i++)
        dispatches[i].barrier = levels[i] != levels[i - 1];
    bound_repeats(c->plan);
    c->plan->has_chunks = c->chunked_input > 0;
    extend_head(c->plan);
    return levels;
}
