//! hipDNN's log, as a subscriber to the `tracing` events of all our crates.
//!
//! A Rust program gets those events through a subscriber of its own. The C library, the command and the Python package
//! install this one.

use std::fmt::{self, Write as _};
use std::fs::{self, File};
use std::io::Write as _;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, LazyLock, Once, PoisonError, RwLock};

use ferrodnn_graph::abi::severity;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, span};

use crate::Graph;
use crate::device::variable;

/// A `hipdnnSeverity_t`.
pub type Severity = i32;
/// Something that takes each message which passes the global level.
pub type Sink = Arc<dyn Fn(Severity, &str) + Send + Sync>;

/// By severity.
const NAMES: [&str; 5] = ["info", "warn", "error", "fatal", "off"];

static LEVEL: AtomicI32 = AtomicI32::new(severity::OFF);
static SINKS: RwLock<Vec<([usize; 2], Sink)>> = RwLock::new(Vec::new());
static FILE: LazyLock<Option<File>> =
    LazyLock::new(|| File::options().create(true).append(true).open(variable("HIPDNN_LOG_FILE")?).ok());

/// Starts the log at the level that `HIPDNN_LOG_LEVEL` names, or else at `default`. Only the first call counts.
pub fn install_log(default: Severity) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let is_named = |level: &str| NAMES.iter().position(|name| name.eq_ignore_ascii_case(level.trim()));
        let named = variable("HIPDNN_LOG_LEVEL").and_then(|level| is_named(&level));
        LEVEL.store(named.map_or(default, |position| position as Severity), Ordering::Relaxed);
        // A subscriber that the program has installed stays.
        let _ = tracing::subscriber::set_global_default(Subscriber);
    });
}

/// The least severity that is logged.
pub fn log_level() -> Severity {
    LEVEL.load(Ordering::Relaxed)
}

/// Sets the least severity that is logged, for plugins too.
pub fn set_log_level(level: Severity) {
    LEVEL.store(level, Ordering::Relaxed);
    crate::plugin::announce_log_level(level);
}

/// Adds a sink, or replaces the one with this key.
pub fn add_sink(key: [usize; 2], sink: Sink) {
    remove_sink(key);
    SINKS.write().unwrap_or_else(PoisonError::into_inner).push((key, sink));
}

/// Removes the sink with this key once no call of it is under way, and says whether there was one.
pub fn remove_sink(key: [usize; 2]) -> bool {
    let mut sinks = SINKS.write().unwrap_or_else(PoisonError::into_inner);
    let removed = sinks.iter().position(|sink| sink.0 == key).map(|at| sinks.remove(at));
    drop(sinks);
    removed.is_some()
}

/// Gives a message to every sink, and writes it to `HIPDNN_LOG_FILE` or else to standard error.
pub fn log_message(severity: Severity, message: &str) {
    if !(log_level()..severity::OFF).contains(&severity) {
        return;
    }
    SINKS.read().unwrap_or_else(PoisonError::into_inner).iter().for_each(|(_, sink)| sink(severity, message));
    let line = format!("ferrodnn {}: {message}\n", NAMES[severity as usize]);
    // There is nowhere to report that the log cannot be written.
    let _ = match FILE.as_ref() {
        Some(mut file) => file.write_all(line.as_bytes()),
        None => std::io::stderr().write_all(line.as_bytes()),
    };
}

/// Writes a graph to `HIPDNN_LOG_GRAPH_DIR`, if that is set. One without an id is named after a hash of its text.
pub fn dump_graph(graph: &Graph) {
    let Some(directory) = variable("HIPDNN_LOG_GRAPH_DIR").map(PathBuf::from) else { return };
    let write = || {
        let text = graph.to_json_pretty().map_err(std::io::Error::other)?;
        let id = uuid::Uuid::from_u128(graph.id.unwrap_or_else(|| crate::engine::fnv1a(text.as_bytes()).into()));
        fs::create_dir_all(&directory)?;
        crate::file::write_atomically(&directory.join(format!("graph_{id}.json")), text.as_bytes())
    };
    if let Err(error) = write() {
        tracing::warn!("cannot write a graph to {}: {error}", directory.display());
    }
}

/// Takes events, and ignores spans.
struct Subscriber;

fn severity_of(metadata: &Metadata) -> Severity {
    match *metadata.level() {
        Level::ERROR => severity::ERROR,
        Level::WARN => severity::WARN,
        _ => severity::INFO,
    }
}

impl tracing::Subscriber for Subscriber {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && severity_of(metadata) >= log_level()
    }

    fn event(&self, event: &Event) {
        let mut message = String::new();
        event.record(&mut |_: &tracing::field::Field, value: &dyn fmt::Debug| _ = write!(message, "{value:?}"));
        log_message(severity_of(event.metadata()), &message);
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
