//! WebAssembly can map neither code nor pages, so no executable exists there, and models are interpreted.

pub(crate) mod code_memory {
    use fusenest_codegen::Image;

    use crate::LoadError;

    pub(crate) struct CodeMemory(std::convert::Infallible);

    impl CodeMemory {
        pub fn new(_: &Image) -> Result<(Self, *const u8), LoadError> {
            Err(LoadError::NoExecutableMemory("this is WebAssembly".to_owned()))
        }
    }
}

pub(crate) mod pages {
    use crate::LoadError;

    pub(crate) struct Pages(std::convert::Infallible);

    impl Pages {
        pub fn new(bytes: usize) -> Result<Self, LoadError> {
            Err(LoadError::OutOfMemory(bytes))
        }

        pub fn poisoned(self) -> Self {
            self
        }

        pub fn start(&self) -> *mut u8 {
            match self.0 {}
        }
    }
}
