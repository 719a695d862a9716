//! Bounds on what a model may hold, and on the work of translating it. Those of graphs apply too.

/// The oldest opset of the default domain.
pub const OLDEST_OPSET: i64 = 7;
/// The newest opset of the default domain.
pub const NEWEST_OPSET: i64 = 29;
/// Bytes of a model file without its external data, which is also protobuf's limit.
pub const FILE_BYTES: usize = i32::MAX as usize;
/// Strings, packed lists and messages in a file.
pub const FIELDS: usize = 1 << 22;
/// Subgraphs and function calls inside each other.
pub const NESTING: usize = 32;
/// Nodes and tensors that a translation meets, once functions are expanded and loops unrolled.
pub const WORK: usize = 1 << 20;
/// Steps of a loop or a recurrent layer, and parts that a tensor is split into.
pub const STEPS: i64 = 1 << 14;
/// Elements of an input whose values decide a shape or a branch, and of a list of sizes.
pub const DECIDING_ELEMENTS: i64 = 1 << 12;
/// Elements of a tensor that is computed during translation, unless it is no larger than the weights that it comes from.
pub const FOLDED_ELEMENTS: i64 = 1 << 22;
