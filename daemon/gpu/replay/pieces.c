/* Estimates the GPU time of a plan, and cuts a long one into the pieces that it is submitted in.
 *
 * There are two estimates. The likely one sizes pieces for fairness. The cautious one keeps every
 * submission clear of the driver's watchdog, and splits a dispatch into ranges of workgroups. */
#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "gpu/replay/instance.h"

/* What a dispatch costs before it does any work, and the share of the peak that kernels reach. */
#define DISPATCH_NS 2000.0
#define EFFICIENCY 0.5
/* At which the GPU reads its clients' memory. */
#define BUS_BYTES_PER_NS 25.0
/* One turn of a loop in a thread that nothing runs beside. */
#define LOOP_TURN_NS 20.0
/* What a turn costs at least, with its loads and indices, however little it computes. */
#define LOOP_TURN_FLOPS 16.0
/* Of arithmetic on 64 bits or on whole words, which no kernel is tiled for. */
#define WIDE_SLOWDOWN 16.0
/* A plan up to this many slices long is not worth cutting. */
#define UNCUT_SLICES 1.5
/* Of a submission, by the cautious estimate. The Raspberry Pi's watchdog waits 500 ms. */
#define PART_MS UINT32_C(200)
/* A head or a tail up to this share of the limit rides with the piece beside it. */
#define UNCUT_END 0.25

/* How much slower than its profile a device may be. A vendor's integrated GPUs span a factor of ten
 * and throttle, and the unknown ones include the Raspberry Pi 4, at a few GFLOP/s. */
#define DISCRETE_MARGIN 5.0
#define INTEGRATED_MARGIN 25.0
#define UNKNOWN_MARGIN 50.0

static double peak_flops(const struct caps *caps, const struct dispatch *dispatch) {
    return dispatch->pipeline.spirv->needs & FEATURE_MATRIX_F16 ? caps->matrix_flops : caps->flops;
}

static double work_ns(const struct caps *caps, const struct dispatch *dispatch, double flops) {
    double arithmetic = flops / peak_flops(caps, dispatch);
    double traffic = dispatch->bytes / caps->bytes_per_second;

    return MAX(arithmetic, traffic) / EFFICIENCY * (double)NS_PER_S;
}

/* Of one launch. A dispatch with runs is a chain of steps, which may leave most of the GPU idle. */
static double likely_ns(const struct caps *caps, const struct dispatch *dispatch) {
    double chain_ns = dispatch->runs > 0 ? (double)dispatch->loop_turns * LOOP_TURN_NS : 0;

    return DISPATCH_NS + MAX(work_ns(caps, dispatch, dispatch->flops), chain_ns);
}

static double weighted_flops(const struct dispatch *dispatch) {
    const struct problem *problem = &dispatch->problem;
    enum dtype dtype = problem->input_count > 0 ? problem->inputs[0].dtype : problem->output.dtype;
    bool wide = dtype_size(dtype) >= sizeof(float) && dtype != DTYPE_F32;

    return dispatch->flops * (wide ? WIDE_SLOWDOWN : 1);
}

uint64_t gpu_dispatch_longest_ns(const struct gpu *gpu, const struct dispatch *dispatch) {
    double ns = MAX(DISPATCH_NS + work_ns(&gpu->caps, dispatch, weighted_flops(dispatch)),
                    (double)dispatch->loop_turns * LOOP_TURN_NS);

    return (uint64_t)MIN(ns * (double)dispatch_launches(dispatch), (double)(INT64_MAX / 2));
}

static double margin_of(const struct gpu *gpu) {
    if (gpu->description.software)
        return 1;
    if (strcmp(gpu->description.type, "discrete") == 0)
        return DISCRETE_MARGIN;
    return gpu->caps.vendor == VENDOR_OTHER ? UNKNOWN_MARGIN : INTEGRATED_MARGIN;
}

/* The cautious estimate. */
struct worst_case {
    double spread_ns; /* of all the workgroups, if they keep the device busy */
    double group_ns;  /* of one, which has a single unit */
};

static struct worst_case worst_case_of(const struct gpu *gpu, const struct dispatch *dispatch) {
    const struct caps *caps = &gpu->caps;
    const uint32_t *threads = dispatch->variant.workgroup;
    double groups = MAX(dispatch_workgroups(dispatch), 1);
    double turns = (double)dispatch->loop_turns;
    /* Few threads may make the most turns, and none turns without computing. */
    double all_turns = MIN(groups * threads[0] * threads[1] * threads[2] * turns, dispatch->flops);
    double looping_ns = all_turns * LOOP_TURN_FLOPS / caps->flops / EFFICIENCY * (double)NS_PER_S;
    double spread_ns = MAX(work_ns(caps, dispatch, weighted_flops(dispatch)), looping_ns);
    double group_ns = MAX(spread_ns / groups * caps->compute_units, turns * LOOP_TURN_NS);

    return (struct worst_case){spread_ns * margin_of(gpu), group_ns * margin_of(gpu)};
}

static double worst_ns(struct worst_case worst) {
    return DISPATCH_NS + MAX(worst.spread_ns, worst.group_ns);
}

static double part_limit_ns(const struct gpu_config *config) {
    uint32_t most_ms = config->dispatch_ms;

    return (double)(MIN(most_ms ?: PART_MS, PART_MS) * NS_PER_MS);
}

/* Only a family's shaders add the first workgroup to their own. */
static uint32_t count_parts(const struct gpu *gpu, const struct dispatch *dispatch,
                            struct worst_case worst) {
    uint32_t groups = dispatch_workgroups(dispatch);
    double limit_ns = part_limit_ns(&gpu->config);

    if (!dispatch->problem.kernel || groups == 0 || worst.spread_ns <= limit_ns)
        return 1;
    return (uint32_t)ceil(groups / fmax(floor(groups * limit_ns / worst.spread_ns), 1));
}

bool dispatch_runs_in_parts(const struct gpu *gpu, const struct dispatch *dispatch) {
    return count_parts(gpu, dispatch, worst_case_of(gpu, dispatch)) > 1;
}

/* The most launches from `first` that are likely to take no more than `wanted_ns` and cannot pass
 * the limit; or else one launch, or its first part. */
static struct piece cut(const struct gpu_executable *executable, struct cursor first,
                        double wanted_ns) {
    const struct gpu *gpu = executable->gpu;
    const struct plan *plan = executable->plan;
    struct piece piece = {first, first, .parts = 1};

    for (size_t i = 0; i < PIECE_DISPATCHES_MAX && piece.end.dispatch < plan->dispatches.count &&
                       piece.parts == 1;
         i++) {
        const struct dispatch *dispatch = &plan->dispatches.items[piece.end.dispatch];
        struct worst_case worst = worst_case_of(gpu, dispatch);
        double ns = likely_ns(&gpu->caps, dispatch);
        if (i > 0 && (piece.estimate_ns + ns > wanted_ns ||
                      piece.worst_ns + worst_ns(worst) > executable->limit_ns))
            break;
        piece.parts = count_parts(gpu, dispatch, worst);
        piece.estimate_ns += ns / piece.parts;
        /* No part shares a submission with another, whatever the rounding has left of it. */
        piece.worst_ns += piece.parts > 1 ? executable->limit_ns : worst_ns(worst);
        piece.end = cursor_after(plan, piece.end);
    }
    return piece;
}

static bool cut_next(const struct gpu_executable *executable, struct piece *piece,
                     double wanted_ns) {
    if (piece->part + 1 < piece->parts)
        piece->part++;
    else if (piece->end.dispatch < executable->plan->dispatches.count)
        *piece = cut(executable, piece->end, wanted_ns);
    else
        return false;
    return true;
}

bool executable_next_piece(const struct gpu_executable *executable, struct piece *piece) {
    return cut_next(executable, piece, (double)(executable->gpu->config.submission_us * NS_PER_US));
}

/* False if nothing is left. Only the body has repeats and runs. */
static bool clip_to(struct piece *piece, struct range range) {
    if (piece->first.dispatch >= range.end || piece->end.dispatch < range.first)
        return false;
    if (piece->first.dispatch < range.first)
        piece->first = cursor_at(range.first);
    if (piece->end.dispatch > range.end)
        piece->end = cursor_at(range.end);
    return !cursor_equal(piece->first, piece->end);
}

static double input_transfer_ns(const struct plan *plan) {
    double bytes = 0;

    ARRAY_FOREACH (port, &plan->inputs)
        bytes += port->is_state ? 0 : (double)plan_port_bytes(port);
    return bytes / BUS_BYTES_PER_NS;
}

/* The inputs' transfer and an uncut head or tail count towards the pieces that they go with. */
static int cut_pieces(struct gpu_executable *executable, struct error *err) {
    double slice_ns = (double)(executable->gpu->config.slice_us * NS_PER_US);
    double unplaced_ns = input_transfer_ns(executable->plan);
    struct piece next = {0};

    executable->estimate_ns += (uint64_t)unplaced_ns;
    while (cut_next(executable, &next, slice_ns - unplaced_ns)) {
        struct piece piece = next;
        unplaced_ns += piece.estimate_ns;
        if (!clip_to(&piece, executable->middle))
            continue;
        piece.estimate_ns = unplaced_ns;
        if (!ARRAY_PUSH(NULL, &executable->pieces, piece))
            return error_no_memory(err);
        unplaced_ns = 0;
    }
    if (executable->pieces.count > 0)
        executable->pieces.items[executable->pieces.count - 1].estimate_ns += unplaced_ns;
    return 0;
}

struct totals {
    double likely_ns, worst_ns;
    uint64_t launches;
    uint64_t parts; /* of the launches that are split */
};

static int add_dispatch(const struct gpu_executable *executable, const struct dispatch *dispatch,
                        struct totals *totals, struct error *err) {
    const struct gpu *gpu = executable->gpu;
    struct worst_case worst = worst_case_of(gpu, dispatch);
    uint32_t parts = count_parts(gpu, dispatch, worst);
    uint32_t most_ms = gpu->config.dispatch_ms;
    uint64_t launches = dispatch_launches(dispatch);

    if (most_ms > 0 && worst.group_ns > (double)(most_ms * NS_PER_MS))
        return error_set(err, ERROR_LIMIT,
                         "%.200s cannot be split finely enough: one workgroup could hold the GPU "
                         "for %.0f ms, past the limit of %" PRIu32
                         " ms (dispatch_ms); use smaller inputs",
                         dispatch_label(dispatch), ceil(worst.group_ns / NS_PER_MS), most_ms);
    totals->likely_ns += likely_ns(&gpu->caps, dispatch) * (double)launches;
    totals->worst_ns += worst_ns(worst) * (double)launches;
    totals->launches += launches;
    if (totals->launches > LIMIT_PLAN_LAUNCHES)
        return error_set(err, ERROR_LIMIT,
                         "%.200s takes the job past the limit of %d dispatches, repeats included",
                         dispatch_label(dispatch), LIMIT_PLAN_LAUNCHES);
    totals->parts += parts > 1 ? parts * launches : 0;
    if (totals->parts > LIMIT_PARTS)
        return error_set(err, ERROR_LIMIT,
                         "%.200s takes the job past the limit of %d parts of %.0f ms "
                         "(dispatch_ms); use smaller inputs",
                         dispatch_label(dispatch), LIMIT_PARTS, executable->limit_ns / NS_PER_MS);
    return 0;
}

/* Its head may then be most of it. */
static bool has_state(const struct plan *plan) {
    for (size_t i = 0; plan_port(plan, i); i++)
        if (plan_port(plan, i)->is_state)
            return true;
    return false;
}

int executable_divide(struct gpu_executable *executable, struct error *err) {
    const struct gpu_config *config = &executable->gpu->config;
    const struct plan *plan = executable->plan;
    size_t count = plan->dispatches.count;
    struct range body = {plan->head_count, count - plan->tail_count};
    struct totals totals = {0};
    double head_ns = 0;
    double tail_ns = 0;

    executable->limit_ns = part_limit_ns(config);
    for (size_t i = 0; i < count; i++) {
        double before_ns = totals.worst_ns;
        if (add_dispatch(executable, &plan->dispatches.items[i], &totals, err) < 0)
            return -1;
        head_ns += i < body.first ? totals.worst_ns - before_ns : 0;
        tail_ns += i >= body.end ? totals.worst_ns - before_ns : 0;
    }
    executable->estimate_ns = (uint64_t)MIN(totals.likely_ns, (double)(INT64_MAX / 2));
    executable->launches = totals.launches;
    executable->has_parts = totals.parts > 0;
    executable->is_harmless = totals.worst_ns <= executable->limit_ns;
    executable->head = (struct range){0, body.first};
    executable->body = executable->middle = body;
    executable->tail = (struct range){body.end, count};
    if (has_state(plan) || plan->has_chunks ||
        (!executable->is_harmless && head_ns > UNCUT_END * executable->limit_ns))
        executable->middle.first = 0;
    if (!executable->is_harmless && tail_ns > UNCUT_END * executable->limit_ns)
        executable->middle.end = count;

    if (executable->is_harmless &&
        totals.launches <= MIN(config->short_plan, PIECE_DISPATCHES_MAX) &&
        totals.likely_ns <= UNCUT_SLICES * (double)(config->slice_us * NS_PER_US))
        return 0;
    return cut_pieces(executable, err);
}

struct gpu_slice gpu_executable_slice(const struct gpu_executable *executable, size_t first,
                                      bool brief) {
    const struct piece *pieces = executable->pieces.items;
    size_t count = executable->pieces.count;
    double wanted_ns = brief ? 0 : (double)(executable->gpu->config.submission_us * NS_PER_US);
    size_t end = first + 1;

    if (count == 0)
        return (struct gpu_slice){.end = 1, .share = 1, .is_last = true};
    double ns = pieces[first].estimate_ns;
    double at_worst_ns = pieces[first].worst_ns;
    for (; end < MIN(count, first + SLICE_PIECES_MAX); end++) {
        at_worst_ns += pieces[end].worst_ns;
        if (ns + pieces[end].estimate_ns > wanted_ns || at_worst_ns > executable->limit_ns)
            break;
        ns += pieces[end].estimate_ns;
    }
    return (struct gpu_slice){end, MIN(ns / (double)executable->estimate_ns, 1), end == count};
}
