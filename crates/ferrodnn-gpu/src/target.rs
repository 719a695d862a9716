//! What the planner knows about a GPU.

use std::fmt;

use ferrodnn_ir::{DataType, Precision};

/// The bytes that a thread moves in one access.
pub(crate) const ACCESS_BYTES: usize = 16;
/// The 32-bit registers of one of NVIDIA's multiprocessors. AMD's have more.
pub(crate) const REGISTERS: usize = 65_536;
/// The threads that run in step on all of NVIDIA's GPUs, and on AMD's from RDNA on.
pub(crate) const NARROW_WARP: usize = 32;

/// Who made a GPU, and so whose driver and compiler serve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// With CUDA's driver and NVRTC.
    Nvidia,
    /// With HIP's runtime and hipRTC.
    Amd,
}

impl Vendor {
    /// What users call its devices.
    pub(crate) fn device_kind(self) -> &'static str {
        self.pick(["cuda", "hip"])
    }

    /// Its own, of NVIDIA's and AMD's.
    pub(crate) fn pick<T: Copy>(self, choices: [T; 2]) -> T {
        choices[self as usize]
    }
}

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// NVIDIA's, by its compute capability: 90 for 9.0, and 0 for plain arithmetic alone.
    Sm(usize),
    /// AMD's, by its hexadecimal name: `0x942` for gfx942.
    Gfx(usize),
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sm(capability) => write!(f, "sm_{capability}"),
            Self::Gfx(number) => write!(f, "gfx{number:x}"),
        }
    }
}

/// The matrix instruction of the portable kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mma {
    Sync,
    Mfma,
    Wmma,
}

/// The facts about a GPU that kernels are chosen by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The instructions that may be used.
    pub isa: Isa,
    /// The number of multiprocessors, which AMD calls compute units or workgroup processors.
    pub multiprocessors: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
}

impl Target {
    /// An H100 SXM, which the cost models were fitted on.
    pub const H100: Self = Self { isa: Isa::Sm(90), multiprocessors: 132, shared_bytes: 227 << 10 };

    /// The same card with the instructions of an older one of NVIDIA's, and no more shared memory than that has.
    pub(crate) fn limited_to(self, capability: usize) -> Self {
        let Isa::Sm(own) = self.isa else { return self };
        let most = match capability {
            90.. => self.shared_bytes,
            80 | 87 => 163 << 10,
            81.. => 99 << 10,
            _ => 64 << 10,
        };
        Self { isa: Isa::Sm(capability.min(own)), shared_bytes: self.shared_bytes.min(most), ..self }
    }

    /// Who made it.
    pub fn vendor(&self) -> Vendor {
        match self.isa {
            Isa::Sm(_) => Vendor::Nvidia,
            Isa::Gfx(_) => Vendor::Amd,
        }
    }

    /// The threads that run in step, which AMD calls a wavefront.
    pub(crate) fn warp(&self) -> usize {
        if matches!(self.isa, Isa::Gfx(..0x1000)) { 2 * NARROW_WARP } else { NARROW_WARP }
    }

    /// The shared memory of each of this many blocks on one multiprocessor.
    pub(crate) fn shared_bytes_among(&self, blocks: usize) -> usize {
        // NVIDIA's driver keeps a little for each block, and RDNA has room for two of the largest.
        let (largest_blocks, reserved) = match self.isa {
            Isa::Sm(_) => (1, 1024),
            Isa::Gfx(..0x1000) => (1, 0),
            Isa::Gfx(_) => (2, 0),
        };
        (largest_blocks * (self.shared_bytes + reserved) / blocks - reserved).min(self.shared_bytes)
    }

    /// The bytes of a `SharedTile` of `gemm/shared_tile.cuh`.
    pub(crate) fn tile_bytes(&self, element: DataType, lines: usize, k: usize) -> usize {
        let padding = if self.vendor() == Vendor::Amd { element.bytes(4).max(ACCESS_BYTES) } else { 0 };
        lines * (element.bytes(k) + padding)
    }

    /// The compiler's name for its instruction set.
    pub(crate) fn architecture(&self) -> String {
        format!("{}{}", self.isa, if self.is_hopper() { "a" } else { "" })
    }

    /// Whether it has wgmma and TMA. Later cards dropped wgmma.
    pub(crate) fn is_hopper(&self) -> bool {
        self.isa == Isa::Sm(90)
    }

    /// Whether it can start a kernel while the one before it drains.
    pub(crate) fn overlaps_kernels(&self) -> bool {
        matches!(self.isa, Isa::Sm(90..))
    }

    /// Whether it copies to shared memory without registers.
    pub(crate) fn has_async_copies(&self) -> bool {
        matches!(self.isa, Isa::Sm(80..))
    }

    /// Whether its tensor cores take floats that are rounded to TF32.
    pub(crate) fn has_tf32(&self) -> bool {
        matches!(self.isa, Isa::Sm(80..))
    }

    /// The matrix instruction that takes elements of this type as they are. `amd/block.cuh` lists the same cards.
    pub(crate) fn mma(&self, element: DataType) -> Option<Mma> {
        use DataType::{BFloat16, Float, Half};
        match (self.isa, element) {
            (Isa::Sm(75..), Half) | (Isa::Sm(80..), BFloat16) => Some(Mma::Sync),
            (Isa::Gfx(0x90a | 0x942 | 0x950), Half | BFloat16 | Float) => Some(Mma::Mfma),
            (Isa::Gfx(0x1100..0x1200), Half | BFloat16) => Some(Mma::Wmma),
            _ => None,
        }
    }

    /// What multiplies elements of this type in the portable kernels, for a plan's description.
    pub(crate) fn multiplier(&self, element: DataType) -> &'static str {
        match self.mma(element) {
            Some(Mma::Sync) => "mma.sync",
            Some(Mma::Mfma) => "MFMA",
            Some(Mma::Wmma) => "WMMA",
            None => "multiply-adds",
        }
    }

    /// The type in which operands of these types meet: one that the tensor cores take, if it holds them all exactly.
    pub(crate) fn operand_type(&self, types: impl IntoIterator<Item = DataType>, precision: Precision) -> DataType {
        let types: Vec<_> = types.into_iter().collect();
        let is_narrow = |data_type: DataType| data_type.bits() <= 8 && data_type != DataType::Fp8E8M0;
        let holds_all = |wide: DataType| types.iter().all(|&own| own == wide || is_narrow(own));
        [DataType::BFloat16, DataType::Half]
            .into_iter()
            .find(|&wide| precision == Precision::Single && self.mma(wide).is_some() && holds_all(wide))
            .unwrap_or(precision.data_type())
    }
}
