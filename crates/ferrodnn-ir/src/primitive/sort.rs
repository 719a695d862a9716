//! The order of each row's elements.

use crate::View;

/// The first `k` positions of each row in sorted order. Equal keys keep their order, and NaN is greater than any number.
#[derive(Clone, Debug, PartialEq)]
pub struct Sort {
    /// `[rows.., n]`, of a [wide](crate::DataType::widened) type.
    pub keys: View,
    /// `[rows.., k]`, of 64-bit integers.
    pub order: View,
    /// Whether the greatest comes first.
    pub descending: bool,
}
