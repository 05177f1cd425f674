//! The vector instructions that work on registers alone: their names, their bits and their operands.

use std::fmt::{self, Display, Formatter};

use crate::native::Register;

/// Which lanes an instruction's operands have, and where the encoding says so. `size` is that of
/// the narrowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Same,
    /// Compares with zero.
    Zero,
    Float,
    /// Lanes make no difference.
    Bits,
    /// From one half of each operand to lanes of twice the size.
    Long,
    /// The same for the last operand only.
    Wide,
    /// From pairs of lanes to lanes of twice the size.
    Pairs,
    /// To one half of the result, from lanes of twice the size.
    Narrow,
    FloatLong,
    FloatNarrow,
    /// [`Long`](Self::Long), as a shift by nothing.
    Extend,
    /// By the immediate.
    ShiftLeft,
    ShiftRight,
    /// From bytes to 32-bit sums.
    Dot,
    /// The immediate is the index of the last operand's one lane.
    DotByElement,
    FloatByElement,
    LongByElement,
    Duplicate,
    /// The immediate has the index of the result's lane in its high four bits.
    Insert,
    /// The immediate counts the bytes to skip.
    Extract,
    /// The first operand is a table of one more register than the immediate.
    Table,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Mnemonic {
    name: &'static str,
    bits: u32,
    shape: Shape,
}

/// The bit that mostly tells the unsigned instruction from the signed.
const U: u32 = 1 << 29;
/// The bit that tells float instructions of one opcode apart.
const A: u32 = 1 << 23;
/// The bit for all 128 bits, or for the high half.
const Q: u32 = 1 << 30;

// The classes of the Arm Architecture Reference Manual's index by encoding.

const fn three_same(opcode: u32) -> u32 {
    0x0e20_0400 | opcode << 11
}

const fn three_different(opcode: u32) -> u32 {
    0x0e20_0000 | opcode << 12
}

const fn two_miscellaneous(opcode: u32) -> u32 {
    0x0e20_0800 | opcode << 12
}

const fn shift_by_immediate(opcode: u32) -> u32 {
    0x0f00_0400 | opcode << 11
}

const fn permute(opcode: u32) -> u32 {
    0x0e00_0800 | opcode << 12
}

const fn by_element(size: u32, opcode: u32) -> u32 {
    0x0f00_0000 | size << 22 | opcode << 12
}

macro_rules! mnemonics {
    ($($constant:ident $name:literal $shape:ident $bits:expr;)*) => {
        $(pub(super) const $constant: &Mnemonic = &Mnemonic { name: $name, bits: $bits, shape: Shape::$shape };)*

    };
}

mnemonics! {
    ADD "add" Same three_same(0b10000);
    SUB "sub" Same three_same(0b10000) | U;
    MUL "mul" Same three_same(0b10011);
    MLA "mla" Same three_same(0b10010);
    SMAX "smax" Same three_same(0b01100);
    UMAX "umax" Same three_same(0b01100) | U;
    SMIN "smin" Same three_same(0b01101);
    UMIN "umin" Same three_same(0b01101) | U;
    UMAXP "umaxp" Same three_same(0b10100) | U;
    ADDP "addp" Same three_same(0b10111);
    CMEQ "cmeq" Same three_same(0b10001) | U;
    CMGT "cmgt" Same three_same(0b00110);
    CMHI "cmhi" Same three_same(0b00110) | U;
    SSHL "sshl" Same three_same(0b01000);
    USHL "ushl" Same three_same(0b01000) | U;
    SRSHL "srshl" Same three_same(0b01010);
    SQRDMULH "sqrdmulh" Same three_same(0b10110) | U;
    NEG "neg" Same two_miscellaneous(0b01011) | U;
    REV64 "rev64" Same two_miscellaneous(0b00000);
    CMLT "cmlt" Zero two_miscellaneous(0b01010);

    AND "and" Bits three_same(0b00011);
    ORR "orr" Bits three_same(0b00011) | 2 << 22;
    EOR "eor" Bits three_same(0b00011) | U;
    BSL "bsl" Bits three_same(0b00011) | U | 1 << 22;
    BIT "bit" Bits three_same(0b00011) | U | 2 << 22;

    FADD "fadd" Float three_same(0b11010);
    FSUB "fsub" Float three_same(0b11010) | A;
    FMUL "fmul" Float three_same(0b11011) | U;
    FDIV "fdiv" Float three_same(0b11111) | U;
    FMLA "fmla" Float three_same(0b11001);
    FMAX "fmax" Float three_same(0b11110);
    FMIN "fmin" Float three_same(0b11110) | A;
    FMAXNM "fmaxnm" Float three_same(0b11000);
    FMINNM "fminnm" Float three_same(0b11000) | A;
    FCMEQ "fcmeq" Float three_same(0b11100);
    FCMGE "fcmge" Float three_same(0b11100) | U;
    FCMGT "fcmgt" Float three_same(0b11100) | U | A;
    FSQRT "fsqrt" Float two_miscellaneous(0b11111) | U | A;
    FRINTN "frintn" Float two_miscellaneous(0b11000);
    FRINTP "frintp" Float two_miscellaneous(0b11000) | A;
    FRINTM "frintm" Float two_miscellaneous(0b11001);
    FRINTZ "frintz" Float two_miscellaneous(0b11001) | A;
    FCVTZS "fcvtzs" Float two_miscellaneous(0b11011) | A;
    SCVTF "scvtf" Float two_miscellaneous(0b11101);
    FCVTL "fcvtl" FloatLong two_miscellaneous(0b10111);
    FCVTN "fcvtn" FloatNarrow two_miscellaneous(0b10110);

    SMULL "smull" Long three_different(0b1100);
    UMULL "umull" Long three_different(0b1100) | U;
    SMLAL "smlal" Long three_different(0b1000);
    UMLAL "umlal" Long three_different(0b1000) | U;
    SADDW "saddw" Wide three_different(0b0001);
    UADDW "uaddw" Wide three_different(0b0001) | U;
    UADDLP "uaddlp" Pairs two_miscellaneous(0b00010) | U;
    XTN "xtn" Narrow two_miscellaneous(0b10010);
    SQXTN "sqxtn" Narrow two_miscellaneous(0b10100);
    SQXTUN "sqxtun" Narrow two_miscellaneous(0b10010) | U;
    SXTL "sxtl" Extend shift_by_immediate(0b10100);
    UXTL "uxtl" Extend shift_by_immediate(0b10100) | U;

    SHL "shl" ShiftLeft shift_by_immediate(0b01010);
    SSHR "sshr" ShiftRight shift_by_immediate(0b00000);
    USHR "ushr" ShiftRight shift_by_immediate(0b00000) | U;
    SSRA "ssra" ShiftRight shift_by_immediate(0b00010);
    USRA "usra" ShiftRight shift_by_immediate(0b00010) | U;

    SDOT "sdot" Dot 0x0e80_9400;
    USDOT "usdot" Dot 0x0e80_9c00;
    SMMLA "smmla" Dot 0x0e80_a400;
    SDOT_BY_ELEMENT "sdot" DotByElement by_element(2, 0b1110);
    FMLA_BY_ELEMENT "fmla" FloatByElement by_element(2, 0b0001);
    FMUL_BY_ELEMENT "fmul" FloatByElement by_element(2, 0b1001);
    SMLAL_BY_ELEMENT "smlal" LongByElement by_element(1, 0b0010);

    UZP1 "uzp1" Same permute(0b001);
    TRN1 "trn1" Same permute(0b010);
    ZIP1 "zip1" Same permute(0b011);
    UZP2 "uzp2" Same permute(0b101);
    TRN2 "trn2" Same permute(0b110);
    ZIP2 "zip2" Same permute(0b111);
    DUP "dup" Duplicate 0x0e00_0400;
    INS "ins" Insert 0x2e00_0400;
    EXT "ext" Extract 0x2e00_0000;
    TBL "tbl" Table 0x0e00_0000;
    TBX "tbx" Table 0x0e00_1000;
}

/// An instruction without its registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Simd {
    pub mnemonic: &'static Mnemonic,
    /// The bytes in a lane.
    pub size: u8,
    /// Whether it works on the high half, if on a half.
    pub high: bool,
    pub immediate: u8,
}

impl Mnemonic {
    pub(super) fn on(&'static self, size: usize) -> Simd {
        Simd { mnemonic: self, size: size as u8, high: false, immediate: 0 }
    }
}

impl Simd {
    pub(super) fn half(self, high: bool) -> Self {
        Self { high, ..self }
    }

    pub(super) fn with(self, immediate: u8) -> Self {
        Self { immediate, ..self }
    }

    fn works_on_half(self) -> bool {
        use Shape::*;
        matches!(self.mnemonic.shape, Long | Wide | Narrow | FloatLong | FloatNarrow | Extend | LongByElement)
    }
}

/// An instruction with its registers, which the manual calls d, n and m.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placed {
    pub simd: Simd,
    pub result: Register,
    pub first: Register,
    pub second: Option<Register>,
}

impl Placed {
    pub fn word(self) -> u32 {
        let Simd { mnemonic, size, high, immediate } = self.simd;
        let (size, immediate) = (u32::from(size), u32::from(immediate));
        let lane = |index: u32| (2 * index + 1) * size;
        let fields = match mnemonic.shape {
            Shape::Same | Shape::Zero | Shape::Long | Shape::Wide | Shape::Pairs | Shape::Narrow => {
                size.ilog2() << 22
            }
            Shape::Float => (size / 8) << 22,
            Shape::FloatLong | Shape::FloatNarrow => (size / 4) << 22,
            Shape::Bits | Shape::Dot => 0,
            Shape::Extend | Shape::ShiftLeft => (8 * size + immediate) << 16,
            Shape::ShiftRight => (16 * size - immediate) << 16,
            Shape::DotByElement | Shape::FloatByElement => (immediate >> 1) << 11 | (immediate & 1) << 21,
            Shape::LongByElement => (immediate >> 2) << 11 | (immediate & 3) << 20,
            Shape::Duplicate => lane(immediate) << 16,
            Shape::Insert => lane(immediate >> 4) << 16 | ((immediate & 15) * size) << 11,
            Shape::Extract => immediate << 11,
            Shape::Table => immediate << 13,
        };
        let registers =
            u32::from(self.second.unwrap_or(0)) << 16 | u32::from(self.first) << 5 | u32::from(self.result);
        mnemonic.bits | fields | registers | if high || !self.simd.works_on_half() { Q } else { 0 }
    }
}

/// The letter for this many bytes.
pub(super) fn letter(bytes: u8) -> char {
    ['b', 'h', 's', 'd', 'q'][bytes.ilog2() as usize]
}

impl Display for Placed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Simd { mnemonic, size, high, immediate } = self.simd;
        let lanes = |bytes: u8, size: u8| format!("{}{}", bytes / size, letter(size));
        let element = |index: u8| format!("{}[{index}]", letter(size));
        let (whole, half, bytes) =
            (|| lanes(16, size), || lanes(if high { 16 } else { 8 }, size), || lanes(16, 1));
        let wide = || lanes(16, 2 * size);
        let [result, first, second] = match mnemonic.shape {
            Shape::Same | Shape::Zero | Shape::Float | Shape::ShiftLeft | Shape::ShiftRight => {
                [whole(), whole(), whole()]
            }
            Shape::Bits | Shape::Extract | Shape::Table => [bytes(), bytes(), bytes()],
            Shape::Long | Shape::FloatLong | Shape::Extend => [wide(), half(), half()],
            Shape::Wide => [wide(), wide(), half()],
            Shape::Pairs => [wide(), whole(), whole()],
            Shape::Narrow | Shape::FloatNarrow => [half(), wide(), wide()],
            Shape::Dot => [lanes(16, 4), bytes(), bytes()],
            Shape::DotByElement => [lanes(16, 4), bytes(), format!("4b[{immediate}]")],
            Shape::FloatByElement => [whole(), whole(), element(immediate)],
            Shape::LongByElement => [wide(), half(), element(immediate)],
            Shape::Duplicate => [whole(), element(immediate), whole()],
            Shape::Insert => [element(immediate >> 4), element(immediate & 15), whole()],
        };
        write!(f, "{}{} v{}.{result}, ", mnemonic.name, if high { "2" } else { "" }, self.result)?;
        match (mnemonic.shape, immediate) {
            (Shape::Table, 0) => write!(f, "{{v{}.{first}}}", self.first)?,
            (Shape::Table, more) => write!(f, "{{v{}.{first}-v{}.{first}}}", self.first, self.first + more)?,
            _ => write!(f, "v{}.{first}", self.first)?,
        }
        if let Some(register) = self.second {
            write!(f, ", v{register}.{second}")?;
        }
        if matches!(mnemonic.shape, Shape::Zero | Shape::ShiftLeft | Shape::ShiftRight | Shape::Extract) {
            write!(f, ", #{immediate}")?;
        }
        Ok(())
    }
}
