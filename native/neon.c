// Arm NEON with dot products: Armv8.2 and later, such as Apple's M series, Graviton 2 and the Raspberry Pi 5.
#include <arm_neon.h>

#include "kernels.h"

// NEON cannot add neighbouring 16-bit products, so a vector of sums is two registers: 6 rows by 2 take 24 of the 32.
#define LANES 4
#define TILE_VECTORS 2
#define BYTE_OFFSET 0
#include "simd/types.h"

typedef struct {
    int32x4_t low, high;
} WordSums;

INLINE Floats load_f16(const void *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }
INLINE Ints load_u16(const void *from) { return (Ints)vmovl_u16(vld1_u16(from)); }
INLINE void store_i16(void *to, Ints x) { vst1_s16(to, vmovn_s32(x)); }
INLINE float f16_to_float(uint16_t x) { return vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(x)))[0]; }
INLINE Floats low_halves(Ints x) { return vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32(x))); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Ints look_up(const void *table, Ints nibbles) { return (Ints)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)nibbles); }
INLINE Floats reciprocal(Floats x) { return 1 / x; }
INLINE Floats larger(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return vminq_f32(a, b); }
INLINE Ints nearest(Floats x) { return vcvtnq_s32_f32(x); }
INLINE float sum_lanes(Floats x) { return vaddvq_f32(x); }
INLINE float max_lane(Floats x) { return vmaxvq_f32(x); }
INLINE uint64_t lanes_unlike(Ints x, int32_t y) { return (uint64_t)vaddvq_s32((x != y) & (Ints){1, 2, 4, 8}); }
INLINE Ints word_totals(WordSums sums) { return vpaddq_s32(sums.low, sums.high); }
INLINE Floats add_pairs(Floats a, Floats b) { return vpaddq_f32(a, b); }
INLINE Ints dot_bytes(Ints sums, Ints a, Ints b) { return vdotq_s32(sums, (int8x16_t)a, (int8x16_t)b); }

INLINE Ints load_i8(const void *from) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(load_i32(from))))));
}

INLINE void store_i8(void *to, Ints x) {
    int8x8_t bytes = vmovn_s16(vcombine_s16(vmovn_s32(x), vmovn_s32(x)));
    memcpy(to, &bytes, LANES);
}

INLINE WordSums dot_words(WordSums sums, Ints a, Ints b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (WordSums){vmlal_s16(sums.low, vget_low_s16(x), vget_low_s16(y)), vmlal_high_s16(sums.high, x, y)};
}

INLINE void load_four_columns(Ints columns[4], Lines lines, size_t offset) {
    Ints x[4];
    UNROLL(row, 4)
        x[row] = load_ints(line_at(lines, row, offset));
    Ints a = vzip1q_s32(x[0], x[2]), b = vzip2q_s32(x[0], x[2]);
    Ints c = vzip1q_s32(x[1], x[3]), d = vzip2q_s32(x[1], x[3]);
    columns[0] = vzip1q_s32(a, c);
    columns[1] = vzip2q_s32(a, c);
    columns[2] = vzip1q_s32(b, d);
    columns[3] = vzip2q_s32(b, d);
}

INLINE void load_columns(Ints columns[8], Lines lines, size_t offset) {
    UNROLL(half, 2)
        load_four_columns(columns + 4 * half, lines, offset + 16 * half);
}

#include "simd/all.h"

// Here 16-bit products are no denser than single-precision ones, and the engine has denser ones for f16. That leaves
// bf16 and quantised weights, which it multiplies a row at a time.
static bool is_faster(const Product *product) {
    Format format = product->weights.format;
    return is_unpacked(format) ? product->rows >= BYTE_ROWS : format == FORMAT_BF16 && product->rows >= 16;
}

const Kernels neon_kernels = {"neon", is_faster, multiply, can_attend, attend, map, convolve, recur, spin};
