/* What lies beyond the ends of an axis. Both C and GLSL include this file. */
#ifndef SHADERS_BORDER_H
#define SHADERS_BORDER_H

#include "shaders/include/abi.h"

#define BORDER_CONSTANT 0
#define BORDER_EDGE 1
#define BORDER_REFLECT 2 /* without repeating the edge */
#define BORDER_WRAP 3
#define BORDER_MIRROR 4 /* repeating the edge */

/* The position within [0, size) that `at` reads, or -1 for the constant. */
SHARED_FUNCTION int border_position(uint border, int at, int size) {
    if (at >= 0 && at < size)
        return at;
    if (border == BORDER_CONSTANT)
        return -1;
    if (border == BORDER_EDGE || size == 1)
        return at < 0 ? 0 : size - 1;
    if (border == BORDER_WRAP)
        return at < 0 ? size - 1 - (-at - 1) % size : at % size;
    if (border == BORDER_MIRROR) {
        int turn = (at < 0 ? -at - 1 : at) % (2 * size);
        return turn < size ? turn : 2 * size - 1 - turn;
    }
    int phase = (at < 0 ? -at : at) % (2 * size - 2);
    return phase < size ? phase : 2 * size - 2 - phase;
}

#endif
