//! Every family of kernels compiles for old and new cards. This needs NVRTC and no GPU.

use std::collections::BTreeMap;

use ferrodnn_gpu::{Error, Isa, Plan, Preferences, Source, TEMPLATES, Target};
use ferrodnn_ir::Tf32;

use crate::cases::{self, Case};
use crate::check;

const A100: Target = Target { isa: Isa::Sm(80), multiprocessors: 108, shared_bytes: 163 << 10 };
const T4: Target = Target { isa: Isa::Sm(75), multiprocessors: 40, shared_bytes: 64 << 10 };

/// Up to `most` different sources of each template that the random cases get on a card.
pub fn sources(target: Target, most: usize) -> BTreeMap<String, Vec<Source>> {
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for (seed, case) in cases::FAMILIES.iter().flat_map(|draw| (0..100).map(draw).enumerate()) {
        let preferences = Preferences { allow_unordered_sums: seed % 2 == 0, ..Preferences::default() };
        let Ok(plan) = Plan::new(&case.program, target, preferences) else { continue };
        for source in plan.sources() {
            let family = families.entry(source.name.clone()).or_default();
            if family.len() < most && !family.contains(source) {
                family.push(source.clone());
            }
        }
    }
    families
}

/// The sources of the first case that uses a method which has to be allowed.
fn opted_in(draw: fn(u64) -> Case, target: Target, uses: fn(&Plan) -> bool) -> Vec<(Source, Target)> {
    let preferences = Preferences { tf32: Tf32::ALL, allow_unordered_sums: true, ..Preferences::default() };
    let mut plans = (0..).map(|seed| Plan::new(&draw(seed).program, target, preferences.clone()).unwrap());
    let plan = plans.find(uses).unwrap();
    plan.sources().map(|source| (source.clone(), target)).collect()
}

#[test]
fn the_random_cases_reach_every_template() {
    let families = sources(Target::H100, 1);
    for name in TEMPLATES.iter().filter_map(|(path, _)| path.strip_suffix(".cu")) {
        assert!(families.contains_key(&name.replace('/', "_")), "nothing uses {name}");
    }
}

#[test]
fn every_family_compiles_for_sm_75_sm_80_and_sm_90a() {
    let each = |target: Target, most| sources(target, most).into_values().flatten().map(move |source| (source, target));
    let mut all: Vec<_> = each(Target::H100, 2).chain(each(A100, 1)).chain(each(T4, 1)).collect();
    all.extend(opted_in(cases::matmul, A100, Plan::rounds_to_tf32));
    all.extend(opted_in(cases::attention, Target::H100, Plan::has_unordered_sums));
    for target in [Target::H100, A100] {
        let plans =
            (0..6).map(|seed| Plan::new(&cases::siblings(seed).program, target, Preferences::default()).unwrap());
        plans.for_each(|plan| all.extend(plan.sources().map(|source| (source.clone(), target))));
    }
    if let Err(missing @ Error::NoCompiler { .. }) = all[0].0.compile(&all[0].1) {
        return crate::skip(&missing);
    }
    check::in_parallel(all.iter(), |(source, target)| {
        source.compile(target).map(drop).map_err(|error| format!("{target:?}: {error}"))
    });
}
