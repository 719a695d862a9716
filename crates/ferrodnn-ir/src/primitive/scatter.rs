//! Stores at computed places.

use crate::{Binary, View};

/// Updates slices of a tensor where it lies: `target[index[i], ..] = combine(that, source[i, ..])`, for each `i` in order.
///
/// An earlier kernel has filled the target, or the caller if it is an output, and nothing has read it since. An index out of
/// range changes nothing, and fails the run.
#[derive(Clone, Debug, PartialEq)]
pub struct Scatter {
    /// `[n]`, of 32 or 64 bits.
    pub index: View,
    /// `[n, inner..]`, of the target's type.
    pub source: View,
    /// `[size, inner..]`, of whole bytes. Its axes may overlap, if the slices that the indices name do not.
    pub target: View,
    /// `Add`, `Mul`, `Min` or `Max`, of a [wide](crate::DataType::widened) type. Without one, the last update stays.
    pub combine: Option<Binary>,
    /// What an index below 0 means.
    pub negative: NegativeIndex,
}

/// What an index below 0 means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NegativeIndex {
    /// It is out of range.
    Fails,
    /// It counts from the end.
    Wraps,
    /// Its update is left out.
    Skips,
}

/// An index that names no slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfRange;

impl Scatter {
    /// The slice that an index names, unless it is skipped.
    #[inline]
    pub fn slice_at(&self, index: i64) -> Result<Option<usize>, OutOfRange> {
        let size = self.target.dims[0];
        let index = match self.negative {
            NegativeIndex::Skips if index < 0 => return Ok(None),
            NegativeIndex::Wraps if index < 0 => index + size as i64,
            _ => index,
        };
        if index.cast_unsigned() < size as u64 { Ok(Some(index as usize)) } else { Err(OutOfRange) }
    }
}
