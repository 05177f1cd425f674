//! A model as it was loaded or built.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use fusenest_graph::{GraphId, Limit, Limits, Module, SharedBytes, quoted};
use fusenest_import::{About, FileOperator, FileTensor, Imported, PortMetadata, TensorMetadata};
use fusenest_runtime::with_default_float_mode;

use crate::cache::Caches;
use crate::formats::{FileBytes, ModelFile};
use crate::ports::not_found;
use crate::program::Specialized;
use crate::shared::Source;
use crate::{
    ArenaPlan, Built, CSource, Error, GraphBuilder, Options, Program, Signature, Subgraph, Target, outline,
    stack,
};

/// A model's graphs and weights. It can be inspected even if it cannot be compiled.
///
/// Clones are cheap.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    pub module: Module,
    main: Signature,
    file: FileFacts,
    pub caches: Caches,
    /// If it was loaded for sharing.
    pub source: OnceLock<Source>,
}

/// What a file holds besides the graphs.
#[derive(Default)]
struct FileFacts {
    about: About,
    has_external_data: bool,
    attachments: Vec<Attachment>,
    ports: PortMetadata,
    /// The tensors that each subgraph declares, used or not.
    tensors: Vec<Vec<FileTensor>>,
    operators: Vec<FileOperator>,
}

/// A file that a model's metadata packs with it, such as a list of labels.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attachment {
    /// The name, which is no path to trust.
    pub name: String,
    /// The contents as they are stored.
    pub bytes: Vec<u8>,
    /// Whether the bytes are compressed, as a raw DEFLATE stream.
    pub deflated: bool,
}

impl Attachment {
    /// Reads the contents, decompressed. They may be a thousand times as large as `bytes`.
    pub fn reader(&self) -> impl Read {
        let stored = &self.bytes[..];
        #[cfg(feature = "bundles")]
        if self.deflated {
            return Box::new(flate2::bufread::DeflateDecoder::new(stored)) as Box<dyn Read>;
        }
        Box::new(stored)
    }
}

impl Model {
    /// Reads a `.tflite`, `.circle` or `.onnx` file, C source that holds a `.tflite` as an array, or a bundle with one:
    /// a zip archive, a MediaPipe `.task` or a `.litertlm`. The content tells which, whatever the file is called.
    ///
    /// An ONNX model may keep its weights in other files of its folder. Only loading by path finds those.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(path, &Limits::default())
    }

    /// Like [`load`](Self::load), within other limits.
    pub fn load_with(path: impl AsRef<Path>, limits: &Limits) -> Result<Self, Error> {
        Self::load_member(path, None, limits)
    }

    /// Like [`load_with`](Self::load_with), but a `member` picks one of a bundle's models: by the name that
    /// [`Error::SeveralModels`] lists, by its last part, or by its position in that list.
    pub fn load_member(path: impl AsRef<Path>, member: Option<&str>, limits: &Limits) -> Result<Self, Error> {
        Self::load_read(read_file(path.as_ref(), limits)?, path.as_ref(), member, limits)
    }

    /// Reads the bytes of such a file as [`load`](Self::load) takes. They need no alignment.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::from_bytes_with(bytes, &Limits::default())
    }

    /// Like [`from_bytes`](Self::from_bytes), within other limits.
    pub fn from_bytes_with(bytes: &[u8], limits: &Limits) -> Result<Self, Error> {
        Self::import(ModelFile { bytes: FileBytes::Borrowed(bytes), path: None, member: None }, limits)
    }

    /// Like [`load_member`](Self::load_member), from the file's bytes. The weights stay in them, uncopied.
    pub fn member_from_vec(bytes: Vec<u8>, member: Option<&str>, limits: &Limits) -> Result<Self, Error> {
        Self::import(ModelFile { bytes: FileBytes::Shared(bytes.into()), path: None, member }, limits)
    }

    pub(crate) fn import(file: ModelFile, limits: &Limits) -> Result<Self, Error> {
        let _span = tracing::info_span!("import").entered();
        let mut imported = with_default_float_mode(|| file.import(limits))?;
        let files = std::mem::take(&mut imported.attached_files).into_iter();
        let attachments = files
            .map(|file| Attachment { name: file.name, bytes: file.bytes, deflated: file.deflated })
            .collect();
        let Imported { module, about, has_external_data, ports, tensors, operators, .. } = imported;
        Self::new(module, FileFacts { about, has_external_data, attachments, ports, tensors, operators })
    }

    /// The model of a graph that was built in Rust. Its one signature is `serving_default`.
    pub fn from_graph(graph: GraphBuilder) -> Result<Self, Error> {
        Self::from_module(graph.finish())
    }

    /// For fusenest's own tests, which build the internal IR.
    #[doc(hidden)]
    pub fn from_module(module: Module) -> Result<Self, Error> {
        Self::new(module, FileFacts::default())
    }

    fn new(module: Module, file: FileFacts) -> Result<Self, Error> {
        if module.graphs.is_empty() {
            return Err(Error::Invalid("the model has no subgraph".to_owned()));
        }
        let (name, inputs, outputs, inner_outputs) = Default::default();
        let unnamed = fusenest_graph::Signature { name, graph: GraphId(0), inputs, outputs, inner_outputs };
        let named = module.signatures.iter().find(|signature| signature.graph == GraphId(0));
        let main = Signature::new(&module, named.unwrap_or(&unnamed));
        Ok(Self(Arc::new(Contents {
            module,
            main,
            file,
            caches: Caches::default(),
            source: OnceLock::new(),
        })))
    }

    /// Compiles the model for one set of input shapes. It can be compiled again for others, and
    /// [`instantiate`](Self::instantiate) does that for whoever would rather not keep programs.
    ///
    /// If operators are unsupported, the error lists all of them.
    pub fn compile(&self, options: &Options) -> Result<Program, Error> {
        Program::new(self, options, Default::default())
    }

    /// Compiles the model to C99 for microcontrollers. `name` starts the names of the files and of all
    /// that the header declares: a letter, and then letters, digits and underscores.
    ///
    /// The C compiler chooses the instructions and there is one thread, so the options' backend, `isa` and
    /// threads play no part. If operators could only be interpreted, the error lists all of them.
    pub fn to_c(&self, name: &str, options: &Options) -> Result<CSource, Error> {
        self.lower(options, |signature| {
            CSource::new(self, name, Specialized::new(&self.0.module, signature, options)?, options)
        })
    }

    /// Plans the arena that [`to_c`](Self::to_c) would need, without writing the C.
    pub fn arena_plan(&self, options: &Options) -> Result<ArenaPlan, Error> {
        self.lower(options, |signature| {
            ArenaPlan::new(Specialized::new(&self.0.module, signature, options)?, options)
        })
    }

    /// Compiles the model to files that run without fusenest. `name` is as for [`to_c`](Self::to_c).
    ///
    /// The options' backend plays no part, and `isa` and threads only in machine code. If operators could only be
    /// interpreted, the error lists all of them.
    pub fn build(&self, name: &str, target: &Target, options: &Options) -> Result<Built, Error> {
        self.lower(options, |signature| {
            let specialized = Specialized::new(&self.0.module, signature, options)?;
            Built::new(self, name, target, specialized, options, &self.0.caches.weights)
        })
    }

    /// Runs a back end's `passes` on the chosen entry point, with the stack and the float mode that they need.
    pub(crate) fn lower<T: Send>(
        &self,
        options: &Options,
        passes: impl Fn(Signature) -> Result<T, Error> + Sync,
    ) -> Result<T, Error> {
        stack::with_room_for(&self.0.module, &options.limits, || {
            with_default_float_mode(|| passes(self.entry(options)?))
        })
    }

    fn entry(&self, options: &Options) -> Result<Signature, Error> {
        match &options.signature {
            Some(name) => self.signature(name),
            None => Ok(self.main().clone()),
        }
    }

    /// The entry point that is compiled by default: the first subgraph.
    pub fn main(&self) -> &Signature {
        &self.0.main
    }

    /// The named entry points. Older files have none.
    pub fn signatures(&self) -> impl ExactSizeIterator<Item = Signature> {
        self.0.module.signatures.iter().map(|signature| Signature::new(&self.0.module, signature))
    }

    /// The entry point with this name.
    pub fn signature(&self, name: &str) -> Result<Signature, Error> {
        let signatures = &self.0.module.signatures;
        match signatures.iter().find(|signature| signature.name == name) {
            Some(signature) => Ok(Signature::new(&self.0.module, signature)),
            None => Err(not_found("signature", &quoted(name), signatures.iter().map(|it| &it.name[..]))),
        }
    }

    /// Describes the operators and tensors. The subgraphs keep their numbers from the file.
    pub fn subgraphs(&self) -> Vec<Subgraph> {
        let mut subgraphs = outline::subgraphs(&self.0.module);
        for (subgraph, declared) in subgraphs.iter_mut().zip(&self.0.file.tensors) {
            subgraph.add_declared(declared);
        }
        subgraphs
    }

    /// The operators of the first subgraph as the file lists them, with their operands in the file's order.
    pub fn file_operators(&self) -> &[FileOperator] {
        &self.0.file.operators
    }

    pub(crate) fn has_external_data(&self) -> bool {
        self.0.file.has_external_data
    }

    /// What the file says about the model as a whole.
    pub fn about(&self) -> &About {
        &self.0.file.about
    }

    /// The files that the metadata packs with the model.
    pub fn attachments(&self) -> &[Attachment] {
        &self.0.file.attachments
    }

    /// What `TFLITE_METADATA` says about the inputs of the first subgraph, by position. Empty without it.
    pub fn input_metadata(&self) -> &[TensorMetadata] {
        &self.0.file.ports.inputs
    }

    /// Likewise for the outputs.
    pub fn output_metadata(&self) -> &[TensorMetadata] {
        &self.0.file.ports.outputs
    }

    /// The graphs as text, for people to read. The form changes between releases.
    pub fn listing(&self) -> String {
        self.0.module.to_string()
    }
}

pub(crate) fn read_file(path: &Path, limits: &Limits) -> Result<Vec<u8>, Error> {
    let io = |source| Error::Io { path: path.to_owned(), source };
    let file = File::open(path).map_err(io)?;
    let size = file.metadata().map_err(io)?.len();
    limits.check(Limit::FileBytes, size).map_err(Error::limit)?;
    // A pipe or a device tells no size.
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact((size as usize).saturating_add(SharedBytes::PADDING))
        .map_err(|_| Error::out_of_memory(size as usize))?;
    file.take(limits.file_bytes.saturating_add(1)).read_to_end(&mut bytes).map_err(io)?;
    Ok(bytes)
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model").field("main", self.main()).finish_non_exhaustive()
    }
}
