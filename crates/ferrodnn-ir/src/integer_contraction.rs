//! Exact contractions of integers, on devices that sum in floats.
//!
//! A float sum is exact as long as it stays within its significand. Where the operands' types allow larger sums, each operand
//! is cut into limbs that are narrow enough, and the limbs' products are shifted and added up as integers.

use crate::{DataType, Form, Kind, Precision, Program, Space, View, dense_strides};

pub(crate) fn push(program: &mut Program, form: &Form, operands @ [a, b]: [&View; 2], output: &View) {
    let carry_bits = form.terms(&a.dims, &b.dims, &output.dims).next_power_of_two().ilog2();
    let [a_bits, b_bits] = operands.map(|view| magnitude_bits(view.data_type));
    let sum_bits = a_bits + b_bits + carry_bits;
    if sum_bits <= f64::MANTISSA_DIGITS {
        let least = if sum_bits <= f32::MANTISSA_DIGITS { Precision::Single } else { Precision::Double };
        return program.push_float_contraction(form.clone(), operands, output, program.precision([output]).max(least));
    }

    let limb_bits = (f64::MANTISSA_DIGITS - carry_bits) / 2;
    let [a_limbs, b_limbs] = operands.map(|view| limbs(program, view, limb_bits));
    let space = Space::new(&output.dims);
    let mut terms = Vec::new();
    for (a_shift, a) in &a_limbs {
        for (b_shift, b) in b_limbs.iter().filter(|(b_shift, _)| a_shift + b_shift < i64::BITS) {
            let strides = dense_strides(&output.dims, &output.strides);
            let product = program.temporary("product of limbs", DataType::Double, &output.dims, &strides);
            program.push_float_contraction(form.clone(), [a, b], &product, Precision::Double);
            terms.push(space.load(&product).cast(Kind::Int) * (1_i64 << (a_shift + b_shift)));
        }
    }
    space.store(output, terms.into_iter().reduce(|sum, term| sum + term).expect("the lowest limbs have a product"));
    program.push_loop(space);
}

/// No element's magnitude is above 2 to this power.
fn magnitude_bits(data_type: DataType) -> u32 {
    let (min, max) = data_type.integer_range().expect("the operands are integers");
    min.unsigned_abs().max(max.unsigned_abs()).next_power_of_two().ilog2()
}

/// Doubles of magnitude at most `2^bits` that add up to the operand, when each is shifted by its number of bits.
fn limbs(program: &mut Program, operand: &View, bits: u32) -> Vec<(u32, View)> {
    let distinct = operand.with_axes(operand.axes().map(|(size, stride)| (if stride == 0 { 1 } else { size }, stride)));
    let (space, strides) = (Space::new(&distinct.dims), dense_strides(&distinct.dims, &distinct.strides));
    let (count, base) = (magnitude_bits(operand.data_type).div_ceil(bits).max(1), 1_i64 << bits);
    let (mut rest, mut limbs) = (space.load(&distinct), Vec::new());
    for number in 0..count {
        let limb = program.temporary("limb", DataType::Double, &distinct.dims, &strides);
        space.store(&limb, if number + 1 == count { rest } else { rest - rest / base * base });
        rest = rest / base;
        limbs.push((number * bits, limb.broadcast(&operand.dims)));
    }
    program.push_loop(space);
    limbs
}
