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

// Of the 16 bytes at `offset` in each row, this word of four. Where a chunk's blocks are unrolled, the compiler loads
// and transposes each piece once, however often it is asked for.
INLINE Ints word_at(Lines chunk, size_t offset, int word) {
    Ints words[4];
    load_four_columns(words, chunk, offset);
    return words[word];
}

INLINE void unpack_q8_0(Lines chunk, int block, Unpacked *out) {
    load_columns(out->quads, chunk, block * sizeof(BlockQ8) + offsetof(BlockQ8, values));
    UNROLL(quad, QUADS)
        out->quads[quad] = with_offset(out->quads[quad]);
    out->scales[0] = low_halves(word_at(chunk, block * sizeof(BlockQ8), 0));
}

// Its blocks are too small to be transposed one by one. Of a whole chunk's 36 words, every other block straddles five.
INLINE void unpack_q4_0(Lines chunk, int block, Unpacked *out) {
    int first = block * sizeof(BlockQ4) / 4, piece = first / 8;
    Ints loaded[16], *words = loaded + first % 8;
    load_columns(loaded, chunk, 32 * piece);
    piece < 3 ? load_columns(loaded + 8, chunk, 32 * piece + 32) : load_four_columns(loaded + 8, chunk, 128);
    UNROLL(quad, QUADS) {
        Bits low = (Bits)words[quad % 4], high = (Bits)words[quad % 4 + 1];
        out->quads[quad] = byte_bits((Ints)(block % 2 ? high : low >> 16 | high << 16), quad / 4 * 4, 4, 0);
    }
    out->scales[0] = low_halves(words[0] >> block % 2 * 16);
}

// The scale and the minimum of Q4_K and Q5_K. The codes stand `place` bits up in their bytes.
INLINE void unpack_head(Lines chunk, int block, int place, Unpacked *out) {
    Ints head[4], packed[2];
    load_four_columns(head, chunk, 0);
    UNROLL(kind, 2)
        packed[kind] =
            block < 4 ? head[1 + kind] : byte_bits(head[3], 4 * kind, 4, 0) | byte_bits(head[1 + kind], 6, 2, 4);
    out->scales[0] = low_halves(head[0]) * (1.0f / (1 << place)) * to_floats(lane_bits(packed[0], block % 4 * 8, 6));
    out->minimum = -low_halves(head[0] >> 16) * to_floats(lane_bits(packed[1], block % 4 * 8, 6));
}

INLINE void unpack_q4_k(Lines chunk, int block, Unpacked *out) {
    int place = BYTE_OFFSET ? block % 2 * 4 : 0; // Where a code may fill an unsigned byte, it needs no shift.
    unpack_head(chunk, block, place, out);
    load_columns(out->quads, chunk, offsetof(BlockQ4K, nibbles) + block / 2 * BLOCK);
    UNROLL(quad, QUADS)
        out->quads[quad] = byte_bits(out->quads[quad], block % 2 * 4, 4, place);
}

INLINE void unpack_q5_k(Lines chunk, int block, Unpacked *out) {
    Ints high[QUADS], nibbles[QUADS];
    unpack_head(chunk, block, 0, out);
    load_columns(high, chunk, offsetof(BlockQ5K, high_bits));
    load_columns(nibbles, chunk, offsetof(BlockQ5K, nibbles) + block / 2 * BLOCK);
    UNROLL(quad, QUADS)
        out->quads[quad] = byte_bits(nibbles[quad], block % 2 * 4, 4, 0) | byte_bits(high[quad], block, 1, 4);
}

INLINE void unpack_q6_k(Lines chunk, int block, Unpacked *out) {
    Ints high[QUADS], nibbles[QUADS];
    load_columns(high, chunk, offsetof(BlockQ6K, high_bits) + block / 4 * BLOCK);
    load_columns(nibbles, chunk, (block / 4 * 2 + block % 2) * BLOCK);
    UNROLL(quad, QUADS)
        out->quads[quad] =
            byte_bits(nibbles[quad], block % 4 / 2 * 4, 4, 0) | byte_bits(high[quad], block % 4 * 2, 2, 4);
    Floats scale = low_halves(word_at(chunk, sizeof(BlockQ6K) - 16, 3) >> 16);
    Bits factors = (Bits)word_at(chunk, offsetof(BlockQ6K, scales), block / 2);
    UNROLL(half, 2)
        out->scales[half] = scale * to_floats((Ints)(factors << (24 - block % 2 * 16 - half * 8)) >> 24);
}

INLINE void unpack_iq4_xs(Lines chunk, int block, Unpacked *out) {
    Ints head[4], nibbles[QUADS];
    load_four_columns(head, chunk, 0);
    load_columns(nibbles, chunk, offsetof(BlockIQ4, nibbles) + block / 2 * BLOCK);
    UNROLL(quad, QUADS)
        out->quads[quad] =
            with_offset(look_up(IQ4_LEVELS, byte_bits(nibbles[block % 2 * 4 + quad % 4], quad / 4 * 4, 4, 0)));
    Ints factor = lane_bits(head[1], 4 * block, 4) | lane_bits(head[0], 16 + 2 * block, 2) << 4;
    out->scales[0] = low_halves(head[0]) * to_floats(factor - 32);
}

INLINE void unpack_block(Format format, Lines chunk, int block, Unpacked *out) {
    format == FORMAT_Q8_0   ? unpack_q8_0(chunk, block, out)
    : format == FORMAT_Q4_0 ? unpack_q4_0(chunk, block, out)
    : format == FORMAT_Q4_K ? unpack_q4_k(chunk, block, out)
    : format == FORMAT_Q5_K ? unpack_q5_k(chunk, block, out)
    : format == FORMAT_Q6_K ? unpack_q6_k(chunk, block, out)
                            : unpack_iq4_xs(chunk, block, out);
}

typedef char SpareChunk[LANES][CHUNK_BLOCKS * sizeof(BlockQ4)];

// Part of a chunk of Q4_0 is copied, since that format reads across its blocks.
INLINE Lines chunk_lines(Format format, const char *data, size_t stride, int blocks, SpareChunk spare) {
    bool is_copied = format == FORMAT_Q4_0 && blocks < CHUNK_BLOCKS;
    for (int row = 0; is_copied && row < LANES; row++)
        memcpy(spare[row], data + row * stride, blocks * sizeof(BlockQ4));
    return is_copied ? lines_from(spare, sizeof *spare) : lines_from(data, stride);
}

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

// Whether a chunk ends before this block, which only those of small blocks can. Their other pieces are then fetched.
INLINE bool ends_before(Format format, int block, int blocks, Fetch fetch) {
    if (format > FORMAT_Q4_0 || block < blocks)
        return false;
    for (int rest = blocks; rest < CHUNK_BLOCKS; rest++)
        fetch_piece(format, fetch, rest);
    return true;
}

INLINE void store_chunk(Format format, Lines chunk, int blocks, Fetch fetch, Unpacked *out) {
    UNROLL(block, CHUNK_BLOCKS) {
        if (ends_before(format, block, blocks, fetch))
            break;
        fetch_piece(format, fetch, block);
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
        SpareChunk spare;                                                                                              \
        store_chunk(format, chunk_lines(format, data, stride, blocks, spare), blocks, fetch, out);                     \
    }

FOR_EACH_FORMAT(unpack_chunk, DEFINE_UNPACK);

// Of the chunk that begins at `start`.
INLINE int blocks_from(int64_t start, int64_t depth) { return min(CHUNK, depth - start) / BLOCK; }
