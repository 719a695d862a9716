//! The ways of planning a kernel that tuning chooses among.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    /// Every choice follows its estimate.
    Estimated,
    /// Each choice of algorithm that rests on an estimate is made the other way.
    Contrary,
    /// Blocks are planned for half of the cache.
    SmallBlocks,
    /// Operands are prefetched as on the other kind of core.
    OtherPrefetching,
}

impl Variant {
    /// By number.
    pub const ALL: [Self; 4] = [Self::Estimated, Self::Contrary, Self::SmallBlocks, Self::OtherPrefetching];

    /// An unknown number stands for the first.
    pub fn numbered(number: usize) -> Self {
        Self::ALL.get(number).copied().unwrap_or(Self::Estimated)
    }
}
