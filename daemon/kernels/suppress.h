#pragma once

#include "kernels/kernel.h"
#include "shaders/suppress/parameters.h"

/* Greedy non-maximum suppression, over a range of the ranks. A row is one class of one picture.
 *
 *   0  int32 [rows, 1 + most kept]: the last place in use, then the boxes kept; all -1 at first
 *   1  float32 [pictures, boxes, 4]
 *   2  int32 [rows, boxes]: the boxes by falling score
 *   3  float32 [rows, boxes]: the scores
 *   4  float32 [2]: the overlap above which a box goes, and the score above which it counts */
extern const struct kernel suppress_kernel;

struct suppress_attributes {
    uint32_t first, end; /* ranks */
    uint32_t centred;    /* boxes are a centre and a size, rather than two corners */
    uint32_t has_score_threshold;
};

/* The most turns of a thread's loops for the chunk of candidates from rank `first` on. */
uint64_t suppress_chunk_turns(const struct caps *caps, uint64_t first, uint64_t most_kept);
