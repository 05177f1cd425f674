//! Picks from `helpers.c` the definitions that some code needs.
//!
//! A line `//: NAMES` starts a section, which is printed if the code, or a later section that is printed,
//! mentions one of the names. After `//: NAMES for LANES` the section is a template: `$` becomes the
//! lane's name, `$T` its type, and `$S` and `$U` the signed and unsigned integers of its size.

use fusenest_kernel::Lane;
use rustc_hash::FxHashSet;

use super::text::{c_type, unsigned};

const HELPERS: &str = include_str!("helpers.c");

const LANES: [Lane; 10] = [
    Lane::I8,
    Lane::U8,
    Lane::I16,
    Lane::U16,
    Lane::I32,
    Lane::U32,
    Lane::I64,
    Lane::U64,
    Lane::F32,
    Lane::F64,
];

fn identifiers(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !(c.is_ascii_alphanumeric() || c == '_'))
}

/// Each section's names and text, with its template filled in.
fn sections() -> Vec<[String; 2]> {
    let mut sections = Vec::new();
    // A checkout may have changed the line ends, and the output is the same on every host.
    for section in HELPERS.replace('\r', "").split("//: ").skip(1) {
        let (head, text) = section.split_once('\n').unwrap_or_default();
        let Some((names, lanes)) = head.split_once(" for ") else {
            sections.push([head, text].map(str::to_owned));
            continue;
        };
        for lane in LANES.into_iter().filter(|lane| lanes.split(' ').any(|name| name == lane.to_string())) {
            let types = [("$T", lane), ("$S", lane.signed()), ("$U", unsigned(lane))];
            let typed =
                types.iter().fold(text.to_owned(), |text, &(hole, lane)| text.replace(hole, c_type(lane)));
            sections.push([names, &typed].map(|text| text.replace('$', &lane.to_string())));
        }
    }
    sections
}

pub(super) fn used_by(code: &str) -> String {
    let sections = sections();
    let mut mentioned: FxHashSet<&str> = identifiers(code).collect();
    let mut used = Vec::new();
    for [names, text] in sections.iter().rev() {
        if names.split(' ').any(|name| name == "always" || mentioned.contains(name)) {
            mentioned.extend(identifiers(text));
            used.push(text.as_str());
        }
    }
    used.into_iter().rev().collect()
}
