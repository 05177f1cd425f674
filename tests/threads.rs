//! Workers as the process sees them. The threads are counted, so this test has a binary to itself.

#![cfg(target_os = "linux")]
#![allow(unsafe_code, reason = "forking is a system call")]

use std::ffi::{c_int, c_uint};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{fs, thread};

use fusenest::{Backend, DType, GraphBuilder, Instance, Model, Options, Program, TensorType};

unsafe extern "C" {
    fn fork() -> c_int;
    fn waitpid(process: c_int, status: *mut c_int, options: c_int) -> c_int;
    safe fn alarm(seconds: c_uint) -> c_uint;
    safe fn _exit(status: c_int) -> !;
}

fn squaring(threads: usize) -> Program {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", TensorType::new(DType::F32, [1 << 20]));
    let y = (0..3).try_fold(x, |x, _| graph.mul(x, x)).unwrap();
    graph.output("y", y).unwrap();
    let options = Options::default().backend(Backend::Jit).threads(threads);
    Model::from_graph(graph).unwrap().compile(&options).unwrap()
}

fn run(instance: &mut Instance, x: f32) {
    instance.input_mut(0).unwrap().fill(x);
    instance.run().unwrap();
    assert!(instance.output::<f32>(0).unwrap().iter().all(|&y| y == x.powi(8)));
}

fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

fn affinity() -> String {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
}

/// Whether `work` succeeds in a forked child.
fn succeeds_in_child(work: impl FnOnce()) -> bool {
    let mut status = 0;
    // SAFETY: no other thread of this test holds a lock, and the child leaves by `_exit`.
    unsafe {
        match fork() {
            0 => {
                alarm(120);
                _exit(catch_unwind(AssertUnwindSafe(work)).is_err().into())
            }
            child => waitpid(child, &raw mut status, 0) == child && status == 0,
        }
    }
}

#[test]
fn instances_share_workers_and_survive_a_fork() {
    let (program, alone, allowed) = (squaring(3), threads(), affinity());
    let mut instances: Vec<_> = (0..4).map(|_| program.instantiate().unwrap()).collect();
    instances.iter_mut().for_each(|instance| run(instance, 2.0));
    assert_eq!((threads(), affinity()), (alone + 2, allowed.clone()));

    // A worker that has parked is placed anew when it is woken.
    thread::sleep(Duration::from_millis(100));
    assert!(succeeds_in_child(|| {
        let alone = threads();
        drop(instances.pop());
        run(&mut instances[0], 3.0);
        assert_eq!((threads(), affinity()), (alone + 2, allowed));
        instances.clear();
        run(&mut program.instantiate().unwrap(), 0.5);
    }));
    run(&mut instances[3], 1.5);
}
