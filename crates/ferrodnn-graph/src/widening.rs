//! The types of results in a graph that was given no io type: none is narrower than the tensors that it comes from.

use std::collections::HashMap;

use crate::{DataType, Graph, Tensor, TensorId};

/// Which of the results that state no type follow their sources, where the graph's default would be narrower.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Widening {
    /// Those that are not virtual.
    pub outputs: bool,
    /// Those that are.
    pub intermediates: bool,
}

/// How an operation's results follow its inputs. By default every input counts, and results are floats.
#[derive(Default)]
pub(crate) struct Promotion {
    /// Whether it makes integers of integers.
    pub keeps_integers: bool,
    /// The inputs that are indices, lengths, seeds or conditions, and so have no say.
    pub selectors: Vec<TensorId>,
    /// The outputs that are floats of at least the compute type, whatever the graph's defaults.
    pub statistics: Vec<TensorId>,
}

impl Promotion {
    pub fn keeping_integers(keeps_integers: bool) -> Self {
        Self { keeps_integers, ..Self::default() }
    }

    pub fn ignoring(self, selectors: impl IntoIterator<Item = Option<TensorId>>) -> Self {
        Self { selectors: selectors.into_iter().flatten().collect(), ..self }
    }
}

/// What a tensor comes from. Of a node's inputs, the greatest decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lineage {
    /// Wide numbers passed by value, and nothing else. They keep their precision, but impose it on no tensor.
    Numbers,
    /// Types whose every value a float holds.
    Narrow,
    /// Some tensor of another type.
    Wide,
}

impl Lineage {
    fn starting_at(tensor: &Tensor) -> Self {
        match tensor.data_type {
            Some(DataType::Double | DataType::Int64 | DataType::Int32) if tensor.is_by_value() => Self::Numbers,
            Some(DataType::Double | DataType::Int64 | DataType::Int32) => Self::Wide,
            _ => Self::Narrow,
        }
    }
}

impl Graph {
    /// Widens the default types of the sorted nodes' results. `stated` is the graph before it got its defaults.
    pub(crate) fn widen(&mut self, stated: &Graph) {
        let widening = std::mem::take(&mut self.widening);
        if widening == Widening::default() {
            return;
        }
        let mut lineages = HashMap::new();
        for node in &mut self.nodes {
            let Promotion { keeps_integers, selectors, statistics } = node.op.operation().promotion();
            let mut data = node.op.inputs();
            // A selector may be on a port for data too.
            for selector in selectors {
                if let Some(at) = data.iter().position(|&id| id == selector) {
                    data.swap_remove(at);
                }
            }
            let lineage_of = |id: &TensorId| lineages.get(id).copied().unwrap_or(Lineage::starting_at(&stated[*id]));
            let lineage = data.iter().map(lineage_of).max().unwrap_or(Lineage::Narrow);
            let is_float = |id: &TensorId| self.tensors[id.index].data_type.is_none_or(DataType::is_float);
            let wide = if keeps_integers && !data.iter().any(is_float) { DataType::Int64 } else { DataType::Double };
            for id in node.op.outputs().into_iter().filter(|&id| stated[id].data_type.is_none()) {
                lineages.insert(id, lineage);
                let follows = if stated[id].is_virtual { widening.intermediates } else { widening.outputs };
                let data_type = match (statistics.contains(&id), lineage) {
                    (true, Lineage::Narrow) if stated.compute_data_type != Some(DataType::Double) => DataType::Float,
                    (true, _) => DataType::Double,
                    (false, Lineage::Numbers | Lineage::Wide) if follows => wide,
                    (false, _) => continue,
                };
                self.tensors[id.index].data_type = Some(data_type);
                if data_type == DataType::Double && lineage == Lineage::Wide {
                    // The node's own temporaries and factors have its compute type.
                    node.compute_data_type = Some(DataType::Double);
                }
            }
        }
    }
}
