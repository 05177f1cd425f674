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
use store::Key;
pub use store::WeightStore;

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
    Panels(&'a Packing),
    Large(&'a Tensor),
    Small(&'a [u8]),
    Table(&'a table::Instance),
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

    let is_pooled = |source: &Source| matches!(source, Source::Small(_) | Source::Table(_));
    let pooled = sources.iter().filter(|(_, source)| is_pooled(source)).map(|&(id, _)| room(id)).sum();
    let mut constants =
        Constants { places: FxHashMap::default(), pool: zeroed(pooled)?, shared: Vec::new(), bytes };
    let mut end = 0;
    for (id, source) in sources {
        let bytes = buffers[id].bytes;
        let mut place = Buffer { region: Region::Shared(constants.shared.len()), offset: 0, bytes };
        if is_pooled(&source) {
            place = Buffer { region: Region::Constants, offset: end, bytes };
            end += room(id);
        }
        match source {
            Source::Panels(packing) => constants.shared.push(shared_panels(packing, buffers, store)?),
            Source::Large(tensor) => constants.shared.push(shared_tensor(tensor, store)?),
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
        packings.iter().map(|packing| (packing.panels, Source::Panels(packing))).collect();
    made.extend(linked.tables.iter().map(|(table, &id)| (id, Source::Table(table))));
    let source = |id: BufferId| match &linked.buffers[id].role {
        Role::Constant(tensor) if tensor.ty().bytes() >= SHARED_BYTES => Some(Source::Large(tensor)),
        _ => linked.buffers.contents(id).map(Source::Small).or_else(|| made.get(&id).copied()),
    };
    linked.used_buffers().filter_map(|id| Some((id, source(id)?))).collect()
}

fn zeroed(bytes: usize) -> Result<ConstantPool, OpError> {
    ConstantPool::zeroed(bytes).map_err(|_| OpError::OutOfMemory { bytes })
}

fn shared_panels(packing: &Packing, buffers: &Buffers, store: &WeightStore) -> Result<Bytes, OpError> {
    let constant = buffers.identity(packing.source).expect("only constants are packed here");
    store.get_or_make(Key { constant, layout: Some(packing.layout.clone()) }, || {
        let mut pool = zeroed(packing.layout.stored_bytes())?;
        buffers.read(packing.source, |weights| panels::fill(&packing.layout, weights, pool.bytes_mut()));
        Ok(pool)
    })
}

/// A tensor is read where it lies in the model's file, unless that ends too soon after it.
fn shared_tensor(tensor: &Tensor, store: &WeightStore) -> Result<Bytes, OpError> {
    struct InFile(Tensor);

    impl AsRef<[u8]> for InFile {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes_onward()
        }
    }

    let contents = tensor.bytes();
    if tensor.bytes_onward().len() >= contents.len() + SLACK {
        return Ok(Bytes::from_owner(InFile(tensor.clone())).slice(..contents.len() + SLACK));
    }
    store.get_or_make(Key { constant: tensor.id(), layout: None }, || {
        let mut pool = zeroed(contents.len())?;
        pool.bytes_mut()[..contents.len()].copy_from_slice(contents);
        Ok(pool)
    })
}
