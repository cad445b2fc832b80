/* Mutation of protobuf messages that keeps their lengths right. Changing bytes at random nearly
 * always breaks a message's structure, and then only the first parser is ever reached. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Changes, drops, repeats or replaces one field at some depth. Returns the new size. */
size_t mutate_fields(uint8_t *data, size_t size, size_t capacity, unsigned *random);

/* libFuzzer's own mutation, and the hook that takes its place. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
