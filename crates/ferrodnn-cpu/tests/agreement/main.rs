//! Seeded random primitives give what the interpreter does, on every instruction set and however they are cut up.

mod attention;
mod case;
mod check;
mod convolution;
mod epilogues;
mod gemm;
mod integers;
mod loops;
mod pooling;
mod quantized;
mod tiles;
