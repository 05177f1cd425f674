//! A session with a C tensor for each of the file's.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use fusenest::{Model, Options, Subgraph, TensorInfo};
use fusenest_session::Session;

use crate::report::{Failure, Reporter, Status};
use crate::tensor::{Tensor, c_string};

pub struct Interpreter {
    pub reporter: Reporter,
    /// The indices of the first subgraph's inputs and outputs.
    pub inputs: Vec<c_int>,
    pub outputs: Vec<c_int>,
    pub signatures: Vec<Signature>,
    /// If cancelling is enabled: whether it was asked for since the last run began.
    cancelled: Option<AtomicBool>,
    /// After a panic the lock is poisoned, and every call fails.
    core: Mutex<Core>,
}

pub struct Signature {
    pub key: CString,
    pub subgraph: usize,
    /// Sorted by name, as in LiteRT.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

pub struct Port {
    pub name: CString,
    pub tensor: c_int,
}

struct Core {
    session: Session,
    /// The entry points, by their numbers.
    graphs: BTreeMap<usize, Graph>,
}

struct Graph {
    /// By their indices. None is ever added, so none moves.
    tensors: Vec<Tensor>,
    inputs: Vec<usize>,
    is_allocated: bool,
}

impl Signature {
    fn new(signature: &fusenest::Signature) -> Self {
        fn ports<'a>(names: impl Iterator<Item = (&'a str, usize)>, tensors: &[TensorInfo]) -> Vec<Port> {
            let indices: BTreeMap<_, _> = names.map(|(name, at)| (name, index_of(&tensors[at]))).collect();
            indices.into_iter().map(|(name, tensor)| Port { name: c_string(name), tensor }).collect()
        }
        Self {
            key: c_string(signature.name()),
            subgraph: signature.subgraph(),
            inputs: ports(signature.input_names(), signature.inputs()),
            outputs: ports(signature.output_names(), signature.outputs()),
        }
    }
}

fn index_of(tensor: &TensorInfo) -> c_int {
    tensor.index.map_or(-1, |index| index as c_int)
}

impl Graph {
    fn new(subgraph: Subgraph) -> Self {
        let inputs = subgraph.inputs.iter().filter_map(|&at| subgraph.tensors[at].index).collect();
        // A description has each tensor of the file at least once.
        let tensors: BTreeMap<_, _> =
            subgraph.tensors.into_iter().filter_map(|it| Some((it.index?, it))).collect();
        Self { tensors: tensors.into_values().map(Tensor::new).collect(), inputs, is_allocated: false }
    }
}

impl Interpreter {
    pub fn new(model: &Model, threads: usize, reporter: Reporter, is_cancellable: bool) -> Self {
        let signatures: Vec<_> = model.signatures().map(|signature| Signature::new(&signature)).collect();
        let mut subgraphs: BTreeMap<_, _> = model.subgraphs().into_iter().enumerate().collect();
        let entries = signatures.iter().map(|signature| signature.subgraph).chain([0]);
        let graphs =
            entries.filter_map(|entry| Some((entry, Graph::new(subgraphs.remove(&entry)?)))).collect();
        let session = Session::new(model.clone(), Options::default().threads(threads));
        Self {
            reporter,
            inputs: model.main().inputs().iter().map(index_of).collect(),
            outputs: model.main().subgraph_outputs().iter().map(index_of).collect(),
            signatures,
            cancelled: is_cancellable.then(AtomicBool::default),
            core: Mutex::new(Core { session, graphs }),
        }
    }

    fn core(&self) -> Result<MutexGuard<'_, Core>, Failure> {
        self.core.lock().map_err(|_| "the interpreter cannot be used after a panic".into())
    }

    /// Calls `action` on an entry point. The reporter runs once the lock is free, so it may call back.
    fn with_graph<T>(
        &self,
        subgraph: usize,
        action: impl FnOnce(&mut Session, &mut Graph) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Core { session, graphs } = &mut *self.core()?;
        action(session, graphs.get_mut(&subgraph).ok_or("there is no such subgraph")?)
    }

    pub fn tensor(&self, subgraph: usize, index: c_int) -> *mut Tensor {
        let find = |_: &mut Session, graph: &mut Graph| {
            let Some(tensor) = usize::try_from(index).ok().and_then(|index| graph.tensors.get_mut(index))
            else {
                return Ok(std::ptr::null_mut());
            };
            tensor.load_constant()?;
            Ok(std::ptr::from_mut(tensor))
        };
        self.reporter.attempt(|| self.with_graph(subgraph, find)).unwrap_or_default()
    }

    /// `input` is the tensor's index, or `None` if the caller has named no input.
    pub fn resize(&self, subgraph: usize, input: Option<c_int>, dims: Option<&[c_int]>) -> Status {
        let resize = |_: &mut Session, graph: &mut Graph| {
            let tensor = input.and_then(|index| graph.tensors.get_mut(usize::try_from(index).ok()?));
            let (tensor, dims) =
                (tensor.ok_or("there is no such input")?, dims.ok_or("the shape is missing")?);
            let shape: Result<Vec<_>, _> = dims.iter().map(|&size| usize::try_from(size)).collect();
            let shape = shape.map_err(|_| Failure(format!("an input cannot have the shape {dims:?}")))?;
            graph.is_allocated &= shape == tensor.shape();
            tensor.set_shape(&shape);
            Ok(())
        };
        self.reporter.status(|| self.with_graph(subgraph, resize))
    }

    pub fn allocate(&self, subgraph: usize) -> Status {
        let allocate = |session: &mut Session, graph: &mut Graph| {
            if graph.is_allocated {
                return Ok(());
            }
            let shapes: Vec<_> =
                graph.inputs.iter().map(|&index| graph.tensors[index].shape().to_vec()).collect();
            session.allocate(subgraph, &shapes)?;
            let program = session.instance(subgraph)?.program();
            for port in program.inputs().iter().chain(program.outputs()) {
                let Some(tensor) = port.index.map(|index| &mut graph.tensors[index]) else { continue };
                tensor.set_dynamic(port.shape_depends_on_data);
                if !port.shape_depends_on_data {
                    tensor.set_shape(&port.ty.shape);
                    tensor.allocate()?;
                }
            }
            graph.is_allocated = true;
            Ok(())
        };
        self.reporter.status(|| self.with_graph(subgraph, allocate))
    }

    pub fn invoke(&self, subgraph: usize) -> Status {
        let invoke = |session: &mut Session, graph: &mut Graph| {
            if !graph.is_allocated {
                return Err("the tensors are unallocated: allocate them first, and after a resize".into());
            }
            for &index in &graph.inputs {
                session.write(subgraph, index, graph.tensors[index].contents().unwrap_or_default())?;
            }
            session.run(subgraph)?;
            let instance = session.instance(subgraph)?;
            for (position, output) in instance.program().outputs().iter().enumerate() {
                let Some(tensor) = output.index.map(|index| &mut graph.tensors[index]) else { continue };
                let result = instance.output_view(position)?;
                tensor.set_shape(&result.ty().shape);
                tensor.allocate()?;
                tensor.store(result.bytes());
            }
            Ok(())
        };
        self.take_cancellation();
        let status = self.reporter.status(|| self.with_graph(subgraph, invoke));
        if self.take_cancellation() { Status::Cancelled } else { status }
    }

    fn take_cancellation(&self) -> bool {
        self.cancelled.as_ref().is_some_and(|cancelled| cancelled.swap(false, Ordering::Relaxed))
    }

    pub fn cancel(&self) -> Status {
        let Some(cancelled) = &self.cancelled else { return Status::Error };
        cancelled.store(true, Ordering::Relaxed);
        Status::Ok
    }

    pub fn reset(&self) -> Status {
        self.reporter.status(|| self.core().map(|mut core| core.session.reset()))
    }
}
