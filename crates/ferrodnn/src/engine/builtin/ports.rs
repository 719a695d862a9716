//! From the caller's addresses to the table that an executable takes.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::ptr;
use std::sync::Arc;

use ferrodnn_graph::{ensure, error};
use ferrodnn_ir::{BufferId, Program, in_place_pairs};

use super::Compiler;
use super::overlap::are_interleaved;
use crate::engine::Addresses;
use crate::{Device, Layout, Result, TensorId, ValidGraph};

/// What must be known about a graph's inputs and outputs to check their addresses.
#[derive(Clone)]
pub(super) struct Ports {
    /// By rising uid.
    ports: Vec<Arc<Port>>,
    /// Theirs, side by side, as every execution searches them for each address.
    uids: Arc<[i64]>,
    /// Positions in `ports` of an input, and of an output that may be at its address.
    in_place: Arc<BTreeSet<(usize, usize)>>,
    table_len: usize,
}

#[derive(Clone)]
struct Port {
    uid: i64,
    id: TensorId,
    label: String,
    buffer: BufferId,
    layout: Layout,
    /// The bytes that it is known to occupy. How far a ragged tensor reaches is in its offsets.
    extent: usize,
    is_ragged: bool,
    /// For an input that is run in place, the output whose address it has.
    heir: Option<BufferId>,
    alignment: usize,
    is_output: bool,
    /// The bytes of a run-time scalar that is given no address.
    default: Option<u64>,
}

/// The memory of a port, or with no port that of the workspace.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Extent {
    start: usize,
    end: usize,
    port: Option<usize>,
}

thread_local! {
    /// Kept between executions, so that they do not allocate.
    static SPARE: Cell<(Vec<*mut u8>, Vec<Extent>)> = const { Cell::new((Vec::new(), Vec::new())) };
}

impl Ports {
    pub fn new(graph: &ValidGraph, buffers: &[BufferId], program: &Program, compiler: &Compiler) -> Self {
        let (device, buffer_of): (_, HashMap<_, _>) =
            (compiler.handle.device(), graph.operands().zip(buffers).collect());
        let heirs: HashMap<_, _> =
            compiler.options.in_place.iter().map(|(output, input)| (*input, *buffer_of[output])).collect();
        let port = |(number, (id, &buffer)): (usize, (TensorId, &BufferId))| {
            let (tensor, layout) = (&graph[id], graph.layout(id));
            let element = layout.data_type.bytes(1);
            let (declared, is_output) = (tensor.alignment as usize, number >= graph.inputs().len());
            let alignment = match device {
                // Weights in a mapped file may lie anywhere.
                Device::Cpu if !is_output && declared < element => declared.max(1),
                _ if device == Device::Cpu || tensor.is_runtime_scalar => element,
                _ => element.max(declared),
            };
            Arc::new(Port {
                uid: graph.uid(id),
                id,
                label: tensor.label(),
                buffer,
                extent: if tensor.ragged_offset.is_some() { element } else { layout.bytes() },
                alignment,
                is_output,
                default: tensor.value.map(|value| value.encode(layout.data_type).to_le()),
                is_ragged: tensor.ragged_offset.is_some(),
                heir: heirs.get(&id).copied(),
                layout,
            })
        };
        let mut ports: Vec<_> = graph.operands().zip(buffers).enumerate().map(port).collect();
        ports.sort_by_key(|port| port.uid);
        let positions: HashMap<_, _> = ports.iter().enumerate().map(|(at, port)| (port.buffer, at)).collect();
        let mut pairs = Vec::from_iter(ports.iter().filter_map(|port| Some((port.buffer, port.heir?))));
        // What else is safe depends on fusion, and so on the shapes.
        if graph.source().is_none() {
            pairs.extend(in_place_pairs(program));
        }
        let in_place = Arc::new(pairs.iter().map(|(from, to)| (positions[from], positions[to])).collect());
        Self { uids: ports.iter().map(|port| port.uid).collect(), ports, in_place, table_len: program.buffers().len() }
    }

    /// The dims and strides of each port.
    pub fn numbers(&self) -> Vec<i64> {
        let layouts = self.ports.iter().map(|port| &port.layout);
        layouts.flat_map(|layout| layout.dims.iter().chain(&layout.strides)).map(|&number| number as i64).collect()
    }

    /// The same ports with other [`numbers`](Self::numbers), which must make layouts.
    pub fn with_numbers(&self, numbers: &[i64]) -> Self {
        let (numbers, mut resized) = (Vec::from_iter(numbers.iter().map(|&number| number as usize)), self.clone());
        let mut rest = &numbers[..];
        for port in &mut resized.ports {
            let [dims, strides] = [(); 2].map(|()| rest.split_off(..port.layout.dims.len()).unwrap_or_default());
            if (dims, strides) != (&port.layout.dims, &port.layout.strides) {
                let port = Arc::make_mut(port);
                (port.layout.dims, port.layout.strides) = (dims.to_vec(), strides.to_vec());
                port.extent = if port.is_ragged { port.extent } else { port.layout.bytes() };
            }
        }
        resized
    }

    fn find(&self, uid: i64) -> Option<&Port> {
        self.uids.binary_search(&uid).ok().map(|at| &*self.ports[at])
    }

    pub fn buffer(&self, uid: i64) -> BufferId {
        self.find(uid).expect("the tensor is an operand").buffer
    }

    pub fn layout(&self, uid: i64) -> Option<&Layout> {
        self.find(uid).map(|port| &port.layout)
    }

    pub fn in_place_pairs(&self) -> Vec<(TensorId, TensorId)> {
        self.in_place.iter().map(|&(input, output)| (self.ports[input].id, self.ports[output].id)).collect()
    }

    /// Checks the addresses, and calls `run` with one for each buffer. Uids that are no port are ignored.
    pub fn bind(
        &self,
        given: Addresses,
        workspace: *mut u8,
        workspace_size: usize,
        run: impl FnOnce(&[*mut u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut table, mut extents) = SPARE.try_with(Cell::take).unwrap_or_default();
        let result = (self.fill(given, &mut table))
            .and_then(|()| self.check_overlap(&table, workspace, workspace_size, &mut extents))
            .and_then(|()| run(&table));
        // A thread that is ending has nowhere to keep them.
        let _ = SPARE.try_with(|spare| spare.set((table, extents)));
        result
    }

    fn fill(&self, given: Addresses, table: &mut Vec<*mut u8>) -> Result<()> {
        table.clear();
        table.resize(self.table_len, ptr::null_mut());
        for (uid, address) in given {
            if let Some(port) = self.find(uid) {
                table[port.buffer.index()] = address;
            }
        }
        for Port { label, buffer, alignment, default, heir, .. } in self.ports.iter().map(|port| &**port) {
            if let Some(shared) = heir.map(|heir| table[heir.index()]) {
                let own = std::mem::replace(&mut table[buffer.index()], shared);
                ensure!(own.is_null() || own == shared, "{label} is run in place, so it must be where its output is");
            }
            let address = &mut table[buffer.index()];
            if address.is_null() {
                let default = default.as_ref().ok_or_else(|| error!(NotSet, "{label} has no buffer"))?;
                *address = ptr::from_ref(default).cast_mut().cast();
            }
            ensure!(is_aligned(*address, *alignment), "{label} is not aligned to {alignment} bytes");
        }
        Ok(())
    }

    fn check_overlap(
        &self,
        table: &[*mut u8],
        workspace: *mut u8,
        workspace_size: usize,
        extents: &mut Vec<Extent>,
    ) -> Result<()> {
        let extent = |address: *mut u8, bytes, port| Extent {
            start: address.addr(),
            end: address.addr().saturating_add(bytes),
            port,
        };
        extents.clear();
        let ports = self.ports.iter().enumerate();
        extents.extend(ports.map(|(at, port)| extent(table[port.buffer.index()], port.extent, Some(at))));
        if workspace_size > 0 {
            ensure!(!workspace.is_null(), NotSet, "the plan needs a workspace of {workspace_size} bytes");
            extents.push(extent(workspace, workspace_size, None));
        }
        extents.sort_unstable();
        for (at, first) in extents.iter().enumerate() {
            for second in extents[at + 1..].iter().take_while(|second| second.start < first.end) {
                let label = |extent: &Extent| extent.port.map_or("the workspace", |at| &self.ports[at].label);
                ensure!(
                    self.may_share(first, second),
                    "{} overlaps {}, which is not allowed",
                    label(first),
                    label(second)
                );
            }
        }
        Ok(())
    }

    fn may_share(&self, first: &Extent, second: &Extent) -> bool {
        let Some((i, j)) = first.port.zip(second.port) else { return false };
        let (a, b, distance) = (&self.ports[i], &self.ports[j], second.start - first.start);
        !(a.is_output || b.is_output)
            || (distance == 0 && (self.in_place.contains(&(i, j)) || self.in_place.contains(&(j, i))))
            || are_interleaved(&a.layout, &b.layout, distance)
    }
}

/// A mask is much faster than a division, and nearly every alignment allows one.
fn is_aligned(address: *mut u8, alignment: usize) -> bool {
    if alignment.is_power_of_two() {
        address.addr() & (alignment - 1) == 0
    } else {
        address.addr().is_multiple_of(alignment)
    }
}

#[cfg(test)]
#[test]
fn an_alignment_need_not_be_a_power_of_two() {
    for (address, alignment, wanted) in [(48, 16, true), (40, 16, false), (48, 24, true), (32, 24, false), (7, 1, true)]
    {
        assert_eq!(is_aligned(ptr::without_provenance_mut(address), alignment), wanted, "{address}, {alignment}");
    }
}
