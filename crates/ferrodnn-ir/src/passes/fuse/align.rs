//! Finds the space that two kernels share, from how each walks one tensor.
//!
//! Kernels may see a tensor through different reshapes and permutations, so the shared space cuts their axes into the
//! parts that both agree on.

use crate::{Body, Op, View};

/// A space that refines the spaces of two kernels.
pub(super) struct Alignment {
    pub dims: Vec<usize>,
    /// How each kernel's space is cut.
    pub sides: [Side; 2],
}

/// One kernel's space, in terms of the shared one.
pub(super) struct Side {
    dims: Vec<usize>,
    /// By shared axis; `None` where the kernel has no such axis, so that its values repeat.
    parts: Vec<Option<Part>>,
}

/// A piece of a kernel's axis: one step along it is `weight` steps along that axis.
#[derive(Clone, Copy)]
struct Part {
    axis: usize,
    size: usize,
    weight: usize,
}

impl Alignment {
    /// The space in which two views of one buffer, each with the dims of its kernel, name the same element everywhere.
    pub fn new(first: &View, second: &View) -> Option<Self> {
        let views = [first, second];
        let whole_axes = |view: &View, moving: bool| {
            let parts = view.dims.iter().enumerate().map(|(axis, &size)| Part { axis, size, weight: 1 });
            let mut parts: Vec<_> =
                parts.filter(|part| part.size > 1 && (view.strides[part.axis] != 0) == moving).collect();
            parts.sort_by_key(|part| std::cmp::Reverse(view.strides[part.axis]));
            parts
        };
        let stride = |side: usize, part: Part| views[side].strides[part.axis] * part.weight;

        let mut pairs = pair_up(views.map(|view| whole_axes(view, true)))?;
        if first.offset != second.offset
            || pairs.iter().any(|&[a, b]| a.map(|a| stride(0, a)) != b.map(|b| stride(1, b)))
        {
            return None;
        }
        // Along the other axes the tensor repeats, so they may be matched in any way, or belong to one kernel alone.
        match views.map(|view| whole_axes(view, false)) {
            [own, none] if none.is_empty() => pairs.extend(own.into_iter().map(|part| [Some(part), None])),
            [none, own] if none.is_empty() => pairs.extend(own.into_iter().map(|part| [None, Some(part)])),
            both => pairs.extend(pair_up(both)?),
        }
        // Keeping the first kernel's order lets a later merge match repeating axes in their natural order.
        pairs.sort_by_key(|[a, b]| a.or(*b).map(|part| (part.axis, std::cmp::Reverse(part.weight))));

        let dims = pairs.iter().filter_map(|[a, b]| a.or(*b)).map(|part| part.size).collect();
        let side =
            |side: usize| Side { dims: views[side].dims.clone(), parts: pairs.iter().map(|pair| pair[side]).collect() };
        Some(Self { dims, sides: [side(0), side(1)] })
    }
}

/// Cuts two lists of axes, from their ends, into parts of equal size.
fn pair_up(mut lists: [Vec<Part>; 2]) -> Option<Vec<[Option<Part>; 2]>> {
    let mut pairs = Vec::new();
    while lists.iter().any(|list| !list.is_empty()) {
        let parts = [lists[0].pop()?, lists[1].pop()?];
        let size = parts[0].size.min(parts[1].size);
        for (list, part) in lists.iter_mut().zip(parts).filter(|(_, part)| part.size > size) {
            if part.size % size != 0 {
                return None;
            }
            list.push(Part { size: part.size / size, weight: part.weight * size, ..part });
        }
        pairs.push(parts.map(|part| Some(Part { size, ..part })));
    }
    Some(pairs)
}

impl Side {
    /// Whether the kernel has every axis of the shared space.
    pub fn is_full(&self) -> bool {
        self.parts.iter().all(Option::is_some)
    }

    /// A flag on each of the kernel's axes, carried over to the shared ones.
    pub fn flags(&self, flags: &[bool]) -> Vec<bool> {
        self.parts.iter().map(|part| part.is_some_and(|part| flags[part.axis])).collect()
    }

    /// A flag on each shared axis, carried back to the kernel's own. The parts of an axis must agree.
    pub fn reclaim_flags(&self, flags: &[bool]) -> Option<Vec<bool>> {
        let mut own = vec![false; self.dims.len()];
        self.parts
            .iter()
            .zip(flags)
            .filter_map(|(part, &flag)| part.zip(Some(flag)))
            .for_each(|(part, flag)| own[part.axis] = flag);
        (self.flags(&own) == flags).then_some(own)
    }

    /// Where the kernel's axes are cut: each axis with the length of the runs, the longest first.
    pub fn cuts(&self) -> Vec<(usize, usize)> {
        let mut cuts = Vec::from_iter(self.parts.iter().flatten().map(|part| (part.axis, part.weight)));
        cuts.retain(|&(_, inner)| inner > 1);
        cuts.sort_by(|a, b| b.cmp(a));
        cuts
    }

    /// The kernel's code, over the shared space.
    pub fn share(&self, body: &Body, dims: &[usize]) -> Option<Body> {
        let strides =
            |own: &[usize]| self.parts.iter().map(|part| Some(part.map_or(0, |p| own[p.axis] * p.weight))).collect();
        let blocks = |own: &[usize]| {
            let block =
                |part: &Part| (own[part.axis] == 1 || part.size == self.dims[part.axis]).then_some(own[part.axis]);
            self.parts.iter().map(|part| part.as_ref().map_or(Some(1), block)).collect()
        };
        body.reindexed(dims, strides, blocks)
    }

    /// Code over the shared space, over the kernel's own. Each access must treat the parts of an axis as one.
    pub fn reclaim(&self, body: &Body) -> Option<Body> {
        let parts: Vec<Part> = self.parts.iter().copied().collect::<Option<_>>()?;
        let gather = |shared: &[usize], absent: usize| {
            let mut own = vec![absent; self.dims.len()];
            parts
                .iter()
                .zip(shared)
                .filter(|(part, _)| part.weight == 1)
                .for_each(|(part, &value)| own[part.axis] = value);
            own
        };
        let strides = |shared: &[usize]| {
            let own = gather(shared, 0);
            parts.iter().zip(shared).all(|(part, &stride)| stride == own[part.axis] * part.weight).then_some(own)
        };
        let blocks = |shared: &[usize]| {
            let fits = |(part, &block): (&Part, &usize)| block == 1 || part.size == self.dims[part.axis];
            parts.iter().zip(shared).all(fits).then(|| gather(shared, 1))
        };
        body.reindexed(&self.dims, strides, blocks)
    }

    /// [`reclaim`](Self::reclaim), where a load may also stand still along the inner parts of an axis. It then takes one
    /// element for each block, as that of a group's scale does.
    pub fn reclaim_in_blocks(&self, body: &Body) -> Option<Body> {
        let (mut rest, mut blocked) = (body.clone(), Vec::new());
        for (value, op) in rest.ops.iter_mut().enumerate() {
            if let Op::Load(view) = op
                && let Some(load) = self.load_in_blocks(view)
            {
                // This leaves a load that any space can take, to keep its place.
                view.strides.fill(0);
                blocked.push((value, load));
            }
        }
        let mut own = self.reclaim(&rest)?;
        blocked.into_iter().for_each(|(value, load)| own.ops[value] = load);
        Some(own)
    }

    fn load_in_blocks(&self, shared: &View) -> Option<Op> {
        let parts: Vec<Part> = self.parts.iter().copied().collect::<Option<_>>()?;
        let (mut strides, mut block) = (vec![0; self.dims.len()], vec![1; self.dims.len()]);
        for axis in 0..self.dims.len() {
            let own = || parts.iter().zip(&shared.strides).filter(|(part, _)| part.axis == axis);
            let innermost = own().filter(|(_, stride)| **stride != 0).min_by_key(|(part, _)| part.weight);
            let Some((&Part { weight, .. }, &step)) = innermost else { continue };
            if own().any(|(part, &stride)| stride != part.weight / weight * step) {
                return None;
            }
            (strides[axis], block[axis]) = (step, weight);
        }
        let view = View { dims: self.dims.clone(), strides, ..*shared };
        block.iter().any(|&size| size > 1).then_some(Op::LoadBlock(view, block))
    }
}
