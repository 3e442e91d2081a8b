// Rows as floats, and a few functions of floats.
#pragma once

#define LOG2_E 1.44269504f

enum { PADDING = 32 }; // Rows are padded with zeros to a multiple of this.

INLINE const char *row_at(const Rows *rows, int64_t row, int64_t head) {
    return rows->data + row * rows->stride + head * rows->head_stride;
}

INLINE size_t bytes_for(const Rows *rows, int64_t values) { return values / rows->block * rows->block_bytes; }

INLINE void prefetch(const void *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)from + at), 0, 2);
}

// Another core may hold these lines, and a store waits much longer to take one over than a load does to share it.
INLINE void prefetch_to_write(const void *to, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)to + at), 1, 3);
}

INLINE Floats load_halves(Format format, const void *from) {
    return format == FORMAT_F16 ? load_f16(from) : (Floats)((Bits)load_u16(from) << 16);
}

INLINE void widen_halves(Format format, const char *from, int64_t count, float *to) {
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        store_floats(to + at, load_halves(format, from + 2 * at));
    if (at < count) {
        uint16_t tail[LANES] = {0};
        memcpy(tail, from + 2 * at, 2 * (count - at));
        store_floats(to + at, load_halves(format, tail));
    }
}

// `count` values as padded floats: in `buffer`, unless they are stored that way.
static const float *as_floats(const Rows *rows, const char *from, int64_t count, float *buffer) {
    if (count % PADDING)
        memset(buffer + count / PADDING * PADDING, 0, PADDING * sizeof(float));
    switch (rows->format) {
    case FORMAT_F32:
        return count % PADDING ? memcpy(buffer, from, count * sizeof(float)) : (const float *)from;
    case FORMAT_F16:
        widen_halves(FORMAT_F16, from, count, buffer);
        break;
    case FORMAT_BF16:
        widen_halves(FORMAT_BF16, from, count, buffer);
        break;
    case FORMAT_Q8_0:
        for (int64_t at = 0; at < count; at += BLOCK) {
            const BlockQ8 *block = (const BlockQ8 *)from + at / BLOCK;
            float scale = f16_to_float(block->scale);
            UNROLL(part, BLOCK / LANES)
                store_floats(buffer + at + part * LANES, to_floats(load_i8(block->values + part * LANES)) * scale);
        }
        break;
    default:
        rows->to_float(from, buffer, count);
        break;
    }
    return buffer;
}

INLINE Floats choose(Ints where, Floats yes, Floats no) { return (Floats)((where & (Ints)yes) | (~where & (Ints)no)); }

// 2^(x + bits) within 4 parts in a million. It stops at x = -60, well clear of the slow subnormal numbers.
INLINE Floats scaled_power_of_two(Floats x, int bits) {
    const float shift = 0x1.8p23f + 127 + bits; // Adding it leaves the biased exponent in the lowest bits.
    x = larger(floats(-60), x);
    Floats shifted = x + shift, f = x - (shifted - shift);
    Floats fraction = 1 + f * (0.69312420f + f * (0.24022099f + f * (0.05590643f + f * 0.00958285f)));
    return fraction * (Floats)((Bits)shifted << 23);
}

INLINE Floats power_of_two(Floats x) { return scaled_power_of_two(x, 0); }
INLINE Floats sigmoid(Floats x) { return reciprocal(1 + power_of_two(smaller(floats(60), x * -LOG2_E))); }
INLINE Floats activated(Activation shape, Floats x) { return x * sigmoid(x * (shape.linear + shape.cubic * x * x)); }
