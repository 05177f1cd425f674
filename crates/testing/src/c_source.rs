//! Compiles cases to C, builds them into one program, and runs that on the host or an emulated Cortex-M.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use fusenest::{Backend, CSource, Model, Options};
use fusenest_graph::{Tensor, TensorType};
use tempfile::TempDir;

use crate::Case;
use crate::check::Outcome;

const BOARD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/cortex-m");

const WARNINGS: [&str; 5] = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"];

/// Where C runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Core {
    /// This machine, under the address and undefined-behaviour sanitizers.
    Host,
    /// Armv6-M code, on an M3 that traps unaligned accesses.
    M0,
    /// With the DSP extension.
    M4,
    /// With Helium.
    M55,
}

impl Core {
    /// The one that `FUSENEST_CORE` names, or the host.
    pub fn chosen() -> Self {
        match std::env::var("FUSENEST_CORE").as_deref() {
            Err(_) | Ok("host") => Self::Host,
            Ok("m0") => Self::M0,
            Ok("m4") => Self::M4,
            Ok("m55") => Self::M55,
            Ok(other) => panic!("FUSENEST_CORE is {other}, but must be host, m0, m4 or m55"),
        }
    }

    /// The C compiler, with its warnings as errors.
    pub fn compiler(self, folder: &Path) -> Command {
        let (program, flags): (_, &[&str]) = match self {
            Self::Host => ("cc", &[]),
            Self::M0 => ("arm-none-eabi-gcc", &["-mthumb", "-O2", "-mcpu=cortex-m0plus"]),
            Self::M4 => ("arm-none-eabi-gcc", &["-mthumb", "-O2", "-mcpu=cortex-m4", "-mfloat-abi=hard"]),
            Self::M55 => ("arm-none-eabi-gcc", &["-mthumb", "-O2", "-mcpu=cortex-m55", "-mfloat-abi=hard"]),
        };
        let mut command = Command::new(program);
        command.current_dir(folder).args(flags).args(WARNINGS);
        command
    }

    /// Builds `main.c` with `sources`, and gives what it writes.
    fn run(self, folder: &Path, sources: &[String]) -> Result<Vec<u8>, String> {
        output(self.compiler(folder).args(["-x", "c++", "-std=c++11", "-fsyntax-only"]).args(sources))?;
        let mut build = self.compiler(folder);
        build.args(["-I", BOARD, "-o", "program"]);
        if self == Self::Host {
            build.args(["-std=c99", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]);
            output(build.arg("main.c").args(sources).arg("-lm"))?;
            return output(Command::new(folder.join("program")).env("ASAN_OPTIONS", "detect_leaks=0"));
        }
        // By default GCC fuses multiplications with additions, which the source itself has to prevent.
        build.args(["-std=gnu99", "-nostartfiles", "--specs=nano.specs", "main.c"]).args(sources);
        let machine = match self {
            Self::M55 => {
                build.arg("-Wl,--defsym=flash_start=0x60000000,--defsym=ram_start=0x61000000");
                "mps3-an547"
            }
            Self::M4 => "mps2-an386",
            _ => "mps2-an385",
        };
        output(build.args([format!("{BOARD}/startup.c"), format!("-Wl,-T,{BOARD}/link.ld"), "-lm".into()]))?;
        let silent = ["-display", "none", "-monitor", "none", "-serial", "none"];
        let mut emulator = Command::new("qemu-system-arm");
        output(emulator.current_dir(folder).args(silent).args([
            "-semihosting",
            "-machine",
            machine,
            "-kernel",
            "program",
        ]))
    }
}

/// What a command writes, if it succeeds.
pub fn output(command: &mut Command) -> Result<Vec<u8>, String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(format!("{command:?}: {}\n{complaints}", output.status))
    }
}

/// A case with its C.
struct Member<'a> {
    name: String,
    case: &'a Case,
    outputs: Vec<TensorType>,
}

impl Case {
    /// The case as C, unless it has an operator that no compiled code runs.
    pub fn to_c(&self, name: &str) -> Result<Option<CSource>, String> {
        let model = Model::from_module(self.module.clone()).map_err(|error| error.to_string())?;
        match model.to_c(name, &Options::default()) {
            Ok(source) => Ok(Some(source)),
            Err(_) if model.compile(&Options::default().backend(Backend::Jit)).is_err() => Ok(None),
            Err(error) => Err(format!("{name}: {error}\n{self}")),
        }
    }
}

/// Compares the C of each case, which has a number for its name, with the interpreter. Counts those that have C.
pub fn check_c(cases: &[(u64, Case)]) -> Result<usize, String> {
    let (core, folder) = (Core::chosen(), TempDir::new().map_err(|error| error.to_string())?);
    let mut members = Vec::new();
    for (number, case) in cases {
        let name = format!("case_{number}");
        let Some(source) = case.to_c(&name)? else { continue };
        source.write_to(&folder).map_err(|error| error.to_string())?;
        let graph = &case.module.graphs[0];
        members.push(Member {
            name,
            case,
            outputs: graph.outputs.iter().map(|&id| graph[id].ty.clone()).collect(),
        });
    }
    if members.is_empty() {
        return Ok(0);
    }
    fs::write(folder.path().join("main.c"), harness(core, &members)).map_err(|error| error.to_string())?;
    let sources = Vec::from_iter(members.iter().map(|member| format!("{}.c", member.name)));
    let checked = core.run(folder.path(), &sources).and_then(|report| {
        let mut rest = &report[..];
        members.iter().try_for_each(|member| member.compare(&mut rest))
    });
    checked
        .map(|()| members.len())
        .map_err(|problem| format!("{problem}\nThe C is in {}", folder.keep().display()))
}

/// A program that writes, for each run of each member, its status in a byte and then its outputs.
fn harness(core: Core, members: &[Member]) -> String {
    let mut text = String::from("#include <string.h>\n#include \"board.h\"\n");
    if core == Core::Host {
        text += "#include <stdio.h>\nvoid board_write(const void *bytes, size_t count) { fwrite(bytes, 1, count, stdout); }\n";
    }
    for Member { name, case, outputs } in members {
        let prefix = name.to_uppercase();
        let _ = writeln!(text, "#include \"{name}.h\"\nstatic void {name}(void) {{");
        let _ = writeln!(
            text,
            "static unsigned char arena[{prefix}_ARENA_BYTES] __attribute__((aligned(16))), status;"
        );
        let _ = writeln!(text, "memset(arena, 0x5a, sizeof arena);\n{name}_reset(arena);");
        for inputs in &case.runs {
            for (index, input) in inputs.iter().enumerate() {
                let bytes: String = input.bytes().iter().map(|byte| format!("{byte},")).collect();
                let _ = writeln!(text, "{{ static const unsigned char bytes[] = {{{bytes}0}};");
                let _ = writeln!(
                    text,
                    "memcpy({name}_input(arena, {index}), bytes, {prefix}_INPUT_{index}_BYTES); }}"
                );
            }
            let _ = writeln!(
                text,
                "status = (unsigned char){name}_run(arena);\nboard_write(&status, 1);\nif (status) return;"
            );
            for index in 0..outputs.len() {
                let _ = writeln!(
                    text,
                    "board_write({name}_output(arena, {index}), {prefix}_OUTPUT_{index}_BYTES);"
                );
            }
        }
        text += "}\n";
    }
    let calls: String = members.iter().map(|member| format!("{}();\n", member.name)).collect();
    text + "int main(void) {\n" + &calls + "return 0;\n}\n"
}

impl Member<'_> {
    /// Takes its own results from the front of `report`.
    fn compare(&self, report: &mut &[u8]) -> Result<(), String> {
        let mut take = |count: usize| report.split_off(..count).ok_or("the program stopped early");
        let found = Outcome::until_failure(self.case, || match take(1)? {
            [0] => {
                let tensor = |ty: &TensorType| {
                    Ok(Tensor::from_slice(ty.clone(), take(ty.bytes())?).expect("it is as large"))
                };
                self.outputs.iter().map(tensor).collect()
            }
            code => Err(format!("the code {code:?}")),
        });
        let compared = self.case.expected().and_then(|expected| self.case.compare(&expected, &found, 1.0));
        compared.map_err(|difference| format!("{}: {difference}\n{}", self.name, self.case))
    }
}
