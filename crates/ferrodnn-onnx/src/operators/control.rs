//! Branches and loops. A graph has neither, so the branch is taken and the loop unrolled during translation.

use ferrodnn_graph::{Result, axis_among, ensure, error};

use super::Rule::Many;
use super::Rules;
use crate::ElementType::Bool;
use crate::builder::{Operand, Value};
use crate::node::{Node, unrolled};

pub const RULES: Rules = &[
    ("If", "else_branch then_branch", Many(branch)),
    ("Loop", "body", Many(repeat)),
    (
        "Scan",
        "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
        Many(scan),
    ),
];

fn branch<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let (then, otherwise) = (n.graph("then_branch")?, n.graph("else_branch")?);
    n.run(if n.input(0)?.integer()? != 0 { then } else { otherwise }, &[])
}

/// What a body gives at each step beside its state.
struct Trace<'b>(Vec<Vec<Value<'b>>>);

impl<'b> Trace<'b> {
    /// Replaces the state by the first of a step's outputs, and keeps the others.
    fn record(&mut self, state: &mut [Value<'b>], outputs: &[Value<'b>]) -> Result<()> {
        let (new, others) =
            outputs.split_at_checked(state.len()).ok_or_else(|| error!(Invalid, "its body lacks outputs"))?;
        state.copy_from_slice(new);
        self.0.resize(others.len(), Vec::new());
        self.0.iter_mut().zip(others).for_each(|(steps, &output)| steps.push(output));
        Ok(())
    }

    /// Without a step, nothing tells their shapes.
    fn finish(self, n: &Node<'b>, states: usize) -> Result<Vec<Vec<Value<'b>>>> {
        let is_whole = !self.0.is_empty() || n.output_count() <= states;
        ensure!(is_whole, Unsupported, "it has outputs for each step, but takes no step");
        Ok(self.0)
    }
}

fn repeat<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let (body, most) = (n.graph("body")?, n.optional(0)?.map(Value::integer).transpose()?);
    let (mut condition, mut state, mut trace) = (n.optional(1)?, n.rest(2)?, Trace(Vec::new()));
    for step in (0_i64..).take_while(|&step| most.is_none_or(|most| most > step)) {
        if condition.map(Value::integer).transpose()?.is_some_and(|holds| holds == 0) {
            break;
        }
        unrolled((step + 1).into())?;
        let counters = [step.value(n.builder), condition.unwrap_or_else(|| n.builder.full(Bool, &[], 1.0))];
        let outputs = n.run(body, &[&counters, &state[..]].concat())?;
        let (&goes_on, outputs) = outputs.split_first().ok_or_else(|| error!(Invalid, "its body lacks outputs"))?;
        condition = condition.and(Some(goes_on));
        trace.record(&mut state, outputs)?;
    }
    let stacked = trace.finish(n, state.len())?.into_iter().map(|steps| n.builder.stack(&steps, 0));
    Ok(state.into_iter().chain(stacked).collect())
}

fn scan<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    ensure!(n.opset >= 9, Unsupported, "its form before opset 9 is not supported");
    let (body, mut state, count) = (n.graph("body")?, n.rest(0)?, n.positive("num_scan_inputs")? as usize);
    ensure!(count <= state.len(), "it scans {count} of {} inputs", state.len());
    let lists = ["scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"];
    let [input_axes, input_directions, output_axes, output_directions] = lists.map(|name| n.ints(name));
    let entry =
        |list: &Result<Option<&[i64]>>, at: usize| list.clone().map(|list| *list.unwrap_or(&[]).get(at).unwrap_or(&0));

    let mut scanned = Vec::new();
    for (at, x) in state.split_off(state.len() - count).into_iter().enumerate() {
        scanned.push((x, x.axis(entry(&input_axes, at)?)?, entry(&input_directions, at)? != 0));
    }
    let (steps, mut trace) = (unrolled(scanned[0].0.shape[scanned[0].1])?, Trace(Vec::new()));
    for step in 0..steps {
        let slices =
            scanned.iter().map(|&(x, axis, is_reversed)| x.at(axis, if is_reversed { steps - 1 - step } else { step }));
        let outputs = n.run(body, &Vec::from_iter(state.iter().copied().chain(slices)))?;
        trace.record(&mut state, &outputs)?;
    }
    for (at, mut slices) in trace.finish(n, state.len())?.into_iter().enumerate() {
        if entry(&output_directions, at)? != 0 {
            slices.reverse();
        }
        state.push(n.builder.stack(&slices, axis_among(entry(&output_axes, at)?, slices[0].rank() + 1)?));
    }
    Ok(state)
}
