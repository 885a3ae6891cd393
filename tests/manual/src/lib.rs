//! Tests of the README and of `docs/`: their Rust examples run, their links lead somewhere, and the
//! errors that they quote are the source's.
//!
//! They are a crate of their own because they read files from all over the repository, which a
//! published crate cannot.

#[cfg(test)]
mod layers;
#[cfg(test)]
mod tests;

/// Makes each page's examples doctests. Its other code blocks need a language, such as `sh`.
macro_rules! pages_with_examples {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )*

        #[cfg(test)]
        const PAGES_WITH_EXAMPLES: &[&str] = &[$($path),*];
    };
}

pages_with_examples! {
    readme: "README.md",
    embedding: "docs/embedding.md",
}
