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
    int chunk_bytes, bits, zero;  // The bytes are those of one row.
    bool has_minimum, has_halves; // With halves, the last 16 depths of a block have the second scale.
} Codes;

INLINE Codes codes_of(Format format) {
    return format == FORMAT_Q8_0   ? (Codes){CHUNK_BLOCKS * sizeof(BlockQ8), .bits = 8, .zero = BYTE_OFFSET}
           : format == FORMAT_Q4_0 ? (Codes){CHUNK_BLOCKS * sizeof(BlockQ4), .bits = 4, .zero = 8}
           : format == FORMAT_Q4_K ? (Codes){sizeof(BlockQ4K), .bits = 4, .has_minimum = true}
           : format == FORMAT_Q5_K ? (Codes){sizeof(BlockQ5K), .bits = 5, .has_minimum = true}
           : format == FORMAT_Q6_K ? (Codes){sizeof(BlockQ6K), .bits = 6, .zero = 32, .has_halves = true}
                                   : (Codes){sizeof(BlockIQ4), .bits = 8, .zero = BYTE_OFFSET};
}

// In each byte, `count` bits from number `first` on, moved to number `place`.
INLINE Ints byte_bits(Ints x, int first, int count, int place) {
    Bits moved = first >= place ? (Bits)x >> (first - place) : (Bits)x << (place - first);
    return (Ints)(moved & (((1u << count) - 1) << place) * 0x01010101u);
}

INLINE Ints lane_bits(Ints x, int first, int count) { return (Ints)((Bits)x >> first) & ((1 << count) - 1); }
INLINE Ints with_offset(Ints bytes) { return bytes ^ (int32_t)(BYTE_OFFSET * 0x01010101u); }

// LANES rows of a matrix, from the start of a chunk on.
typedef struct {
    const char *data;
    size_t stride;
} Chunk;

// Of the 16 bytes at `offset` in each row, this word of four. Where a chunk's blocks are unrolled, the compiler loads
// and transposes each piece once, however often it is asked for.
INLINE Ints word_at(Chunk chunk, size_t offset, int word) {
    Ints words[4];
    load_four_columns(words, chunk.data + offset, chunk.stride);
    return words[word];
}

INLINE void unpack_q8_0(Chunk chunk, int block, Unpacked *out) {
    load_columns(out->quads, chunk.data + block * sizeof(BlockQ8) + offsetof(BlockQ8, values), chunk.stride);
    UNROLL(quad, QUADS)
        out->quads[quad] = with_offset(out->quads[quad]);
    out->scales[0] = low_halves(word_at(chunk, block * sizeof(BlockQ8), 0));
}

INLINE void unpack_q4_0(Chunk chunk, int block, Unpacked *out) {
    Ints nibbles[4];
    load_four_columns(nibbles, chunk.data + block * sizeof(BlockQ4) + offsetof(BlockQ4, nibbles), chunk.stride);
    UNROLL(quad, QUADS)
        out->quads[quad] = byte_bits(nibbles[quad % 4], quad / 4 * 4, 4, 0);
    out->scales[0] = low_halves(word_at(chunk, block * sizeof(BlockQ4), 0));
}

// Also all of Q5_K but its high bits.
INLINE void unpack_q4_k(Chunk chunk, int block, size_t nibbles, Unpacked *out) {
    Ints head[4], packed[2];
    load_four_columns(head, chunk.data, chunk.stride);
    UNROLL(kind, 2)
        packed[kind] =
            block < 4 ? head[1 + kind] : byte_bits(head[3], 4 * kind, 4, 0) | byte_bits(head[1 + kind], 6, 2, 4);
    out->scales[0] = low_halves(head[0]) * to_floats(lane_bits(packed[0], block % 4 * 8, 6));
    out->minimum = -low_halves(head[0] >> 16) * to_floats(lane_bits(packed[1], block % 4 * 8, 6));
    load_columns(out->quads, chunk.data + nibbles + block / 2 * BLOCK, chunk.stride);
    UNROLL(quad, QUADS)
        out->quads[quad] = byte_bits(out->quads[quad], block % 2 * 4, 4, 0);
}

INLINE void unpack_q5_k(Chunk chunk, int block, Unpacked *out) {
    Ints high[QUADS];
    load_columns(high, chunk.data + offsetof(BlockQ5K, high_bits), chunk.stride);
    unpack_q4_k(chunk, block, offsetof(BlockQ5K, nibbles), out);
    UNROLL(quad, QUADS)
        out->quads[quad] |= byte_bits(high[quad], block, 1, 4);
}

INLINE void unpack_q6_k(Chunk chunk, int block, Unpacked *out) {
    Ints high[QUADS], nibbles[QUADS];
    load_columns(high, chunk.data + offsetof(BlockQ6K, high_bits) + block / 4 * BLOCK, chunk.stride);
    load_columns(nibbles, chunk.data + (block / 4 * 2 + block % 2) * BLOCK, chunk.stride);
    UNROLL(quad, QUADS)
        out->quads[quad] =
            byte_bits(nibbles[quad], block % 4 / 2 * 4, 4, 0) | byte_bits(high[quad], block % 4 * 2, 2, 4);
    Floats scale = low_halves(word_at(chunk, sizeof(BlockQ6K) - 16, 3) >> 16);
    Bits factors = (Bits)word_at(chunk, offsetof(BlockQ6K, scales), block / 2);
    UNROLL(half, 2)
        out->scales[half] = scale * to_floats((Ints)(factors << (24 - block % 2 * 16 - half * 8)) >> 24);
}

INLINE void unpack_iq4_xs(Chunk chunk, int block, Unpacked *out) {
    Ints head[4], nibbles[QUADS];
    load_four_columns(head, chunk.data, chunk.stride);
    load_columns(nibbles, chunk.data + offsetof(BlockIQ4, nibbles) + block / 2 * BLOCK, chunk.stride);
    UNROLL(quad, QUADS)
        out->quads[quad] =
            with_offset(look_up(IQ4_LEVELS, byte_bits(nibbles[block % 2 * 4 + quad % 4], quad / 4 * 4, 4, 0)));
    Ints factor = lane_bits(head[1], 4 * block, 4) | lane_bits(head[0], 16 + 2 * block, 2) << 4;
    out->scales[0] = low_halves(head[0]) * to_floats(factor - 32);
}

INLINE void unpack_block(Format format, Chunk chunk, int block, Unpacked *out) {
    format == FORMAT_Q8_0   ? unpack_q8_0(chunk, block, out)
    : format == FORMAT_Q4_0 ? unpack_q4_0(chunk, block, out)
    : format == FORMAT_Q4_K ? unpack_q4_k(chunk, block, offsetof(BlockQ4K, nibbles), out)
    : format == FORMAT_Q5_K ? unpack_q5_k(chunk, block, out)
    : format == FORMAT_Q6_K ? unpack_q6_k(chunk, block, out)
                            : unpack_iq4_xs(chunk, block, out);
}

// Only the formats with small blocks can end in part of a chunk.
INLINE bool has_block(Format format, int block, int blocks) { return format > FORMAT_Q4_0 || block < blocks; }

// Memory that is fetched while a chunk is unpacked, as much as the chunk has. Each block asks for the next piece of a
// stream of its own: a burst would stall the work, and memory serves several streams faster than one.
typedef struct {
    uintptr_t next;
    size_t stream_stride;
} Fetch;

INLINE size_t piece_bytes(Format format) { return LANES * codes_of(format).chunk_bytes / CHUNK_BLOCKS; }

INLINE void fetch_piece(Format format, Fetch fetch, int block) {
    UNROLL(line, divide_up(piece_bytes(format), CACHE_LINE))
        __builtin_prefetch((const void *)(fetch.next + block * fetch.stream_stride + line * CACHE_LINE), 0, 3);
}

INLINE void store_chunk(Format format, Chunk chunk, int blocks, Fetch fetch, Unpacked *out) {
    UNROLL(block, CHUNK_BLOCKS) {
        fetch_piece(format, fetch, block);
        if (has_block(format, block, blocks))
            unpack_block(format, chunk, block, out + block);
    }
}

// A table of functions, each of which has its format as a constant. `define(name, format)` makes one.
#define FOR_EACH_FORMAT(table, define)                                                                                 \
    define(table##_q8_0, FORMAT_Q8_0) define(table##_q4_0, FORMAT_Q4_0) define(table##_q4_k, FORMAT_Q4_K)              \
        define(table##_q5_k, FORMAT_Q5_K) define(table##_q6_k, FORMAT_Q6_K)                                            \
            define(table##_iq4_xs, FORMAT_IQ4_XS) static __typeof__(table##_q8_0) *const table[] = {                   \
                [FORMAT_Q8_0] = table##_q8_0, [FORMAT_Q4_0] = table##_q4_0, [FORMAT_Q4_K] = table##_q4_k,              \
                [FORMAT_Q5_K] = table##_q5_k, [FORMAT_Q6_K] = table##_q6_k, [FORMAT_IQ4_XS] = table##_iq4_xs}

#define DEFINE_UNPACK(name, format)                                                                                    \
    static void name(const char *restrict data, size_t stride, int blocks, Fetch fetch, Unpacked *restrict out) {      \
        store_chunk(format, (Chunk){data, stride}, blocks, fetch, out);                                                \
    }

FOR_EACH_FORMAT(unpack_chunk, DEFINE_UNPACK);

// Of the chunk that begins at `start`.
INLINE int blocks_from(int64_t start, int64_t depth) { return min(CHUNK, depth - start) / BLOCK; }
