#include "gpu/replay/instance.h"

/* What drivers take for an instance's pools, and for each dispatch's descriptors and commands. */
#define DRIVER_BYTES (64 * KIB)
#define DRIVER_BYTES_PER_DISPATCH (4 * KIB)

static uint64_t bytes_of(const struct gpu_buffer *buffer) {
    return buffer ? buffer->bytes : 0;
}

static int allocate_tables(struct gpu_instance *instance, struct error *err) {
    const struct gpu_executable *executable = instance->executable;
    const struct plan *plan = instance->plan;
    size_t port_count = plan->inputs.count + plan->outputs.count;

    instance->ports = calloc(port_count + 1, sizeof *instance->ports);
    instance->locations = calloc(port_count + 1, sizeof *instance->locations);
    instance->body_sets =
        calloc(executable->body.end - executable->body.first + 1, sizeof(VkDescriptorSet));
    instance->pieces = calloc(executable->pieces.count + 1, sizeof *instance->pieces);
    if (!instance->ports || !instance->locations || !instance->body_sets || !instance->pieces)
        return error_no_memory(err);

    ARRAY_FOREACH (port, &plan->inputs)
        instance->ports[instance->port_count++].bytes = plan_port_bytes(port);
    ARRAY_FOREACH (port, &plan->outputs)
        instance->ports[instance->port_count++].bytes = plan_port_bytes(port);
    return 0;
}

static int allocate_buffers(struct gpu_instance *instance, struct error *err) {
    const struct plan *plan = instance->plan;
    struct gpu *gpu = instance->gpu;

    if (plan->status_bytes > 0 && gpu_buffer_new(gpu, GPU_MEMORY_READBACK, GPU_USE_PARAMETERS,
                                                 plan->status_bytes, &instance->status, err) < 0)
        return -1;

    /* The last parameter block is bound at full length, however short it is. */
    instance->counters_offset =
        round_up(plan->literals.count + PARAMETER_BLOCK_BYTES, STORAGE_ALIGNMENT);
    instance->filler_offset =
        instance->counters_offset + round_up(plan->counter_bytes, STORAGE_ALIGNMENT);
    return gpu_buffer_new(gpu, GPU_MEMORY_PARAMETERS, GPU_USE_PARAMETERS,
                          instance->filler_offset +
                              MIN(plan->dispatches.count + 1, FILLERS) * STORAGE_ALIGNMENT,
                          &instance->state, err);
}

static int prepare_body(struct gpu_instance *instance, struct error *err) {
    const struct gpu_executable *executable = instance->executable;

    for (size_t i = executable->body.first; i < executable->body.end; i++) {
        VkDescriptorSet *set = &instance->body_sets[i - executable->body.first];
        if (descriptor_pile_take(&instance->descriptors, instance->gpu, set, err) < 0)
            return -1;
        write_set(instance, i, *set);
    }
    return 0;
}

int gpu_instance_new_in(struct gpu_executable *executable, struct gpu_arena *arena,
                        struct gpu_instance **ret, struct error *err) {
    struct gpu *gpu = executable->gpu;
    AUTO(gpu_instance) *instance = calloc(1, sizeof *instance);

    if (!instance)
        return error_no_memory(err);
    executable->references++;
    instance->executable = executable;
    instance->gpu = gpu;
    instance->plan = executable->plan;
    instance->arena = arena;
    if (instance->plan->arena_bytes > arena_activation_bytes(arena))
        return error_set(err, ERROR_INTERNAL, "the plan does not fit its arena");
    if (gpu->timestamp_bits > 0 && !gpu->config.no_timestamps &&
        timer_new(gpu, 2 * (uint32_t)MAX(executable->pieces.count, 1), &instance->timer, err) < 0)
        return -1;
    if (allocate_tables(instance, err) < 0 || allocate_buffers(instance, err) < 0 ||
        marks_create(instance, err) < 0 || texel_views_create(instance, err) < 0 ||
        command_pool_borrow(gpu, &instance->commands, err) < 0 || record_setup(instance, err) < 0 ||
        prepare_body(instance, err) < 0)
        return -1;
    *ret = TAKE(instance);
    return 0;
}

int gpu_instance_new(struct gpu_executable *executable, struct gpu_instance **ret,
                     struct error *err) {
    AUTO(gpu_arena) *arena = NULL;

    if (gpu_arena_new(executable->gpu, executable->plan->arena_bytes, &arena, err) < 0 ||
        gpu_instance_new_in(executable, arena, ret, err) < 0)
        return -1;
    (*ret)->own_arena = TAKE(arena);
    return 0;
}

void gpu_instance_free(struct gpu_instance *instance) {
    if (!instance)
        return;
    instance_unbind(instance);
    command_pool_free(instance->commands);
    descriptor_pile_release(&instance->descriptors, instance->gpu);
    pictures_free(instance);
    marks_free(instance);
    texel_views_free(instance);
    timer_free(instance->timer);
    for (int i = 0; i < BINDINGS_MAX; i++) {
        free(instance->bindings[i].locations);
        free(instance->bindings[i].sets);
        free(instance->bindings[i].pieces);
    }
    gpu_arena_free(instance->own_arena);
    gpu_buffer_free(instance->status);
    gpu_buffer_free(instance->state);
    free(instance->ports);
    free(instance->locations);
    free(instance->body_sets);
    free(instance->pieces);
    gpu_executable_free(instance->executable);
    free(instance);
}

uint64_t gpu_instance_bytes(const struct gpu_instance *instance) {
    return bytes_of(instance->status) + bytes_of(instance->state) + bytes_of(instance->marks) +
           pictures_bytes(instance) + DRIVER_BYTES +
           instance->plan->dispatches.count * DRIVER_BYTES_PER_DISPATCH +
           instance->executable->launches * LAUNCH_BYTES;
}
