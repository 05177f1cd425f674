//! Checks the Arm emitter's encodings against the GNU assembler, for every kernel that a test runs.

use std::process::Command;

use fusenest_codegen::Machine;
use fusenest_kernel::Kernel;

/// Assembles the kernel's listing and compares the words, if `FUSENEST_BINUTILS` has the tools' prefix.
pub fn check(machine: &Machine, kernel: &Kernel) {
    let Ok(prefix) = std::env::var("FUSENEST_BINUTILS") else { return };
    let (code, listing) = (machine.emit(kernel).unwrap().bytes, machine.assembly(kernel).unwrap());
    let lines = Vec::from_iter(listing.lines().map(|line| line.split_once(':').unwrap().1));

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernel.s"), lines.join("\n") + "\n").unwrap();
    let run = |tool: &str, arguments: &[&str]| {
        let status = Command::new(format!("{prefix}{tool}")).args(arguments).current_dir(&folder).status();
        assert!(status.unwrap().success(), "{tool} failed on\n{listing}");
    };
    run("as", &["-march=armv8.6-a", "--fatal-warnings", "-o", "kernel.o", "kernel.s"]);
    run("objcopy", &["-O", "binary", "kernel.o", "kernel.bin"]);
    let expected = std::fs::read(folder.path().join("kernel.bin")).unwrap();

    assert_eq!(expected.len(), 4 * lines.len());
    let instructions = code[code.len() - expected.len()..].chunks(4);
    for ((found, expected), line) in instructions.zip(expected.chunks(4)).zip(lines) {
        assert_eq!(found, expected, "{line}");
    }
}
