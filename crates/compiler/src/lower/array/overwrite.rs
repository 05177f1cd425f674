//! What it takes to overwrite a buffer while arrays are lazy.

use super::storage::Use;
use super::{Array, ArrayBuilder};
use crate::loops::{BufferId, Role};
use crate::lower::reasons::Unfused;

/// What a lazy array needs to stay as it is until it has been computed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::lower) enum Dependency {
    Buffer(BufferId),
    /// It reads a staging buffer, whose nest may run as late as its own. So it needs whatever that nest reads.
    Staged,
}

impl ArrayBuilder {
    pub fn dependencies(&self, x: &Array) -> Vec<Dependency> {
        let mut found = Vec::new();
        for access in x.bodies().flat_map(|body| body.accesses()) {
            let dependency = match self.buffers[access.buffer].role {
                Role::Interface | Role::Temporary => Dependency::Buffer(access.buffer),
                Role::Staging => Dependency::Staged,
                _ => continue,
            };
            if !found.contains(&dependency) {
                found.push(dependency);
            }
        }
        found
    }

    /// The same array, safe from writes to `buffer`.
    pub fn detached_from(&mut self, x: Array, buffer: BufferId) -> Array {
        let dependencies = self.dependencies(&x);
        if dependencies.contains(&Dependency::Buffer(buffer)) || dependencies.contains(&Dependency::Staged) {
            return self.ready(x, Use::Impossible(Unfused::Overwritten));
        }
        x
    }

    /// The id that the next buffer will get. Ids rise.
    pub fn next_buffer(&self) -> BufferId {
        BufferId(self.buffers.all.len())
    }

    pub fn is_temporary(&self, buffer: BufferId) -> bool {
        matches!(self.buffers[buffer].role, Role::Temporary)
    }
}
