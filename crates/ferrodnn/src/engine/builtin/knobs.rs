//! The knobs of our engines.

use ferrodnn_graph::{ensure, error};
use ferrodnn_ir::{CompileOptions, Passes, Tf32, Variants};

use crate::engine::Knobs;
use crate::engine::options::WORKSPACE_LIMIT;
use crate::{BuildOptions, Knob, KnobValue, Result};

const VARIANT: &str = "ferrodnn.variant";
const KERNEL_VARIANTS: &str = "ferrodnn.kernel_variants";
pub(super) const WINOGRAD: &str = "ferrodnn.winograd";
const FUSION: &str = "ferrodnn.fusion";
const REPLAY: &str = "ferrodnn.replay";
const TF32: &str = "ferrodnn.tf32";
const UNORDERED_SUMS: &str = "ferrodnn.unordered_sums";

/// Bounds the list that a few characters can ask for.
const MOST_KERNELS: usize = 1 << 20;

pub(super) fn all() -> Vec<Knob> {
    let knob = |name, default: i64, most: i64, description| Knob {
        range: Some((0.into(), most.into())),
        step: Some(1),
        ..Knob::new(name, description, default)
    };
    vec![
        knob(WORKSPACE_LIMIT, i64::MAX, i64::MAX, "The most bytes of workspace"),
        knob(VARIANT, 0, u8::MAX.into(), "Which algorithm and tiles kernels take, from the one expected to be fastest"),
        knob(WINOGRAD, 1, 1, "Whether convolutions may use Winograd's algorithm"),
        knob(
            TF32,
            0,
            3,
            "Which floats may be rounded to TF32: the operands of GEMMs (2), of convolutions (3), or both (1)",
        ),
        knob(UNORDERED_SUMS, 0, 1, "Whether sums may be added in an order that varies between runs"),
        Knob::new(KERNEL_VARIANTS, "The variants of single kernels, as in 1:2,4:1, with kernels counted from 1", ""),
        knob(FUSION, 1, 1, "Whether kernels may be merged"),
        knob(REPLAY, 1, 1, "Whether a GPU may replay the plan as one CUDA graph"),
    ]
}

/// The settings that mean the same on another device or in another release, where variants are numbered otherwise.
pub(crate) fn lasting(mut knobs: Knobs) -> Knobs {
    let known = all();
    knobs.retain(|name, _| {
        ![VARIANT, KERNEL_VARIANTS].contains(&&name[..]) && known.iter().any(|knob| knob.name == *name)
    });
    knobs
}

/// The setting that gives kernels these variants.
pub(crate) fn setting_for(variants: &Variants) -> Knobs {
    let setting = match variants {
        Variants::All(variant) => (VARIANT.into(), (*variant as i64).into()),
        Variants::Each(variants) => {
            let changed = (1..).zip(variants).filter(|(_, variant)| **variant != 0);
            let entries: Vec<_> = changed.map(|(kernel, variant)| format!("{kernel}:{variant}")).collect();
            (KERNEL_VARIANTS.into(), entries.join(",").into())
        }
    };
    Knobs::from([setting])
}

/// A kernel that the plan lacks is no error: a workspace limit or other shapes may fuse the graph into fewer.
fn parse_kernel_variants(list: &str) -> Result<Vec<usize>> {
    let mut variants = Vec::new();
    for entry in list.split(',') {
        let parse = |(kernel, variant): (&str, &str)| {
            let kernel = kernel.trim().parse().ok().filter(|kernel| (1..=MOST_KERNELS).contains(kernel))?;
            Some((kernel, variant.trim().parse::<u8>().ok()?))
        };
        let (kernel, variant) = entry.split_once(':').and_then(parse).ok_or_else(|| {
            let form = format!("a kernel from 1 to {MOST_KERNELS} and a variant from 0 to 255");
            error!(Invalid, "knob {KERNEL_VARIANTS} lists KERNEL:VARIANT, with {form}, which \"{entry:.40}\" is not")
        })?;
        variants.resize(variants.len().max(kernel), None);
        let earlier = variants[kernel - 1].replace(usize::from(variant));
        ensure!(earlier.is_none(), "knob {KERNEL_VARIANTS} lists kernel {kernel} twice");
    }
    Ok(variants.into_iter().map(Option::unwrap_or_default).collect())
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
    let variants = match (number(VARIANT).unwrap_or(0), options.knobs.get(KERNEL_VARIANTS)) {
        (variant, Some(KnobValue::Text(list))) if !list.is_empty() => {
            ensure!(variant == 0, "set either {VARIANT} or {KERNEL_VARIANTS}, not both");
            Variants::Each(parse_kernel_variants(list)?)
        }
        (variant, _) => Variants::All(variant as usize),
    };
    Ok(CompileOptions {
        workspace_limit: options.workspace_limit(),
        passes: Passes { forbid_fusion: number(FUSION) == Some(0), trace: None },
        variants,
        forbid_winograd: number(WINOGRAD) == Some(0),
        tf32: Tf32 { matmuls: matches!(number(TF32), Some(1 | 2)), convolutions: matches!(number(TF32), Some(1 | 3)) },
        forbid_replay: number(REPLAY) == Some(0),
        allow_unordered_sums: number(UNORDERED_SUMS) == Some(1),
        ..CompileOptions::default()
    })
}
