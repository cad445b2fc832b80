/* Models of what a product's tiles cost. */
#include <math.h>

#include "kernels/launch.h"
#include "kernels/loaders.h"
#include "kernels/product.h"

#define LOAD_SECONDS 0.45e-6

/* A unit's share of the workgroups takes the longest of its arithmetic, its loads, and the waits
 * that too few resident workgroups cannot hide. */
double product_seconds(const struct tile_work *work, const struct variant *variant,
                       const struct caps *caps) {
    const double step_latency = 0.06e-6;
    const double split_latency = variant->baked ? 1.5e-6 : 5e-6;
    double splits = variant->knobs[KNOB_SPLITS];
    double units = MAX(caps->compute_units, 1);
    double share = ceil(work->tiles * splits / units);
    double traffic =
        (work->bytes + work->results * (splits > 1 ? 8 : 2)) / (2 * caps->bytes_per_second / units);
    double busy = share * (fmax(work->operations / (caps->flops / units), traffic) +
                           work->further_operations / (caps->flops / units));

    double resident =
        fmin(fmax(floor(65536 / work->registers), 1), 2.0 * 65536 / work->shared_bytes);
    double loads = 1 + ceil(work->steps / MAX(variant->knobs[KNOB_PREFETCH], 1));
    double waits = LOAD_SECONDS * loads + step_latency * work->steps +
                   (splits > 1 ? split_latency + splits * work->results * 4 / 50e9 : 0);
    double waiting = ceil(share / resident) * waits;
    return fmax(busy, waiting) + 0.5 * fmin(busy, waiting);
}

static double count_steps(const struct product_extent *extent, const struct variant *variant) {
    return (double)ceil_div(ceil_div(extent->depth, variant->knobs[KNOB_TILE_DEPTH]),
                            variant->knobs[KNOB_SPLITS]);
}

/* The time of a multiplication, over that at the peak rate of fp32. Small parts spend theirs
 * reading shared memory. */
static double slowdown(const struct variant *variant) {
    const uint32_t *knobs = variant->knobs;
    double reuse = 1.0 / knobs[KNOB_PART_ROWS] + 1.0 / knobs[KNOB_PART_COLUMNS];

    /* A run takes three instructions to join its sum. */
    if (variant->algorithm == PRODUCT_PACKED)
        return (1 + 2 * reuse) / 2 + 3.0 / MIN(knobs[KNOB_TILE_DEPTH], PACKED_RUN);
    return 1 + 2 * reuse;
}

static double plain_seconds(const struct product_extent *extent, const struct variant *variant,
                            const struct caps *caps) {
    const uint32_t *knobs = variant->knobs;
    double rows = knobs[KNOB_TILE_ROWS];
    double columns = knobs[KNOB_TILE_COLUMNS];
    double steps = count_steps(extent, variant);
    double depth = steps * knobs[KNOB_TILE_DEPTH];
    struct tile_work work = {
        .tiles = (double)product_tile_count(extent, variant),
        .operations = 2 * rows * columns * depth * slowdown(variant),
        .bytes = (rows + columns) * steps * product_row_vectors(variant) * 16,
        .results = rows * columns,
        .steps = steps,
        .registers = rows * columns * (variant->algorithm == PRODUCT_PACKED ? 2 : 1) +
                     (rows + columns) * knobs[KNOB_TILE_DEPTH] * knobs[KNOB_PREFETCH] / 2 +
                     48.0 * variant->workgroup[0],
        .shared_bytes = product_shared_bytes(variant, caps),
    };

    if (extent->loader)
        work.further_operations = rows * depth * loader_operations(extent->loader);
    return product_seconds(&work, variant, caps);
}

/* Subgroups above one another each stream the same columns. */
static double loaded_columns(const struct variant *variant) {
    const uint32_t *knobs = variant->knobs;
    double reads = (double)knobs[KNOB_TILE_ROWS] / knobs[KNOB_PART_ROWS];

    return knobs[KNOB_TILE_COLUMNS] * (variant->algorithm == PRODUCT_STREAMED ? reads : 1);
}

/* By all of a workgroup's subgroups. */
static double held_sums(const struct variant *variant, const struct caps *caps) {
    return (double)variant->workgroup[0] / caps->subgroup_size * variant->knobs[KNOB_PART_ROWS] *
           variant->knobs[KNOB_PART_COLUMNS];
}

/* One workgroup's seconds on the matrix units. The constants are a least-squares fit to 6,000
 * timings of 120 matmuls and convolutions on an H200, with an error of 8%. */
struct matrix_times {
    double steps;
    double step; /* of its compute unit's arithmetic and loads */
    double wait; /* the least that a step takes, which other workgroups can fill */
    double start, end;
};

static struct matrix_times matrix_times_of(const struct product_extent *extent,
                                           const struct variant *variant, const struct caps *caps) {
    const double barrier_seconds = 0.14e-6;
    const double instruction_seconds = 1e-9; /* of one thread, with few others to run */
    const uint32_t *knobs = variant->knobs;
    bool streams = variant->algorithm == PRODUCT_STREAMED;
    double units = MAX(caps->compute_units, 1);
    double rows = knobs[KNOB_TILE_ROWS];
    double columns = knobs[KNOB_TILE_COLUMNS];
    double depth = knobs[KNOB_TILE_DEPTH];
    double reuse = streams ? 0 : 1.0 / knobs[KNOB_PART_ROWS] + 1.0 / knobs[KNOB_PART_COLUMNS];
    double arithmetic = 2 * rows * columns * depth * (1 + 4 * reuse) * units / caps->matrix_flops;
    double byte_seconds = units / caps->bytes_per_second;
    struct matrix_times times = {
        .steps = count_steps(extent, variant),
        .step = hypot(arithmetic, 0.8 * (rows + loaded_columns(variant)) * depth * byte_seconds),
        .start = LOAD_SECONDS,
        .end = 2 * held_sums(variant, caps) * byte_seconds,
    };

    times.wait = 0.05e-6 / knobs[KNOB_PREFETCH] +
                 barrier_seconds * (knobs[KNOB_STAGES] == 1 ? 2 : 1) + 0.35 * times.step;
    if (extent->loader) {
        double operations = rows * depth * loader_operations(extent->loader);
        times.step += operations * units / caps->flops;
        if (!product_normalises(extent))
            times.wait += operations / variant->workgroup[0] * instruction_seconds;
    }
    if (product_normalises(extent))
        times.start += LOAD_SECONDS * ceil(fmax(times.steps - knobs[KNOB_PREFETCH], 0) / 4);
    return times;
}

/* Of so many workgroups that share a compute unit. */
static double wave_seconds(const struct matrix_times *times, double count) {
    if (count == 0)
        return 0;
    return times->start + times->steps * hypot(count * times->step, times->wait) +
           count * times->end;
}

static double matrix_seconds(const struct product_extent *extent, const struct variant *variant,
                             const struct caps *caps) {
    const uint32_t *knobs = variant->knobs;
    struct matrix_times times = matrix_times_of(extent, variant, caps);
    double threads = variant->workgroup[0];
    double units = MAX(caps->compute_units, 1);
    double splits = knobs[KNOB_SPLITS];
    double share = ceil((double)product_tile_count(extent, variant) * splits / units);
    double fetched = (knobs[KNOB_TILE_ROWS] + loaded_columns(variant)) * knobs[KNOB_TILE_DEPTH] *
                     knobs[KNOB_PREFETCH] / 2;
    double registers = fmin(held_sums(variant, caps) + fetched + 56 * threads, 255 * threads);
    double resident = fmax(floor(65536 / registers), 1);
    /* The last to arrive waits for the others' sums one strip at a time. */
    double joining = 1e-6 + 0.7e-6 * knobs[KNOB_PART_ROWS] / caps->matrix.m +
                     1.6 * knobs[KNOB_TILE_ROWS] * knobs[KNOB_TILE_COLUMNS] * splits * units /
                         caps->bytes_per_second;

    return floor(share / resident) * wave_seconds(&times, resident) +
           wave_seconds(&times, fmod(share, resident)) +
           (splits > 1 ? ceil(share / resident) * joining : 0);
}

double product_estimate(const struct product_extent *extent, const struct variant *variant,
                        const struct caps *caps) {
    if (product_loop_turns(extent, variant) > caps->max_loop_turns)
        return 1e6 / variant->knobs[KNOB_SPLITS];
    return product_uses_matrix(variant->algorithm) ? matrix_seconds(extent, variant, caps)
                                                   : plain_seconds(extent, variant, caps);
}
