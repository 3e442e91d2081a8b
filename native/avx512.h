// The vectors of AVX-512, for avx512.c and amx.c.
#pragma once

#include <immintrin.h>

#include "kernels.h"

// A tile of 6 rows by 4 vectors takes 24 of the 32 registers, and loads 10 for every 24 products.
#define LANES 16
#define TILE_VECTORS 4
#define BYTE_OFFSET 128 // vpdpbusd takes one side unsigned.
#include "simd/types.h"

typedef Ints WordSums;

INLINE Floats load_f16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }
INLINE Ints load_u16(const void *from) { return (Ints)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)); }
INLINE Ints load_i8(const void *from) { return (Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(from)); }
INLINE void store_i16(void *to, Ints x) { _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)x)); }
INLINE void store_i8(void *to, Ints x) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)x)); }
INLINE float f16_to_float(uint16_t x) { return _cvtsh_ss(x); }
INLINE Floats low_halves(Ints x) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)x)); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats reciprocal(Floats x) {
    Floats rough = _mm512_rcp14_ps(x); // With one of Newton's steps, faster than a division.
    return rough * (2 - x * rough);
}

INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Ints nearest(Floats x) { return (Ints)_mm512_cvtps_epi32(x); }
INLINE float sum_lanes(Floats x) { return _mm512_reduce_add_ps(x); }
INLINE float max_lane(Floats x) { return _mm512_reduce_max_ps(x); }
INLINE uint64_t lanes_unlike(Ints x, int32_t y) { return _mm512_cmpneq_epi32_mask((__m512i)x, _mm512_set1_epi32(y)); }
INLINE Ints word_totals(WordSums sums) { return sums; }

INLINE Ints look_up(const void *table, Ints nibbles) {
    return (Ints)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table)), (__m512i)nibbles);
}

// With the intrinsics, GCC copies every sum to another register and back.
INLINE WordSums dot_words(WordSums sums, Ints a, Ints b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

INLINE Ints dot_bytes(Ints sums, Ints offset_bytes, Ints bytes) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(offset_bytes), "v"(bytes));
    return sums;
}

INLINE Floats add_pairs(Floats a, Floats b) {
    const Ints even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)even, b) + _mm512_permutex2var_ps(a, (__m512i)(even + 1), b);
}

// Transposes the 4x4 blocks in each quarter of four vectors.
INLINE void transpose_quarters(Ints *x) {
    __m512i a = _mm512_unpacklo_epi32((__m512i)x[0], (__m512i)x[1]);
    __m512i b = _mm512_unpackhi_epi32((__m512i)x[0], (__m512i)x[1]);
    __m512i c = _mm512_unpacklo_epi32((__m512i)x[2], (__m512i)x[3]);
    __m512i d = _mm512_unpackhi_epi32((__m512i)x[2], (__m512i)x[3]);
    x[0] = (Ints)_mm512_unpacklo_epi64(a, c);
    x[1] = (Ints)_mm512_unpackhi_epi64(a, c);
    x[2] = (Ints)_mm512_unpacklo_epi64(b, d);
    x[3] = (Ints)_mm512_unpackhi_epi64(b, d);
}

INLINE void load_columns(Ints columns[8], Lines lines, size_t offset) {
    Ints x[8];
    UNROLL(row, 8) {
        __m512i half = _mm512_castsi256_si512(_mm256_loadu_si256(line_at(lines, row + row / 4 * 4, offset)));
        x[row] = (Ints)_mm512_inserti64x4(half, _mm256_loadu_si256(line_at(lines, row + row / 4 * 4 + 4, offset)), 1);
    }
    transpose_quarters(x);
    transpose_quarters(x + 4);
    UNROLL(index, 4) {
        columns[index] = (Ints)_mm512_shuffle_i32x4((__m512i)x[index], (__m512i)x[index + 4], 0x88);
        columns[index + 4] = (Ints)_mm512_shuffle_i32x4((__m512i)x[index], (__m512i)x[index + 4], 0xdd);
    }
}

INLINE void load_four_columns(Ints columns[4], Lines lines, size_t offset) {
    UNROLL(row, 4) {
        __m512i x = _mm512_castsi128_si512(_mm_loadu_si128(line_at(lines, row, offset)));
        x = _mm512_inserti32x4(x, _mm_loadu_si128(line_at(lines, row + 4, offset)), 1);
        x = _mm512_inserti32x4(x, _mm_loadu_si128(line_at(lines, row + 8, offset)), 2);
        columns[row] = (Ints)_mm512_inserti32x4(x, _mm_loadu_si128(line_at(lines, row + 12, offset)), 3);
    }
    transpose_quarters(columns);
}
