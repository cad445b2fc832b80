/* Writes an instance's descriptor sets and commands. */
#include "gpu/replay/instance.h"

enum {
    UPDATE_BYTES_MAX = 65536, /* of one vkCmdUpdateBuffer() */
};

static VkDescriptorBufferInfo locate_tensor(const struct gpu_instance *instance, size_t index) {
    const struct instance_port *port = &instance->ports[index];
    const struct location *location = &instance->locations[index];

    if (location->route == ROUTE_DIRECT)
        return (VkDescriptorBufferInfo){port->buffer->handle, location->offset};
    return (VkDescriptorBufferInfo){
        (location->route == ROUTE_STAGED ? port->staging : port->bounce)->handle};
}

/* Where a space begins that is one buffer's. */
static VkDescriptorBufferInfo locate_space(const struct gpu_instance *instance,
                                           const struct storage *storage) {
    switch (storage->space) {
    case SPACE_COUNTERS:
        return (VkDescriptorBufferInfo){instance->state->handle, instance->counters_offset};
    case SPACE_STATUS:
        return (VkDescriptorBufferInfo){instance->status->handle};
    case SPACE_WEIGHT:
        return (VkDescriptorBufferInfo){instance->executable->weights[storage->index]->handle};
    case SPACE_INPUT:
    case SPACE_STATE:
        return locate_tensor(instance, storage->index);
    case SPACE_OUTPUT:
        return locate_tensor(instance, instance->plan->inputs.count + storage->index);
    default:
        return (VkDescriptorBufferInfo){instance->state->handle};
    }
}

VkDescriptorBufferInfo locate_storage(const struct gpu_instance *instance,
                                      const struct storage *storage) {
    uint64_t offset = storage->offset;
    VkDescriptorBufferInfo space = {0};

    if (storage->space == SPACE_ARENA)
        space.buffer = arena_activations(instance->arena, &offset)->handle;
    else
        space = locate_space(instance, storage);
    return (VkDescriptorBufferInfo){space.buffer, space.offset + offset, storage->bytes};
}

/* Neighbouring dispatches get different fillers, or the validation layer would take their unused
 * slots for a hazard. */
VkDescriptorBufferInfo locate_filler(const struct gpu_instance *instance, size_t dispatch) {
    uint64_t offset = instance->filler_offset + dispatch % FILLERS * STORAGE_ALIGNMENT;

    return (VkDescriptorBufferInfo){instance->state->handle, offset, STORAGE_ALIGNMENT};
}

void write_view(const struct gpu *gpu, VkDescriptorSet set, uint32_t binding, VkBufferView view) {
    VkWriteDescriptorSet write = {
        .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
        .dstSet = set,
        .dstBinding = binding,
        .descriptorCount = 1,
        .descriptorType = descriptor_type(SET_OF_BUFFERS, binding),
        .pTexelBufferView = &view,
    };

    vkUpdateDescriptorSets(gpu->device, 1, &write, 0, NULL);
}

void write_set(const struct gpu_instance *instance, size_t dispatch, VkDescriptorSet set) {
    const struct plan *plan = instance->plan;
    const storage_id *slots = plan->dispatches.items[dispatch].slots;
    struct set_contents contents = {
        .parameters = {instance->state->handle, plan->dispatches.items[dispatch].parameters,
                       PARAMETER_BLOCK_BYTES},
    };

    for (int slot = 0; slot < SLOTS; slot++) {
        bool is_unused = slots[slot] == NO_STORAGE || plan->storages.items[slots[slot]].bytes == 0;
        contents.slots[slot] = is_unused
                                   ? locate_filler(instance, dispatch)
                                   : locate_storage(instance, &plan->storages.items[slots[slot]]);
    }
    vkUpdateDescriptorSetWithTemplate(instance->gpu->device, set, instance->gpu->set_template,
                                      &contents);
    if (plan->dispatches.items[dispatch].range_checks)
        marks_describe(instance, dispatch, set);
    if (plan->dispatches.items[dispatch].texels > 0)
        write_view(instance->gpu, set, TEXELS_BINDING, instance->texel_views[dispatch]);
}

static void poison_arena(const struct gpu_instance *instance) {
    for (uint64_t done = 0; done < instance->plan->arena_bytes;) {
        const struct gpu_buffer *buffer = arena_activations(instance->arena, &(uint64_t){done});
        uint64_t bytes = MIN(buffer->bytes, instance->plan->arena_bytes - done);
        vkCmdFillBuffer(instance->setup, buffer->handle, 0, bytes, UINT32_MAX);
        done += bytes;
    }
}

/* The literals ride in the command buffer, so a new shape needs no staging and no round trip. */
int record_setup(struct gpu_instance *instance, struct error *err) {
    const struct plan *plan = instance->plan;
    VkBuffer state = instance->state->handle;

    if (commands_begin(instance->commands, &instance->setup, err) < 0)
        return -1;
    for (size_t done = 0; done < plan->literals.count; done += UPDATE_BYTES_MAX)
        vkCmdUpdateBuffer(instance->setup, state, done,
                          MIN(plan->literals.count - done, UPDATE_BYTES_MAX),
                          plan->literals.items + done);
    if (plan->counter_bytes > 0)
        vkCmdFillBuffer(instance->setup, state, instance->counters_offset, plan->counter_bytes, 0);
    if (instance->gpu->config.poison)
        poison_arena(instance);
    commands_barrier(instance->setup, ACCESS_BY_COPIES, ACCESS_BY_SHADERS);
    return commands_end(instance->commands, instance->setup, err);
}

static VkDescriptorSet set_of(const struct gpu_instance *instance, const struct binding *binding,
                              size_t dispatch) {
    struct range body = instance->executable->body;

    if (dispatch < body.first)
        return binding->sets[dispatch];
    if (dispatch < body.end)
        return instance->body_sets[dispatch - body.first];
    return binding->sets[body.first + (dispatch - body.end)];
}

static void push_launch(const struct gpu *gpu, struct launch_constants constants,
                        VkCommandBuffer commands) {
    vkCmdPushConstants(commands, gpu->pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       sizeof constants, &constants);
}

int record_begin(const struct gpu_instance *instance, VkCommandBuffer *commands,
                 struct error *err) {
    if (commands_begin(instance->commands, commands, err) < 0)
        return -1;
    if (instance->executable->has_parts)
        push_launch(instance->gpu, (struct launch_constants){0}, *commands);
    return 0;
}

/* `bound` is the dispatch that was bound before it, or SIZE_MAX. */
static void bind_dispatch(const struct gpu_instance *instance, const struct binding *binding,
                          size_t index, size_t bound, VkCommandBuffer commands) {
    const struct gpu *gpu = instance->gpu;
    const pipeline_id *pipelines = instance->executable->pipelines;
    VkDescriptorSet set = set_of(instance, binding, index);

    if (bound == SIZE_MAX || pipelines[index] != pipelines[bound])
        vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                          pipeline_handle(gpu->pipelines, pipelines[index]));
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, gpu->pipeline_layout, 0, 1,
                            &set, 0, NULL);
    if (instance->plan->dispatches.items[index].image.width > 0)
        vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, gpu->pipeline_layout,
                                SET_OF_TEXTURE, 1, &instance->executable->images[index], 0, NULL);
}

static void record_launches(const struct gpu_instance *instance, const struct binding *binding,
                            struct cursor at, struct cursor end, VkCommandBuffer commands) {
    const struct plan *plan = instance->plan;

    for (size_t bound = SIZE_MAX; !cursor_equal(at, end); at = cursor_after(plan, at)) {
        const struct dispatch *dispatch = &plan->dispatches.items[at.dispatch];

        if (cursor_waits(plan, at))
            commands_barrier(commands, ACCESS_BY_SHADERS, ACCESS_BY_SHADERS);
        if (at.dispatch != bound)
            bind_dispatch(instance, binding, at.dispatch, bound, commands);
        bound = at.dispatch;
        if (dispatch->runs > 0)
            push_launch(instance->gpu, (struct launch_constants){.run = at.run}, commands);
        vkCmdDispatch(commands, dispatch->groups[0], dispatch->groups[1], dispatch->groups[2]);
    }
}

void record_dispatches(const struct gpu_instance *instance, const struct binding *binding,
                       struct range range, VkCommandBuffer commands) {
    record_launches(instance, binding, cursor_at(range.first), cursor_at(range.end), commands);
}

/* No workgroup may run twice, so those that fill no row follow the rows. The barriers let a split
 * sum see what earlier parts have left. */
static void record_part(const struct gpu_instance *instance, const struct binding *binding,
                        const struct piece *piece, VkCommandBuffer commands) {
    size_t index = piece->first.dispatch;
    uint64_t groups = dispatch_workgroups(&instance->plan->dispatches.items[index]);
    uint32_t first = (uint32_t)(groups * piece->part / piece->parts);
    uint32_t end = (uint32_t)(groups * (piece->part + 1) / piece->parts);

    bind_dispatch(instance, binding, index, SIZE_MAX, commands);
    while (first < end) {
        uint32_t across = MIN(end - first, GROUPS_PER_ROW);
        uint32_t down = (end - first) / across;
        commands_barrier(commands, ACCESS_BY_SHADERS, ACCESS_BY_SHADERS);
        push_launch(instance->gpu, (struct launch_constants){first, piece->first.run}, commands);
        vkCmdDispatch(commands, across, down, 1);
        first += across * down;
    }
}

void record_piece(const struct gpu_instance *instance, const struct binding *binding,
                  const struct piece *piece, VkCommandBuffer commands) {
    if (piece->parts > 1)
        record_part(instance, binding, piece, commands);
    else
        record_launches(instance, binding, piece->first, piece->end, commands);
}

struct recording *recording_of(const struct gpu_instance *instance, size_t piece) {
    const struct gpu_executable *executable = instance->executable;
    bool is_shared = piece_is_in_body(executable, &executable->pieces.items[piece]);

    return &(is_shared ? instance->pieces : instance->binding->pieces)[piece];
}

/* Each piece is timed by itself, so that what runs between two of them is not counted. */
int record_piece_once(const struct gpu_instance *instance, size_t piece, struct error *err) {
    const struct gpu_executable *executable = instance->executable;
    struct recording *recording = recording_of(instance, piece);

    if (recording->is_valid)
        return 0;
    if (record_begin(instance, &recording->commands, err) < 0)
        return -1;
    if (instance->timer && piece > 0)
        timer_mark(instance->timer, recording->commands, (uint32_t)(2 * piece));
    record_piece(instance, instance->binding, &executable->pieces.items[piece],
                 recording->commands);
    if (instance->timer && piece + 1 < executable->pieces.count)
        timer_mark(instance->timer, recording->commands, (uint32_t)(2 * piece + 1));
    recording->is_valid = commands_end(instance->commands, recording->commands, err) == 0;
    return recording->is_valid ? 0 : -1;
}

void record_prologue(const struct gpu_instance *instance, VkCommandBuffer commands) {
    bool copied = false;

    for (size_t i = 0; i < instance->plan->inputs.count; i++) {
        const struct instance_port *port = &instance->ports[i];
        if (instance->locations[i].route != ROUTE_BOUNCED)
            continue;
        VkBufferCopy region = {.srcOffset = instance->locations[i].offset, .size = port->bytes};
        vkCmdCopyBuffer(commands, port->buffer->handle, port->bounce->handle, 1, &region);
        copied = true;
    }
    if (copied)
        commands_barrier(commands, ACCESS_BY_COPIES, ACCESS_BY_SHADERS);
}

void record_epilogue(const struct gpu_instance *instance, VkCommandBuffer commands) {
    unsigned writers = ACCESS_BY_SHADERS;

    for (size_t i = instance->plan->inputs.count; i < instance->port_count; i++) {
        const struct instance_port *port = &instance->ports[i];
        if (instance->locations[i].route != ROUTE_BOUNCED)
            continue;
        if (!(writers & ACCESS_BY_COPIES))
            commands_barrier(commands, ACCESS_BY_SHADERS, ACCESS_BY_COPIES);
        writers |= ACCESS_BY_COPIES;
        VkBufferCopy region = {.dstOffset = instance->locations[i].offset, .size = port->bytes};
        vkCmdCopyBuffer(commands, port->bounce->handle, port->buffer->handle, 1, &region);
    }
    commands_barrier(commands, writers, ACCESS_BY_HOST);
}
