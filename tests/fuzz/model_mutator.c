#include <stdlib.h>

#include "tests/fuzz/fields.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    if (rand_r(&seed) % 8 == 0)
        return LLVMFuzzerMutate(data, size, capacity);
    return mutate_fields(data, size, capacity, &seed);
}
