//! Checks a program of loops. In every nest:
//!
//! 1. no loop is empty, the parts agree on the shared loops, and each ends in a store to one buffer;
//! 2. every access has a stride for each loop and stays in its buffer;
//! 3. the buffer that is written is neither read nor constant.
//!
//! The safety of the generated code does not rest on this, but the vectorizer does.

use std::borrow::Borrow;

use super::{Nest, Node, Program, Role};

impl<N: Borrow<Nest>> Program<N> {
    pub fn verify(&self) -> Result<(), String> {
        self.nests().into_iter().map(N::borrow).try_for_each(|nest| {
            self.verify_nest(nest).map_err(|fault| format!("{fault} in the loops of {:?}", nest.sources))
        })
    }

    fn verify_nest(&self, nest: &Nest) -> Result<(), &'static str> {
        let require = |condition: bool, fault| if condition { Ok(()) } else { Err(fault) };
        for part in &nest.parts {
            require(matches!(part.body[part.body.root()].node, Node::Store(..)), "no store")?;
            require(!part.extents.contains(&0) && !part.body.inner_extents().contains(&0), "an empty loop")?;
            require(part.extents.starts_with(nest.extents()), "parts that disagree")?;
            require(part.store().buffer == nest.target(), "two targets")?;
            require(
                part.body.accesses().all(|access| access.strides.len() == part.extents.len()),
                "a missing stride",
            )?;
            require(
                part.body.accesses().filter(|access| access.buffer == nest.target()).count() == 1,
                "an alias",
            )?;
        }
        require(!self.buffers.is_constant(nest.target()), "a store to a constant")?;
        nest.parts.iter().flat_map(|part| part.spans(&part.extents)).try_for_each(|(access, _, span)| {
            let buffer = &self.buffers[access.buffer];
            // A contraction's strides into panels hold only from one vector to the next.
            let is_affine = !matches!(buffer.role, Role::Panels) || access.inner.is_empty();
            require(
                !is_affine || (span.start >= 0 && span.end as usize <= buffer.bytes),
                "an access out of bounds",
            )
        })
    }
}
