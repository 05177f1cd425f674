//! Masks of every kind that selection tells apart, and random ones.

use fusenest_kernel::pick::{ANY, SECOND, ZERO};
use fusenest_kernel::{BLOCK, Bytes};

use crate::harness::{Sketch, random_bytes, subjects};

/// A mask from a function that counts the second vector's bytes on from the first's `width`.
fn mask(width: usize, mut byte: impl FnMut(usize) -> usize) -> Bytes {
    let entry = |byte: usize| (byte / width % 2) as u8 * SECOND + (byte % width) as u8;
    std::array::from_fn(|i| if i < width { entry(byte(i)) } else { ANY })
}

/// The same within each block, where the second vector's bytes count on from [`BLOCK`].
fn each_block(width: usize, byte: impl Fn(usize) -> usize) -> Bytes {
    mask(width, |i| byte(i % BLOCK) / BLOCK % 2 * width + i / BLOCK * BLOCK + byte(i % BLOCK) % BLOCK)
}

fn masks(width: usize) -> Vec<Bytes> {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut masks = vec![mask(width, |i| i), [ZERO; _], [ANY; _]];
    for size in [1, 2, 4, 8, 16] {
        let mut random = |units: usize| Vec::from_iter((0..64).map(|_| rng.usize(..units) * size));
        for vectors in [1, 2] {
            let (anywhere, near) = (random(vectors * width / size), random(vectors * BLOCK / size));
            let block_start = |i: usize, byte: usize| byte / BLOCK * width + i / BLOCK * BLOCK;
            masks.extend([
                mask(width, |i| anywhere[i / size] + i % size),
                mask(width, |i| anywhere[0] + i % size),
                mask(width, |i| block_start(i, near[i / size]) + near[i / size] % BLOCK + i % size),
                mask(width, |i| near[i / size] / BLOCK * width + i),
                each_block(width, |i| near[i / size] + i % size),
                each_block(width, |i| if near[i / size] < BLOCK { i } else { near[i / size] + i % size }),
                each_block(width, |i| near[i / size] % BLOCK + i % size + i / 8 * BLOCK),
                mask(width, |i| anywhere[i / size] % width + i % size + i / (width / 2) * width),
            ]);
        }
        for odd in [0, 1] {
            masks.extend([
                each_block(width, |i| odd * 8 + i / (2 * size) * size + i % size + i / size % 2 * BLOCK),
                each_block(width, |i| (2 * (i / size) + odd) * size + i % size),
                each_block(width, |i| (i / (2 * size) * 2 + odd) * size + i % size + i / size % 2 * BLOCK),
                mask(width, |i| (2 * (i / size) + odd) * size + i % size),
                mask(width, |i| i ^ size),
            ]);
        }
        masks.extend([
            each_block(width, |i| i + size),
            mask(width, |i| i + size),
            mask(width, |i| i / size * 3),
        ]);
    }
    let with_holes = |mask: &Bytes, hole: u8, rng: &mut fastrand::Rng| {
        let (size, holes) = (1 << rng.u32(..5), rng.u64(..));
        std::array::from_fn(|i| if holes >> (i / size) & 1 == 1 { hole } else { mask[i] })
    };
    let variants = |mask: &Bytes| {
        let exchanged = mask.map(|entry| if entry < ZERO { entry ^ SECOND } else { entry });
        [*mask, exchanged, with_holes(mask, ANY, &mut rng), with_holes(mask, ZERO, &mut rng)]
    };
    masks.iter().flat_map(variants).collect()
}

#[test]
fn shuffles() {
    let input = random_bytes(0);
    for subject in subjects() {
        // Cranelift takes a wide shuffle apart block by block, so a sample of the masks covers it.
        let step = if subject.is_native() || subject.width == BLOCK { 1 } else { 7 };
        for masks in Vec::from_iter(masks(subject.width).into_iter().step_by(step)).chunks(16) {
            let mut sketch = Sketch::new(subject.width);
            for (index, &mask) in masks.iter().enumerate() {
                let (a, b) = (sketch.load(index), sketch.load(index + 1));
                // The second of each pair finds its recipe known.
                for (a, b) in [(a, b), (b, a), (a, a)] {
                    let shuffled = sketch.builder.shuffle(a, b, mask);
                    sketch.keep(shuffled);
                }
            }
            subject.check(&sketch.finish(), &input);
        }
    }
}
