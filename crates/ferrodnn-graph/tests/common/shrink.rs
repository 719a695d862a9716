//! Seeded random graphs whose failures proptest shrinks. The engines' tests include this too.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ferrodnn_graph::schema::OpSchema;
use ferrodnn_graph::{Choices, Graph, Sampler};
use proptest::num::u32::BinarySearch;
use proptest::strategy::{NewTree, Strategy};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

/// One choice often shrinks only after another has, so all are gone through several times.
const MOST_ROUNDS: usize = 5;
const MOST_TRIES_PER_ROUND: u32 = 1000;

/// The first `count`, or the range `START..END` in `FERRODNN_TEST_SEEDS`.
pub fn seeds(count: u64) -> Range<u64> {
    let Ok(range) = std::env::var("FERRODNN_TEST_SEEDS") else { return 0..count };
    let (start, end) = range.split_once("..").expect("FERRODNN_TEST_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// What a test finds wrong with a graph, or the message of its panic.
pub fn fault_of(graph: &Graph, test: impl Fn(&Graph) -> Option<String>) -> Option<String> {
    catch_unwind(AssertUnwindSafe(|| test(graph)))
        .unwrap_or_else(|panic| Some(panic.downcast_ref::<String>().map_or("it panics", String::as_str).to_owned()))
}

/// A chain of operations, drawn from a seed.
pub struct Sample {
    pub seed: u64,
    pub operations: Vec<&'static OpSchema>,
}

impl Sample {
    pub fn graph(&self) -> Graph {
        self.replay(&[]).0
    }

    pub fn name(&self) -> String {
        let functions: Vec<_> = self.operations.iter().map(|schema| schema.function).collect();
        format!("{}-{}", functions.join("-"), self.seed)
    }

    /// The simplest graph found on which the test still fails, and its fault. `None` if the sample itself passes.
    pub fn shrunk(&self, test: impl Fn(&Graph) -> Option<String>) -> Option<(Graph, String)> {
        let check = |choices: Choices| {
            let graph = self.replay(&choices).0;
            let fault = if graph.nodes().is_empty() { None } else { fault_of(&graph, &test) };
            fault.map_or(Ok(()), |fault| Err(TestCaseError::fail(fault)))
        };
        let config = Config {
            cases: 1,
            failure_persistence: None,
            max_shrink_iters: MOST_TRIES_PER_ROUND,
            rng_seed: RngSeed::Fixed(self.seed),
            ..Config::default()
        };
        let (mut choices, mut found) = (self.replay(&[]).1, None);
        for _ in 0..MOST_ROUNDS {
            let strategy: Vec<Vec<_>> = choices.iter().map(|list| list.iter().copied().map(Made).collect()).collect();
            let Err(TestError::Fail(fault, smaller)) = TestRunner::new(config.clone()).run(&strategy, check) else {
                break;
            };
            let (graph, smaller) = self.replay(&smaller);
            found = Some((graph, fault.to_string()));
            if std::mem::replace(&mut choices, smaller) == choices {
                break;
            }
        }
        found
    }

    fn replay(&self, choices: &[Vec<u32>]) -> (Graph, Choices) {
        Sampler::replay(self.seed, self.operations.iter().copied(), choices)
    }
}

/// A choice that starts as it was made, and shrinks towards zero.
#[derive(Debug)]
struct Made(u32);

impl Strategy for Made {
    type Tree = BinarySearch;
    type Value = u32;

    fn new_tree(&self, _: &mut TestRunner) -> NewTree<Self> {
        Ok(BinarySearch::new(self.0))
    }
}
