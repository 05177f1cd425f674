//! Runs a kernel whose last parameter is its output, and whose others all read one input.

use std::convert::Infallible;
use std::sync::Arc;

use fusenest_codegen::{Declined, Emitter, Machine};
use fusenest_kernel::{
    Address, Argument, Buffer, BufferId, Builder, Call, ConstantPool, Control, Fault, Features, Kernel,
    Level, Load, Op, Plan, Pointer, Region, Step, Vector, VerifiedPlan,
};
use fusenest_runtime::{Buffers, Executable, Host, LoadError, Loan, RunError, Workspace, host_processor};

use crate::{encodings, model};

/// The bytes in the input and in the output.
pub const BYTES: usize = 1 << 17;

/// A machine, and the bytes in its kernels' vectors.
pub struct Subject {
    pub machine: Machine,
    pub width: usize,
}

/// Each native level, AVX-512 also as Skylake has it, and Cranelift at every width.
/// `FUSENEST_LEVELS=avx512,amx` leaves only those, for emulators that are slow.
pub fn subjects() -> Vec<Subject> {
    let skylake = (Level::Avx512, Features::AVX512_VNNI | Features::AVX512_VBMI);
    let levels = Level::ALL.map(|level| (level, Features::empty())).into_iter().chain([skylake]);
    let chosen = std::env::var("FUSENEST_LEVELS").ok();
    let is_chosen =
        |level: Level| chosen.as_ref().is_none_or(|names| names.split(',').any(|name| name == level.name()));
    let levels = levels.filter(|&(level, _)| is_chosen(level));
    let mut subjects = Vec::new();
    for processor in levels.filter_map(|(level, hidden)| host_processor(Some(level), hidden).ok()) {
        let machine = Machine::new(processor);
        let widths = if processor.level() == Level::Portable {
            vec![16, 32, 64]
        } else {
            vec![processor.target().width]
        };
        subjects.extend(widths.into_iter().map(|width| Subject { machine: machine.clone(), width }));
    }
    subjects
}

pub fn at(pointer: Pointer, offset: usize) -> Address {
    Address { pointer, offset: offset as i64 }
}

pub fn random_bytes(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; BYTES];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A kernel with one input, whose results are stored one after another.
pub struct Sketch {
    pub builder: Builder,
    pub input: Pointer,
    pub output: Pointer,
    stored: usize,
}

impl Sketch {
    pub fn new(width: usize) -> Self {
        let mut builder = Builder::new(width);
        let (input, output) = (builder.parameter(), builder.parameter());
        Self { builder, input, output, stored: 0 }
    }

    /// The input's vector with this index.
    pub fn load(&mut self, index: usize) -> Vector {
        self.builder.op(Op::Load(Load::Whole, at(self.input, index * self.builder.width())))
    }

    pub fn keep(&mut self, value: Vector) {
        let width = self.builder.width();
        self.builder.store(at(self.output, self.stored), value, 0, width);
        self.stored += width;
    }

    pub fn keep_op(&mut self, op: Op) {
        let value = self.builder.op(op);
        self.keep(value);
    }

    pub fn finish(self) -> Kernel {
        self.builder.finish(|_| 1)
    }
}

struct NoHost;

impl Host for NoHost {
    type Error = Infallible;

    fn step(&mut self, _: usize, _: &mut Buffers) -> Result<(), Infallible> {
        Ok(())
    }

    fn iterate(&mut self, _: BufferId) -> Result<(), Infallible> {
        Ok(())
    }
}

#[allow(unsafe_code, reason = "it runs generated code")]
pub fn load(machine: &Machine, kernel: &Kernel) -> Result<(Executable, Emitter), LoadError> {
    let argument =
        |index| Argument { buffer: BufferId(usize::from(index == kernel.parameters.len())), offset: 0 };
    let call = Call { kernel: 0, arguments: (1..=kernel.parameters.len()).map(argument).collect() };
    let plan = Plan {
        shared: Vec::new(),
        kernels: vec![kernel.clone().into()],
        buffers: [0, BYTES].map(|offset| Buffer { region: Region::Interface, offset, bytes: BYTES }).into(),
        steps: vec![Step::Kernels { tasks: vec![vec![call]], pitch: None }],
        run: vec![Control::Step(0)],
        constants: ConstantPool::zeroed(0).unwrap(),
        interface_bytes: 2 * BYTES,
        arena_bytes: 0,
        scratch_bytes: 0,
    };
    let plan = VerifiedPlan::new(plan).unwrap();
    let code = machine.emit(kernel).unwrap_or_else(|error| panic!("{error}\n{kernel}"));
    // SAFETY: the image is as the machine made it.
    Ok((unsafe { Executable::new(machine.link(plan, &[&code]), |_| false, 1) }?, code.emitter))
}

impl Subject {
    pub fn is_native(&self) -> bool {
        self.machine.processor().level() != Level::Portable
    }

    /// Compares the kernel's code with the model, and gives the fault that both find. At a native level
    /// the native emitter must have made the code.
    pub fn check(&self, kernel: &Kernel, input: &[u8]) -> Option<(Fault, i64)> {
        self.check_declined(kernel, input, None)
    }

    /// The same, where the native emitter must decline for this `reason`.
    pub fn check_declined(
        &self,
        kernel: &Kernel,
        input: &[u8],
        reason: Option<Declined>,
    ) -> Option<(Fault, i64)> {
        let machine = &self.machine;
        let context =
            || format!("{:?}\n{kernel}\n{}", machine.processor(), machine.assembly(kernel).unwrap());
        let (executable, emitter) = load(machine, kernel).unwrap();
        assert_eq!(emitter.declined(), reason.filter(|_| self.is_native()), "{kernel}");
        assert_eq!(emitter == Emitter::Cranelift(None), !self.is_native());
        if emitter == Emitter::Aarch64 {
            encodings::check(machine, kernel);
        }

        let (executable, mut workspace) = (Arc::new(executable), Workspace::default());
        workspace.reserve(&executable).unwrap();
        let mut buffers = <[fusenest_runtime::Buffer; 2]>::default();
        fusenest_runtime::Buffer::resize_all(buffers.iter_mut().zip([BYTES; 2])).unwrap();
        buffers[0].bytes_mut().copy_from_slice(input);
        buffers[1].bytes_mut().fill(model::UNTOUCHED);
        let fault =
            match workspace.run(&executable, buffers.iter_mut().map(Loan::Exclusive), &mut NoHost, &mut []) {
                Err(RunError::Fault { fault, index, .. }) => Some((fault, index)),
                result => result.map(|()| None).unwrap(),
            };
        let expected = model::run(kernel, input);
        assert_eq!(fault, expected.fault, "{}", context());
        let (written, rest) = buffers[1].bytes().split_at(expected.output.len());
        for (position, (&found, expected)) in written.iter().zip(expected.output).enumerate() {
            assert_eq!(found, expected.unwrap_or(found), "byte {position} of {}", context());
        }
        assert!(rest == &[model::UNTOUCHED; BYTES][..rest.len()], "a stray store in {}", context());
        fault
    }
}
