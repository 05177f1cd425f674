//! Each instruction that selection may choose, in 256 bits with VEX and in 512 bits with EVEX.

use iced_x86::Code::{self, *};

use crate::native::Folds;

/// One operation at both widths. `INVALID` marks a width that lacks it.
#[derive(Clone, Copy)]
pub(super) struct Encodings {
    pub vex: Code,
    pub evex: Code,
    /// What the EVEX form can read from memory. The VEX form reads whole vectors.
    pub folds: Folds,
}

const fn whole(vex: Code, evex: Code) -> Encodings {
    Encodings { vex, evex, folds: Folds::WHOLE }
}

const fn splat_4(vex: Code, evex: Code) -> Encodings {
    Encodings { vex, evex, folds: Folds::WHOLE.union(Folds::SPLAT_4) }
}

const fn splat_8(vex: Code, evex: Code) -> Encodings {
    Encodings { vex, evex, folds: Folds::WHOLE.union(Folds::SPLAT_8) }
}

const NONE: Encodings = whole(INVALID, INVALID);

// Integers. A list of four is for lanes of 1, 2, 4 and 8 bytes.

pub(super) const ADD: [Encodings; 4] = [
    whole(VEX_Vpaddb_ymm_ymm_ymmm256, EVEX_Vpaddb_zmm_k1z_zmm_zmmm512),
    whole(VEX_Vpaddw_ymm_ymm_ymmm256, EVEX_Vpaddw_zmm_k1z_zmm_zmmm512),
    splat_4(VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32),
    splat_8(VEX_Vpaddq_ymm_ymm_ymmm256, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const SUB: [Encodings; 4] = [
    whole(VEX_Vpsubb_ymm_ymm_ymmm256, EVEX_Vpsubb_zmm_k1z_zmm_zmmm512),
    whole(VEX_Vpsubw_ymm_ymm_ymmm256, EVEX_Vpsubw_zmm_k1z_zmm_zmmm512),
    splat_4(VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32),
    splat_8(VEX_Vpsubq_ymm_ymm_ymmm256, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const MUL: [Encodings; 4] = [
    NONE,
    whole(VEX_Vpmullw_ymm_ymm_ymmm256, EVEX_Vpmullw_zmm_k1z_zmm_zmmm512),
    splat_4(VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32),
    splat_8(INVALID, EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const MIN_SIGNED: [Encodings; 4] = [
    whole(VEX_Vpminsb_ymm_ymm_ymmm256, EVEX_Vpminsb_zmm_k1z_zmm_zmmm512),
    whole(VEX_Vpminsw_ymm_ymm_ymmm256, EVEX_Vpminsw_zmm_k1z_zmm_zmmm512),
    splat_4(VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32),
    splat_8(INVALID, EVEX_Vpminsq_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const MIN_UNSIGNED: [Encodings; 4] = [
    whole(VEX_Vpminub_ymm_ymm_ymmm256, EVEX_Vpminub_zmm_k1z_zmm_zmmm512),
    whole(VEX_Vpminuw_ymm_ymm_ymmm256, EVEX_Vpminuw_zmm_k1z_zmm_zmmm512),
    splat_4(VEX_Vpminud_ymm_ymm_ymmm256, EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32),
    splat_8(INVALID, EVEX_Vpminuq_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const MAX_SIGNED: [Encodings; 4] = [
    whole(VEX_Vpmaxsb_ymm_ymm_ymmm256, EVEX_Vpmaxsb_zmm_k1z_zmm_zmmm512),
    whole(VEX_Vpmaxsw_ymm_ymm_ymmm256, EVEX_Vpmaxsw_zmm_k1z_zmm_zmmm512),
    splat_4(VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32),
    splat_8(INVALID, EVEX_Vpmaxsq_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const MAX_UNSIGNED: [Encodings; 4] = [
    whole(VEX_Vpmaxub_ymm_ymm_ymmm256, EVEX_Vpmaxub_zmm_k1z_zmm_zmmm512),
    whole(VEX_Vpmaxuw_ymm_ymm_ymmm256, EVEX_Vpmaxuw_zmm_k1z_zmm_zmmm512),
    splat_4(VEX_Vpmaxud_ymm_ymm_ymmm256, EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32),
    splat_8(INVALID, EVEX_Vpmaxuq_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const EQUAL: [Encodings; 4] = [
    whole(VEX_Vpcmpeqb_ymm_ymm_ymmm256, EVEX_Vpcmpeqb_kr_k1_zmm_zmmm512),
    whole(VEX_Vpcmpeqw_ymm_ymm_ymmm256, EVEX_Vpcmpeqw_kr_k1_zmm_zmmm512),
    splat_4(VEX_Vpcmpeqd_ymm_ymm_ymmm256, EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32),
    splat_8(VEX_Vpcmpeqq_ymm_ymm_ymmm256, EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64),
];
pub(super) const GREATER: [Encodings; 4] = [
    whole(VEX_Vpcmpgtb_ymm_ymm_ymmm256, EVEX_Vpcmpgtb_kr_k1_zmm_zmmm512),
    whole(VEX_Vpcmpgtw_ymm_ymm_ymmm256, EVEX_Vpcmpgtw_kr_k1_zmm_zmmm512),
    splat_4(VEX_Vpcmpgtd_ymm_ymm_ymmm256, EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32),
    splat_8(VEX_Vpcmpgtq_ymm_ymm_ymmm256, EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64),
];
pub(super) const COMPARE_SIGNED: [Encodings; 4] = [
    whole(INVALID, EVEX_Vpcmpb_kr_k1_zmm_zmmm512_imm8),
    whole(INVALID, EVEX_Vpcmpw_kr_k1_zmm_zmmm512_imm8),
    splat_4(INVALID, EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8),
    splat_8(INVALID, EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8),
];
pub(super) const COMPARE_UNSIGNED: [Encodings; 4] = [
    whole(INVALID, EVEX_Vpcmpub_kr_k1_zmm_zmmm512_imm8),
    whole(INVALID, EVEX_Vpcmpuw_kr_k1_zmm_zmmm512_imm8),
    splat_4(INVALID, EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8),
    splat_8(INVALID, EVEX_Vpcmpuq_kr_k1_zmm_zmmm512b64_imm8),
];
pub(super) const SHIFT_LEFT: [Encodings; 4] = [
    NONE,
    whole(VEX_Vpsllw_ymm_ymm_imm8, EVEX_Vpsllw_zmm_k1z_zmmm512_imm8),
    splat_4(VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8),
    splat_8(VEX_Vpsllq_ymm_ymm_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8),
];
pub(super) const SHIFT_RIGHT_UNSIGNED: [Encodings; 4] = [
    NONE,
    whole(VEX_Vpsrlw_ymm_ymm_imm8, EVEX_Vpsrlw_zmm_k1z_zmmm512_imm8),
    splat_4(VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8),
    splat_8(VEX_Vpsrlq_ymm_ymm_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8),
];
pub(super) const SHIFT_RIGHT_SIGNED: [Encodings; 4] = [
    NONE,
    whole(VEX_Vpsraw_ymm_ymm_imm8, EVEX_Vpsraw_zmm_k1z_zmmm512_imm8),
    splat_4(VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8),
    splat_8(INVALID, EVEX_Vpsraq_zmm_k1z_zmmm512b64_imm8),
];
pub(super) const VPAND: Encodings = splat_4(VEX_Vpand_ymm_ymm_ymmm256, EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32);
pub(super) const VPOR: Encodings = splat_4(VEX_Vpor_ymm_ymm_ymmm256, EVEX_Vpord_zmm_k1z_zmm_zmmm512b32);
pub(super) const VPXOR: Encodings = splat_4(VEX_Vpxor_ymm_ymm_ymmm256, EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32);
pub(super) const VPSLLVD: Encodings =
    splat_4(VEX_Vpsllvd_ymm_ymm_ymmm256, EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32);
pub(super) const VPSRLVD: Encodings =
    splat_4(VEX_Vpsrlvd_ymm_ymm_ymmm256, EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32);
pub(super) const VPSRAVD: Encodings =
    splat_4(VEX_Vpsravd_ymm_ymm_ymmm256, EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32);
pub(super) const VPMULDQ: Encodings =
    splat_8(VEX_Vpmuldq_ymm_ymm_ymmm256, EVEX_Vpmuldq_zmm_k1z_zmm_zmmm512b64);
pub(super) const VPMULUDQ: Encodings =
    splat_8(VEX_Vpmuludq_ymm_ymm_ymmm256, EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64);
pub(super) const VPMADDWD: Encodings = whole(VEX_Vpmaddwd_ymm_ymm_ymmm256, EVEX_Vpmaddwd_zmm_k1z_zmm_zmmm512);
pub(super) const VPDPWSSD: Encodings =
    splat_4(VEX_Vpdpwssd_ymm_ymm_ymmm256, EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32);
pub(super) const VPDPBUSD: Encodings =
    splat_4(VEX_Vpdpbusd_ymm_ymm_ymmm256, EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32);
pub(super) const VPADDUSB: Encodings = whole(VEX_Vpaddusb_ymm_ymm_ymmm256, EVEX_Vpaddusb_zmm_k1z_zmm_zmmm512);
pub(super) const VPACKSSWB: Encodings =
    whole(VEX_Vpacksswb_ymm_ymm_ymmm256, EVEX_Vpacksswb_zmm_k1z_zmm_zmmm512);
pub(super) const VPACKUSWB: Encodings =
    whole(VEX_Vpackuswb_ymm_ymm_ymmm256, EVEX_Vpackuswb_zmm_k1z_zmm_zmmm512);
pub(super) const VPACKSSDW: Encodings =
    splat_4(VEX_Vpackssdw_ymm_ymm_ymmm256, EVEX_Vpackssdw_zmm_k1z_zmm_zmmm512b32);
pub(super) const VPACKUSDW: Encodings =
    splat_4(VEX_Vpackusdw_ymm_ymm_ymmm256, EVEX_Vpackusdw_zmm_k1z_zmm_zmmm512b32);

// Floats. A list of two is for `F32` and `F64`.

pub(super) const FLOAT_ADD: [Encodings; 2] = [
    splat_4(VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er),
    splat_8(VEX_Vaddpd_ymm_ymm_ymmm256, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er),
];
pub(super) const FLOAT_SUB: [Encodings; 2] = [
    splat_4(VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er),
    splat_8(VEX_Vsubpd_ymm_ymm_ymmm256, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er),
];
pub(super) const FLOAT_MUL: [Encodings; 2] = [
    splat_4(VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er),
    splat_8(VEX_Vmulpd_ymm_ymm_ymmm256, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er),
];
pub(super) const FLOAT_DIV: [Encodings; 2] = [
    splat_4(VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er),
    splat_8(VEX_Vdivpd_ymm_ymm_ymmm256, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er),
];
pub(super) const FLOAT_MIN: [Encodings; 2] = [
    splat_4(VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae),
    splat_8(VEX_Vminpd_ymm_ymm_ymmm256, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae),
];
pub(super) const FLOAT_MAX: [Encodings; 2] = [
    splat_4(VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae),
    splat_8(VEX_Vmaxpd_ymm_ymm_ymmm256, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae),
];
pub(super) const FLOAT_AND: [Encodings; 2] = [
    splat_4(VEX_Vandps_ymm_ymm_ymmm256, EVEX_Vandps_zmm_k1z_zmm_zmmm512b32),
    splat_8(VEX_Vandpd_ymm_ymm_ymmm256, EVEX_Vandpd_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const FLOAT_OR: [Encodings; 2] = [
    splat_4(VEX_Vorps_ymm_ymm_ymmm256, EVEX_Vorps_zmm_k1z_zmm_zmmm512b32),
    splat_8(VEX_Vorpd_ymm_ymm_ymmm256, EVEX_Vorpd_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const FLOAT_XOR: [Encodings; 2] = [
    splat_4(VEX_Vxorps_ymm_ymm_ymmm256, EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32),
    splat_8(VEX_Vxorpd_ymm_ymm_ymmm256, EVEX_Vxorpd_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const FLOAT_SQRT: [Encodings; 2] = [
    splat_4(VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er),
    splat_8(VEX_Vsqrtpd_ymm_ymmm256, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er),
];
pub(super) const FLOAT_COMPARE: [Encodings; 2] = [
    splat_4(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae),
    splat_8(VEX_Vcmppd_ymm_ymm_ymmm256_imm8, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae),
];
pub(super) const FLOAT_ROUND: [Encodings; 2] = [
    splat_4(VEX_Vroundps_ymm_ymmm256_imm8, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae),
    splat_8(VEX_Vroundpd_ymm_ymmm256_imm8, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae),
];
pub(super) const FMA_INTO_ADDEND: [Encodings; 2] = [
    splat_4(VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er),
    splat_8(VEX_Vfmadd231pd_ymm_ymm_ymmm256, EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er),
];
pub(super) const FMA_INTO_FACTOR: [Encodings; 2] = [
    splat_4(VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er),
    splat_8(VEX_Vfmadd213pd_ymm_ymm_ymmm256, EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er),
];

// Conversions. A list of two is for signed and unsigned integers.

pub(super) const VCVTDQ2PS: Encodings =
    splat_4(VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er);
pub(super) const VCVTTPS2DQ: Encodings =
    splat_4(VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae);
pub(super) const VCVTDQ2PD: Encodings =
    splat_4(VEX_Vcvtdq2pd_ymm_xmmm128, EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er);
pub(super) const VCVTPS2PD: Encodings =
    splat_4(VEX_Vcvtps2pd_ymm_xmmm128, EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae);
pub(super) const VCVTTPD2DQ: Encodings =
    splat_8(VEX_Vcvttpd2dq_xmm_ymmm256, EVEX_Vcvttpd2dq_ymm_k1z_zmmm512b64_sae);
pub(super) const VCVTPD2PS: Encodings =
    splat_8(VEX_Vcvtpd2ps_xmm_ymmm256, EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er);
pub(super) const VCVTPH2PS: Encodings = whole(VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae);
pub(super) const VCVTPS2PH: Encodings =
    whole(VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae);
pub(super) const VCVTQQ2PS: Encodings = splat_8(INVALID, EVEX_Vcvtqq2ps_ymm_k1z_zmmm512b64_er);
pub(super) const VCVTQQ2PD: Encodings = splat_8(INVALID, EVEX_Vcvtqq2pd_zmm_k1z_zmmm512b64_er);
pub(super) const WIDEN_1_TO_2: [Encodings; 2] = [
    whole(VEX_Vpmovsxbw_ymm_xmmm128, EVEX_Vpmovsxbw_zmm_k1z_ymmm256),
    whole(VEX_Vpmovzxbw_ymm_xmmm128, EVEX_Vpmovzxbw_zmm_k1z_ymmm256),
];
pub(super) const WIDEN_1_TO_4: [Encodings; 2] = [
    whole(VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128),
    whole(VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128),
];
pub(super) const WIDEN_1_TO_8: [Encodings; 2] = [
    whole(VEX_Vpmovsxbq_ymm_xmmm32, EVEX_Vpmovsxbq_zmm_k1z_xmmm64),
    whole(VEX_Vpmovzxbq_ymm_xmmm32, EVEX_Vpmovzxbq_zmm_k1z_xmmm64),
];
pub(super) const WIDEN_2_TO_4: [Encodings; 2] = [
    whole(VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256),
    whole(VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256),
];
pub(super) const WIDEN_2_TO_8: [Encodings; 2] = [
    whole(VEX_Vpmovsxwq_ymm_xmmm64, EVEX_Vpmovsxwq_zmm_k1z_xmmm128),
    whole(VEX_Vpmovzxwq_ymm_xmmm64, EVEX_Vpmovzxwq_zmm_k1z_xmmm128),
];
pub(super) const WIDEN_4_TO_8: [Encodings; 2] = [
    whole(VEX_Vpmovsxdq_ymm_xmmm128, EVEX_Vpmovsxdq_zmm_k1z_ymmm256),
    whole(VEX_Vpmovzxdq_ymm_xmmm128, EVEX_Vpmovzxdq_zmm_k1z_ymmm256),
];

// Masks.

pub(super) const MASK_TO_LANES: [Encodings; 4] = [
    whole(INVALID, EVEX_Vpmovm2b_zmm_kr),
    whole(INVALID, EVEX_Vpmovm2w_zmm_kr),
    whole(INVALID, EVEX_Vpmovm2d_zmm_kr),
    whole(INVALID, EVEX_Vpmovm2q_zmm_kr),
];
pub(super) const SIGNS_TO_MASK: [Encodings; 4] = [
    whole(INVALID, EVEX_Vpmovb2m_kr_zmm),
    whole(INVALID, EVEX_Vpmovw2m_kr_zmm),
    whole(INVALID, EVEX_Vpmovd2m_kr_zmm),
    whole(INVALID, EVEX_Vpmovq2m_kr_zmm),
];
pub(super) const BLEND_BY_MASK: [Encodings; 4] = [
    whole(INVALID, EVEX_Vpblendmb_zmm_k1z_zmm_zmmm512),
    whole(INVALID, EVEX_Vpblendmw_zmm_k1z_zmm_zmmm512),
    splat_4(INVALID, EVEX_Vpblendmd_zmm_k1z_zmm_zmmm512b32),
    splat_8(INVALID, EVEX_Vpblendmq_zmm_k1z_zmm_zmmm512b64),
];
/// For two bytes, the sign must be in both.
pub(super) const BLEND_BY_SIGNS: [Encodings; 4] = [
    whole(VEX_Vpblendvb_ymm_ymm_ymmm256_ymm, INVALID),
    whole(VEX_Vpblendvb_ymm_ymm_ymmm256_ymm, INVALID),
    whole(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, INVALID),
    whole(VEX_Vblendvpd_ymm_ymm_ymmm256_ymm, INVALID),
];

// Moves and shuffles.

pub(super) const LOAD: Encodings = whole(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512);
/// For 1, 2, 4, 8 and 16 bytes.
pub(super) const SPLAT: [Encodings; 5] = [
    whole(VEX_Vpbroadcastb_ymm_xmmm8, EVEX_Vpbroadcastb_zmm_k1z_xmmm8),
    whole(VEX_Vpbroadcastw_ymm_xmmm16, EVEX_Vpbroadcastw_zmm_k1z_xmmm16),
    whole(VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32),
    whole(VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_zmm_k1z_xmmm64),
    whole(VEX_Vbroadcastf128_ymm_m128, EVEX_Vbroadcastf32x4_zmm_k1z_m128),
];
pub(super) const INSERT_BLOCK: Encodings =
    whole(VEX_Vinserti128_ymm_ymm_xmmm128_imm8, EVEX_Vinserti32x4_zmm_k1z_zmm_xmmm128_imm8);
pub(super) const EXTRACT_BLOCK: Encodings =
    whole(VEX_Vextracti128_xmmm128_ymm_imm8, EVEX_Vextracti32x4_xmmm128_k1z_zmm_imm8);
pub(super) const SHUFFLE_BLOCKS: Encodings =
    splat_4(VEX_Vperm2i128_ymm_ymm_ymmm256_imm8, EVEX_Vshufi32x4_zmm_k1z_zmm_zmmm512b32_imm8);
pub(super) const INTERLEAVE_LOW: [Encodings; 4] = [
    whole(VEX_Vpunpcklbw_ymm_ymm_ymmm256, EVEX_Vpunpcklbw_zmm_k1z_zmm_zmmm512),
    whole(VEX_Vpunpcklwd_ymm_ymm_ymmm256, EVEX_Vpunpcklwd_zmm_k1z_zmm_zmmm512),
    splat_4(VEX_Vpunpckldq_ymm_ymm_ymmm256, EVEX_Vpunpckldq_zmm_k1z_zmm_zmmm512b32),
    splat_8(VEX_Vpunpcklqdq_ymm_ymm_ymmm256, EVEX_Vpunpcklqdq_zmm_k1z_zmm_zmmm512b64),
];
pub(super) const INTERLEAVE_HIGH: [Encodings; 4] = [
    whole(VEX_Vpunpckhbw_ymm_ymm_ymmm256, EVEX_Vpunpckhbw_zmm_k1z_zmm_zmmm512),
    whole(VEX_Vpunpckhwd_ymm_ymm_ymmm256, EVEX_Vpunpckhwd_zmm_k1z_zmm_zmmm512),
    splat_4(VEX_Vpunpckhdq_ymm_ymm_ymmm256, EVEX_Vpunpckhdq_zmm_k1z_zmm_zmmm512b32),
    splat_8(VEX_Vpunpckhqdq_ymm_ymm_ymmm256, EVEX_Vpunpckhqdq_zmm_k1z_zmm_zmmm512b64),
];
/// For units of 1, 2 and 4 bytes.
pub(super) const PERMUTE: [Encodings; 3] = [
    whole(INVALID, EVEX_Vpermb_zmm_k1z_zmm_zmmm512),
    whole(INVALID, EVEX_Vpermw_zmm_k1z_zmm_zmmm512),
    splat_4(VEX_Vpermd_ymm_ymm_ymmm256, EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32),
];
pub(super) const PERMUTE_TWO: [Encodings; 3] = [
    whole(INVALID, EVEX_Vpermt2b_zmm_k1z_zmm_zmmm512),
    whole(INVALID, EVEX_Vpermt2w_zmm_k1z_zmm_zmmm512),
    splat_4(INVALID, EVEX_Vpermt2d_zmm_k1z_zmm_zmmm512b32),
];
pub(super) const VPSHUFB: Encodings = whole(VEX_Vpshufb_ymm_ymm_ymmm256, EVEX_Vpshufb_zmm_k1z_zmm_zmmm512);
pub(super) const VPSHUFD: Encodings =
    splat_4(VEX_Vpshufd_ymm_ymmm256_imm8, EVEX_Vpshufd_zmm_k1z_zmmm512b32_imm8);
pub(super) const VSHUFPS: Encodings =
    splat_4(VEX_Vshufps_ymm_ymm_ymmm256_imm8, EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8);
pub(super) const VPALIGNR: Encodings =
    whole(VEX_Vpalignr_ymm_ymm_ymmm256_imm8, EVEX_Vpalignr_zmm_k1z_zmm_zmmm512_imm8);
pub(super) const VPGATHERDD: Encodings = whole(VEX_Vpgatherdd_ymm_vm32y_ymm, EVEX_Vpgatherdd_zmm_k1_vm32z);
pub(super) const VPBLENDD: Encodings = whole(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, INVALID);
pub(super) const VPERMQ: Encodings = whole(VEX_Vpermq_ymm_ymmm256_imm8, INVALID);
pub(super) const VALIGND: Encodings = splat_4(INVALID, EVEX_Valignd_zmm_k1z_zmm_zmmm512b32_imm8);
pub(super) const VPERMI2B: Encodings = whole(INVALID, EVEX_Vpermi2b_zmm_k1z_zmm_zmmm512);
/// Any lane of 1, 2 or 4 bytes of a block, and its second of 8.
pub(super) const STORE_PART: [Encodings; 4] = [
    whole(VEX_Vpextrb_r32m8_xmm_imm8, EVEX_Vpextrb_r32m8_xmm_imm8),
    whole(VEX_Vpextrw_r32m16_xmm_imm8, EVEX_Vpextrw_r32m16_xmm_imm8),
    whole(VEX_Vpextrd_rm32_xmm_imm8, EVEX_Vpextrd_rm32_xmm_imm8),
    whole(VEX_Vmovhps_m64_xmm, EVEX_Vmovhps_m64_xmm),
];
/// The first 4, 8, 16, 32 or 64 bytes.
pub(super) const STORE_START: [Encodings; 5] = [
    whole(VEX_Vmovss_m32_xmm, EVEX_Vmovss_m32_k1_xmm),
    whole(VEX_Vmovlps_m64_xmm, EVEX_Vmovlps_m64_xmm),
    whole(VEX_Vmovups_xmmm128_xmm, EVEX_Vmovups_xmmm128_k1z_xmm),
    whole(VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_ymmm256_k1z_ymm),
    whole(INVALID, EVEX_Vmovups_zmmm512_k1z_zmm),
];
/// From the first 16, 32 or 64 bytes.
pub(super) const STORE_MASKED: [Encodings; 3] = [
    whole(INVALID, EVEX_Vmovdqu8_xmmm128_k1z_xmm),
    whole(INVALID, EVEX_Vmovdqu8_ymmm256_k1z_ymm),
    whole(INVALID, EVEX_Vmovdqu8_zmmm512_k1z_zmm),
];
pub(super) const STORE_HIGH_HALF: Encodings =
    whole(VEX_Vextracti128_xmmm128_ymm_imm8, EVEX_Vextracti64x4_ymmm256_k1z_zmm_imm8);
