//! Pictures of a model: operators, the shapes between them, and the kernels around them.

mod diagram;
mod dot;
mod layout;
mod svg;

use std::path::Path;

use anyhow::Result;
use fusenest::{Step, Subgraph};

use self::diagram::Diagram;

#[derive(Clone, Copy)]
pub enum Format {
    Svg,
    Dot,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "svg" => Some(Self::Svg),
            "dot" | "gv" => Some(Self::Dot),
            _ => None,
        }
    }
}

pub fn write(path: &Path, subgraphs: &[Subgraph], steps: &[Step]) -> Result<()> {
    let diagram = Diagram::new(subgraphs, steps);
    let text = match Format::of(path) {
        Some(Format::Dot) => dot::render(&diagram)?,
        _ => svg::render(&diagram)?,
    };
    Ok(std::fs::write(path, text)?)
}
