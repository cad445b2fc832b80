/* IEEE half precision, written without branches on the common path so that loops vectorise. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float half_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = (uint32_t)(half & 0x7fff) << 13;
    /* Scaling by the difference of the biases also normalises subnormals. */
    uint32_t finite = float_to_bits(float_from_bits(magnitude) * 0x1p112F);

    return float_from_bits(sign | (magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : finite));
}

/* Rounds to nearest, ties to even. */
static inline uint16_t half_from_float(float value) {
    uint32_t bits = float_to_bits(value);
    uint32_t magnitude = bits & 0x7fffffff;
    uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* The last bit of 0.5 weighs as much as the smallest half, so the addition does the rounding.
     */
    uint32_t subnormal = float_to_bits(float_from_bits(magnitude) + 0.5F) - float_to_bits(0.5F);
    uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    uint32_t finite = magnitude < (113U << 23) ? subnormal : normal;

    return (uint16_t)((bits >> 16 & 0x8000) | (magnitude >= (143U << 23) ? special : finite));
}
