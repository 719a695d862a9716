//! What related operations have in common.

pub mod attention;
pub mod channels;
pub mod convolution;
pub mod resampling;
pub mod rows;

use crate::{Domain, Result, TensorId, ensure};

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
