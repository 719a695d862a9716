//! Prefix sums.

use crate::View;

/// The sum of each element and those before it in its row. Integers wrap around.
#[derive(Clone, Debug, PartialEq)]
pub struct Scan {
    /// `[rows.., n]`, of a [wide](crate::DataType::widened) type.
    pub input: View,
    /// Of the same dims and type.
    pub output: View,
}
