//! Random sequences of C calls. Every pointer is null or good, and no call may panic.

#![no_main]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use ferrodnn_graph::abi::{attribute, kind, tag};
use hipdnn_backend as _;
use libfuzzer_sys::arbitrary::{Result, Unstructured};

type Raw = *mut c_void;

unsafe extern "C" {
    fn hipdnnCreate(handle: *mut Raw) -> i32;
    fn hipdnnDestroy(handle: Raw) -> i32;
    fn hipdnnBackendCreateDescriptor(kind: i32, descriptor: *mut Raw) -> i32;
    fn hipdnnBackendDestroyDescriptor(descriptor: Raw) -> i32;
    fn hipdnnBackendSetAttribute(descriptor: Raw, name: i32, tag: i32, count: i64, elements: *const u64) -> i32;
    fn hipdnnBackendGetAttribute(
        descriptor: Raw,
        name: i32,
        tag: i32,
        room: i64,
        count: *mut i64,
        elements: *mut u64,
    ) -> i32;
    fn hipdnnBackendFinalize(descriptor: Raw) -> i32;
    fn hipdnnBackendExecute(handle: Raw, plan: Raw, pack: Raw) -> i32;
    fn hipdnnBackendCreateAndDeserializeGraph_ext(graph: *mut Raw, data: *const u8, size: usize) -> i32;
    fn hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(
        graph: Raw,
        plan: Raw,
        room: usize,
        size: *mut usize,
        buffer: *mut u8,
    ) -> i32;
    fn hipdnnGetLastErrorString(message: *mut u8, room: usize);
}

static ATTRIBUTES: LazyLock<Vec<i32>> = LazyLock::new(|| {
    let header = ferrodnn_graph::generate::c_header();
    let lines = header.lines().filter(|line| line.contains("HIPDNN_ATTR_"));
    lines.filter_map(|line| line.split_once(" = ")?.1.trim_end_matches(',').parse().ok()).collect()
});

struct Client {
    handle: Raw,
    /// The first is null.
    descriptors: Vec<Raw>,
}

impl Client {
    fn keep(&mut self, create: impl FnOnce(*mut Raw) -> i32) -> Raw {
        let mut descriptor = null_mut();
        if create(&mut descriptor) == 0 {
            self.descriptors.push(descriptor);
        }
        descriptor
    }

    /// Takes a graph as far towards a plan as it goes.
    unsafe fn plan(&mut self, graph: Raw) {
        // SAFETY: each buffer has one element of its tag, and the descriptors are null or live.
        unsafe {
            let [heuristic, config, plan] = [
                kind::BACKEND_ENGINEHEUR_DESCRIPTOR,
                kind::BACKEND_ENGINECFG_DESCRIPTOR,
                kind::BACKEND_EXECUTION_PLAN_DESCRIPTOR,
            ]
            .map(|kind| self.keep(|out| hipdnnBackendCreateDescriptor(kind, out)));
            let set_and_finalize = |target, name, tag, element: Raw| {
                hipdnnBackendSetAttribute(target, name, tag, 1, &(element as u64));
                hipdnnBackendFinalize(target);
            };
            set_and_finalize(graph, attribute::OPERATIONGRAPH_HANDLE, tag::HANDLE, self.handle);
            set_and_finalize(heuristic, attribute::ENGINEHEUR_MODE, tag::HEUR_MODE, null_mut());
            set_and_finalize(heuristic, attribute::ENGINEHEUR_OPERATION_GRAPH, tag::BACKEND_DESCRIPTOR, graph);
            hipdnnBackendGetAttribute(
                heuristic,
                attribute::ENGINEHEUR_RESULTS,
                tag::BACKEND_DESCRIPTOR,
                1,
                &mut 0,
                &mut (config as u64),
            );
            hipdnnBackendFinalize(config);
            set_and_finalize(plan, attribute::EXECUTION_PLAN_ENGINE_CONFIG, tag::BACKEND_DESCRIPTOR, config);
        }
    }

    fn step(&mut self, input: &mut Unstructured) -> Result<()> {
        let [target, other] = [*input.choose(&self.descriptors)?, *input.choose(&self.descriptors)?];
        let (name, count) = (*input.choose(&ATTRIBUTES)?, input.int_in_range(-1..=4)?);
        let tag = input.int_in_range(0..=33).map(|tag| if tag > 31 { 10000 + tag - 32 } else { tag })?;
        let mut elements = [0_u64; 8];
        for element in &mut elements[..count.max(0) as usize] {
            *element = match tag {
                tag::HANDLE => self.handle as u64,
                tag::BACKEND_DESCRIPTOR => *input.choose(&self.descriptors)? as u64,
                tag::VOID_PTR | tag::FLATBUFFER_DATA_STRUCT_EXT => 0,
                _ => input.arbitrary::<u64>()? >> input.int_in_range(0..=63)?,
            };
        }
        // SAFETY: the descriptors are null or live, the buffers have room, and no tensor has an address.
        unsafe {
            match input.int_in_range(0..=8)? {
                0 => {
                    let kind = input.int_in_range(0..=40)?;
                    self.keep(|out| hipdnnBackendCreateDescriptor(kind, out));
                }
                1 => {
                    let bytes = ferrodnn_fuzz::sample(input.arbitrary()?).to_binary().unwrap();
                    self.keep(|out| hipdnnBackendCreateAndDeserializeGraph_ext(out, bytes.as_ptr(), bytes.len()));
                }
                2 => _ = hipdnnBackendSetAttribute(target, name, tag, count, elements.as_ptr()),
                3 => {
                    let gives_references = tag == tag::BACKEND_DESCRIPTOR && name != attribute::ENGINEHEUR_RESULTS;
                    if gives_references {
                        elements.fill(0);
                    }
                    hipdnnBackendGetAttribute(target, name, tag, count, &mut 0, elements.as_mut_ptr());
                    self.descriptors
                        .extend(elements.iter().filter(|&&it| gives_references && it != 0).map(|&it| it as Raw));
                }
                4 => _ = hipdnnBackendFinalize(target),
                5 => self.plan(target),
                6 => _ = hipdnnBackendExecute(self.handle, target, other),
                7 => _ = hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(target, other, 0, &mut 0, null_mut()),
                _ if hipdnnBackendDestroyDescriptor(target) == 0 => self.descriptors.retain(|&it| it != target),
                _ => {}
            }
            let mut message = [0; 256];
            hipdnnGetLastErrorString(message.as_mut_ptr(), message.len());
            assert!(!CStr::from_bytes_until_nul(&message).unwrap().to_string_lossy().contains("panicked"));
        }
        Ok(())
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut client, mut input) =
        (Client { handle: null_mut(), descriptors: vec![null_mut()] }, Unstructured::new(bytes));
    // SAFETY: the handle and each descriptor are destroyed once, after their last use.
    unsafe {
        assert_eq!(hipdnnCreate(&mut client.handle), 0);
        while !input.is_empty() && client.step(&mut input).is_ok() {}
        hipdnnDestroy(client.handle);
        client.descriptors.into_iter().for_each(|descriptor| _ = hipdnnBackendDestroyDescriptor(descriptor));
    }
});
