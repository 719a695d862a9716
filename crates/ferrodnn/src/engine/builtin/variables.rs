//! Which of a graph's named sizes change, and which of those change together.

/// The variables that are worth their samples although they have not changed yet.
const MOST_UNPROVEN: usize = 3;

/// Sizes as a point with a coordinate for each variable. The sizes of one variable keep their distances, as the lengths
/// of a model's caches and its mask do, and its coordinate is the least of them.
#[derive(Clone, PartialEq)]
pub(super) struct Variables {
    /// For each size, its variable if it has one, and its distance from that or else its value.
    terms: Vec<(Option<usize>, i64)>,
    count: usize,
}

impl Variables {
    /// Those that explain all the sizes in `history`, if only `eligible` ones changed. If it is `hopeful`, the other
    /// eligible ones may have a variable too.
    pub fn explaining(history: &[Vec<i64>], eligible: &[bool], is_hopeful: bool) -> Option<Self> {
        let latest = &history[history.len() - 1];
        let changes = |size: usize| Vec::from_iter(history.iter().map(|sizes| sizes[size].wrapping_sub(latest[size])));
        let has_changed = |size: usize| changes(size).iter().any(|&change| change != 0);
        let groups = |is_variable: &dyn Fn(usize) -> bool| {
            let mut groups: Vec<Vec<usize>> = Vec::new();
            for size in (0..latest.len()).filter(|&size| is_variable(size)) {
                let joins = |other: usize| {
                    changes(other) == changes(size) && (has_changed(size) || latest[other] == latest[size])
                };
                match groups.iter_mut().find(|group| joins(group[0])) {
                    Some(group) => group.push(size),
                    None => groups.push(vec![size]),
                }
            }
            groups
        };
        let all = Some(groups(&|size| has_changed(size) || (eligible[size] && latest[size] > 1)));
        let groups = all.filter(|all| is_hopeful && all.len() <= MOST_UNPROVEN).unwrap_or_else(|| groups(&has_changed));
        let mut terms = Vec::from_iter(latest.iter().map(|&value| (None, value)));
        for (variable, group) in groups.iter().enumerate() {
            let least = group.iter().map(|&size| latest[size]).min().unwrap_or(0);
            group.iter().for_each(|&size| terms[size] = (Some(variable), latest[size].wrapping_sub(least)));
        }
        (0..latest.len())
            .all(|size| eligible[size] || !has_changed(size))
            .then_some(Self { terms, count: groups.len() })
    }

    pub fn sizes_at(&self, point: &[i64]) -> Vec<i64> {
        self.terms.iter().map(|&(variable, term)| term.wrapping_add(variable.map_or(0, |own| point[own]))).collect()
    }

    /// The point that gives these sizes, if any does.
    pub fn point_of(&self, sizes: &[i64]) -> Option<Vec<i64>> {
        let mut point = vec![0; self.count];
        for (&(variable, term), size) in self.terms.iter().zip(sizes) {
            variable.into_iter().for_each(|own| point[own] = size.wrapping_sub(term));
        }
        (self.sizes_at(&point) == sizes).then_some(point)
    }
}
