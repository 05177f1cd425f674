//! `fusenest build`.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::origin_json;
use crate::args::{Backend, BuildArgs};
use crate::session::Session;
use crate::terminal::{self, Stdout};

pub fn build(args: &BuildArgs, out: &mut Stdout) -> Result<()> {
    let model = &args.model;
    ensure!(
        (model.backend, model.isa, model.threads) == (Backend::Auto, fusenest::Isa::Native, 1),
        "`build` takes no --backend, --isa or --threads: the C runs on one core, and its compiler picks the instructions"
    );
    let session = Session::load(model)?;
    let source =
        session.model.to_c(&args.name, &session.options()).map_err(|error| session.in_model(error))?;
    source
        .write_to(&args.output_dir)
        .with_context(|| format!("cannot write into {}", args.output_dir.display()))?;

    let files = source.files().map(|(name, _)| args.output_dir.join(name).display().to_string());
    if args.json {
        return Ok(out.json(&json!({
            "files": files,
            "arena_bytes": source.arena_bytes,
            "weight_bytes": source.weight_bytes,
            "peak": Vec::from_iter(source.peak.iter().map(origin_json)),
        }))?);
    }
    writeln!(out, "wrote    {}", terminal::printable(&files.join(" and ")))?;
    writeln!(out, "arena    {} bytes, with the inputs, outputs and state", source.arena_bytes)?;
    writeln!(out, "weights  {} bytes", source.weight_bytes)?;
    match &Vec::from_iter(source.peak.iter().map(terminal::operator))[..] {
        [] => {}
        [first, _, _, .., last] => writeln!(out, "peak     in {first} to {last}")?,
        few => writeln!(out, "peak     in {}", few.join(", "))?,
    }
    Ok(())
}
