//! Documents that are generated from the declarations.

mod fbs;
mod header;
mod markdown;
mod python;

pub use fbs::flatbuffers_schema;
pub use header::{c_header, c_header_names};
pub use markdown::operation_reference;
pub use python::python_operations;

use crate::ops;
use crate::schema::{Kind, ModeSchema};

/// Every enum that a field can hold, once each.
pub fn modes() -> Vec<&'static ModeSchema> {
    let kinds = ops::SCHEMAS.iter().flat_map(|schema| schema.fields()).map(|field| field.kind);
    let mut modes: Vec<_> =
        kinds.filter_map(|kind| if let Kind::Mode(mode) = kind { Some(mode) } else { None }).collect();
    modes.sort_by_key(|mode| (mode.tag.value, mode.name));
    modes.dedup_by_key(|mode| mode.name);
    modes
}
