//! ONNX Runtime's own operators, which its optimizers and quantizers write. It defines their results.

pub mod attention;
pub mod layers;
pub mod quantized;
