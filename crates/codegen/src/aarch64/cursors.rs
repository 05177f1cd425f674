//! Takes the address arithmetic out of innermost loops.
//!
//! A tile reads several streams through one cursor, further apart than an offset reaches. Each such
//! stream gets a cursor of its own, and each cursor's step goes into one of its accesses:
//!
//! ```text
//!                                       add  x2, x1, #4096
//! loop: ldp  q4, q5, [x1]         loop: ldp  q4, q5, [x1], #32
//!       ldp  q6, q7, [x1, #4096]        ldp  q6, q7, [x2], #32
//!       add  x1, x1, #32
//! ```

use super::arrange::Step;
use super::assembler::{Access, General, SP};
use super::frame::POINTERS;
use crate::native::{Action, Counter};

/// A register that stays `offset` bytes from `base` throughout a loop.
struct Stream {
    register: General,
    base: General,
    offset: i64,
}

/// Gives the new steps, and how many of the `spare` registers they use.
pub(super) fn improve(steps: Vec<Step>, spare: &[u8]) -> (Vec<Step>, usize) {
    let mut improved = Vec::with_capacity(steps.len());
    let (mut head, mut used) = (0, 0);
    for step in steps {
        match step {
            Step::Other(Action::Loop { .. }) => head = improved.len(),
            Step::Other(Action::Repeat(Counter::Register(0))) => {
                let mut body = improved.split_off(head + 1);
                let streams = add_streams(&mut body, spare);
                used = used.max(streams.len());
                let derive = |stream: &Stream| Step::Derive {
                    to: stream.register,
                    base: stream.base,
                    offset: stream.offset,
                };
                improved.splice(head..head, streams.iter().map(derive));
                fold_steps(&mut body);
                improved.extend(body);
            }
            _ => {}
        }
        improved.push(step);
    }
    (improved, used)
}

/// Sends the accesses that are out of reach through new cursors, while there are registers for them.
fn add_streams(body: &mut Vec<Step>, spare: &[u8]) -> Vec<Stream> {
    // Only an index gives a pointer a new value within an innermost loop.
    let indexed = |step: &Step| match *step {
        Step::Other(Action::Index { to, .. }) => Some(General(POINTERS[usize::from(to.0)])),
        _ => None,
    };
    let unsteady: Vec<_> = body.iter().filter_map(indexed).chain([SP]).collect();
    let mut streams: Vec<Stream> = Vec::new();
    for step in body.iter_mut() {
        let Step::Access(access) = step else { continue };
        if access.is_encodable() || unsteady.contains(&access.base) {
            continue;
        }
        let through = |stream: &Stream| {
            let near = Access {
                base: stream.register,
                offset: access.offset.wrapping_sub(stream.offset),
                ..*access
            };
            (stream.base == access.base && near.is_encodable()).then_some(near)
        };
        if let Some(near) = streams.iter().rev().find_map(through) {
            *access = near;
        } else if let Some(&number) = spare.get(streams.len()) {
            streams.push(Stream { register: General(number), base: access.base, offset: access.offset });
            (access.base, access.offset) = (General(number), 0);
        }
    }
    for stream in &streams {
        let step = body.iter().rev().find_map(|step| match *step {
            Step::Advance { pointer, bytes } if pointer == stream.base => Some(bytes),
            _ => None,
        });
        body.extend(step.map(|bytes| Step::Advance { pointer: stream.register, bytes }));
    }
    streams
}

/// Removes the steps at the end of a loop's body that an access can take instead.
fn fold_steps(body: &mut Vec<Step>) {
    let mut kept = Vec::new();
    while let Some(&Step::Advance { pointer, bytes }) = body.last() {
        let step = body.pop();
        if fold_step(body, pointer, bytes).is_none() {
            kept.extend(step);
        }
    }
    body.extend(kept.into_iter().rev());
}

/// Lets an access at offset 0 move `pointer` on, if those after it can make up for that.
fn fold_step(body: &mut [Step], pointer: General, bytes: i64) -> Option<()> {
    let mut later = Vec::new();
    for step in body.iter_mut().rev() {
        match step {
            Step::Access(access) if access.base == pointer => {
                let advancing = Access { offset: bytes, advances: true, ..*access };
                if access.offset == 0 && bytes != 0 && advancing.is_encodable() {
                    *access = advancing;
                    later.into_iter().for_each(|access: &mut Access| access.offset -= bytes);
                    return Some(());
                }
                Access { offset: access.offset.checked_sub(bytes)?, ..*access }
                    .is_encodable()
                    .then_some(())?;
                later.push(access);
            }
            Step::Other(_) => return None,
            _ => {}
        }
    }
    None
}
