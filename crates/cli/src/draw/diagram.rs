//! What a picture shows, without any geometry. All its text is printable.

use std::collections::{BTreeMap, HashMap};

use fusenest::{Operator, Origin, Step, Subgraph, TensorInfo};

use crate::terminal::{printable, shortened};

const NAME_LENGTH: usize = 32;

pub struct Diagram {
    pub nodes: Vec<Node>,
    /// Each leads to a later node.
    pub edges: Vec<Edge>,
    /// Every node is in one. An edge never leads to an earlier group.
    pub groups: Vec<Group>,
}

#[derive(Default)]
pub struct Node {
    pub kind: Kind,
    pub title: String,
    /// Smaller text beside the title.
    pub detail: String,
    /// The shape of each tensor that it gives.
    pub results: Vec<String>,
    /// The most characters in one of them.
    pub longest_result: usize,
}

#[derive(Clone, Copy, Default)]
pub enum Kind {
    #[default]
    Port,
    Operator,
    Unsupported,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub from: usize,
    /// Which of the results of `from` flows here.
    pub result: usize,
    pub to: usize,
}

/// The operators of one step, or a node that is in none.
#[derive(Default)]
pub struct Group {
    pub step: Option<Caption>,
    pub nodes: Vec<usize>,
}

pub struct Caption {
    pub text: String,
    pub interpreted: bool,
}

/// Orders the groups: a step, and after it the lone nodes that follow from it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    subgraph: usize,
    step: Option<usize>,
    lone_node: Option<usize>,
}

impl Node {
    /// The fill and the outline.
    pub fn colours(&self) -> (&'static str, &'static str) {
        match self.kind {
            Kind::Port => ("#eceff1", "#78909c"),
            Kind::Operator => ("#ffffff", "#37474f"),
            Kind::Unsupported => ("#ffcdd2", "#c62828"),
        }
    }
}

impl Caption {
    /// The fill and the outline.
    pub fn colours(&self) -> (&'static str, &'static str) {
        if self.interpreted { ("#fff3e0", "#e65100") } else { ("#e3f2fd", "#1565c0") }
    }
}

impl Diagram {
    pub fn new(subgraphs: &[Subgraph], steps: &[Step]) -> Self {
        let mut builder = Builder::default();
        for (index, step) in steps.iter().enumerate() {
            for &origin in &step.operators {
                builder.steps_of.entry(origin).or_default().push((index, step.macs));
            }
        }
        for (index, subgraph) in subgraphs.iter().enumerate() {
            builder.add_subgraph(index, subgraph);
        }
        let mut groups = BTreeMap::<_, Group>::new();
        for (node, place) in builder.places.into_iter().enumerate() {
            let group = groups.entry(place).or_default();
            group.nodes.push(node);
            if let (Some(index), None) = (place.step, place.lone_node) {
                let interpreted = steps[index].emitter == "interpreter";
                let text = if interpreted { "interpreted".to_owned() } else { format!("step {index}") };
                group.step = Some(Caption { text, interpreted });
            }
        }
        builder.edges.sort_unstable();
        builder.edges.dedup();
        Self { nodes: builder.nodes, edges: builder.edges, groups: groups.into_values().collect() }
    }
}

#[derive(Default)]
struct Builder {
    /// The index and the multiply-accumulates of each step that an operator is part of.
    steps_of: HashMap<Origin, Vec<(usize, u64)>>,
    nodes: Vec<Node>,
    places: Vec<Place>,
    edges: Vec<Edge>,
    subgraph: usize,
    /// For each drawn tensor of the subgraph, its node and its place among that node's results.
    sources: HashMap<usize, (usize, usize)>,
}

impl Builder {
    fn add_subgraph(&mut self, index: usize, graph: &Subgraph) {
        self.subgraph = index;
        self.sources.clear();
        let mut is_used = vec![false; graph.tensors.len()];
        for &tensor in graph.operators.iter().flat_map(|operator| &operator.inputs).chain(&graph.outputs) {
            is_used[tensor] = true;
        }
        let port = |role: &str, tensor: &TensorInfo| Node {
            kind: Kind::Port,
            title: if tensor.name.is_empty() { role.to_owned() } else { short(&tensor.name) },
            detail: tensor.ty.dtype.to_string(),
            ..Node::default()
        };
        for &input in &graph.inputs {
            self.add(graph, port("input", &graph.tensors[input]), None, &[], &[input]);
        }
        for operator in &graph.operators {
            let kind = if operator.unsupported.is_some() { Kind::Unsupported } else { Kind::Operator };
            let detail = match operator.origin {
                Origin { graph: 0, index, .. } => format!("#{index}"),
                Origin { graph, index, .. } => format!("#{graph}.{index}"),
            };
            let node = Node { kind, title: short(&operator.name), detail, ..Node::default() };
            let results: Vec<_> =
                operator.outputs.iter().copied().filter(|&tensor| is_used[tensor]).collect();
            self.add(graph, node, Some(operator), &operator.inputs, &results);
        }
        for &output in &graph.outputs {
            self.add(graph, port("output", &graph.tensors[output]), None, &[output], &[]);
        }
    }

    /// An operator may be part of several steps. It is drawn in the first one that does not come
    /// before any of its operands, so that the groups have no cycles. Of those, one that does its
    /// multiplications goes before one that only prepares their operands.
    fn add(
        &mut self,
        graph: &Subgraph,
        node: Node,
        operator: Option<&Operator>,
        operands: &[usize],
        results: &[usize],
    ) {
        let id = self.nodes.len();
        let mut earliest = Place { subgraph: self.subgraph, ..Place::default() };
        for &(from, result) in operands.iter().filter_map(|tensor| self.sources.get(tensor)) {
            self.edges.push(Edge { from, result, to: id });
            earliest = earliest.max(self.places[from]);
        }
        let steps = operator.and_then(|operator| self.steps_of.get(&operator.origin)).into_iter().flatten();
        let own_macs = operator.map(|operator| operator.macs).filter(|&macs| macs > 0);
        let place = steps
            .map(|&(step, macs)| (Place { step: Some(step), lone_node: None, ..earliest }, macs))
            .filter(|&(place, _)| place >= earliest)
            .min_by_key(|&(_, macs)| own_macs.map(|own| own.abs_diff(macs)));
        self.places.push(place.map_or(Place { lone_node: Some(id), ..earliest }, |(place, _)| place));
        self.sources.extend(results.iter().enumerate().map(|(result, &tensor)| (tensor, (id, result))));
        let results: Vec<_> = results.iter().map(|&tensor| shape(&graph.tensors[tensor])).collect();
        let longest_result = results.iter().map(|shape| shape.chars().count()).max().unwrap_or(0);
        self.nodes.push(Node { results, longest_result, ..node });
    }
}

fn short(name: &str) -> String {
    printable(&shortened(name, NAME_LENGTH)).into_owned()
}

fn shape(tensor: &TensorInfo) -> String {
    match &tensor.ty.shape[..] {
        _ if tensor.shape_depends_on_data => "?".to_owned(),
        [] => "scalar".to_owned(),
        sizes => short(&sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("×")),
    }
}
