//! Our errors as Python's exceptions.

use ferrodnn::ErrorKind;
use pyo3::exceptions::{PyException, PyIndexError, PyMemoryError};
use pyo3::{PyErr, PyResult, create_exception};

create_exception!(ferrodnn, Error, PyException, "Any failure of ferrodnn, but for `MemoryError` and `IndexError`.");
create_exception!(ferrodnn, InvalidError, Error, "A graph, a file or an array contradicts itself or a rule.");
create_exception!(ferrodnn, UnsupportedError, Error, "The graph is valid, but nothing here can run it.");
create_exception!(ferrodnn, DeviceError, Error, "A device, a plugin or a custom operation failed.");

pub fn exception(error: ferrodnn::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Unsupported | ErrorKind::UnknownEngine => UnsupportedError::new_err(message),
        ErrorKind::Device | ErrorKind::Plugin => DeviceError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::BadIndex => PyIndexError::new_err(message),
        _ => InvalidError::new_err(message),
    }
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for ferrodnn::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}
