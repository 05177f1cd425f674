//! Writes model files, right or wrong, from slots and values.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

#[derive(Clone)]
pub enum Field {
    Byte(i8),
    Int(i32),
    Long(u64),
    Bytes(Vec<u8>),
    Ints(Vec<i32>),
    Longs(Vec<i64>),
    Floats(Vec<f32>),
    Table(Table),
    Tables(Vec<Table>),
    /// A vector whose entries all lead to one table.
    Repeated(Table, usize),
}

use Field::{Byte, Bytes, Floats, Int, Ints, Longs, Tables};

#[derive(Clone, Default)]
pub struct Table(Vec<(u16, Field)>);

pub fn table<const N: usize>(fields: [(u16, Field); N]) -> Table {
    Table(fields.into())
}

pub fn text(text: &str) -> Field {
    Bytes(text.into())
}

impl Table {
    pub fn with(mut self, slot: u16, field: Field) -> Self {
        self.0.retain(|(other, _)| *other != slot);
        self.0.push((slot, field));
        self
    }

    /// For a tensor.
    pub fn buffer(self, index: i32) -> Self {
        self.with(2, Int(index))
    }

    /// For a tensor.
    pub fn quantized(self, scales: &[f32], zero_points: &[i64]) -> Self {
        self.with(4, Field::Table(table([(2, Floats(scales.into())), (3, Longs(zero_points.into()))])))
    }

    /// For an operator.
    pub fn options<const N: usize>(self, tag: i8, fields: [(u16, Field); N]) -> Self {
        self.with(3, Byte(tag)).with(4, Field::Table(table(fields)))
    }

    /// For a model.
    pub fn file(&self, identifier: &str) -> Vec<u8> {
        let mut builder = FlatBufferBuilder::new();
        let root = self.write(&mut builder);
        builder.finish(root, Some(identifier));
        builder.finished_data().to_vec()
    }

    fn write(&self, builder: &mut FlatBufferBuilder) -> WIPOffset<UnionWIPOffset> {
        let mut write = |field: &Field| match field {
            Byte(_) | Int(_) | Field::Long(_) => None,
            Bytes(items) => Some(builder.create_vector(items).as_union_value()),
            Ints(items) => Some(builder.create_vector(items).as_union_value()),
            Longs(items) => Some(builder.create_vector(items).as_union_value()),
            Floats(items) => Some(builder.create_vector(items).as_union_value()),
            Field::Table(table) => Some(table.write(builder)),
            Tables(tables) => {
                let offsets: Vec<_> = tables.iter().map(|table| table.write(builder)).collect();
                Some(builder.create_vector(&offsets).as_union_value())
            }
            Field::Repeated(table, count) => {
                let offsets = vec![table.write(builder); *count];
                Some(builder.create_vector(&offsets).as_union_value())
            }
        };
        let children: Vec<_> = self.0.iter().map(|(_, field)| write(field)).collect();
        let start = builder.start_table();
        for ((slot, field), child) in self.0.iter().zip(children) {
            let entry = 4 + 2 * slot;
            match *field {
                Byte(number) => builder.push_slot_always(entry, number),
                Int(number) => builder.push_slot_always(entry, number),
                Field::Long(number) => builder.push_slot_always(entry, number),
                _ => builder.push_slot_always(entry, child.unwrap()),
            }
        }
        builder.end_table(start).as_union_value()
    }
}

pub const F32: i8 = 0;
pub const I32: i8 = 2;
pub const I64: i8 = 4;
pub const BOOL: i8 = 6;
pub const I16: i8 = 7;
pub const I8: i8 = 9;
pub const U64: i8 = 12;
pub const RESOURCE: i8 = 13;
pub const I4: i8 = 17;

pub fn tensor(dtype: i8, shape: &[i32]) -> Table {
    table([(0, Ints(shape.into())), (1, Byte(dtype))])
}

/// An operator whose `code` is an index into the model's list of them.
pub fn operator(code: i32, inputs: &[i32], outputs: &[i32]) -> Table {
    table([(0, Int(code)), (1, Ints(inputs.into())), (2, Ints(outputs.into()))])
}

pub fn subgraph(tensors: Vec<Table>, inputs: &[i32], operators: Vec<Table>, outputs: &[i32]) -> Table {
    table([(0, Tables(tensors)), (1, Ints(inputs.into())), (2, Ints(outputs.into())), (3, Tables(operators))])
}

pub fn builtin(code: i32) -> Table {
    table([(0, Byte(code.min(127) as i8)), (3, Int(code))])
}

pub fn custom(name: &str) -> Table {
    builtin(32).with(1, text(name))
}

/// The `buffers` are numbered from 1.
pub fn model(codes: Vec<Table>, subgraphs: Vec<Table>, buffers: &[&[u8]]) -> Table {
    let buffers =
        [&[][..]].into_iter().chain(buffers.iter().copied()).map(|data| table([(0, Bytes(data.to_vec()))]));
    table([(0, Int(3)), (1, Tables(codes)), (2, Tables(subgraphs)), (4, Tables(buffers.collect()))])
}
