//! The log's level and the caller's callbacks.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_void};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use ferrodnn::Result;
use ferrodnn::internal::{Severity, Sink, add_sink, log_level, log_message, remove_sink, set_log_level, text};
use ferrodnn_graph::abi::{log_callback, severity};
use ferrodnn_graph::{ensure, error};

use crate::buffer::Out;
use crate::status::{Status, report};

type Callback = unsafe extern "C" fn(*mut c_void, Severity, *const c_char);

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnLoggingCallback_ext(severity: Severity, message: *const c_char) {
    report(|| {
        // SAFETY: the message is null or a C string.
        log_message(severity, &unsafe { text(message) });
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnBackendSetGlobalLogLevel_ext(level: Severity) -> Status {
    report(|| check_severity(level).map(|()| set_log_level(level)))
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnBackendGetGlobalLogLevel_ext(level: Out<Severity>) -> Status {
    report(|| level.map(|level| _ = level.write(log_level())).ok_or_else(|| error!(Invalid, "level is null")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnSetUserLogCallback_ext(
    callback: Option<Callback>,
    minimum: Severity,
    mode: i32,
    user: *mut c_void,
) -> Status {
    report(|| {
        let callback = callback.filter(|_| !user.is_null());
        let callback = callback.ok_or_else(|| error!(Invalid, "the callback or its user handle is null"))?;
        ensure!(matches!(mode, log_callback::SYNC | log_callback::ASYNC), "{mode} is no callback mode");
        check_severity(minimum)?;
        let user = user.expose_provenance();
        let key = [callback as usize, user];
        if minimum == severity::OFF {
            ensure!(remove_sink(key), "this callback is not registered with this user handle");
            return Ok(());
        }
        let sink = Arc::new(move |severity, message: &str| {
            if severity >= minimum {
                let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
                // SAFETY: the callback may be called with its user handle, on any thread, until it is removed.
                unsafe { callback(std::ptr::with_exposed_provenance_mut(user), severity, message.as_ptr()) };
            }
        });
        add_sink(key, if mode == log_callback::ASYNC { on_its_own_thread(sink) } else { sink });
        Ok(())
    })
}

fn check_severity(level: Severity) -> Result<()> {
    ensure!((severity::INFO..=severity::OFF).contains(&level), "{level} is no severity");
    Ok(())
}

/// A sink that queues its messages. Dropping it waits until they are delivered.
fn on_its_own_thread(sink: Sink) -> Sink {
    let (queue, messages) = mpsc::channel::<Message>();
    let thread = thread::spawn(move || {
        IS_WORKER.set(true);
        messages.iter().for_each(|(severity, message)| sink(severity, &message));
    });
    let worker = Worker(Some((queue, thread)));
    Arc::new(move |severity, message| worker.send(severity, message))
}

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

type Message = (Severity, String);

struct Worker(Option<(mpsc::Sender<Message>, JoinHandle<()>)>);

impl Worker {
    fn send(&self, severity: Severity, message: &str) {
        // The thread only ends when the queue is dropped.
        let _ = self.0.as_ref().map(|(queue, _)| queue.send((severity, message.to_owned())));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A callback that removes itself cannot wait for itself.
        if let Some((queue, thread)) = self.0.take().filter(|_| !IS_WORKER.get()) {
            drop(queue);
            let _ = thread.join();
        }
    }
}
