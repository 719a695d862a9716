//! The code of a map over pairs of 16-bit elements in registers, in the shape that `hopper/box_epilogue.cuh` expects.

use ferrodnn_ir::ValueId;

use super::vectorized::{POINT, Vectorized};
use crate::kernel::{KernelBuilder, append, codec};

/// Defines `compute_pairs`, which takes the `given` loads from a word of `inputs`, and leaves each store in one of `outputs`.
pub(crate) fn define_pairs(kernel: &mut KernelBuilder, code: &Vectorized, given: &[ValueId]) {
    let (mut members, mut words, mut encodings, mut uses) = (String::new(), String::new(), String::new(), Vec::new());
    for (input, &value) in given.iter().enumerate() {
        let view = code.body.ops[value].view().expect("the value is a load");
        append!(members, " Packed<{}, 2> v{value};", codec(view.data_type));
        append!(words, "inputs[{input}][word], ");
    }
    for (output, store) in code.body.stores.iter().enumerate() {
        let codec = codec(store.view.data_type);
        uses.push((store.value, format!("values[{output}][i] = v{};", store.value)));
        append!(
            encodings,
            "  outputs[{output}][word] = {codec}::encode_pair(values[{output}][0], values[{output}][1]);\n"
        );
    }
    let statements = code.statements(&[], &uses, &|value| if given.contains(&value) { "given" } else { "operands" });
    code.declare_inputs(kernel);
    kernel.code(&code.fetch("Operands", "fetch", |value| !given.contains(&value))).code(&format!(
        "DEVICE void compute_pairs({POINT}, const Real (*accumulators)[2], const u32 (*inputs)[4], u32 (*outputs)[4], int word) {{\n  \
         const Operands operands = fetch(p, at);\n  const struct {{{members} }} given = {{{words}}};\n  \
         Real values[OUTPUTS][2];\n{statements}{encodings}}}\n"
    ));
}
