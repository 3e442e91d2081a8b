// Quantised weights in the one form that the tiles read. This is all that a format has to supply.
//
// A chunk is 256 depths of LANES columns. Each column has a lane, and each lane holds the codes of four depths.
#pragma once

#include "numbers.h"

enum { CHUNK = MAX_BLOCK, CHUNK_BLOCKS = CHUNK / BLOCK, QUADS = BLOCK / 4 };

// A block of a chunk: weight = scale * (code - zero) + minimum.
typedef struct {
    Ints quads[QUADS];
    Floats scales[2], minimum;
} Unpacked;

typedef struct {
    int bits, zero;
    bool has_minimum, has_halves; // With halves, the last 16 depths of a block have the second scale.
} Codes;

INLINE Codes codes_of(Format format) {
    return format == FORMAT_Q4_0   ? (Codes){.bits = 4, .zero = 8}
           : format == FORMAT_Q4_K ? (Codes){.bits = 4, .has_minimum = true}
           : format == FORMAT_Q5_K ? (Codes){.bits = 5, .has_minimum = true}
           : format == FORMAT_Q6_K ? (Codes){.bits = 6, .zero = 32, .has_halves = true}
                                   : (Codes){.bits = 8, .zero = BYTE_OFFSET};
}

// LANES rows of a matrix, from the start of a chunk on. What lies `ahead` bytes further on is fetched meanwhile.
typedef struct {
    const char *data;
    size_t stride, ahead;
    int blocks;
} Source;

// A burst of fetches would stall the work, so each block of a chunk asks for an eighth of them.
INLINE void fetch_share(const Source *from, size_t chunk_bytes, int block) {
    UNROLL(row, divide_up(LANES, CHUNK_BLOCKS))
        UNROLL(line, divide_up(chunk_bytes, CACHE_LINE)) {
            size_t offset = (block * LANES / CHUNK_BLOCKS + row) * from->stride + line * CACHE_LINE;
            __builtin_prefetch((const void *)((uintptr_t)from->data + from->ahead + offset), 0, 2);
        }
}

// In each byte, `count` bits from number `first` on, moved to number `place`.
INLINE Ints byte_bits(Ints x, int first, int count, int place) {
    Bits moved = first >= place ? (Bits)x >> (first - place) : (Bits)x << (place - first);
    return (Ints)(moved & (((1u << count) - 1) << place) * 0x01010101u);
}

INLINE Ints lane_bits(Ints x, int first, int count) { return (Ints)((Bits)x >> first) & ((1 << count) - 1); }
INLINE Ints with_offset(Ints bytes) { return bytes ^ (int32_t)(BYTE_OFFSET * 0x01010101u); }

INLINE Floats leading_half(const char *from, size_t stride) {
    Ints words[4];
    load_four_columns(words, from, stride);
    return low_halves(words[0]);
}

NOINLINE void unpack_q8_0(const Source *restrict from, Unpacked *restrict out) {
    for (int block = 0; block < from->blocks; block++) {
        const char *at = from->data + block * sizeof(BlockQ8);
        Ints values[QUADS];
        fetch_share(from, CHUNK_BLOCKS * sizeof(BlockQ8), block);
        load_columns(values, at + offsetof(BlockQ8, values), from->stride);
        UNROLL(quad, QUADS)
            out[block].quads[quad] = with_offset(values[quad]);
        out[block].scales[0] = leading_half(at, from->stride);
    }
}

NOINLINE void unpack_q4_0(const Source *restrict from, Unpacked *restrict out) {
    for (int block = 0; block < from->blocks; block++) {
        const char *at = from->data + block * sizeof(BlockQ4);
        Ints nibbles[4];
        fetch_share(from, CHUNK_BLOCKS * sizeof(BlockQ4), block);
        load_four_columns(nibbles, at + offsetof(BlockQ4, nibbles), from->stride);
        UNROLL(quad, QUADS)
            out[block].quads[quad] = byte_bits(nibbles[quad % 4], quad / 4 * 4, 4, 0);
        out[block].scales[0] = leading_half(at, from->stride);
    }
}

INLINE void unpack_head(const Source *from, Unpacked *out) {
    Ints words[4];
    load_four_columns(words, from->data, from->stride);
    Floats scale = low_halves(words[0]), minimum = -low_halves(words[0] >> 16);
    UNROLL(block, CHUNK_BLOCKS) {
        Ints packed[2];
        UNROLL(kind, 2)
            packed[kind] =
                block < 4 ? words[1 + kind] : byte_bits(words[3], 4 * kind, 4, 0) | byte_bits(words[1 + kind], 6, 2, 4);
        out[block].scales[0] = scale * to_floats(lane_bits(packed[0], block % 4 * 8, 6));
        out[block].minimum = minimum * to_floats(lane_bits(packed[1], block % 4 * 8, 6));
    }
}

NOINLINE void unpack_q4_k(const Source *restrict from, Unpacked *restrict out) {
    unpack_head(from, out);
    for (int pair = 0; pair < CHUNK_BLOCKS / 2; pair++) {
        Ints nibbles[QUADS];
        load_columns(nibbles, from->data + offsetof(BlockQ4K, nibbles) + pair * BLOCK, from->stride);
        UNROLL(side, 2) {
            fetch_share(from, sizeof(BlockQ4K), 2 * pair + side);
            UNROLL(quad, QUADS)
                out[2 * pair + side].quads[quad] = byte_bits(nibbles[quad], 4 * side, 4, 0);
        }
    }
}

NOINLINE void unpack_q5_k(const Source *restrict from, Unpacked *restrict out) {
    unpack_head(from, out);
    Ints high[QUADS];
    load_columns(high, from->data + offsetof(BlockQ5K, high_bits), from->stride);
    UNROLL(pair, CHUNK_BLOCKS / 2) {
        Ints nibbles[QUADS];
        load_columns(nibbles, from->data + offsetof(BlockQ5K, nibbles) + pair * BLOCK, from->stride);
        UNROLL(side, 2) {
            int block = 2 * pair + side;
            fetch_share(from, sizeof(BlockQ5K), block);
            UNROLL(quad, QUADS)
                out[block].quads[quad] = byte_bits(nibbles[quad], 4 * side, 4, 0) | byte_bits(high[quad], block, 1, 4);
        }
    }
}

NOINLINE void unpack_q6_k(const Source *restrict from, Unpacked *restrict out) {
    for (int half = 0; half < 2; half++) {
        Ints high[QUADS], nibbles[QUADS];
        load_columns(high, from->data + offsetof(BlockQ6K, high_bits) + half * BLOCK, from->stride);
        UNROLL(part, 2) {
            load_columns(nibbles, from->data + (2 * half + part) * BLOCK, from->stride);
            UNROLL(side, 2) {
                int block = 2 * side + part;
                fetch_share(from, sizeof(BlockQ6K), 4 * half + block);
                UNROLL(quad, QUADS)
                    out[4 * half + block].quads[quad] =
                        byte_bits(nibbles[quad], 4 * side, 4, 0) | byte_bits(high[quad], 2 * block, 2, 4);
            }
        }
    }
    Ints scales[4], last[4];
    load_four_columns(scales, from->data + offsetof(BlockQ6K, scales), from->stride);
    load_four_columns(last, from->data + sizeof(BlockQ6K) - 16, from->stride);
    Floats scale = low_halves(last[3] >> 16);
    UNROLL(index, 16)
        out[index / 2].scales[index % 2] =
            scale * to_floats((Ints)((Bits)scales[index / 4] << (24 - index % 4 * 8)) >> 24);
}

NOINLINE void unpack_iq4_xs(const Source *restrict from, Unpacked *restrict out) {
    Ints words[4], nibbles[QUADS];
    uint8_t levels[16];
    UNROLL(code, 16)
        levels[code] = IQ4_LEVELS[code] + BYTE_OFFSET;
    load_four_columns(words, from->data, from->stride);
    Floats scale = low_halves(words[0]);
    for (int pair = 0; pair < CHUNK_BLOCKS / 2; pair++) {
        load_columns(nibbles, from->data + offsetof(BlockIQ4, nibbles) + pair * BLOCK, from->stride);
        UNROLL(side, 2) {
            int block = 2 * pair + side;
            fetch_share(from, sizeof(BlockIQ4), block);
            UNROLL(quad, QUADS)
                out[block].quads[quad] = look_up(levels, byte_bits(nibbles[4 * side + quad % 4], quad / 4 * 4, 4, 0));
            Ints factor = lane_bits(words[1], 4 * block, 4) | lane_bits(words[0], 16 + 2 * block, 2) << 4;
            out[block].scales[0] = scale * to_floats(factor - 32);
        }
    }
}

// `left` values remain in each row. Only the formats with small blocks can end in part of a chunk.
static void unpack_chunk(const Rows *weights, const char *data, int64_t left, size_t ahead, Unpacked *out) {
    static void (*const unpackers[])(const Source *, Unpacked *) = {
        [FORMAT_Q8_0] = unpack_q8_0, [FORMAT_Q4_0] = unpack_q4_0, [FORMAT_Q4_K] = unpack_q4_k,
        [FORMAT_Q5_K] = unpack_q5_k, [FORMAT_Q6_K] = unpack_q6_k, [FORMAT_IQ4_XS] = unpack_iq4_xs,
    };
    unpackers[weights->format](&(Source){data, weights->stride, ahead, min(left, CHUNK) / BLOCK}, out);
}
