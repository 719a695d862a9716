//! Where a plan's time goes.

use std::time::Duration;

use ferrodnn::Kernel;
use serde_json::{Value, json};

use crate::table;

/// The kernels of one graph in the order in which they run, each with its median time.
pub struct Profile {
    pub graph: String,
    pub kernels: Vec<(Kernel, Duration)>,
}

impl Profile {
    /// The slowest first.
    pub fn table(&self) -> String {
        let total: Duration = self.kernels.iter().map(|(_, time)| time).sum();
        let mut kernels = Vec::from_iter((1..).zip(&self.kernels));
        kernels.sort_by_key(|(_, (_, time))| std::cmp::Reverse(*time));
        let rows = kernels.into_iter().map(|(number, (kernel, time))| {
            let rate = Some(kernel.flops / time.as_secs_f64() / 1e9).filter(|rate| rate.is_normal());
            [
                format!("{number}"),
                format!("{time:.1?}"),
                format!("{:.1}%", 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)))),
                rate.map_or_else(String::new, |rate| format!("{rate:.1}")),
                kernel.kind.clone(),
                kernel.nodes.join(", "),
            ]
        });
        table::of([">kernel", ">time", ">share", ">GFLOP/s", "kind", "nodes"], rows)
    }

    pub fn json(&self) -> Value {
        let entry = |(kernel, time): &(Kernel, Duration)| {
            let Kernel { kind, method, nodes, .. } = kernel;
            json!({"kind": kind, "method": method, "nodes": nodes, "median_seconds": time.as_secs_f64()})
        };
        self.kernels.iter().map(entry).collect()
    }
}

/// In the Trace Event Format, which Perfetto opens. Each graph is a process whose kernels follow each other.
pub fn trace(profiles: &[Profile]) -> String {
    let mut events = Vec::new();
    for (pid, Profile { graph, kernels }) in (1..).zip(profiles) {
        events.push(json!({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": graph}}));
        let mut start = Duration::ZERO;
        for (Kernel { kind, method, nodes, flops, .. }, time) in kernels {
            let [ts, dur] = [start, *time].map(|span| span.as_nanos() as f64 / 1e3);
            let args = json!({"method": method, "nodes": nodes, "flops": flops});
            events.push(json!({"ph": "X", "pid": pid, "tid": 1, "name": kind, "ts": ts, "dur": dur, "args": args}));
            start += *time;
        }
    }
    json!({"traceEvents": events}).to_string()
}
