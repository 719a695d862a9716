//! The settings that an engine offers.

use std::collections::BTreeMap;
use std::fmt;

use ferrodnn_graph::ensure;
use serde::{Deserialize, Serialize};

use crate::Result;

/// Values by the name of their knob.
pub(crate) type Knobs = BTreeMap<String, KnobValue>;

/// A value of a [`Knob`]. A switch is the integer 0 or 1.
#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(untagged)]
pub enum KnobValue {
    /// An integer.
    Int(i64),
    /// A real number.
    Float(f64),
    /// Text.
    Text(String),
}

/// A setting of an engine, and the values that it may have.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Knob {
    /// Its name, such as `global.workspace_size_limit`.
    pub name: String,
    /// What it does.
    pub description: String,
    /// Its value unless it is set. Every value must be of this kind.
    pub default: KnobValue,
    /// The least and the greatest number.
    pub range: Option<(KnobValue, KnobValue)>,
    /// The step between integers, from the least on.
    pub step: Option<i64>,
    /// The only values, if there are any.
    pub choices: Vec<KnobValue>,
    /// The most bytes of text.
    pub max_length: Option<i32>,
    /// Whether the engine means to drop it.
    pub is_deprecated: bool,
}

impl Knob {
    /// A knob that takes any value of its default's kind.
    #[doc(hidden)]
    pub fn new(name: impl Into<String>, description: impl Into<String>, default: impl Into<KnobValue>) -> Self {
        let (name, description, default) = (name.into(), description.into(), default.into());
        let choices = Vec::new();
        Self { name, description, default, range: None, step: None, choices, max_length: None, is_deprecated: false }
    }

    /// Checks that the knob may have this value.
    pub fn check(&self, value: &KnobValue) -> Result<()> {
        let Self { name, default, range, step, choices, max_length, .. } = self;
        let bounds = range.iter().flat_map(|(least, greatest)| [least, greatest]);
        for other in [value].into_iter().chain(bounds).chain(choices) {
            ensure!(other.kind() == default.kind(), "knob {name} takes {}, which {other} is not", default.kind());
        }
        if let Some((least, greatest)) = range {
            ensure!((least..=greatest).contains(&value), "knob {name} goes from {least} to {greatest}, not to {value}");
        }
        ensure!(choices.is_empty() || choices.contains(value), "knob {name} is one of {choices:?}, not {value}");
        match (value, *step, *max_length) {
            (&KnobValue::Int(number), Some(step), None) => {
                let least = if let Some((KnobValue::Int(least), _)) = range { *least } else { 0 };
                let is_on_a_step = number.abs_diff(least).is_multiple_of(step.unsigned_abs());
                ensure!(is_on_a_step, "knob {name} goes from {least} in steps of {step}, which miss {number}");
            }
            (KnobValue::Text(text), None, Some(most)) => {
                ensure!(text.len() <= most as usize, "knob {name} takes at most {most} bytes, not {}", text.len());
            }
            (_, step, most) => ensure!(step.is_none() && most.is_none(), "knob {name} has a limit of another kind"),
        }
        Ok(())
    }
}

impl KnobValue {
    fn kind(&self) -> &'static str {
        match self {
            Self::Int(_) => "an integer",
            Self::Float(_) => "a real number",
            Self::Text(_) => "text",
        }
    }
}

impl fmt::Display for KnobValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}

macro_rules! conversions {
    ($($type:ty: $variant:ident),*) => {$(
        impl From<$type> for KnobValue {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(bool: Int, i32: Int, i64: Int, f64: Float, &str: Text, String: Text);
