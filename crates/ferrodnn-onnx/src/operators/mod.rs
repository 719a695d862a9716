//! The rule that translates each operator. A family has one file, and lists its rules at the top of that.

mod activation;
mod attention;
mod contrib;
mod control;
mod convolution;
mod creation;
mod elementwise;
mod filtering;
mod indexing;
mod loss;
mod matmul;
mod norm;
mod pooling;
mod quantization;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod sequence;
mod shape;
mod signal;
mod trigonometry;
mod window;
mod written_out;

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::file::{is_default_domain, proto::NodeProto};
use crate::node::Rule;

/// Each operator's name, the attributes that its rule knows with spaces between them, and the rule.
type Rules = &'static [(&'static str, &'static str, Rule)];

/// An operator that is supported.
#[derive(Clone, Copy)]
pub struct Operator {
    attributes: &'static str,
    pub rule: Rule,
}

impl Operator {
    /// Any other attribute might change the result.
    pub fn knows(&self, attribute: &str) -> bool {
        self.attributes.split_whitespace().any(|known| known == attribute)
    }
}

/// Each family under its domain.
const FAMILIES: &[(&str, Rules)] = &[
    ("", activation::RULES),
    ("", attention::RULES),
    ("", control::RULES),
    ("", convolution::RULES),
    ("", creation::RULES),
    ("", elementwise::RULES),
    ("", indexing::RULES),
    ("", loss::RULES),
    ("", matmul::RULES),
    ("", norm::RULES),
    ("", pooling::RULES),
    ("", quantization::RULES),
    ("", recurrent::RULES),
    ("", reduction::RULES),
    ("", resize::RULES),
    ("", sampling::RULES),
    ("", sequence::RULES),
    ("", shape::RULES),
    ("", signal::RULES),
    ("", trigonometry::RULES),
    ("ai.onnx.preview", attention::PREVIEW_RULES),
    ("com.microsoft", contrib::attention::RULES),
    ("com.microsoft", contrib::layers::RULES),
    ("com.microsoft", contrib::quantized::RULES),
];

pub fn find(node: &NodeProto) -> Option<Operator> {
    static ALL: LazyLock<HashMap<(&str, &str), Operator>> = LazyLock::new(|| {
        let family = |&(domain, rules): &(&'static str, Rules)| {
            rules.iter().map(move |&(name, attributes, rule)| ((domain, name), Operator { attributes, rule }))
        };
        FAMILIES.iter().flat_map(family).collect()
    });
    let domain = if is_default_domain(&node.domain) { "" } else { &node.domain };
    ALL.get(&(domain, &node.op_type)).copied()
}
