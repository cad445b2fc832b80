/* Connects a job's tensors to an instance, and caches the commands for each way they have lain. */
#include <string.h>

#include "gpu/replay/instance.h"

static int need_detour(struct gpu_instance *instance, size_t index, enum port_memory for_input,
                       enum port_memory for_output, struct gpu_buffer **ret, struct error *err) {
    size_t inputs = instance->plan->inputs.count;

    if (arena_port_buffer(instance->arena, index < inputs ? for_input : for_output,
                          index < inputs ? index : index - inputs, instance->ports[index].bytes,
                          ret, err) < 0)
        return -1;
    instance->locations[index].detour_id = (*ret)->id;
    return 0;
}

int instance_need_bounce(struct gpu_instance *instance, size_t index, struct error *err) {
    return need_detour(instance, index, PORT_INPUT_BOUNCE, PORT_OUTPUT_BOUNCE,
                       &instance->ports[index].bounce, err);
}

int instance_need_staging(struct gpu_instance *instance, size_t index, struct error *err) {
    return need_detour(instance, index, PORT_UPLOAD, PORT_READBACK, &instance->ports[index].staging,
                       err);
}

static int prepare_route(struct gpu_instance *instance, size_t index, struct error *err) {
    struct instance_port *port = &instance->ports[index];
    uint64_t route = instance->locations[index].route;
    bool is_input = index < instance->plan->inputs.count;

    if (route == ROUTE_BOUNCED || route == ROUTE_CONVERTED)
        return instance_need_bounce(instance, index, err);
    if (route != ROUTE_STAGED)
        return 0;
    if (instance_need_staging(instance, index, err) < 0)
        return -1;
    if (is_input)
        /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): what is staged is mapped */
        memcpy(port->staging->data, port->data, port->bytes);
    else if (instance->gpu->config.poison)
        memset(port->staging->data, UINT8_MAX, port->bytes);
    return 0;
}

static bool tensor_misses_state(const struct gpu_instance *instance, size_t index,
                                const struct gpu_tensor *tensor) {
    const struct port *port = plan_port(instance->plan, index);
    const struct gpu_buffer *buffer = tensor->buffer;

    return port->is_state &&
           (!buffer || buffer->imported || tensor->offset % STORAGE_ALIGNMENT != 0 ||
            !range_fits(tensor->offset, plan_port_room(port), buffer->bytes));
}

static int place(struct gpu_instance *instance, size_t index, const struct gpu_tensor *tensor,
                 struct error *err) {
    struct instance_port *port = &instance->ports[index];
    struct location *location = &instance->locations[index];
    struct gpu_buffer *buffer = tensor->buffer;

    *location = (struct location){ROUTE_NONE};
    port->host_bytes = 0;
    if (port->bytes == 0)
        return 0;
    if (tensor_misses_state(instance, index, tensor))
        return error_set(err, ERROR_INTERNAL, "it is state, and needs aligned room on the device");
    if (!buffer && !tensor->data) {
        if (index < instance->plan->inputs.count)
            return error_set(err, ERROR_INVALID_ARGUMENT, "it has no memory");
        location->route = ROUTE_DISCARDED;
        return instance_need_bounce(instance, index, err);
    }
    if (buffer && buffer->gpu != instance->gpu)
        return error_set(err, ERROR_DEVICE_LOST, "its buffer was lost with the GPU");
    if (buffer &&
        (tensor->picture ? image_check(&tensor->picture->image, buffer->bytes, err)
                         : buffer_check_range(buffer, tensor->offset, port->bytes, err)) < 0)
        return -1;

    port->buffer = buffer ? gpu_buffer_ref(buffer) : NULL;
    if (!buffer || buffer->data)
        port->host_bytes =
            tensor->picture ? image_packed_bytes(&tensor->picture->image) : port->bytes;
    bool copies = instance->crowded && port->bytes <= CHEAP_COPY_BYTES;
    if (tensor->picture) {
        location->route = ROUTE_CONVERTED;
    } else if (!buffer || !buffer->handle || (copies && buffer->imported)) {
        location->route = ROUTE_STAGED;
        port->data = buffer ? (char *)buffer->data + tensor->offset : tensor->data;
    } else {
        bool aligned = tensor->offset % instance->gpu->storage_alignment == 0;
        *location =
            (struct location){aligned ? ROUTE_DIRECT : ROUTE_BOUNCED, buffer->id, tensor->offset};
    }
    return prepare_route(instance, index, err);
}

static int place_all(struct gpu_instance *instance, const struct gpu_job *job, struct error *err) {
    size_t input_count = instance->plan->inputs.count;

    for (size_t i = 0; i < input_count; i++)
        if (place(instance, i, &job->inputs[i], err) < 0)
            return error_wrap(err, "input %zu", i);
    for (size_t i = 0; i < instance->plan->outputs.count; i++)
        if (place(instance, input_count + i, &job->outputs[i], err) < 0)
            return error_wrap(err, "output %zu", i);
    return 0;
}

static int write_sets(struct gpu_instance *instance, struct range range, VkDescriptorSet *sets,
                      struct error *err) {
    for (size_t i = range.first; i < range.end; i++, sets++) {
        if (!*sets && descriptor_pile_take(&instance->descriptors, instance->gpu, sets, err) < 0)
            return -1;
        write_set(instance, i, *sets);
    }
    return 0;
}

static int forget_long_ends(struct gpu_instance *instance, struct binding *binding,
                            struct error *err) {
    const struct gpu_executable *executable = instance->executable;

    if (is_in_body(executable, executable->middle))
        return 0;
    if (!binding->pieces)
        binding->pieces = calloc(executable->pieces.count + 1, sizeof *binding->pieces);
    if (!binding->pieces)
        return error_no_memory(err);
    for (size_t i = 0; i < executable->pieces.count; i++)
        binding->pieces[i].is_valid = false;
    return 0;
}

/* With the dispatches before `end`. */
static int begin_job(const struct gpu_instance *instance, const struct binding *binding, size_t end,
                     VkCommandBuffer *commands, struct error *err) {
    if (record_begin(instance, commands, err) < 0)
        return -1;
    if (instance->timer && !instance->batch.gathers && !instance->before)
        timer_start(instance->timer, *commands);
    record_prologue(instance, *commands);
    record_dispatches(instance, binding, (struct range){0, end}, *commands);
    return 0;
}

static int end_job(const struct gpu_instance *instance, VkCommandBuffer commands,
                   struct error *err) {
    record_epilogue(instance, commands);
    if (instance->timer && !instance->batch.scatters && !instance->after)
        timer_stop(instance->timer, commands);
    return commands_end(instance->commands, commands, err);
}

static int record_whole(const struct gpu_instance *instance, const struct binding *binding,
                        VkCommandBuffer *commands, struct error *err) {
    if (begin_job(instance, binding, instance->plan->dispatches.count, commands, err) < 0)
        return -1;
    return end_job(instance, *commands, err);
}

int instance_record_whole(struct gpu_instance *instance, struct error *err) {
    struct recording *whole = &instance->binding->whole;

    whole->is_valid =
        whole->is_valid || record_whole(instance, instance->binding, &whole->commands, err) == 0;
    return whole->is_valid ? 0 : -1;
}

static int record_binding(struct gpu_instance *instance, struct binding *binding,
                          struct error *err) {
    const struct gpu_executable *executable = instance->executable;
    struct range middle = executable->middle;

    binding->whole.is_valid = false;
    binding->jobs = 0;
    if (forget_long_ends(instance, binding, err) < 0)
        return -1;
    if (executable->pieces.count == 0)
        return record_whole(instance, binding, &binding->head, err);
    if (begin_job(instance, binding, middle.first, &binding->head, err) < 0 ||
        commands_end(instance->commands, binding->head, err) < 0 ||
        record_begin(instance, &binding->tail, err) < 0)
        return -1;
    record_dispatches(instance, binding, (struct range){middle.end, executable->tail.end},
                      binding->tail);
    return end_job(instance, binding->tail, err);
}

static int remake_binding(struct gpu_instance *instance, struct binding *binding,
                          struct error *err) {
    const struct plan *plan = instance->plan;

    binding->last_use = 0;
    if (!binding->locations)
        binding->locations = calloc(instance->port_count + 1, sizeof *binding->locations);
    if (!binding->sets)
        binding->sets = calloc(plan->head_count + plan->tail_count + 1, sizeof(VkDescriptorSet));
    if (!binding->locations || !binding->sets)
        return error_no_memory(err);
    memcpy(binding->locations, instance->locations,
           instance->port_count * sizeof *binding->locations);
    if (write_sets(instance, instance->executable->head, binding->sets, err) < 0 ||
        write_sets(instance, instance->executable->tail, binding->sets + plan->head_count, err) < 0)
        return -1;
    return record_binding(instance, binding, err);
}

static int find_binding(struct gpu_instance *instance, struct binding **ret, struct error *err) {
    struct binding *oldest = instance->bindings;

    for (struct binding *each = oldest; each < instance->bindings + BINDINGS_MAX; each++) {
        if (each->last_use > 0 && memcmp(each->locations, instance->locations,
                                         instance->port_count * sizeof *each->locations) == 0) {
            *ret = each;
            return 0;
        }
        if (each->last_use < oldest->last_use)
            oldest = each;
    }
    instance->crowded |= oldest->last_use > 0;
    if (remake_binding(instance, oldest, err) < 0)
        return -1;
    *ret = oldest;
    return 0;
}

static struct status_cell *cell_at(const struct gpu_instance *instance, uint64_t offset) {
    return (struct status_cell *)((char *)instance->status->data + offset);
}

/* SplitMix64, so that every cell draws from a stream of its own. */
static uint32_t next_seed(uint64_t *state) {
    uint64_t mixed = *state += UINT64_C(0x9e3779b97f4a7c15);

    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return (uint32_t)(mixed >> 32);
}

int instance_bind_locations(struct gpu_instance *instance, const struct gpu_job *job,
                            struct error *err) {
    uint64_t seed = job->seed;

    if (find_binding(instance, &instance->binding, err) < 0)
        return -1;
    instance->binding->last_use = ++instance->jobs;
    instance->binding->jobs++;
    marks_clear(instance);
    for (uint64_t offset = 0; offset < instance->plan->status_bytes; offset += STORAGE_ALIGNMENT)
        *cell_at(instance, offset) =
            (struct status_cell){.seed = next_seed(&seed), .place = job->place};
    return 0;
}

int gpu_instance_bind(struct gpu_instance *instance, const struct gpu_job *job, struct error *err) {
    instance_unbind(instance);
    if (gpu_check_alive(instance->gpu, err) < 0 || place_all(instance, job, err) < 0 ||
        pictures_bind(instance, job, err) < 0 || instance_bind_locations(instance, job, err) < 0) {
        instance_unbind(instance);
        return -1;
    }
    return 0;
}

static int check_faults(const struct gpu_instance *instance, struct error *err) {
    const struct plan *plan = instance->plan;

    ARRAY_FOREACH (dispatch, &plan->dispatches) {
        if (dispatch->status == NO_STORAGE ||
            !cell_at(instance, plan->storages.items[dispatch->status].offset)->fault)
            continue;
        return error_set(err, ERROR_BAD_DATA, "%s: %s", dispatch_label(dispatch),
                         dispatch->fault ? dispatch->fault : "the data is not valid");
    }
    return 0;
}

void instance_count_traffic(const struct gpu_instance *instance, size_t index, uint64_t bytes) {
    if (index < instance->plan->inputs.count)
        instance->gpu->from_host_bytes += bytes;
    else
        instance->gpu->to_host_bytes += bytes;
}

int instance_collect(struct gpu_instance *instance, struct error *err) {
    if (gpu_check_alive(instance->gpu, err) < 0 ||
        (instance->status && check_faults(instance, err) < 0))
        return -1;
    if (instance->batch.jobs) {
        batch_collect(instance);
        return 0;
    }
    for (size_t i = 0; i < instance->port_count; i++)
        instance_count_traffic(instance, i, instance->ports[i].host_bytes);
    for (size_t i = instance->plan->inputs.count; i < instance->port_count; i++) {
        const struct instance_port *port = &instance->ports[i];
        if (instance->locations[i].route == ROUTE_STAGED)
            memcpy(port->data, port->staging->data, port->bytes);
    }
    pictures_collect(instance);
    return 0;
}

void instance_unbind(struct gpu_instance *instance) {
    for (int i = 0; i < PIECES_IN_FLIGHT; i++)
        gpu_fence_free(TAKE(instance->in_flight[i]));
    for (size_t i = 0; i < instance->port_count; i++)
        gpu_buffer_free(TAKE(instance->ports[i].buffer));
    /* A job that stops between the parts of a split sum leaves its counters above zero. */
    if (instance->pieces_submitted > 0 &&
        instance->pieces_submitted < instance->executable->pieces.count)
        instance->set_up = false;
    instance->binding = NULL;
    instance->before = instance->after = VK_NULL_HANDLE;
    instance->batch = (struct batch){0};
    instance->queue = NULL;
    instance->pieces_submitted = 0;
    instance->failure.code = ERROR_NONE;
}
