//! The text form of kernels and plans.

use std::fmt::{self, Display, Formatter};

use crate::{
    Address, Argument, Control, Kernel, Load, Matrix, MatrixOp, Op, Plan, Pointer, Rows, Step, Stmt, Vector,
    pick,
};

impl Display for Vector {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for Pointer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "p{}", self.0)
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.offset {
            0 => write!(f, "[{}]", self.pointer),
            offset => write!(f, "[{}{offset:+}]", self.pointer),
        }
    }
}

impl Display for Matrix {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "m{}", self.0)
    }
}

impl Display for Rows {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", self.start, self.stride)
    }
}

impl Display for MatrixOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zero(matrix) => write!(f, "{matrix} = 0"),
            Self::Load(matrix, rows) => write!(f, "{matrix} = load {rows}"),
            Self::Store(rows, matrix) => write!(f, "store {rows}, {matrix}"),
            Self::Dot { sum, left, right, lanes: [a, b] } => {
                write!(f, "{sum} += dot.{a}.{b} {left}, {right}")
            }
        }
    }
}

impl Display for Argument {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.offset {
            0 => write!(f, "b{}", self.buffer.0),
            offset => write!(f, "b{}{offset:+}", self.buffer.0),
        }
    }
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn name(of: impl fmt::Debug) -> String {
    format!("{of:?}").to_lowercase()
}

/// The shortest part of `bytes` that repeats, as a little-endian number.
fn literal(bytes: &[u8]) -> String {
    let repeats = |&period: &usize| bytes.chunks(period).all(|chunk| chunk == &bytes[..period]);
    let period = [1, 2, 4, 8, 16].into_iter().find(repeats).unwrap_or(bytes.len());
    joined(bytes[..period].iter().rev().map(|byte| format!("{byte:02x}")), "")
}

fn mask(bytes: &[u8]) -> String {
    let entry = |&byte: &u8| match byte {
        pick::ANY => "_".into(),
        pick::ZERO => "z".into(),
        byte if byte >= pick::SECOND => format!("{}'", byte - pick::SECOND),
        byte => byte.to_string(),
    };
    joined(bytes.iter().map(entry), " ")
}

fn operation(op: &Op, kernel: &Kernel) -> String {
    let (operands, width) = (joined(op.operands(), ", "), kernel.width);
    match *op {
        Op::Literal(bytes) => format!("repeat 0x{}", literal(&kernel[bytes][..width])),
        Op::Load(Load::Whole, address) => format!("load {address}"),
        Op::Load(Load::Splat(bytes), address) => format!("load.splat{} {address}", 8 * u32::from(bytes)),
        Op::Load(Load::Widen(from, to), address) => format!("load.{from}.{to} {address}"),
        Op::InsertBlock(_, block, address) => format!("insert{block} {operands}, {address}"),
        Op::Translate(table, _) => format!("translate {table} + {operands}"),
        Op::Gather { table, entries, stride, .. } => {
            format!("gather {table} + {operands} % {entries} * {stride}")
        }
        Op::Unary(op, lane, _) => format!("{}.{lane} {operands}", name(op)),
        Op::Binary(op, lane, ..) => format!("{}.{lane} {operands}", name(op)),
        Op::Shift(lane, _, amount) => format!("shift.{lane} {operands}, {amount}"),
        Op::MulAdd(lane, ..) => format!("muladd.{lane} {operands}"),
        Op::Select(lane, ..) => format!("select.{lane} {operands}"),
        Op::Convert(from, to, _) => format!("convert.{from}.{to} {operands}"),
        Op::Narrow(to, ..) => format!("narrow.{to} {operands}"),
        Op::Shuffle(.., bytes) => format!("shuffle {operands} <{}>", mask(&kernel[bytes][..width])),
        Op::Swizzle(..) => format!("swizzle {operands}"),
        Op::Dot([left, right], ..) if left == right => format!("dot.{left} {operands}"),
        Op::Dot([left, right], ..) => format!("dot.{left}.{right} {operands}"),
        Op::SquareDot(..) => format!("square_dot {operands}"),
    }
}

fn statements(f: &mut Formatter<'_>, body: &[Stmt], kernel: &Kernel, depth: usize) -> fmt::Result {
    let indent = "  ".repeat(depth);
    for stmt in body {
        match stmt {
            Stmt::Let(vector, op) => writeln!(f, "{indent}{vector} = {}", operation(op, kernel))?,
            Stmt::Store { to, value, bytes, .. } if usize::from(*bytes) == kernel.width => {
                writeln!(f, "{indent}store {to}, {value}")?;
            }
            Stmt::Store { to, value, from, bytes } => {
                writeln!(f, "{indent}store {to}, {value}[{from}..{}]", from.saturating_add(*bytes))?;
            }
            Stmt::Index(at) => {
                let (pointer, start, lane, index) = (at.pointer, at.start, at.lane, at.index);
                writeln!(f, "{indent}{pointer} = {start} + {} * ({lane} {index} < {})", at.step, at.limit)?;
            }
            Stmt::Check(mask, fault) => writeln!(f, "{indent}check {mask} else {fault:?}")?,
            Stmt::Prefetch(address) => writeln!(f, "{indent}prefetch {address}")?,
            Stmt::Matrix(op) => writeln!(f, "{indent}{op}")?,
            Stmt::Loop(inner) => {
                let cursors =
                    inner.cursors.iter().map(|c| format!("{} = {} by {}", c.pointer, c.start, c.step));
                let carried = inner.carried.iter().map(|c| format!("{} = {}", c.current, c.initial));
                writeln!(f, "{indent}loop {} ({})", inner.count, joined(cursors.chain(carried), ", "))?;
                statements(f, &inner.body, kernel, depth + 1)?;
                if !inner.carried.is_empty() {
                    let results = joined(inner.carried.iter().map(|carry| carry.result), ", ");
                    let next = joined(inner.carried.iter().map(|carry| carry.next), ", ");
                    writeln!(f, "{indent}{results} = carried {next}")?;
                }
            }
        }
    }
    Ok(())
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "({}), {}-bit vectors", joined(&self.parameters, ", "), 8 * self.width)?;
        for (index, shape) in self.matrices.iter().enumerate() {
            writeln!(f, "  m{index}: {} rows of {} bytes", shape.rows, shape.bytes)?;
        }
        statements(f, &self.body, self, 1)
    }
}

fn controls(f: &mut Formatter<'_>, plan: &Plan, body: &[Control], depth: usize) -> fmt::Result {
    let indent = "  ".repeat(depth);
    for control in body {
        match control {
            Control::Step(index) => match &plan.steps[*index] {
                Step::Kernels { tasks, .. } => {
                    for (thread, task) in tasks.iter().enumerate() {
                        let calls = task
                            .iter()
                            .map(|call| format!("k{}({})", call.kernel, joined(&call.arguments, ", ")));
                        writeln!(f, "{indent}step {index}, task {thread}: {}", joined(calls, "; "))?;
                    }
                }
                Step::Host { inputs, outputs } => {
                    let [inputs, outputs] =
                        [inputs, outputs].map(|ids| joined(ids.iter().map(|id| format!("b{}", id.0)), ", "));
                    writeln!(f, "{indent}step {index}: {outputs} = host({inputs})")?;
                }
            },
            Control::If { condition, then, otherwise } => {
                writeln!(f, "{indent}if b{}", condition.0)?;
                controls(f, plan, then, depth + 1)?;
                writeln!(f, "{indent}else")?;
                controls(f, plan, otherwise, depth + 1)?;
            }
            Control::While { test, condition, body } => {
                writeln!(f, "{indent}loop")?;
                controls(f, plan, test, depth + 1)?;
                writeln!(f, "{indent}while b{}", condition.0)?;
                controls(f, plan, body, depth + 1)?;
            }
        }
    }
    Ok(())
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, buffer) in self.buffers.iter().enumerate().filter(|(_, buffer)| buffer.bytes > 0) {
            writeln!(f, "b{index}: {}[{:?}]", name(buffer.region), buffer.range())?;
        }
        controls(f, self, &self.run, 0)?;
        self.kernels.iter().enumerate().try_for_each(|(index, kernel)| write!(f, "\nk{index}{kernel}"))
    }
}
