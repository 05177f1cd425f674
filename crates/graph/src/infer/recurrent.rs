//! Rules for the recurrent operators, and for detection post-processing.

use super::{Application, Rule, types};
use crate::DType::{self, F32, I8, I16, I32, I64, U8};
use crate::error::require;
use crate::geometry::Sequence;
use crate::op::{CellActivation, Detection, Gru, Lstm};
use crate::quant::power_of_two;
use crate::{OpError, Shape};

impl Application<'_> {
    /// Checks an operand's type and shape, and that narrow integers have a scale.
    fn expect(&self, index: usize, what: &str, dtypes: &[DType], shape: &[usize]) -> Rule<()> {
        let ty = self.ty(index);
        types::one_of(what, ty, dtypes)?;
        require!(ty.shape == shape, "{what} must have the shape {shape:?}, not {:?}", ty.shape);
        if types::QUANTIZED.contains(&ty.dtype) {
            types::symmetric_if_wide(what, ty)?;
        }
        Ok(())
    }

    /// Checks a state, whose shape is free, and the result that replaces it. Gives that shape.
    fn state(&self, index: usize, what: &str, dtype: DType, count: [usize; 2], result: usize) -> Rule {
        let ty = self.ty(index);
        self.expect(index, what, &[dtype], &ty.shape)?;
        self.holds(index, what, count[0].saturating_mul(count[1]))?;
        types::keeps(ty, self.results[result])?;
        Ok(ty.shape.clone())
    }

    pub(super) fn lstm(&self, lstm: &Lstm) -> Rule<Vec<Shape>> {
        let has = |slot: usize| lstm.operand(slot).is_some();
        let required = |slot: usize| {
            lstm.operand(slot).ok_or_else(|| OpError::Invalid(format!("operand {slot} is missing")))
        };
        required(Lstm::INPUT)?;
        let x = self.x();
        types::one_of("the input", x, if lstm.micro { &[F32, I8, I16] } else { &[F32, I8] })?;
        types::keeps(x, self.result())?;
        require!(matches!(x.rank(), 2 | 3), "the input must have rank 2 or 3, not the shape {:?}", x.shape);
        let Sequence { batch, features, .. } = Sequence::of_lstm(lstm, &x.shape);
        let model = required(Lstm::RECURRENT + 3)?;
        let [cells, outputs] = self.sizes(model, "the recurrent weights")?;
        require!(
            ![cells, outputs, features].contains(&0),
            "it has {features} inputs, {cells} cells and {outputs} outputs"
        );

        let (weights, peepholes, bias, cell): (&[DType], _, _, _) = match (x.dtype, self.ty(model).dtype) {
            (F32, I8) => (&[I8], I8, F32, F32),
            (F32, _) => (&[F32], F32, F32, F32),
            (I8, _) => (&[I8], I16, I32, I16),
            _ => (&[I8], I16, I64, I16),
        };
        let (has_peepholes, has_norm) = (Lstm::PEEPHOLES[3].is_some_and(has), has(Lstm::LAYER_NORM + 3));
        let part = |slot: usize, wanted: bool, what: &str, dtypes: &[DType], shape: &[usize]| -> Rule<()> {
            require!(wanted || !has(slot), "operand {slot} ({what}) does not go with the others");
            if wanted {
                self.expect(required(slot)?, &format!("operand {slot} ({what})"), dtypes, shape)
            } else {
                Ok(())
            }
        };
        for gate in 0..4 {
            let exists = gate > 0 || has(Lstm::WEIGHTS);
            part(Lstm::WEIGHTS + gate, exists, "weights", weights, &[cells, features])?;
            part(Lstm::RECURRENT + gate, exists, "recurrent weights", weights, &[cells, outputs])?;
            part(Lstm::BIAS + gate, exists, "bias", &[bias], &[cells])?;
            part(Lstm::LAYER_NORM + gate, exists && has_norm, "layer norm", &[cell], &[cells])?;
            if let Some(slot) = Lstm::PEEPHOLES[gate] {
                part(slot, exists && has_peepholes, "peephole", &[peepholes], &[cells])?;
            }
        }
        let projects = has(Lstm::PROJECTION);
        part(Lstm::PROJECTION, projects || cells != outputs, "projection", weights, &[outputs, cells])?;
        part(
            Lstm::PROJECTION_BIAS,
            projects && has(Lstm::PROJECTION_BIAS),
            "projection bias",
            &[bias],
            &[outputs],
        )?;
        let cell_state = required(Lstm::CELL_STATE)?;
        let shapes = vec![
            [&x.shape[..x.rank() - 1], &[outputs]].concat(),
            self.state(required(Lstm::OUTPUT_STATE)?, "the output state", x.dtype, [batch, outputs], 1)?,
            self.state(cell_state, "the cell state", cell, [batch, cells], 2)?,
        ];
        require!(
            lstm.cell_clip >= 0.0 && lstm.projection_clip >= 0.0,
            "the clips cannot be {} and {}",
            lstm.cell_clip,
            lstm.projection_clip
        );
        if x.dtype != F32 {
            self.integer_lstm(lstm, self.ty(cell_state).scale(), has_norm)?;
        }
        Ok(shapes)
    }

    fn integer_lstm(&self, lstm: &Lstm, cell_scale: f32, has_norm: bool) -> Rule<()> {
        types::symmetric_if_wide("the input", self.x())?;
        require!(lstm.activation == CellActivation::Tanh, "on integers its activation must be tanh");
        let bits = if lstm.micro { 1..=15 } else { 9..=15 };
        require!(
            power_of_two(cell_scale).is_some_and(|exponent| bits.contains(&-exponent)),
            "the cell state's scale must be a power of two from 2^-15 to 2^-{}, not {cell_scale}",
            bits.start()
        );
        require!(!(lstm.micro && lstm.has_extras()), "TFLite Micro has only the plain form");
        let count = lstm.intermediates.len();
        require!(count >= 5 || !has_norm, "a layer norm needs 5 intermediate tensors, not {count}");
        for gate in (0..4).filter(|gate| lstm.operand(Lstm::LAYER_NORM + gate).is_some()) {
            types::channel("an intermediate tensor", I16, lstm.intermediates[gate])?;
        }
        if let Some(&hidden) = lstm.intermediates.get(4).filter(|_| !lstm.micro) {
            types::channel("the hidden state", I8, hidden)?;
        }
        Ok(())
    }

    pub(super) fn svdf(&self, rank: usize) -> Rule<Vec<Shape>> {
        let x = self.x();
        let [batch, features] = self.sizes(0, "the input")?;
        let [filters, memory] = self.sizes(2, "the time weights")?;
        self.expect(0, "the input", &[F32, I8], &x.shape)?;
        types::keeps(x, self.result())?;
        require!(
            ![rank, features, filters, memory].contains(&0) && filters % rank == 0,
            "rank {rank} does not suit {filters} filters of {features} features and {memory} steps"
        );
        let (weights, time_weights, state, bias): (&[DType], &[DType], _, _) =
            match (x.dtype, self.ty(1).dtype) {
                (F32, I8) => (&[I8], &[I8], F32, F32),
                (F32, _) => (&[F32], &[F32], F32, F32),
                _ => (&[I8], &[I16, I8], self.ty(2).dtype, I32),
            };
        if x.dtype == I8 {
            types::per_tensor("the result", self.result())?;
        }
        self.expect(1, "the feature weights", weights, &[filters, features])?;
        self.expect(2, "the time weights", time_weights, &[filters, memory])?;
        if self.operands.len() > 4 {
            self.expect(4, "the bias", &[bias], &[filters / rank])?;
        }
        Ok(vec![
            vec![batch, filters / rank],
            self.state(3, "the state", state, [batch, filters * memory], 1)?,
        ])
    }

    pub(super) fn gru(&self, gru: &Gru) -> Rule {
        let required = |slot: usize| {
            gru.operand(slot).ok_or_else(|| OpError::Invalid(format!("operand {slot} is missing")))
        };
        let x: [usize; 3] = self.sizes(required(Gru::INPUT)?, "the input")?;
        types::one_of("the input", self.x(), &[F32])?;
        self.moved()?;
        let state = required(Gru::STATE)?;
        let [states, units] = self.sizes(state, "the state")?;
        let sequence = Sequence::of_gru(gru, &x, states);
        require!(
            ![units, sequence.features].contains(&0),
            "it has {} inputs and {units} units",
            sequence.features
        );
        self.expect(state, "the state", &[F32], &[sequence.batch, units])?;
        self.expect(required(Gru::WEIGHTS)?, "the weights", &[F32], &[3 * units, sequence.features])?;
        self.expect(required(Gru::RECURRENT)?, "the recurrent weights", &[F32], &[3 * units, units])?;
        for bias in [Gru::BIAS, Gru::RECURRENT_BIAS].into_iter().filter_map(|slot| gru.operand(slot)) {
            self.expect(bias, "a bias", &[F32], &[3 * units])?;
        }
        let steps = if gru.return_sequences { sequence.steps } else { 1 };
        Ok(Sequence { steps, features: units, ..sequence }.shape())
    }

    pub(super) fn detection(&self, options: &Detection) -> Rule<Vec<Shape>> {
        let [_, boxes, coordinates] = self.sizes(0, "the offsets")?;
        let [_, _, columns] = self.sizes(1, "the scores")?;
        self.expect(0, "the offsets", &[F32, U8, I8], &[1, boxes, coordinates.max(4)])?;
        self.expect(1, "the scores", &[F32, U8, I8], &[1, boxes, columns])?;
        self.expect(2, "the anchors", &[F32, U8, I8], &[boxes, 4])?;
        self.results.iter().try_for_each(|result| types::one_of("the results", result, &[F32]))?;
        let Detection { classes, iou_threshold, max_classes_per_detection: per_box, .. } = *options;
        require!(
            classes > 0 && matches!(columns.checked_sub(classes), Some(0 | 1)),
            "{columns} columns of scores do not suit {classes} classes"
        );
        require!(iou_threshold > 0.0 && iou_threshold <= 1.0, "the IoU threshold cannot be {iou_threshold}");
        require!(per_box > 0, "a detection must have at least one class");
        let rows = options.max_detections.saturating_mul(per_box);
        Ok(vec![vec![1, rows, 4], vec![1, rows], vec![1, rows], vec![1]])
    }
}
