//! Moves tiles of any type between tensors and dense rows, with the kernels that convert and transpose.

use ferrodnn_ir::DataType;

use crate::kernels::Kernels;
use crate::planner::Planner;
use crate::tile::{Broadcast, ByteTile, Extent, Strided};

/// The type of the dense rows through which a tensor is staged. It holds every element exactly.
pub(super) fn staged_type(data_type: DataType) -> DataType {
    if data_type.bits() >= 32 { data_type } else { DataType::Float }
}

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    singles: &'static dyn Kernels<f32>,
    doubles: &'static dyn Kernels<f64>,
}

/// Dense rows of floats take elements by value. Those of integers take elements of their own type, whose bits are moved as
/// those of floats are.
impl Transfer {
    pub fn new(planner: &Planner) -> Self {
        Self { singles: planner.kernels(), doubles: planner.kernels() }
    }

    #[inline]
    pub fn load(self, from: Strided, to: ByteTile, dense_type: DataType, extent: Extent) {
        match dense_type.bits() {
            32 => self.singles.load(as_floats(from, dense_type), to.typed(), extent),
            _ => self.doubles.load(as_floats(from, dense_type), to.typed(), extent),
        }
    }

    #[inline]
    pub fn store(self, from: ByteTile, dense_type: DataType, to: Strided, extent: Extent, is_streamed: bool) {
        match dense_type.bits() {
            32 => self.singles.store(Broadcast::of(from.typed()), as_floats(to, dense_type), extent, is_streamed),
            _ => self.doubles.store(Broadcast::of(from.typed()), as_floats(to, dense_type), extent, is_streamed),
        }
    }
}

#[inline]
fn as_floats(tensor: Strided, dense_type: DataType) -> Strided {
    match dense_type {
        DataType::Int32 => Strided { data_type: DataType::Float, ..tensor },
        DataType::Int64 => Strided { data_type: DataType::Double, ..tensor },
        _ => tensor,
    }
}
