//! What can go wrong between a program and a running kernel.

/// A failure of the GPU device.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// NVIDIA's driver could not be loaded.
    #[error("cannot load NVIDIA's driver ({0}); install version 580 or later, or use the cpu device")]
    NoDriver(String),
    /// NVIDIA's run-time compiler could not be loaded.
    #[error(
        "cannot load NVRTC ({0}); run `pip install nvidia-cuda-nvrtc` or install the CUDA toolkit, \
         and set FERRODNN_NVRTC to the path of libnvrtc.so.13 if it is not on the loader's path"
    )]
    NoCompiler(String),
    /// The machine has no GPU of that number.
    #[error("there is no device cuda:{ordinal}; this machine has {count}")]
    NoSuchDevice {
        /// The number asked for.
        ordinal: usize,
        /// How many GPUs the driver reports.
        count: usize,
    },
    /// The program or the card is outside what the kernels cover.
    #[error("{0}")]
    Unsupported(String),
    /// A generated kernel did not compile, which is a fault of this library.
    #[error("NVRTC refused the kernel {kernel}:\n{log}")]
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
