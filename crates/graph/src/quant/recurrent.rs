//! Recurrent operators on quantized integers. LiteRT forms their factors in single precision.

use super::{Output, Sigmoid16, power_of_two, scale};
use crate::DType;
use crate::TensorType;
use crate::fixed::{self, Multiplier, Scale, inverse_sqrt, round_div, round_shift, saturate_i16};
use crate::op::{Activation, Lstm, Rounding};

/// How one gate of an LSTM is summed. Each part is scaled, added and saturated to 16 bits in turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IntegerGate {
    /// For the product with the input, which includes the bias unless there is a layer norm.
    pub input: Scale,
    /// For the product with the output state.
    pub recurrent: Scale,
    /// For the product with the cell state.
    pub peephole: Option<Multiplier>,
    /// Applied to the sum.
    pub layer_norm: Option<LayerNorm>,
}

/// The normalization of a gate over its cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayerNorm {
    /// From the weighted value to the gate's scale.
    pub multiplier: Multiplier,
    /// Stands in for a variance of zero.
    pub least_variance: i32,
}

impl LayerNorm {
    /// Normalizes `gate`, and applies each cell's weight and bias.
    pub fn apply(self, gate: &mut [i16], weights: &[i16], bias: &[i64]) {
        let count = gate.len() as i64;
        let sum: i64 = gate.iter().map(|&x| i64::from(x)).sum();
        let squares: i64 = gate.iter().map(|&x| i64::from(x).pow(2)).sum();
        let mean = sum * 1024 / count;
        let variance = ((squares * ((1 << 20) / count) - mean * mean) / (1 << 20)) as i32;
        let inverse = inverse_sqrt(if variance < 1 { self.least_variance } else { variance });
        for ((x, &weight), &bias) in gate.iter_mut().zip(weights).zip(bias) {
            let normal = inverse.apply(1024 * i32::from(*x) - mean as i32);
            let weighted = round_div(i64::from(normal.wrapping_mul(weight.into())) + bias, 1024);
            *x = saturate_i16(self.multiplier.apply(weighted as i32));
        }
    }
}

/// The constants of an integer LSTM, and its steps between the matrix products.
#[derive(Clone, Debug, PartialEq)]
pub struct IntegerLstm {
    /// The input, forget, cell and output gates. Without the first, one less the second stands in.
    pub gates: [Option<IntegerGate>; 4],
    /// How the gates' products are scaled.
    pub rounding: Rounding,
    /// Whether the steps are those of TFLite Micro, which also saturates each product on its own.
    pub micro: bool,
    /// The fraction bits of the cell state.
    pub cell_bits: u32,
    /// The range of the cell state.
    pub cell_bounds: (i16, i16),
    /// From the product of the output gate and the squashed cell state to the hidden state.
    pub hidden: (Multiplier, Output),
    /// From the projection's sum to the output state. Without one, the hidden state is the output state.
    pub projection: Option<(Multiplier, Output)>,
}

impl IntegerLstm {
    /// The fraction bits of a gate before its activation.
    pub const GATE_BITS: u32 = 12;

    /// For a node with operands of these types.
    pub fn new(lstm: &Lstm, operands: &[&TensorType]) -> Self {
        let slot = |slot: usize| lstm.operand(slot).map(|index| operands[index]);
        let x = operands[0];
        let [state, cell] = [Lstm::OUTPUT_STATE, Lstm::CELL_STATE].map(|index| slot(index).unwrap_or(x));
        let cell_bits = power_of_two(cell.scale()).map_or(0, i32::unsigned_abs);
        let factor = |weights: &TensorType, data: &TensorType, result: f32| match lstm.micro {
            true => Scale::new(scale(weights) * scale(data) / f64::from(result)),
            false => Scale::new((weights.scale() * data.scale() / result).into()),
        };
        let gate = |gate: usize| {
            let layer_norm = slot(Lstm::LAYER_NORM + gate);
            let sum = if layer_norm.is_some() {
                lstm.intermediates[gate].0
            } else {
                1.0 / f32::from(1u16 << Self::GATE_BITS)
            };
            let cell_scale = 1.0 / f64::from(1 << cell_bits);
            let peephole =
                |weights| Multiplier::new(((cell_scale * scale(weights) / f64::from(sum)) as f32).into());
            Some(IntegerGate {
                input: factor(slot(Lstm::WEIGHTS + gate)?, x, sum),
                recurrent: factor(slot(Lstm::RECURRENT + gate)?, state, sum),
                peephole: Lstm::PEEPHOLES[gate].and_then(slot).map(peephole),
                layer_norm: layer_norm.map(|weights| LayerNorm {
                    multiplier: Multiplier::new(scale(weights)).shifted(Self::GATE_BITS.cast_signed()),
                    least_variance: ((10000.0 * weights.scale()) as i32).max(1),
                }),
            })
        };

        let output = Output::new(state, Activation::None);
        let own = lstm.intermediates.get(4).filter(|_| !lstm.micro);
        let (hidden_scale, zero_point) = own.copied().unwrap_or((state.scale(), state.zero_point()));
        // LiteRT negates it on the way into a projection, and again on the way out.
        let zero_point = if slot(Lstm::PROJECTION).is_some() { -zero_point } else { zero_point };
        let hidden = 1.0 / f64::from(1 << 30) / f64::from(hidden_scale);
        let projection = slot(Lstm::PROJECTION).map(|weights| {
            let (min, max) = match (lstm.projection_clip / state.scale()) as i8 {
                clip @ 1.. => ((-clip).into(), clip.into()),
                _ => (output.min, output.max),
            };
            (
                Multiplier::new((weights.scale() * hidden_scale / state.scale()).into()),
                Output { min, max, ..output },
            )
        });
        Self {
            gates: std::array::from_fn(gate),
            rounding: if x.dtype == DType::I16 { Rounding::Wide } else { Rounding::Double },
            micro: lstm.micro,
            cell_bits,
            cell_bounds: match (lstm.cell_clip / cell.scale()) as i16 {
                clip @ 1.. => (-clip, clip),
                _ => (i16::MIN, i16::MAX),
            },
            hidden: (
                Multiplier::new(if lstm.micro { hidden } else { (hidden as f32).into() }),
                Output { zero_point, ..output },
            ),
            projection,
        }
    }

    /// A gate's sum so far, with one more scaled product.
    #[inline]
    pub fn accumulate(&self, gate: i16, product: i64, scale: Scale) -> i16 {
        let scaled = scale.apply(product, self.rounding);
        saturate_i16(i64::from(gate) + if self.micro { saturate_i16(scaled).into() } else { scaled })
    }

    /// The activation of the input, forget and output gates, in Q15.
    pub fn logistic(&self, gate: i16) -> i16 {
        if self.micro {
            Sigmoid16::for_fraction_bits(Self::GATE_BITS).logistic(gate)
        } else {
            fixed::logistic_q15(gate)
        }
    }

    /// The activation of the cell gate, in Q15.
    pub fn tanh(&self, gate: i16) -> i16 {
        self.tanh_with(gate, Self::GATE_BITS)
    }

    /// The squashed cell state, in Q15.
    pub fn cell_tanh(&self, cell: i16) -> i16 {
        self.tanh_with(cell, self.cell_bits)
    }

    fn tanh_with(&self, x: i16, bits: u32) -> i16 {
        if self.micro { Sigmoid16::for_fraction_bits(bits).tanh(x) } else { fixed::tanh_q15(x, bits) }
    }

    /// The next cell state, from the activated input, forget and cell gates.
    pub fn next_cell(&self, cell: i16, [input, forget, candidate]: [i16; 3]) -> i16 {
        let product = |a: i16, b: i16, shift: u32| {
            let product = i32::from(a) * i32::from(b);
            let halving = Multiplier { mantissa: 1 << 30, exponent: 1 - shift.cast_signed() };
            saturate_i16(if self.micro { halving.apply(product) } else { round_shift(product, shift) })
        };
        let sum = product(forget, cell, 15).saturating_add(product(input, candidate, 30 - self.cell_bits));
        sum.clamp(self.cell_bounds.0, self.cell_bounds.1)
    }

    /// The stored hidden state, from the activated output gate.
    pub fn next_hidden(&self, cell: i16, output_gate: i16) -> i32 {
        let (multiplier, output) = self.hidden;
        output.store(multiplier.apply(i32::from(output_gate) * i32::from(self.cell_tanh(cell))))
    }
}

/// The constants of an integer SVDF. Like LiteRT's, it ignores its activation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntegerSvdf {
    /// From the product with the feature weights to the state.
    pub feature: (Multiplier, Output),
    /// From the product with the time weights, and the bias, to the result.
    pub time: (Multiplier, Output),
}

impl IntegerSvdf {
    /// For a node with operands of these types.
    pub fn new(operands: &[&TensorType], result: &TensorType) -> Self {
        let stage = |data: &TensorType, weights: &TensorType, result: &TensorType| {
            let factor = data.scale() * weights.scale() / result.scale();
            (Multiplier::new(factor.into()), Output::new(result, Activation::None))
        };
        Self {
            feature: stage(operands[0], operands[1], operands[3]),
            time: stage(operands[3], operands[2], result),
        }
    }
}
