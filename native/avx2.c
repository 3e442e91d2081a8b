// AVX2 with FMA and F16C: Intel since Haswell, AMD since Zen.
#include <immintrin.h>

#include "kernels.h"

// A tile of 6 rows by 2 vectors, its three operands and one product take all 16 registers.
#define LANES 8
#define TILE_VECTORS 2
#define BYTE_OFFSET 0
#define NARROW_BYTE_SUMS
#include "simd/types.h"

typedef Ints WordSums;

INLINE __m128i narrowed(Ints x) {
    return _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
}

INLINE Floats load_f16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE Ints load_u16(const void *from) { return (Ints)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)); }
INLINE Ints load_i8(const void *from) { return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)); }
INLINE void store_i16(void *to, Ints x) { _mm_storeu_si128(to, narrowed(x)); }
INLINE void store_i8(void *to, Ints x) { _mm_storel_epi64(to, _mm_packs_epi16(narrowed(x), narrowed(x))); }
INLINE float f16_to_float(uint16_t x) { return _cvtsh_ss(x); }
INLINE Floats low_halves(Ints x) { return _mm256_cvtph_ps(narrowed((Ints)((Bits)x << 16) >> 16)); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats reciprocal(Floats x) { return 1 / x; }
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Ints nearest(Floats x) { return (Ints)_mm256_cvtps_epi32(x); }
INLINE uint64_t lanes_unlike(Ints x, int32_t y) { return (unsigned)_mm256_movemask_ps((__m256)(x != y)); }
INLINE Ints word_totals(WordSums sums) { return sums; }

INLINE float sum_lanes(Floats x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

INLINE float max_lane(Floats x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return half[0] > half[1] ? half[0] : half[1];
}

// As one statement, or the compiler gathers the products first and runs out of registers.
INLINE WordSums dot_words(WordSums sums, Ints a, Ints b) {
    Ints products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "x"(b));
    return sums;
}

// Codes of 8 bits are signed, and lend their signs to the inputs. Narrower ones are not.
INLINE Ints pair_products(int bits, Ints codes, Ints inputs) {
    __m256i a = (__m256i)codes, b = (__m256i)inputs;
    return (Ints)(bits == 8 ? _mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a))
                            : _mm256_maddubs_epi16(a, b));
}

INLINE Ints add_pair_products(Ints sums, Ints codes, Ints inputs) {
    Ints products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(codes), "x"(inputs));
    return sums;
}

INLINE Ints look_up(const void *table, Ints nibbles) {
    return (Ints)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table)), (__m256i)nibbles);
}

INLINE Floats add_pairs(Floats a, Floats b) {
    return (Floats)_mm256_permute4x64_pd((__m256d)_mm256_hadd_ps(a, b), 0xd8);
}

INLINE void load_four_columns(Ints columns[4], Lines lines, size_t offset) {
    __m256i x[4];
    UNROLL(row, 4) {
        __m256i first = _mm256_castsi128_si256(_mm_loadu_si128(line_at(lines, row, offset)));
        x[row] = _mm256_inserti128_si256(first, _mm_loadu_si128(line_at(lines, row + 4, offset)), 1);
    }
    __m256i a = _mm256_unpacklo_epi32(x[0], x[1]), b = _mm256_unpackhi_epi32(x[0], x[1]);
    __m256i c = _mm256_unpacklo_epi32(x[2], x[3]), d = _mm256_unpackhi_epi32(x[2], x[3]);
    columns[0] = (Ints)_mm256_unpacklo_epi64(a, c);
    columns[1] = (Ints)_mm256_unpackhi_epi64(a, c);
    columns[2] = (Ints)_mm256_unpacklo_epi64(b, d);
    columns[3] = (Ints)_mm256_unpackhi_epi64(b, d);
}

INLINE void load_columns(Ints columns[8], Lines lines, size_t offset) {
    UNROLL(half, 2)
        load_four_columns(columns + 4 * half, lines, offset + 16 * half);
}

#include "simd/all.h"

// Below these counts, converting the weights costs more than it saves. The engine has 8-bit tiles for K-quants.
static bool is_faster(const Product *product) {
    Format format = product->weights.format;
    if (is_unpacked(format))
        return codes_of(format).bits < 8 || product->rows >= BYTE_ROWS;
    return product->rows >= (format == FORMAT_OTHER ? 128 : 32) && product->weights.block < MAX_BLOCK;
}

const Kernels avx2_kernels = {"avx2", is_faster, multiply, can_attend, attend, map, convolve, recur, spin};
