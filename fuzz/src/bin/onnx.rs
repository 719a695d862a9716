#![no_main]

use ferrodnn::onnx::{Dimension, Model, Tensor};
use ferrodnn_fuzz::CPU;

// A model that loads must be translated and planned, or refused. It is not run, since a few bytes can ask for hours of work.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static ONES: [u64; 1 << 12] = [1; _];
    let Ok(model) = Model::from_bytes(&CPU, bytes) else { return };
    for named in [3, 5, 1] {
        let inputs = model.inputs().iter().filter_map(|port| {
            let size = |size: &Dimension| if let Dimension::Fixed(size) = size { *size } else { named };
            let shape = Vec::from_iter(port.shape.iter().flatten().map(size));
            let length = shape.iter().try_fold(port.element_type.size(), |length, &size| length.checked_mul(size))?;
            let bytes = bytemuck::cast_slice(&ONES).get(..length)?;
            Some((port.name.as_str(), Tensor::from_bytes(port.element_type, shape, bytes).ok()?))
        });
        let _ = model.explain(inputs);
    }
});
