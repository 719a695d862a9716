//! What the planner knows about a GPU.

use ferrodnn_ir::{DataType, Precision};

/// The threads that run in step. Wider wavefronts are treated as several such warps.
pub(crate) const WARP: usize = 32;
/// The bytes that a thread moves in one access.
pub(crate) const ACCESS_BYTES: usize = 16;
/// The 32-bit registers of a multiprocessor.
pub(crate) const REGISTERS: usize = 65_536;

/// The facts about a GPU that kernels are chosen by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The compute capability whose instructions may be used, such as 90 for 9.0; 0 for plain arithmetic alone.
    pub capability: usize,
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
}

impl Target {
    /// The oldest capability that the compiler knows.
    pub const OLDEST: usize = 75;

    /// An H100 SXM, which the cost models were fitted on.
    pub const H100: Self = Self { capability: 90, multiprocessors: 132, shared_bytes: 227 << 10 };

    /// The same card with the instructions of an older one, and no more shared memory than that has.
    pub(crate) fn limited_to(self, capability: usize) -> Self {
        let most = match capability {
            90.. => self.shared_bytes,
            80 | 87 => 163 << 10,
            81.. => 99 << 10,
            _ => 64 << 10,
        };
        Self { capability: capability.min(self.capability), shared_bytes: self.shared_bytes.min(most), ..self }
    }

    /// The shared memory of each of this many blocks on one multiprocessor, of which the driver keeps a little.
    pub(crate) fn shared_bytes_among(&self, blocks: usize) -> usize {
        const RESERVED: usize = 1024;
        (self.shared_bytes + RESERVED) / blocks - RESERVED
    }

    /// The compiler's name for its instruction set.
    pub(crate) fn architecture(&self) -> String {
        format!("sm_{}{}", self.capability, if self.is_hopper() { "a" } else { "" })
    }

    /// Whether it has wgmma and TMA. Later cards dropped wgmma.
    pub(crate) fn is_hopper(&self) -> bool {
        self.capability == 90
    }

    /// Whether it copies to shared memory without registers.
    pub(crate) fn has_async_copies(&self) -> bool {
        self.capability >= 80
    }

    /// Whether its tensor cores take floats that are rounded to TF32.
    pub(crate) fn has_tf32(&self) -> bool {
        self.capability >= 80
    }

    /// The type in which operands of these types meet: one that the tensor cores take, if it holds them all exactly.
    pub(crate) fn operand_type(&self, types: impl IntoIterator<Item = DataType>, precision: Precision) -> DataType {
        let types: Vec<_> = types.into_iter().collect();
        let is_narrow = |data_type: DataType| data_type.bits() <= 8 && data_type != DataType::Fp8E8M0;
        let holds_all = |wide: DataType| types.iter().all(|&own| own == wide || is_narrow(own));
        [(DataType::BFloat16, 80), (DataType::Half, 75)]
            .into_iter()
            .find(|&(wide, since)| precision == Precision::Single && self.capability >= since && holds_all(wide))
            .map_or(precision.data_type(), |(wide, _)| wide)
    }
}
