//! Being a plugin. [`export_plugin!`](crate::export_plugin) exports each method here under hipDNN's name.
//!
//! The plugin's handle is a [`Handle`] on which its operations are registered, and an execution context is a [`Plan`].

#![allow(clippy::missing_safety_doc, reason = "the contract of each function is hipDNN's plugin interface")]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;

use ferrodnn_graph::{ensure, error};

use super::Plugins;
use super::abi::{BAD_PARAM, ENGINE, INTERNAL_ERROR, SUCCESS};
pub use super::abi::{Data, DeviceBuffer, Status};
use crate::custom::contained;
use crate::engine::{Builtin, id_of, wire};
use crate::{BuildOptions, Device, ErrorKind, Graph, Handle, Launch, Op, Plan, Result};

/// Makes a `cdylib` crate a hipDNN engine plugin that runs [custom operations](crate::custom) on the CPU.
///
/// ```
/// use ferrodnn::custom::Call;
///
/// fn negate(call: &Call) -> ferrodnn::Result<()> {
///     call.output::<f32>(0)?.iter().zip(call.input::<f32>(0)?).for_each(|(y, x)| y.set(-x));
///     Ok(())
/// }
///
/// ferrodnn::export_plugin!(name: c"example", version: c"1.0.0", operations: ["example.negate" => negate]);
/// ```
#[macro_export]
macro_rules! export_plugin {
    (name: $name:expr, version: $version:expr, operations: [$($id:expr => $operation:expr),* $(,)?] $(,)?) => {
        const _: () = {
            static PLUGIN: $crate::plugin::export::Exported = $crate::plugin::export::Exported {
                name: $name,
                version: $version,
                register: |handle| { $(handle.register($id, $operation);)* },
            };
            $crate::export_plugin!(@functions PLUGIN
                hipdnnPluginGetName = name(out: Out<Text>);
                hipdnnPluginGetVersion = version(out: Out<Text>);
                hipdnnPluginGetApiVersion = api_version(out: Out<Text>);
                hipdnnPluginGetType = kind(out: Out<i32>);
                hipdnnPluginGetLastErrorString = last_error(out: Out<Text>);
                hipdnnPluginSetLoggingCallback = ignore(callback: Ignored);
                ferrodnnPluginDevices = devices(out: Out<Text>);
                hipdnnEnginePluginGetAllEngineIds = all_ids(ids: Out<i64>, capacity: u32, count: Out<u32>);
                hipdnnEnginePluginGetEngineName = engine_name(id: i64, out: Out<Text>);
                hipdnnEnginePluginCreate = create(out: Out<Box<Handle>>);
                hipdnnEnginePluginDestroy = destroy(handle: Box<Handle>);
                hipdnnEnginePluginSetStream = ignore(handle: Ignored; _stream: Ignored);
                hipdnnEnginePluginGetApplicableEngineIds =
                    applicable_ids(handle: &Handle, graph: &Data, ids: Out<i64>, capacity: u32, count: Out<u32>);
                hipdnnEnginePluginGetEngineDetails = details(handle: &Handle, id: i64, graph: &Data, out: Out<Data>);
                hipdnnEnginePluginDestroyEngineDetails = destroy_details(handle: &Handle, details: &mut Data);
                hipdnnEnginePluginGetWorkspaceSize =
                    workspace_size(handle: &Handle, config: &Data, graph: &Data, out: Out<usize>);
                hipdnnEnginePluginCreateExecutionContext =
                    create_context(handle: &Handle, config: &Data, graph: &Data, out: Out<Box<Plan>>);
                hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext =
                    context_workspace_size(handle: &Handle, plan: &Plan, out: Out<usize>);
                hipdnnEnginePluginDestroyExecutionContext = destroy_context(handle: &Handle, plan: Box<Plan>);
                hipdnnEnginePluginExecuteOpGraph =
                    execute(handle: &Handle, plan: &Plan, workspace: *mut u8, buffers: *const DeviceBuffer, count: u32);
            );
        };
    };
    (@functions $plugin:ident $($symbol:ident = $method:ident($($argument:ident: $type:ty),* $(; $rest:ident: $other:ty)?);)*) => {
        const _: () = {
            use $crate::plugin::export::{Data, DeviceBuffer, Ignored, Out, Status, Text, report};
            use $crate::{Handle, Plan};
            $(
                #[unsafe(no_mangle)]
                unsafe extern "C" fn $symbol($($argument: $type),* $(, $rest: $other)?) -> Status {
                    // SAFETY: the host keeps to hipDNN's plugin interface.
                    #[allow(unused_unsafe)]
                    report(|| unsafe { $plugin.$method($($argument),*) })
                }
            )*
        };
    };
}

pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;
pub type Text = *const c_char;
pub type Ignored = *const std::ffi::c_void;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub fn report(body: impl FnOnce() -> Result<()>) -> Status {
    let Err(error) = contained(ErrorKind::Device, body) else { return SUCCESS };
    LAST_ERROR.set(CString::new(error.to_string().replace('\0', " ")).unwrap_or_default());
    if error.kind() == ErrorKind::Device { INTERNAL_ERROR } else { BAD_PARAM }
}

fn put<T>(out: Out<T>, value: T) -> Result<()> {
    out.ok_or_else(|| error!(Invalid, "a pointer is null"))?.write(value);
    Ok(())
}

/// A plugin with one engine, which has the plugin's name.
pub struct Exported {
    pub name: &'static CStr,
    pub version: &'static CStr,
    pub register: fn(&Handle),
}

impl Exported {
    pub fn name(&self, out: Out<Text>) -> Result<()> {
        put(out, self.name.as_ptr())
    }

    pub fn version(&self, out: Out<Text>) -> Result<()> {
        put(out, self.version.as_ptr())
    }

    pub fn api_version(&self, out: Out<Text>) -> Result<()> {
        put(out, c"1.4.0".as_ptr())
    }

    pub fn kind(&self, out: Out<i32>) -> Result<()> {
        put(out, ENGINE)
    }

    pub fn devices(&self, out: Out<Text>) -> Result<()> {
        put(out, c"cpu".as_ptr())
    }

    pub fn last_error(&self, out: Out<Text>) -> Result<()> {
        put(out, LAST_ERROR.with_borrow(|message| message.as_ptr()))
    }

    /// The CPU has no streams, and failures are reported without the log.
    pub fn ignore(&self, _: Ignored) -> Result<()> {
        Ok(())
    }

    pub fn all_ids(&self, ids: Out<i64>, capacity: u32, count: Out<u32>) -> Result<()> {
        if capacity > 0 {
            put(ids, id_of(&self.name.to_string_lossy()))?;
        }
        put(count, 1)
    }

    pub fn engine_name(&self, _: i64, out: Out<Text>) -> Result<()> {
        self.name(out)
    }

    pub fn create(&self, out: Out<Box<Handle>>) -> Result<()> {
        let handle = Handle::with_plugins(Device::Cpu, &Plugins::default())?;
        (self.register)(&handle);
        put(out, Box::new(handle))
    }

    pub fn destroy(&self, _: Box<Handle>) -> Result<()> {
        Ok(())
    }

    pub unsafe fn applicable_ids(
        &self,
        handle: &Handle,
        graph: &Data,
        ids: Out<i64>,
        capacity: u32,
        count: Out<u32>,
    ) -> Result<()> {
        // SAFETY: the host lends the graph for the call.
        if unsafe { plan(handle, graph) }.is_ok() { self.all_ids(ids, capacity, count) } else { put(count, 0) }
    }

    pub fn details(&self, _: &Handle, id: i64, _: &Data, out: Out<Data>) -> Result<()> {
        let bytes = Box::into_raw(wire::write_plain_details(id).into_boxed_slice());
        put(out, Data { ptr: bytes.cast(), size: bytes.len() })
    }

    pub unsafe fn destroy_details(&self, _: &Handle, details: &mut Data) -> Result<()> {
        let Data { ptr, size } = std::mem::replace(details, Data::EMPTY);
        // SAFETY: the host gives back what `details` has allocated.
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(ptr.cast_mut(), size)) });
        Ok(())
    }

    pub unsafe fn workspace_size(&self, handle: &Handle, _: &Data, graph: &Data, out: Out<usize>) -> Result<()> {
        // SAFETY: the host lends the graph for the call.
        put(out, unsafe { plan(handle, graph) }?.workspace_size())
    }

    pub unsafe fn create_context(&self, handle: &Handle, _: &Data, graph: &Data, out: Out<Box<Plan>>) -> Result<()> {
        // SAFETY: the host lends the graph for the call.
        put(out, Box::new(unsafe { plan(handle, graph) }?))
    }

    pub fn context_workspace_size(&self, _: &Handle, plan: &Plan, out: Out<usize>) -> Result<()> {
        put(out, plan.workspace_size())
    }

    pub fn destroy_context(&self, _: &Handle, _: Box<Plan>) -> Result<()> {
        Ok(())
    }

    pub unsafe fn execute(
        &self,
        _: &Handle,
        plan: &Plan,
        workspace: *mut u8,
        buffers: *const DeviceBuffer,
        count: u32,
    ) -> Result<()> {
        // SAFETY: the host passes this many buffers, which hold the graph's tensors, and the plan's workspace.
        unsafe {
            let addresses = (0..count as usize).map(|at| buffers.add(at).read()).map(|it| (it.uid, it.address));
            plan.execute_raw(addresses, &Launch::new(workspace))
        }
    }
}

/// Takes only graphs of custom operations, and leaves any other node to the host's engines.
unsafe fn plan(handle: &Handle, graph: &Data) -> Result<Plan> {
    // SAFETY: the caller vouches for the bytes.
    let graph = Graph::from_binary(unsafe { graph.bytes() })?.validate()?;
    let is_all_custom = graph.nodes().iter().all(|node| matches!(node.op, Op::CustomOp(_)));
    ensure!(is_all_custom, Unsupported, "the plugin runs only custom operations");
    handle.engine(Builtin::REFERENCE)?.build_exactly(&graph, &BuildOptions::default())
}
