//! Where values are rounded to the type of the tensor that holds them.
//!
//! Fusion hands a 16-bit float to its readers unrounded. A reader that must see the stored value, such as a comparison or
//! a cast, says so by rounding what it loads. Once fusion is done, the roundings that change nothing are dropped.

use crate::{Body, DataType, Kind, Op, Store, Type, ValueId, View};

/// Whether fusion may skip the rounding to this type.
pub(crate) fn may_stay_unrounded(data_type: DataType) -> bool {
    matches!(data_type, DataType::Half | DataType::BFloat16)
}

impl Body {
    /// The value after storing it as `data_type`, which is of its kind, and loading it again.
    pub(crate) fn round(&mut self, value: ValueId, data_type: DataType) -> ValueId {
        match (data_type, &self.ops[value]) {
            (DataType::Boolean | DataType::Int64 | DataType::Float | DataType::Double, _) => {
                self.cast(value, Type::of(data_type))
            }
            (_, &Op::Constant(_, constant)) => self.constant(Type::of(data_type), constant.rounded(data_type)),
            (_, &Op::Round(own, _) | &Op::Wrap(own, _)) if own == data_type => value,
            _ => self.push(Op::Round(data_type, value)),
        }
    }

    /// What a fused reader of a stored value gets.
    pub(crate) fn forward(&mut self, store: &Store) -> ValueId {
        let (value, data_type) = (store.value, store.view.data_type);
        if may_stay_unrounded(data_type) && self.type_of(value) == Type::F32 {
            value
        } else {
            self.round(value, data_type)
        }
    }

    /// Appends the store of a value of any type.
    pub fn store(&mut self, view: View, value: ValueId) {
        let value = match view.data_type {
            // A narrower float is rounded to straight from a double, and not by way of a single.
            data_type if self.kind(value) == Kind::Float && data_type.is_float() && data_type.bits() < 32 => value,
            data_type => self.cast(value, Type::of(data_type)),
        };
        self.stores.push(Store { view, value, across_rows: false });
    }

    /// Drops the roundings of what is loaded in that very type.
    pub(crate) fn drop_rounding_of_loads(&mut self) {
        *self = self.rewritten(|body, op| match op {
            Op::Round(data_type, x) if body.ops[x].view().is_some_and(|view| view.data_type == data_type) => x,
            _ => body.push(op),
        });
    }

    /// Leaves to the stores the roundings that they would make anyway.
    pub(crate) fn drop_rounding_of_stores(&mut self) {
        for store in self.stores.iter_mut().filter(|store| !store.across_rows) {
            if let Op::Round(data_type, x) = self.ops[store.value]
                && data_type == store.view.data_type
            {
                store.value = x;
            }
        }
        self.prune();
    }
}
