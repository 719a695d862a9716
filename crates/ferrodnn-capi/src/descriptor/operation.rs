//! Tensor and operation descriptors, and the stored part of a graph's. Their attributes come from the declarations.

use ferrodnn::Result;
pub use ferrodnn::descriptor::Descriptor as Declared;
use ferrodnn::descriptor::Elements;
use ferrodnn_graph::abi::tag;
use ferrodnn_graph::descriptor::Reply;
use ferrodnn_graph::error;
use ferrodnn_graph::schema::Mode;

use super::given::check_tag;
use super::{Descriptor, Given, Object, Wanted};
use crate::status::required;

impl Object for Declared {
    fn set(&self, attribute: i32, given: Given) -> Result<()> {
        let argument = |&descriptor: &Option<&Descriptor>| {
            // hipDNN has other statuses for the operations of a graph than for tensors.
            let declared = if self.is_graph() {
                let declared = required(descriptor, "an operation")?.downcast();
                declared.ok_or_else(|| error!(Unsupported, "expected an operation descriptor"))
            } else {
                descriptor.and_then(Descriptor::downcast).ok_or_else(|| error!(Invalid, "expected a tensor descriptor"))
            };
            declared.cloned()
        };
        let elements = match self.settable_tag(attribute)? {
            tag::BACKEND_DESCRIPTOR => {
                Elements::Descriptors(given.descriptors()?.iter().map(argument).collect::<Result<_>>()?)
            }
            tag => Elements::Plain(given.list(tag)?.to_vec()),
        };
        Declared::set(self, attribute, elements)
    }

    fn finalize(&self) -> Result<()> {
        Declared::finalize(self)
    }

    fn get(&self, attribute: i32, wanted: Wanted) -> Result<()> {
        let Reply { tag, elements, is_text, must_fit } = Declared::get(self, attribute)?;
        check_tag(wanted.tag, tag)?;
        let total = elements.count(tag);
        if total == 0 && [tag::BACKEND_DESCRIPTOR, ferrodnn::DataType::SCHEMA.tag.value].contains(&tag) {
            // Nothing else would tell the caller that it is absent.
            wanted.check_has_count()?;
        }
        let wanted = if must_fit { wanted.whole(total)? } else { wanted };
        match elements {
            Elements::Descriptors(descriptors) => wanted.descriptors(descriptors.into_iter().map(Descriptor::new)),
            Elements::Plain(text) if is_text => wanted.text(&text[..text.len() - 1]),
            Elements::Plain(bytes) => wanted.list(tag, &bytes),
        }
    }
}
