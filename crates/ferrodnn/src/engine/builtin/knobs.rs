//! The knobs of our engines.

use ferrodnn_graph::error;
use ferrodnn_ir::CompileOptions;

use crate::engine::Knobs;
use crate::engine::options::WORKSPACE_LIMIT;
use crate::{BuildOptions, Knob, KnobValue, Result};

pub(super) const VARIANT: &str = "ferrodnn.variant";
pub(super) const WINOGRAD: &str = "ferrodnn.winograd";
const TF32: &str = "ferrodnn.tf32";
const UNORDERED_SUMS: &str = "ferrodnn.unordered_sums";

pub(super) fn all() -> Vec<Knob> {
    let knob = |name, default: i64, most: i64, description| Knob {
        range: Some((0.into(), most.into())),
        step: Some(1),
        ..Knob::new(name, description, default)
    };
    vec![
        knob(WORKSPACE_LIMIT, i64::MAX, i64::MAX, "The most bytes of workspace"),
        knob(VARIANT, 0, 255, "Which algorithm and tiles kernels take, from the one expected to be fastest"),
        knob(WINOGRAD, 1, 1, "Whether convolutions may use Winograd's algorithm"),
        knob(TF32, 0, 1, "Whether products of floats may round their factors to TF32"),
        knob(UNORDERED_SUMS, 0, 1, "Whether sums may be added in an order that varies between runs"),
    ]
}

/// The settings that mean the same on another device or in another release, where variants are numbered otherwise.
pub(crate) fn lasting(mut knobs: Knobs) -> Knobs {
    let known = all();
    knobs.retain(|name, _| name != VARIANT && known.iter().any(|knob| knob.name == *name));
    knobs
}

/// Checks the knobs, and puts them as devices take them.
pub(super) fn apply<'a>(options: &BuildOptions) -> Result<CompileOptions<'a>> {
    let known = all();
    for (name, value) in &options.knobs {
        let names = || known.iter().map(|knob| &knob.name[..]).collect::<Vec<_>>().join(", ");
        let knob = known.iter().find(|knob| knob.name == *name);
        knob.ok_or_else(|| error!(Invalid, "there is no knob {name:?}; the known ones are {}", names()))?
            .check(value)?;
    }
    let number = |name| if let Some(&KnobValue::Int(number)) = options.knobs.get(name) { Some(number) } else { None };
    Ok(CompileOptions {
        workspace_limit: options.workspace_limit(),
        variants: ferrodnn_ir::Variants::All(number(VARIANT).unwrap_or(0) as usize),
        forbid_winograd: number(WINOGRAD) == Some(0),
        allow_tf32: number(TF32) == Some(1),
        allow_unordered_sums: number(UNORDERED_SUMS) == Some(1),
        ..CompileOptions::default()
    })
}
