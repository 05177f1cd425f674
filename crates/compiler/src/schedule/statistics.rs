//! Stages what is computed for each row of a large tensor, so that all the sweeps over it can share bands.
//!
//! A layer norm arrives as several operators, whose results are plain temporaries:
//!
//! ```text
//! mean[i]  = Σ x[i, r] / n
//! scale[i] = rsqrt(Σ (x[i, r] − mean[i])² / n + ε)
//! y[i, j]  = (x[i, j] − mean[i]) · scale[i]
//! ```
//!
//! With `mean` and `scale` staged, grouping takes a few rows of `x` through all three nests, and `x` comes from
//! memory once.

use fusenest_kernel::Target;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cost::CostModel;
use crate::legalize::LegalNest;
use crate::loops::{Access, BufferId, Buffers, Program, Role, Stmt};

pub(crate) fn stage_statistics(program: Program<LegalNest>, target: &Target) -> Program<LegalNest> {
    // Only nests can follow a buffer into bands.
    let mut pinned = FxHashSet::default();
    for stmt in program.statements() {
        match stmt {
            Stmt::Interpret { inputs, outputs, .. } => pinned.extend(inputs.iter().chain(outputs)),
            Stmt::If { condition, .. } | Stmt::While { condition, .. } => pinned.extend([*condition]),
            Stmt::Nest(_) => {}
        }
    }
    program.map_runs(|nests, buffers| {
        for buffer in statistics(&nests, buffers, CostModel(target)).difference(&pinned) {
            buffers.all[buffer.0].role = Role::Staging;
        }
        nests
    })
}

/// The temporaries that some consecutive nests reduce the rows of a large buffer to, and those that they compute from
/// such temporaries alone.
fn statistics(nests: &[LegalNest], buffers: &Buffers, costs: CostModel) -> FxHashSet<BufferId> {
    let last_writer: FxHashMap<_, _> = nests.iter().map(|legal| legal.nest.target()).zip(0..).collect();
    let (mut found, mut used) = (FxHashSet::default(), FxHashSet::default());
    // The staging buffers that must be made before something else is overwritten.
    let mut urgent = FxHashSet::default();
    for (index, legal) in nests.iter().enumerate() {
        let (body, target, all) = (&legal.nest.parts[0].body, legal.nest.target(), legal.nest.buffers());
        let operands = || all.iter().filter(|&&buffer| buffer != target && !buffers.is_constant(buffer));
        let is_along_large_rows = |access: &Access| {
            access.inner.last() == Some(&1) && costs.is_distant(buffers[access.buffer].bytes)
        };
        let is_statistic = match body.reduction() {
            Some(_) => legal.product().is_none() && body.accesses().any(is_along_large_rows),
            None => {
                let is_peer =
                    |operand| found.contains(operand) && buffers[*operand].bytes == buffers[target].bytes;
                operands().next().is_some() && operands().all(is_peer)
            }
        };
        // A staged nest runs later, among its readers, and so may those that stage its operands.
        let is_overwritten = |operand| last_writer.get(operand).is_some_and(|&writer| writer > index);
        let can_wait = !operands().any(|operand| is_overwritten(operand) || urgent.contains(operand));
        // It also runs only for what they read, and would miss the faults of the rest.
        let can_be_staged = !used.contains(&target) && last_writer[&target] == index && !body.can_fail();
        match buffers[target].role {
            Role::Staging if !can_wait => urgent.extend([target]),
            Role::Temporary if is_statistic && can_wait && can_be_staged => found.extend([target]),
            _ => {}
        }
        used.extend(all);
    }
    found
}
