//! What related operations have in common.

pub mod attention;
pub mod channels;
pub mod classes;
pub mod convolution;
pub mod groups;
pub mod indexing;
pub mod interpolation;
pub mod lengths;
pub mod ordering;
pub mod packing;
pub mod padding;
pub mod resampling;
pub mod rotation;
pub mod rows;

use crate::{DataType, Domain, Graph, Result, Tensor, TensorId, ensure};

/// The epsilon of a backward pass that has to recompute its statistics and is given none.
pub const DEFAULT_EPSILON: f64 = 1e-5;

/// Checks that the named ports are all connected, or none of them.
pub fn all_or_none(names: &str, ports: &[Option<TensorId>]) -> Result<()> {
    ensure!(
        ports.iter().all(Option::is_some) || ports.iter().all(Option::is_none),
        "{names} come together or not at all"
    );
    Ok(())
}

/// Gives an output that is not connected a virtual tensor of this type.
pub fn typed(graph: &mut Graph, output: &mut TensorId, data_type: impl Into<Option<DataType>>) {
    if *output == TensorId::NEW {
        *output = graph.tensor(Tensor { data_type: data_type.into(), ..Tensor::intermediate() });
    }
}

/// The same with the type of an input, for operations that only move elements.
pub fn typed_like(graph: &mut Graph, output: &mut TensorId, input: TensorId) {
    typed(graph, output, graph.get(input).and_then(|input| input.data_type));
}

/// Says that those of these inputs that are connected must be positive.
pub fn positive(ports: impl IntoIterator<Item = Option<TensorId>>) -> Vec<(TensorId, Domain)> {
    ports.into_iter().flatten().map(|id| (id, Domain::POSITIVE)).collect()
}

/// The starts of `segments` runs of uneven length that cover `rows`.
pub fn segment_starts(segments: i64, rows: i64) -> Domain {
    Domain::Exactly(
        (0..segments).map(|segment| (rows as f64 * (segment as f64 / segments as f64).powi(2)) as i64).collect(),
    )
}
