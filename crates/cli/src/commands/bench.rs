//! `fusenest bench`.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fusenest::{Instance, Step};
use indicatif::BinaryBytes;
use serde_json::{Value, json};

use super::{kernels, origin_json};
use crate::args::BenchArgs;
use crate::input::{Inputs, random};
use crate::session::{self, Session};
use crate::terminal::{self, BOLD, Stdout, plural, some_of};

const WARM_UP: Duration = Duration::from_millis(30);
const DEFAULT_DURATION_US: f64 = 1e6;
/// Runs that are shorter than this are timed in groups, so that reading the clock does not count.
const SAMPLE_US: f64 = 10.0;
const MIN_SAMPLES: usize = 5;
const MAX_SAMPLES: usize = 1 << 20;
const MAX_PROFILED_RUNS: usize = 1000;

pub fn bench(args: &BenchArgs, out: &mut Stdout) -> Result<()> {
    let (mut instance, compile_ms) = prepare(args)?;
    let estimate = warm_up(&mut instance)?;
    let runs =
        args.runs.map_or(((DEFAULT_DURATION_US / estimate) as usize).max(MIN_SAMPLES), NonZeroUsize::get);
    let mut times = measure(&mut instance, runs, estimate)?;
    let (median_us, min_us) = (median(&mut times), times[0]);
    let profile = args.profile.then(|| profile(&mut instance, runs)).transpose()?;

    let report = instance.program().report();
    if args.json {
        let mut summary = json!({
            "median_us": median_us,
            "min_us": min_us,
            "runs": runs,
            "compile_ms": compile_ms,
            "arena_bytes": report.arena_bytes,
            "packed_weight_bytes": report.packed_weight_bytes,
            "isa": report.isa.map(|isa| isa.to_string()),
            "kernels": report.kernels,
            "interpreted_ops": report.interpreted.len(),
        });
        if let Some(times) = profile {
            summary["profile"] =
                report.steps.iter().zip(times).map(|(step, us)| step_json(step, us)).collect();
        }
        return Ok(out.json(&summary)?);
    }
    writeln!(
        out,
        "{BOLD}median {median_us:.2} µs{BOLD:#}, least {min_us:.2} µs, over {}",
        plural(runs, "run")
    )?;
    writeln!(
        out,
        "ready in {compile_ms:.1} ms: {}, {}, arena {}",
        kernels(report),
        plural(report.interpreted.len(), "interpreted operator"),
        BinaryBytes(report.arena_bytes as u64)
    )?;
    if let Some(times) = profile {
        print_profile(&report.steps, &times, out)?;
    }
    Ok(())
}

/// An instance that has run once, and the milliseconds from the file's bytes until it was ready.
fn prepare(args: &BenchArgs) -> Result<(Instance, f64)> {
    let (path, mut bytes) = (&args.model.path, Vec::new());
    let past_the_limit = session::limits(&args.model).file_bytes.saturating_add(1);
    File::open(path)
        .and_then(|file| {
            bytes.try_reserve_exact(file.metadata()?.len().min(past_the_limit) as usize)?;
            file.take(past_the_limit).read_to_end(&mut bytes)
        })
        .with_context(|| format!("cannot read {path:?}"))?;

    let start = Instant::now();
    let mut session = Session::from_bytes(bytes, &args.model)?;
    let loading = start.elapsed();
    let inputs = (!args.inputs.input.is_empty())
        .then(|| Inputs::open(&args.inputs, false, &mut session))
        .transpose()?;
    let start = Instant::now();
    let mut instance = session.compile(false)?.instantiate()?;
    let compile_ms = (loading + start.elapsed()).as_secs_f64() * 1e3;

    if let Some(mut inputs) = inputs {
        inputs.feed(&mut instance)?;
        instance.run()?;
    } else {
        random::fill_and_run(&mut instance).context("on random inputs (--input gives real ones)")?;
    }
    Ok((instance, compile_ms))
}

/// Runs for a moment, and gives a rough time of one run in microseconds.
fn warm_up(instance: &mut Instance) -> Result<f64> {
    let (start, mut runs) = (Instant::now(), 0.0);
    while runs == 0.0 || start.elapsed() < WARM_UP {
        instance.run()?;
        runs += 1.0;
    }
    Ok(microseconds(start.elapsed()) / runs)
}

/// Samples of the microseconds that one run takes, from `runs` runs in all.
fn measure(instance: &mut Instance, runs: usize, estimate: f64) -> Result<Vec<f64>> {
    let group = ((SAMPLE_US / estimate) as usize).min(runs / MIN_SAMPLES).max(runs.div_ceil(MAX_SAMPLES));
    let mut samples = Vec::with_capacity(runs.div_ceil(group));
    for done in (0..runs).step_by(group) {
        let (count, start) = (group.min(runs - done), Instant::now());
        for _ in 0..count {
            instance.run()?;
        }
        samples.push(microseconds(start.elapsed()) / count as f64);
    }
    Ok(samples)
}

/// The median microseconds of each step.
fn profile(instance: &mut Instance, runs: usize) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); instance.program().report().steps.len()];
    for _ in 0..runs.min(MAX_PROFILED_RUNS) {
        for (samples, time) in samples.iter_mut().zip(instance.run_profiled()?) {
            samples.push(microseconds(time));
        }
    }
    Ok(samples.iter_mut().map(|samples| median(samples)).collect())
}

fn microseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e3
}

/// Sorts the samples, of which there must be one at least.
fn median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}

fn billions_per_second(count: u64, microseconds: f64) -> f64 {
    if microseconds > 0.0 { count as f64 / microseconds / 1e3 } else { 0.0 }
}

fn step_json(step: &Step, us: f64) -> Value {
    json!({
        "operators": step.operators.iter().map(origin_json).collect::<Value>(),
        "emitter": step.emitter,
        "time_us": us,
        "macs": step.macs,
        "bytes": step.bytes,
        "gmac_per_s": billions_per_second(step.macs, us),
        "gb_per_s": billions_per_second(step.bytes, us),
    })
}

fn print_profile(steps: &[Step], times: &[f64], out: &mut Stdout) -> Result<()> {
    let total = times.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let mut rows =
        vec![["step", "µs", "share", "GMAC/s", "GB/s", "emitter", "operators"].map(String::from).to_vec()];
    for (index, (step, &us)) in steps.iter().zip(times).enumerate() {
        let rate = |count| {
            if count == 0 { "-".to_owned() } else { format!("{:.1}", billions_per_second(count, us)) }
        };
        rows.push(vec![
            index.to_string(),
            format!("{us:.2}"),
            format!("{:.1}%", 100.0 * us / total),
            rate(step.macs),
            rate(step.bytes),
            step.emitter.to_owned(),
            some_of(step.operators.iter().map(terminal::operator), 6),
        ]);
    }
    writeln!(out)?;
    Ok(out.table(">>>>><<", &rows)?)
}
