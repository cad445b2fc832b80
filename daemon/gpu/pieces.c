/* Estimates the GPU time of a plan, and cuts a long one into the pieces that it is submitted in. */
#include "base/clock.h"
#include "gpu/instance.h"

/* What a dispatch costs before it does any work, and the share of the peak that kernels reach. */
#define DISPATCH_NS 2000.0
#define EFFICIENCY 0.5
/* At which the GPU reads its clients' memory. */
#define BUS_BYTES_PER_NS 25.0
/* One turn of a loop in a thread that nothing runs beside. */
#define LOOP_TURN_NS 20.0
/* Of arithmetic on 64 bits or on whole words, which no kernel is tiled for. */
#define WIDE_SLOWDOWN 16.0
/* A plan up to this many slices long is not worth cutting. */
#define UNCUT_SLICES 1.5

static double dispatch_ns(const struct caps *caps, const struct dispatch *dispatch) {
    bool matrix = dispatch->pipeline.spirv->needs & FEATURE_MATRIX_F16;
    double arithmetic = dispatch->flops / (matrix ? caps->matrix_flops : caps->flops);
    double traffic = dispatch->bytes / caps->bytes_per_second;

    return DISPATCH_NS + MAX(arithmetic, traffic) / EFFICIENCY * (double)NS_PER_S;
}

uint64_t gpu_dispatch_longest_ns(const struct gpu *gpu, const struct dispatch *dispatch) {
    const struct problem *problem = &dispatch->problem;
    enum dtype dtype = problem->input_count > 0 ? problem->inputs[0].dtype : problem->output.dtype;
    struct dispatch weighted = *dispatch;

    if (dtype_size(dtype) >= sizeof(float) && dtype != DTYPE_F32)
        weighted.flops *= WIDE_SLOWDOWN;
    double ns =
        MAX(dispatch_ns(&gpu->caps, &weighted), (double)dispatch->loop_turns * LOOP_TURN_NS);
    return (uint64_t)MIN(ns, (double)(INT64_MAX / 2));
}

/* The longest run from `first` that takes no more than `limit_ns`, or else one dispatch. */
static struct piece cut(const struct gpu_executable *executable, size_t first, size_t end,
                        double limit_ns) {
    struct piece piece = {{first, first}};

    for (size_t i = first; i < MIN(end, first + PIECE_DISPATCHES_MAX); i++) {
        double ns = dispatch_ns(&executable->gpu->caps, &executable->plan->dispatches.items[i]);
        if (i > first && piece.estimate_ns + ns > limit_ns)
            break;
        piece.estimate_ns += ns;
        piece.dispatches.end++;
    }
    return piece;
}

struct range executable_next_piece(const struct gpu_executable *executable, size_t first,
                                   size_t end) {
    double limit_ns = (double)(executable->gpu->config.submission_us * NS_PER_US);

    return cut(executable, first, end, limit_ns).dispatches;
}

static double input_transfer_ns(const struct plan *plan) {
    double bytes = 0;

    ARRAY_FOREACH (port, &plan->inputs)
        bytes += (double)plan_port_bytes(port);
    return bytes / BUS_BYTES_PER_NS;
}

/* The inputs' transfer, the head and the tail cannot be cut, so they count towards the pieces that
 * they go with. */
static int cut_body(struct gpu_executable *executable, struct error *err) {
    double slice_ns = (double)(executable->gpu->config.slice_us * NS_PER_US);
    double unplaced_ns = input_transfer_ns(executable->plan);
    struct range body = executable->body;

    executable->estimate_ns += (uint64_t)unplaced_ns;
    for (size_t first = 0; first < executable->tail.end;) {
        struct piece piece = cut(executable, first, executable->tail.end, slice_ns - unplaced_ns);
        first = piece.dispatches.end;
        unplaced_ns += piece.estimate_ns;
        struct range inside = {MAX(piece.dispatches.first, body.first), MIN(first, body.end)};
        if (inside.first >= inside.end)
            continue;
        if (!ARRAY_PUSH(NULL, &executable->pieces, (struct piece){inside, unplaced_ns}))
            return error_no_memory(err);
        unplaced_ns = 0;
    }
    if (executable->pieces.count > 0)
        executable->pieces.items[executable->pieces.count - 1].estimate_ns += unplaced_ns;
    return 0;
}

int executable_divide(struct gpu_executable *executable, struct error *err) {
    const struct gpu_config *config = &executable->gpu->config;
    const struct plan *plan = executable->plan;
    size_t count = plan->dispatches.count;
    double total_ns = 0;

    ARRAY_FOREACH (dispatch, &plan->dispatches)
        total_ns += dispatch_ns(&executable->gpu->caps, dispatch);
    executable->estimate_ns = (uint64_t)MIN(total_ns, (double)INT64_MAX);
    executable->head = (struct range){0, plan->head_count};
    executable->body = (struct range){plan->head_count, count - plan->tail_count};
    executable->tail = (struct range){count - plan->tail_count, count};

    if (count <= MIN(config->short_plan, PIECE_DISPATCHES_MAX) &&
        total_ns <= UNCUT_SLICES * (double)(config->slice_us * NS_PER_US))
        return 0;
    return cut_body(executable, err);
}

struct gpu_slice gpu_executable_slice(const struct gpu_executable *executable, size_t first,
                                      bool brief) {
    const struct piece *pieces = executable->pieces.items;
    size_t count = executable->pieces.count;
    double limit_ns = brief ? 0 : (double)(executable->gpu->config.submission_us * NS_PER_US);
    size_t end = first + 1;

    if (count == 0)
        return (struct gpu_slice){.end = 1, .share = 1, .is_last = true};
    double ns = pieces[first].estimate_ns;
    while (end < MIN(count, first + SLICE_PIECES_MAX) && ns + pieces[end].estimate_ns <= limit_ns)
        ns += pieces[end++].estimate_ns;
    return (struct gpu_slice){end, MIN(ns / (double)executable->estimate_ns, 1), end == count};
}
