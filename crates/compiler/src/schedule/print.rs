//! The text form of a schedule: its buffers, its steps, and then each tiled nest.

use std::fmt::{self, Display, Formatter};

use super::{Call, Counted, Group, Parameter, Schedule, Scheme, Sharing, Split, TiledNest};
use crate::loops::{Print, print_parts};

fn joined(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

/// The steps of the arguments that are yet to be printed, in one loop.
struct Steps<'a> {
    name: &'static str,
    rest: std::slice::Iter<'a, i64>,
}

/// Prints the head of a loop, unless it runs once, and gives the indentation of its body.
fn open<T>(f: &mut Formatter<'_>, each: &Counted<T>, name: &str, indent: &str) -> Result<String, fmt::Error> {
    if each.count == 1 {
        return Ok(indent.into());
    }
    writeln!(f, "{indent}for {name} < {}:", each.count)?;
    Ok(format!("{indent}  "))
}

fn call(call: &Call, mut loops: [&mut Steps; 2]) -> String {
    let arguments = call.arguments.iter().map(|argument| {
        let mut text = argument.to_string();
        for Steps { name, rest } in &mut loops {
            if let Some(step) = rest.next().filter(|&&step| step != 0) {
                text += &format!("{step:+}·{name}");
            }
        }
        text
    });
    format!("n{}({})", call.nest, joined(arguments))
}

impl Print for Group {
    fn print(&self, f: &mut Formatter<'_>, indent: &str) -> fmt::Result {
        let threads = match self.sharing {
            Sharing::Stretches => "threads write stretches".into(),
            Sharing::Columns { pitch } => format!("threads write columns of {pitch}-byte rows"),
            Sharing::Serial(reason) => format!("one thread, since {reason}"),
        };
        writeln!(f, "{indent}step, {threads}:  # {}", Self::operators(&self.info.sources))?;
        for staged in &self.staged {
            writeln!(f, "{indent}  b{} in bands of {} bytes", staged.buffer.0, staged.bytes)?;
        }
        for (buffer, refusal) in &self.refused {
            writeln!(f, "{indent}  b{} whole, since {refusal}", buffer.0)?;
        }
        for chunks in &self.chunks {
            let mut inner = open(f, chunks, "chunk", &format!("{indent}  "))?;
            if chunks.count == 1 && self.chunks.len() > 1 {
                writeln!(f, "{inner}chunk:")?;
                inner += "  ";
            }
            let mut chunk = Steps { name: "chunk", rest: chunks.steps.iter() };
            for bands in &chunks.body {
                let (inner, mut band) =
                    (open(f, bands, "band", &inner)?, Steps { name: "band", rest: bands.steps.iter() });
                bands
                    .body
                    .iter()
                    .try_for_each(|each| writeln!(f, "{inner}{}", call(each, [&mut chunk, &mut band])))?;
            }
        }
        Ok(())
    }
}

impl TiledNest {
    fn loop_name(&self, dim: usize) -> String {
        let rank = self.parts[0].extents.len();
        if dim < rank { format!("i{dim}") } else { format!("r{}", dim - rank) }
    }

    fn cuts(&self, cuts: &[Split]) -> String {
        joined(cuts.iter().map(|&Split { dim, tile }| format!("{} by {tile}", self.loop_name(dim))))
    }

    fn scheme(&self) -> String {
        let along =
            |what: &str, dim: Option<usize>| dim.map(|dim| format!("{what} along {}", self.loop_name(dim)));
        let notes = match self.tiling.scheme {
            Scheme::Flat { group } => return format!("{group} points at a time"),
            Scheme::Transposing { group, along, .. } => {
                return format!("{group} points at a time, transposing into {}", self.loop_name(along));
            }
            Scheme::AlongSum { group } => return format!("{group} points at a time, lanes along the sum"),
            Scheme::Registers(tile) if tile.product.is_along_sum() => {
                return format!("{}, lanes along the sum", tile.product.instruction.name);
            }
            Scheme::Registers(tile) => vec![
                Some(
                    format!("{} on {:?} data", tile.product.instruction.name, tile.product.pairing)
                        .to_lowercase(),
                ),
                along("lanes", Some(tile.product.columns)),
                along("rows", tile.rows),
                tile.product.transposes_weights.then(|| "transposing the weights".into()),
                tile.product.field_bits.map(|bits| format!("unpacking {bits} bits")),
                tile.lookahead.map(|bytes| format!("prefetching {bytes} bytes ahead")),
                tile.finishes_early.then(|| "finishing early".into()),
                tile.compacts.then(|| "compacting".into()),
            ],
            Scheme::Matrices(tile) => vec![
                Some(format!("{} on matrices", tile.product.instruction.name)),
                along(&format!("{} rows", tile.height), tile.rows),
                along("a second", tile.second),
            ],
        };
        joined(notes.into_iter().flatten())
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.program)?;
        for (index, nest) in self.nests.iter().enumerate() {
            let parameters = nest.parameters.iter().enumerate().map(|(index, parameter)| match parameter {
                Parameter::Memory => format!("p{index}"),
                Parameter::Table => format!("table p{index}"),
            });
            writeln!(f, "\nn{index}({}):", joined(parameters))?;
            let mut cuts = nest.cuts(&nest.tiling.loops);
            if !nest.tiling.sum_loops.is_empty() {
                cuts = format!("{cuts}; sum {}", nest.cuts(&nest.tiling.sum_loops));
            }
            if !cuts.is_empty() {
                writeln!(f, "  tile {cuts}")?;
            }
            let scheme = nest.scheme() + if nest.tiling.by_lines { ", by whole lines" } else { "" };
            print_parts(f, &nest.parts, "  ", &scheme, 'p')?;
        }
        Ok(())
    }
}
