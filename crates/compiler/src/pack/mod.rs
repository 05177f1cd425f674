//! Fills in the constants as the kernels read them.
//!
//! Panels and other large constants are regions of their own, which all programs of a model share through its
//! [`WeightStore`]. What is left is small and follows one program's tiles, so it lies in that program's pool.

mod link;
mod panels;
mod store;
mod table;

use bytes::Bytes;
use fusenest_graph::{Limit, Limits, OpError, Tensor};
use fusenest_kernel::{ALIGNMENT, Buffer, ConstantPool, Region, SLACK};
pub(crate) use link::{Linked, link};
use rustc_hash::FxHashMap;
pub use store::WeightStore;
use store::{Key, Request};

use crate::cost::SHARED_BYTES;
use crate::legalize::Packing;
use crate::loops::{BufferId, Buffers, Role};

/// The constants of a plan.
pub(crate) struct Constants {
    pub places: FxHashMap<BufferId, Buffer>,
    pub pool: ConstantPool,
    pub shared: Vec<Bytes>,
    /// The bytes of both.
    pub bytes: usize,
}

/// Where a constant comes from.
#[derive(Clone, Copy)]
enum Source<'a> {
    /// It is read where it lies in the model's file.
    InFile(&'a Tensor),
    Stored(Stored<'a>),
    Small(&'a [u8]),
    Table(&'a table::Instance),
}

/// What goes into the [`WeightStore`].
#[derive(Clone, Copy)]
enum Stored<'a> {
    Panels(&'a Packing),
    /// A large constant without slack after it.
    Copy(&'a Tensor),
}

pub(crate) fn pack(
    linked: &Linked,
    packings: &[Packing],
    store: &WeightStore,
    limits: &Limits,
) -> Result<Constants, OpError> {
    let (buffers, sources) = (&linked.buffers, sources(linked, packings));
    let room = |id: BufferId| buffers[id].bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
    let bytes = sources.iter().map(|&(id, _)| room(id)).fold(0, usize::saturating_add);
    limits.check(Limit::MemoryBytes, bytes)?;

    let requests = Vec::from_iter(sources.iter().filter_map(|&(id, source)| match source {
        Source::Stored(source) => {
            Some(Request { key: source.key(buffers), bytes: buffers[id].bytes, source })
        }
        _ => None,
    }));
    let mut stored = store.get_or_make(&requests, |source, to| source.fill(buffers, to))?.into_iter();

    let is_pooled = |source: &Source| matches!(source, Source::Small(_) | Source::Table(_));
    let pooled = sources.iter().filter(|(_, source)| is_pooled(source)).map(|&(id, _)| room(id)).sum();
    let pool = ConstantPool::zeroed(pooled).map_err(|_| OpError::OutOfMemory { bytes: pooled })?;
    let mut constants = Constants { places: FxHashMap::default(), pool, shared: Vec::new(), bytes };
    let mut end = 0;
    for (id, source) in sources {
        let bytes = buffers[id].bytes;
        let mut place = Buffer { region: Region::Shared(constants.shared.len()), offset: 0, bytes };
        if is_pooled(&source) {
            place = Buffer { region: Region::Constants, offset: end, bytes };
            end += room(id);
        }
        match source {
            Source::InFile(tensor) => {
                constants.shared.push(Bytes::from_owner(Onward(tensor.clone())).slice(..bytes + SLACK));
            }
            Source::Stored(_) => constants.shared.extend(stored.next()),
            Source::Small(contents) => constants.pool.bytes_mut()[place.range()].copy_from_slice(contents),
            Source::Table(table) => table.fill(buffers, &mut constants.pool.bytes_mut()[place.range()]),
        }
        constants.places.insert(id, place);
    }
    Ok(constants)
}

/// The constants that some step uses.
fn sources<'a>(linked: &'a Linked, packings: &'a [Packing]) -> Vec<(BufferId, Source<'a>)> {
    let mut made: FxHashMap<_, _> =
        packings.iter().map(|packing| (packing.panels, Source::Stored(Stored::Panels(packing)))).collect();
    made.extend(linked.tables.iter().map(|(table, &id)| (id, Source::Table(table))));
    let source = |id: BufferId| match &linked.buffers[id].role {
        Role::Constant(tensor) if tensor.ty().bytes() >= SHARED_BYTES => {
            let has_slack = tensor.bytes_onward().len() >= tensor.bytes().len() + SLACK;
            Some(if has_slack { Source::InFile(tensor) } else { Source::Stored(Stored::Copy(tensor)) })
        }
        _ => linked.buffers.contents(id).map(Source::Small).or_else(|| made.get(&id).copied()),
    };
    linked.used_buffers().filter_map(|id| Some((id, source(id)?))).collect()
}

impl Stored<'_> {
    fn key(self, buffers: &Buffers) -> Key {
        match self {
            Self::Panels(packing) => Key {
                constant: buffers.identity(packing.source).expect("only constants are packed here"),
                layout: Some(packing.layout.clone()),
            },
            Self::Copy(tensor) => Key { constant: tensor.id(), layout: None },
        }
    }

    fn fill(self, buffers: &Buffers, to: &mut [u8]) {
        match self {
            Self::Panels(packing) => {
                buffers.read(packing.source, |weights| panels::fill(&packing.layout, weights, to));
            }
            Self::Copy(tensor) => to[..tensor.bytes().len()].copy_from_slice(tensor.bytes()),
        }
    }
}

/// A tensor, and what follows it in the file.
struct Onward(Tensor);

impl AsRef<[u8]> for Onward {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes_onward()
    }
}
