//! The one error type of everything above the devices.

use std::fmt::Display;

/// What went wrong, in the cases that callers treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Something required is missing: hipDNN's `ATTRIBUTE_NOT_SET`.
    NotSet,
    /// A graph, file or argument contradicts itself or a rule: hipDNN's `INVALID_VALUE`.
    Invalid,
    /// The graph is valid, but nothing here can run it: hipDNN's `GRAPH_NOT_SUPPORTED`.
    Unsupported,
    /// A device, or a custom operation on it, failed.
    Device,
    /// A node refers to a uid that no tensor has.
    UnknownTensor,
    /// A saved plan is from an engine that is not loaded.
    UnknownEngine,
    /// A plugin failed.
    Plugin,
    /// There is not enough memory.
    OutOfMemory,
    /// An execution met an index that is out of range, such as a token past the end of an embedding table.
    BadIndex,
    /// A descriptor call returned this `hipdnnStatus_t`.
    Backend(i32),
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// A value, or an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of this kind with this message.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// Which case this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Says where an error arose.
pub trait Context<T> {
    /// Puts `place` in front of the message.
    fn at<D: Display>(self, place: impl FnOnce() -> D) -> Result<T>;
}

impl<T> Context<T> for Result<T> {
    fn at<D: Display>(self, place: impl FnOnce() -> D) -> Self {
        self.map_err(|error| Error::new(error.kind, format_args!("{}: {error}", place())))
    }
}

/// An [`Error`] of the named [`ErrorKind`], with a formatted message.
#[macro_export]
macro_rules! error {
    ($kind:ident $(($status:expr))?, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind $(($status))?, format_args!($($message)+))
    };
}

/// Returns an error unless the condition holds. Its kind is `Invalid` unless another is named.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $message:literal $($rest:tt)*) => {
        $crate::ensure!($condition, Invalid, $message $($rest)*)
    };
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::error!($($error)+)),
        }
    };
}
