// What the kernels must compute, in plain loops and double precision.
#pragma once

#include "../kernels.h"

// A result, and the size of the numbers that went into it, which its rounding errors are a fraction of.
typedef struct {
    double value, magnitude;
} Expected;

extern const Rows LAYOUTS[]; // For each format: its blocks, and how to read them.

float half_to_float(uint16_t half);

// One for each output, in the order of `out`.
void reference_product(const Product *product, Expected *expected);
void reference_attention(const Attention *attention, Expected *expected);
void reference_elementwise(const Elementwise *step, Expected *expected);
void reference_convolution(const Convolution *convolution, Expected *expected);
void reference_recurrence(const Recurrence *recurrence, Expected *expected); // The new states follow the outputs.
