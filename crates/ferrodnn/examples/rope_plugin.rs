//! An engine plugin in safe Rust: a rotary embedding, as the custom operation `example.rope`.
//!
//! Build it with `cargo build --example rope_plugin`. The payload is the base of the frequencies, as text.

#![forbid(unsafe_code)]

use ferrodnn::custom::{Call, CustomOperation, Signature};
use ferrodnn::{DataType, Device, Error, ErrorKind, Result};

/// Turns each pair of neighbours in a row of `[.., positions, size]` by an angle that grows with the position.
struct Rope;

fn base(signature: &Signature) -> Option<f32> {
    str::from_utf8(&signature.payload).ok()?.parse().ok()
}

impl CustomOperation for Rope {
    fn prepare(&self, signature: &Signature) -> Result<usize> {
        match (&signature.inputs[..], &signature.outputs[..], signature.device, base(signature)) {
            ([x], [y], Device::Cpu, Some(_))
                if x == y
                    && *x == x.packed()
                    && x.data_type == DataType::Float
                    && matches!(x.dims[..], [.., _, size] if size % 2 == 0) =>
            {
                Ok(0)
            }
            _ => {
                Err(Error::new(ErrorKind::Unsupported, "it takes a base, and row-major floats with rows of even size"))
            }
        }
    }

    fn run(&self, call: &Call) -> Result<()> {
        let (x, y, dims) = (call.input::<f32>(0)?, call.output::<f32>(0)?, &call.signature().inputs[0].dims);
        let (positions, size, base) =
            (dims[dims.len() - 2], dims[dims.len() - 1], base(call.signature()).unwrap_or_default());
        for at in (0..x.len()).step_by(2) {
            let (position, column) = (at / size % positions, at % size);
            let (sin, cos) = (position as f32 * base.powf(-(column as f32) / size as f32)).sin_cos();
            y[at].set(x[at] * cos - x[at + 1] * sin);
            y[at + 1].set(x[at] * sin + x[at + 1] * cos);
        }
        Ok(())
    }
}

ferrodnn::export_plugin!(name: c"rope_in_rust", version: c"1.0.0", operations: ["example.rope" => Rope]);
