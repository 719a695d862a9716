//! The numbers behind a random graph. They can be edited and played back, which is how a test shrinks a failure.

use std::ops::RangeInclusive;

use fastrand::Rng;

/// A list for the graph's types, one for each operation, and one for what is virtual, so that a change in one leaves the
/// others their meaning. Any numbers give a valid graph, and smaller ones a simpler graph.
pub type Choices = Vec<Vec<u32>>;

/// Plays choices back, draws at random past the end of their list, and notes both.
pub(crate) struct Chooser {
    rng: Rng,
    given: Choices,
    pub made: Choices,
}

impl Chooser {
    pub fn new(seed: u64, given: &[Vec<u32>]) -> Self {
        Self { rng: Rng::with_seed(seed), given: given.to_vec(), made: vec![Vec::new()] }
    }

    pub fn next_list(&mut self) {
        self.made.push(Vec::new());
    }

    fn choose(&mut self, most: usize, draw: impl FnOnce(&mut Rng) -> usize) -> usize {
        let list = self.made.len() - 1;
        let given = self.given.get(list).and_then(|given| given.get(self.made[list].len()));
        let choice = given.map_or_else(|| draw(&mut self.rng), |&given| most.min(given as usize));
        self.made[list].push(choice as u32);
        choice
    }

    /// Whether to keep something that only shrinking leaves out.
    pub fn keeps(&mut self) -> bool {
        self.choose(1, |_| 1) == 1
    }

    /// Half of the time each, of which `simpler` counts as the smaller.
    pub fn flip(&mut self, simpler: bool) -> bool {
        (self.choose(1, |rng| usize::from(rng.bool() != simpler)) == 0) == simpler
    }

    /// The likelier outcome counts as the smaller.
    pub fn chance(&mut self, probability: f64) -> bool {
        let (likelier, is_open) = (probability > 0.5, probability > 0.0 && probability < 1.0);
        (self.choose(is_open.into(), |rng| usize::from((rng.f64() < probability) != likelier)) == 0) == likelier
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.choose(end - 1, |rng| rng.usize(..end))
    }

    pub fn between(&mut self, range: RangeInclusive<i64>) -> i64 {
        let (least, greatest) = range.into_inner();
        least + self.below((greatest - least + 1) as usize) as i64
    }

    /// Zeros leave the order as it is.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, last - self.choose(last, |rng| last - rng.usize(..=last)));
        }
    }
}
