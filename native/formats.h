// How the engine stores weights. Scales of the type uint16_t are f16.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    FORMAT_F32,
    FORMAT_F16,
    FORMAT_BF16,
    FORMAT_Q8_0,
    FORMAT_Q4_0,
    FORMAT_Q4_K,
    FORMAT_Q5_K,
    FORMAT_Q6_K,
    FORMAT_IQ4_XS,
    FORMAT_OTHER, // Read through the engine's own conversion to floats.
} Format;

static inline bool is_unpacked(Format format) { return format >= FORMAT_Q8_0 && format < FORMAT_OTHER; }

enum { BLOCK = 32, MAX_BLOCK = 256 };

typedef struct {
    uint16_t scale;
    int8_t values[BLOCK];
} BlockQ8;

typedef struct {
    uint16_t scale;
    uint8_t nibbles[BLOCK / 2];
} BlockQ4;

// Eight scales and eight minimums of 6 bits, and what each kind is multiplied by.
typedef struct {
    uint16_t scale, minimum;
    uint8_t packed[12];
} HeadK;

typedef struct {
    HeadK head;
    uint8_t nibbles[MAX_BLOCK / 2];
} BlockQ4K;

typedef struct {
    HeadK head;
    uint8_t high_bits[MAX_BLOCK / 8], nibbles[MAX_BLOCK / 2];
} BlockQ5K;

typedef struct {
    uint8_t nibbles[MAX_BLOCK / 2], high_bits[MAX_BLOCK / 4];
    int8_t scales[MAX_BLOCK / 16];
    uint16_t scale;
} BlockQ6K;

typedef struct {
    uint16_t scale, high_scales;
    uint8_t low_scales[4], nibbles[MAX_BLOCK / 2];
} BlockIQ4;

// What the nibbles of IQ4_XS stand for.
static const int8_t IQ4_LEVELS[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
