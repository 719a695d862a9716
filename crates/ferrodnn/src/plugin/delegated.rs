//! A custom node that a plugin runs, in a graph whose other nodes are ours.

use std::collections::HashMap;

use ferrodnn_graph::error;
use ferrodnn_graph::ops::{CustomOp, custom_op};

use crate::custom::{Call, CustomOperation, Signature};
use crate::{BuildOptions, Graph, Handle, Launch, Node, Plan, Result, TensorId, ValidGraph};

/// A plugin's plan for the graph of one node.
pub(crate) struct Delegated {
    plan: Plan,
    inputs: Vec<i64>,
    outputs: Vec<i64>,
}

impl Delegated {
    pub fn new(handle: &Handle, graph: &ValidGraph, node: &Node, op: &CustomOp) -> Result<Self> {
        let alone = isolate(graph, node, op).validate()?;
        let mut plugins = handle.engines().into_iter().filter(|engine| !engine.is_built_in());
        let engine = plugins.find(|engine| engine.provider.accept(handle, &alone).is_ok()).ok_or_else(|| {
            let id = &op.custom_op_id;
            error!(Unsupported, "nothing implements custom op {id:?}: register it on the handle, or load its plugin")
        })?;
        let uids = |ids: &[TensorId]| ids.iter().map(|&id| graph.uid(id)).collect();
        let plan = engine.build_exactly(&alone, &BuildOptions::default())?;
        Ok(Self { plan, inputs: uids(&op.inputs), outputs: uids(&op.outputs) })
    }
}

/// The node as a graph of its own, in which no tensor is virtual.
fn isolate(graph: &ValidGraph, node: &Node, op: &CustomOp) -> Graph {
    let (mut alone, mut copies) = (Graph::default(), HashMap::new());
    let [inputs, outputs] = [&op.inputs, &op.outputs].map(|ids| {
        let copy = |&id: &TensorId| {
            let copy = *copies.entry(id).or_insert_with(|| alone.tensor(graph[id].clone()));
            alone[copy].is_virtual = false;
            copy
        };
        ids.iter().map(copy).collect::<Vec<_>>()
    });
    alone.add(custom_op(op.custom_op_id.clone()).data(op.data.clone()).inputs(inputs).outputs(outputs));
    let copy = &mut alone.nodes_mut()[0];
    (copy.name, copy.compute_data_type) = (node.name.clone(), node.compute_data_type);
    alone
}

impl CustomOperation for Delegated {
    fn prepare(&self, _: &Signature) -> Result<usize> {
        Ok(self.plan.workspace_size())
    }

    fn run(&self, call: &Call) -> Result<()> {
        let inputs = self.inputs.iter().enumerate().map(|(number, &uid)| (uid, call.input_address(number)));
        let outputs = self.outputs.iter().enumerate().map(|(number, &uid)| (uid, call.output_address(number)));
        let launch = Launch::new(call.workspace_address()).stream(call.stream());
        // SAFETY: a call has the node's tensors as they are declared, and the workspace that `prepare` asked for.
        unsafe { self.plan.execute_raw(inputs.chain(outputs), &launch) }
    }
}
