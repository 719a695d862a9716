//! hipDNN's JSON: written as its reader demands, and read leniently.
//!
//! Neither direction holds a tree of the whole document, which would take many times the memory of its text.

mod read;
mod text;
mod write;

use ferrodnn_ir::DataType;
pub(super) use read::read;
pub(crate) use read::read_attributes;
pub(super) use write::write;
pub(crate) use write::write_attributes;

use crate::schema::{Field, Role};

const NAME: Field = Field::new::<String>(Role::Attribute, "name", "");
const COMPUTE_TYPE: Field = Field::new::<Option<DataType>>(Role::Attribute, "compute_data_type", "");
const VERSION_KEY: &str = "min_required_engine_api_version";
const VERSION_PARTS: [&str; 3] = ["major", "minor", "patch"];
