//! Bounds on what a graph may hold, each far above real use.

/// Axes of one tensor.
pub const RANK: usize = 8;
/// Elements of one tensor, and elements between its first and its last.
pub const ELEMENTS: i64 = 1 << 48;
/// Spatial axes of a convolution or a pooling.
pub const SPATIAL_AXES: usize = 3;
/// A padding, stride, dilation or window along one axis.
pub const GEOMETRY: i64 = i32::MAX as i64;
/// Elements of one channel of a convolution's filter.
pub const TAPS: i64 = 1 << 22;
/// Elements of a convolution's image within one stride, in its gradient. Each is a phase that is planned on its own.
pub const PHASES: i64 = 1 << 16;
/// Tensors of one graph.
pub const TENSORS: usize = 1 << 19;
/// Entries of one list, or bytes of one name, in a graph file.
pub const ENTRIES: usize = 1 << 16;
/// Nodes of one graph.
pub const NODES: usize = 1 << 17;
/// Bytes of one custom operation's payload.
pub const PAYLOAD_BYTES: usize = 16 << 20;
/// Bytes of one graph file.
pub const FILE_BYTES: usize = 128 << 20;
/// The newest plugin API whose graphs can be read.
pub const ENGINE_API_VERSION: [u32; 3] = [1, 4, 0];
