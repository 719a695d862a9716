//! The device's own clock.

use std::time::{Duration, Instant};

use ferrodnn::internal::Stopwatch;

use crate::harness::TUNED;

#[test]
fn a_stopwatch_measures_each_pause_between_its_start_and_its_stop() {
    let handle = TUNED[0].1.handle();
    // SAFETY: every device has the null stream.
    let mut stopwatch = unsafe { Stopwatch::new(handle, std::ptr::null_mut()) }.unwrap();
    for pause in [20, 2] {
        let before = Instant::now();
        stopwatch.start().unwrap();
        handle.synchronize().unwrap();
        std::thread::sleep(Duration::from_millis(pause));
        stopwatch.stop().unwrap();
        let (measured, around) = (stopwatch.milliseconds().unwrap(), before.elapsed().as_secs_f32() * 1e3);
        // A GPU's clock is not the host's.
        assert!((0.99 * pause as f32..1.01 * around).contains(&measured), "{measured} ms of {around}");
    }
}
