//! One module for each command.

mod bench;
mod build;
mod check;
mod convert;
mod engines;
mod explain;
mod run;
mod schema;
mod tune;

use anyhow::{Context, Result, ensure};
pub use bench::Bench;
pub use build::Build;
pub use check::Check;
pub use convert::Convert;
pub use engines::Engines;
pub use explain::Explain;
use indicatif::{ProgressBar, ProgressStyle};
pub use run::Run;
pub use schema::Schema;
pub use tune::Tune;

use crate::source::{Source, Sources};

/// Does something with every graph and prints the result, under a progress bar. One failure does not stop the rest.
fn for_each_graph(
    sources: Sources,
    mut act: impl FnMut(&Source, &ProgressBar) -> Result<Option<String>>,
) -> Result<()> {
    let (style, total) = (ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?, sources.len());
    let (bar, mut failures) = (ProgressBar::new(total as u64).with_style(style), 0);
    for source in sources {
        let outcome = source.and_then(|source| {
            bar.set_message(source.name.clone());
            act(&source, &bar).context(source.name)
        });
        match outcome {
            Ok(report) => report.map_or(Ok(()), |report| bar.suspend(|| say!("{report}")))?,
            Err(error) if total == 1 => return Err(error),
            Err(error) => {
                bar.suspend(|| crate::complain(&error));
                failures += 1;
            }
        }
        bar.inc(1);
    }
    ensure!(failures == 0, "{failures} of {total} graphs failed");
    Ok(())
}
