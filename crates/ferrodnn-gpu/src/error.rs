//! What can go wrong between a program and a running kernel.

use crate::target::Vendor;

const DRIVER_REMEDIES: [&str; 2] =
    ["install version 550 or later, or use the cpu device", "install ROCm 6 or later, or set ROCM_PATH to where it is"];
const COMPILER_REMEDIES: [&str; 2] = [
    "run `pip install nvidia-cuda-nvrtc`, or `nvidia-cuda-nvrtc-cu12` for a driver before 580, or install the CUDA \
     toolkit, and set FERRODNN_NVRTC to the library's path if it is not on the loader's",
    "install it with ROCm, and set FERRODNN_HIPRTC to the library's path if it is not beside the runtime",
];

/// A failure of the GPU device.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The vendor's driver could not be loaded.
    #[error("cannot load {} ({cause}); {}", .vendor.pick(["NVIDIA's driver", "AMD's HIP runtime"]), .vendor.pick(DRIVER_REMEDIES))]
    NoDriver {
        /// Whose it is.
        vendor: Vendor,
        /// What the loader says.
        cause: String,
    },
    /// The vendor's run-time compiler could not be loaded.
    #[error("cannot load {} ({cause}); {}", .vendor.pick(["NVRTC", "hipRTC"]), .vendor.pick(COMPILER_REMEDIES))]
    NoCompiler {
        /// Whose it is.
        vendor: Vendor,
        /// What the loader says.
        cause: String,
    },
    /// The machine has no GPU of that number.
    #[error("there is no device {kind}:{ordinal}; this machine has {count}")]
    NoSuchDevice {
        /// `cuda` or `hip`.
        kind: &'static str,
        /// The number asked for.
        ordinal: usize,
        /// How many GPUs the driver reports.
        count: usize,
    },
    /// The program or the card is outside what the kernels cover.
    #[error("{0}")]
    Unsupported(String),
    /// A generated kernel did not compile, which is a fault of this library.
    #[error("the compiler refused the kernel {kernel}:\n{log}")]
    Compile {
        /// The kernel's name.
        kernel: String,
        /// The compiler's messages.
        log: String,
    },
    /// A driver call failed.
    #[error("{call} failed: {message}")]
    Driver {
        /// The driver's function.
        call: &'static str,
        /// The driver's description of the failure.
        message: String,
    },
    /// The GPU's memory is full.
    #[error("the GPU has no memory for {0} bytes")]
    OutOfMemory(usize),
    /// An argument cannot be used as given.
    #[error("{0}")]
    InvalidArgument(String),
}

/// The result of a call that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;
