//! The functions that kernels call through a table.

use fusenest_kernel::Function;

pub(crate) type LibraryFunction = extern "C" fn(f32, f32) -> f32;

extern "C" fn apply<const INDEX: usize>(a: f32, b: f32) -> f32 {
    match Function::ALL[INDEX] {
        Function::Cos => a.cos(),
        Function::Erfc => libm::erfcf(a),
        Function::Exp => a.exp(),
        Function::Expm1 => a.exp_m1(),
        Function::Fmod => a % b,
        Function::Log => a.ln(),
        Function::Pow => a.powf(b),
        Function::Sin => a.sin(),
        Function::Tanh => a.tanh(),
    }
}

pub(crate) static LIBRARY: [LibraryFunction; Function::ALL.len()] = [
    apply::<0>, apply::<1>, apply::<2>, apply::<3>, apply::<4>, apply::<5>, apply::<6>, apply::<7>,
    apply::<8>,
];
