/* Copies evenly spaced blocks to or from a message, by a loop that is made for their length. */
#ifndef PML_TAGWIRE_BLOCKS_H
#define PML_TAGWIRE_BLOCKS_H

#include "compat.h"

#define INLINE static inline __attribute__((always_inline))

/* The processor does not foresee the jumps between blocks, so lines are asked for early. */
enum { LINE = 64, BYTES_AHEAD = 2048, MOST_ASKED_FOR = 512 };

INLINE void copy(uint8_t *bytes, uintptr_t block, size_t len, bool packing) {
    if (packing) memcpy(bytes, (void *)block, len);
    else memcpy((void *)block, bytes, len);
}

/* With a constant `width`, a block is a load and a store. */
INLINE void copy_exact(uint8_t *bytes, size_t step, tw_row row, size_t width, bool packing) {
#pragma GCC unroll 4
    for (; row.blocks; row.blocks--, bytes += step, row.start += row.stride) copy(bytes, row.start, width, packing);
}

/* Two that overlap serve any length of up to twice the width. */
INLINE void copy_by_ends(uint8_t *bytes, size_t step, tw_row row, size_t width, bool packing) {
    size_t last = row.length - width;
    for (; row.blocks; row.blocks--, bytes += step, row.start += row.stride) {
        copy(bytes, row.start, width, packing);
        copy(bytes + last, row.start + last, width, packing);
    }
}

INLINE void copy_large(uint8_t *bytes, size_t step, tw_row row, bool packing) {
    size_t asked = row.length < MOST_ASKED_FOR ? row.length : MOST_ASKED_FOR;
    uintptr_t ahead = (BYTES_AHEAD / row.length + 1) * (uintptr_t)row.stride;
    for (size_t left = row.blocks * step; left; left -= step) {
        for (size_t at = 0; at < asked; at += LINE) {
            const uint8_t *in_block = (uint8_t *)(row.start + ahead + at);
            __builtin_prefetch(packing ? bytes + BYTES_AHEAD + at : in_block, 1);
            /* What follows a piece that is being read may not have been written yet. */
            if (packing || left > BYTES_AHEAD + at)
                __builtin_prefetch(packing ? in_block : bytes + BYTES_AHEAD + at, 0);
        }
        copy(bytes, row.start, row.length, packing);
        bytes += step, row.start += row.stride;
    }
}

/* In the message, the blocks start `step` bytes apart. */
INLINE void copy_blocks(uint8_t *bytes, size_t step, tw_row row, bool packing) {
    if (row.length == 8) copy_exact(bytes, step, row, 8, packing);
    else if (row.length == 4) copy_exact(bytes, step, row, 4, packing);
    else if (row.length == 16) copy_exact(bytes, step, row, 16, packing);
    else if (row.length > LINE && row.blocks == 1) copy(bytes, row.start, row.length, packing);
    else if (row.length > LINE) copy_large(bytes, step, row, packing);
    else if (row.length > 32) copy_by_ends(bytes, step, row, 32, packing);
    else if (row.length > 16) copy_by_ends(bytes, step, row, 16, packing);
    else if (row.length > 8) copy_by_ends(bytes, step, row, 8, packing);
    else if (row.length > 4) copy_by_ends(bytes, step, row, 4, packing);
    else if (row.length > 1) copy_by_ends(bytes, step, row, 2, packing);
    else if (row.length == 1) copy_exact(bytes, step, row, 1, packing);
}

#endif
