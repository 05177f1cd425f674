//! Models that a process loads more than once.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use fusenest_graph::{Limits, SharedBytes};

use crate::formats::{FileBytes, ModelFile};
use crate::model::{Contents, read_file};
use crate::{Error, Model};

/// Those that were loaded for sharing. Each knows its [`Source`].
fn loaded() -> MutexGuard<'static, Vec<Weak<Contents>>> {
    static LOADED: Mutex<Vec<Weak<Contents>>> = Mutex::new(Vec::new());
    LOADED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// All that decides what a model is.
pub(crate) struct Source {
    bytes: SharedBytes,
    member: Option<String>,
    limits: Limits,
}

impl Model {
    /// Like [`load_member`](Self::load_member), but if the process still has a model that was loaded by this function
    /// or by [`shared_from_bytes`](Self::shared_from_bytes) from the same bytes, it gives that one, with its weights and
    /// its programs. The file is read each time, so one that has changed is another model. One with
    /// weights in other files is not shared.
    pub fn load_shared(path: impl AsRef<Path>, member: Option<&str>, limits: &Limits) -> Result<Self, Error> {
        let path = path.as_ref();
        // Whatever keeps the file from being compared also keeps it from being read, which reports that.
        let is_same = |bytes: &[u8]| file_holds(path, bytes).unwrap_or(false);
        share(is_same, || read_file(path, limits), Some(path), member, limits)
    }

    /// Like [`load_shared`](Self::load_shared), from the file's bytes. They are copied if the model is new.
    pub fn shared_from_bytes(bytes: &[u8], member: Option<&str>, limits: &Limits) -> Result<Self, Error> {
        let copy = || {
            let mut copy = Vec::new();
            copy.try_reserve_exact(bytes.len() + SharedBytes::PADDING)
                .map_err(|_| Error::out_of_memory(bytes.len()))?;
            copy.extend_from_slice(bytes);
            Ok(copy)
        };
        share(|known| known == bytes, copy, None, member, limits)
    }
}

/// It reads a piece at a time, so that a second copy of a large model never takes memory. A pipe is left unread.
fn file_holds(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    const PIECE: usize = 64 << 10;
    let facts = path.metadata()?;
    if !facts.is_file() || facts.len() != bytes.len() as u64 {
        return Ok(false);
    }
    let (mut file, mut piece) = (File::open(path)?, vec![0; PIECE]);
    for expected in bytes.chunks(PIECE) {
        file.read_exact(&mut piece[..expected.len()])?;
        if piece[..expected.len()] != *expected {
            return Ok(false);
        }
    }
    Ok(true)
}

fn share(
    has_bytes: impl Fn(&[u8]) -> bool,
    read: impl FnOnce() -> Result<Vec<u8>, Error>,
    path: Option<&Path>,
    member: Option<&str>,
    limits: &Limits,
) -> Result<Model, Error> {
    let is_same = |model: &Arc<Contents>, has_bytes: &dyn Fn(&[u8]) -> bool| {
        let is_alike = |source: &&Source| source.member.as_deref() == member && source.limits == *limits;
        model.source.get().filter(is_alike).is_some_and(|source| has_bytes(&source.bytes))
    };
    let known = loaded().clone();
    if let Some(model) = known.iter().filter_map(Weak::upgrade).find(|model| is_same(model, &has_bytes)) {
        return Ok(Model(model));
    }
    let bytes = SharedBytes::from(read()?);
    let model = Model::import(ModelFile { bytes: FileBytes::Shared(bytes.clone()), path, member }, limits)?;
    if model.has_external_data() {
        return Ok(model);
    }
    // Threads that have started together end up with one model.
    let mut loaded = loaded();
    loaded.retain(|model| model.strong_count() > 0);
    let newer = loaded.iter().filter(|model| !known.iter().any(|older| older.ptr_eq(model)));
    if let Some(model) =
        newer.filter_map(Weak::upgrade).find(|model| is_same(model, &|other| *other == *bytes))
    {
        return Ok(Model(model));
    }
    model.0.source.get_or_init(|| Source {
        bytes,
        member: member.map(str::to_owned),
        limits: limits.clone(),
    });
    loaded.push(Arc::downgrade(&model.0));
    Ok(model)
}
