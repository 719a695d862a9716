//! Runs seeded cases, and shrinks the first that fails.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use proptest::prelude::{TestCaseError, any};
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use crate::case::Case;

/// More than any case draws.
const CHOICES: usize = 512;

/// Checks `count` cases, and that some kernel's method mentioned each of `methods`.
/// `FERRODNN_TEST_SEEDS=FIRST..END` checks others.
pub fn check(count: u64, methods: &[&str], build: impl Fn(&mut Case)) {
    let chosen = std::env::var("FERRODNN_TEST_SEEDS").ok();
    let seeds = chosen
        .as_ref()
        .and_then(|text| text.split_once(".."))
        .map(|(first, end)| first.parse().unwrap()..end.parse().unwrap());
    let used: BTreeSet<_> = seeds.unwrap_or(0..count).flat_map(|seed| check_seed(seed, &build)).collect();
    for method in methods.iter().filter(|_| chosen.is_none()) {
        assert!(used.iter().any(|used| used.contains(method)), "no case ran with {method:?}");
    }
}

/// Says which methods ran.
fn check_seed(seed: u64, build: &dyn Fn(&mut Case)) -> Vec<String> {
    let config = Config {
        cases: 1,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: CHOICES as u32 * 2 * u16::BITS,
        ..Config::default()
    };
    let (methods, last_failure) = (RefCell::default(), RefCell::new(None::<(Vec<u16>, String)>));
    let outcome = TestRunner::new(config).run(&proptest::collection::vec(any::<u16>(), CHOICES), |choices| {
        // Lowering a choice that was never drawn gives the same case.
        if let Some((_, reason)) = last_failure.borrow().as_ref().filter(|(drawn, _)| choices.starts_with(drawn)) {
            return Err(TestCaseError::fail(reason.clone()));
        }
        let mut case = Case::new(seed, choices);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            build(&mut case);
            case.compare()
        }));
        match outcome.unwrap_or_else(|_| Err("the last panic above".into())) {
            Ok(used) => {
                methods.replace(used);
                Ok(())
            }
            Err(reason) => {
                let reason = format!("{reason}\n{:?}", case.program.kernels());
                last_failure.replace(Some((case.drawn().to_vec(), reason.clone())));
                Err(TestCaseError::fail(reason))
            }
        }
    });
    match outcome {
        Ok(()) => methods.into_inner(),
        Err(TestError::Fail(reason, _) | TestError::Abort(reason)) => panic!("seed {seed}, shrunk: {reason}"),
    }
}
