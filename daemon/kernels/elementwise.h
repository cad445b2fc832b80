#pragma once

#include "kernels/kernel.h"

/* Runs a program with no kernel before it. With no steps it copies its one operand. */
extern const struct kernel elementwise_kernel;

/* Optional. */
struct elementwise_attributes {
    /* Operand 0 is in a client's memory, where scattered reads cost far more than scattered
     * writes to the device. */
    bool reads_host;
    /* It crosses the bus beside other dispatches, and leaves them most of the compute units. */
    bool trickles;
};
