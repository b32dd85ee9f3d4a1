//! What one file declares, as far as the rules care.

use std::mem;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use proc_macro2::{Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, GenericArgument, Ident, ImplItem, Item, Lit, Meta, Token, TraitItem};

const ALL_LINES: RangeInclusive<usize> = 0..=usize::MAX;

#[derive(Clone)]
pub struct Name {
    pub text: String,
    pub line: usize,
}

impl From<&Ident> for Name {
    fn from(ident: &Ident) -> Self {
        Self { text: ident.unraw().to_string(), line: ident.span().start().line }
    }
}

/// An inherent `impl`, or a `Drop`. Other traits choose their own method names.
pub struct Impl {
    pub owner: Name,
    pub methods: Vec<Name>,
    pub is_drop: bool,
}

#[derive(Default)]
pub struct Source {
    /// Relative to the crate's `src`.
    pub path: PathBuf,
    pub text: String,
    pub types: Vec<Name>,
    /// Each `T` of a `Pool<T>`.
    pub pooled: Vec<Name>,
    pub impls: Vec<Impl>,
    /// The methods of each trait.
    pub traits: Vec<Vec<Name>>,
    pub functions: Vec<Name>,
    pub exports: Vec<Name>,
    pub statics: Vec<Name>,
    pub constants: Vec<Name>,
    pub test_lines: Vec<RangeInclusive<usize>>,
    test_modules: Vec<PathBuf>,
    in_test: bool,
}

impl Source {
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let file = syn::parse_file(text)
            .map_err(|error| anyhow!("line {}: {error}", error.span().start().line))?;
        let in_test = is_test(&file.attrs);
        let mut source = Self { path: path.into(), text: text.into(), in_test, ..Self::default() };
        source.test_lines.extend(in_test.then_some(ALL_LINES));
        source.visit_file(&file);
        Ok(source)
    }

    /// `shm/qp` for `shm/qp.rs` and for `shm/qp/mod.rs`; empty for the crate's root.
    pub fn module(&self) -> PathBuf {
        let mut module = self.path.with_extension("");
        if module.ends_with("mod") || module == Path::new("lib") || module == Path::new("main") {
            module.pop();
        }
        module
    }

    fn record(&mut self, item: &Item) {
        match item {
            Item::Struct(item) => self.types.push((&item.ident).into()),
            Item::Enum(item) => self.types.push((&item.ident).into()),
            Item::Union(item) => self.types.push((&item.ident).into()),
            Item::Const(item) => self.constants.push((&item.ident).into()),
            Item::Impl(item) => self.record_impl(item),
            Item::Trait(item) => self.record_trait(item),
            Item::Fn(item) => match exported_name(item) {
                Some(name) => self.exports.push(name),
                None => self.functions.push((&item.sig.ident).into()),
            },
            _ => {}
        }
    }

    fn record_impl(&mut self, item: &syn::ItemImpl) {
        let is_drop = match &item.trait_ {
            Some((_, path, _)) if last_name(path).is_some_and(|name| name.text == "Drop") => true,
            Some(_) => return,
            None => false,
        };
        let mut methods = Vec::new();
        for member in &item.items {
            match member {
                ImplItem::Fn(f) if !is_test(&f.attrs) => methods.push((&f.sig.ident).into()),
                ImplItem::Const(constant) => self.constants.push((&constant.ident).into()),
                _ => {}
            }
        }
        self.impls.extend(type_name(&item.self_ty).map(|owner| Impl { owner, methods, is_drop }));
    }

    fn record_trait(&mut self, item: &syn::ItemTrait) {
        let mut methods = Vec::new();
        for member in &item.items {
            match member {
                TraitItem::Fn(f) if !is_test(&f.attrs) => methods.push((&f.sig.ident).into()),
                TraitItem::Const(constant) => self.constants.push((&constant.ident).into()),
                _ => {}
            }
        }
        self.traits.push(methods);
    }

    /// Finds `static NAME:` and `const NAME =` in macros such as `thread_local!` and `bitflags!`.
    fn record_tokens(&mut self, tokens: TokenStream) {
        let mut previous = [String::new(), String::new()];
        let mut tokens = tokens.into_iter().peekable();
        while let Some(token) = tokens.next() {
            let declares = matches!(tokens.peek(), Some(TokenTree::Punct(next))
                if ":=".contains(next.as_char()) && next.spacing() == proc_macro2::Spacing::Alone);
            let word = match &token {
                TokenTree::Group(group) => {
                    self.record_tokens(group.stream());
                    String::new()
                }
                TokenTree::Ident(ident) if ident == "mut" || ident == "ref" => continue,
                // Not in a type, such as `&'static str` or `*const u8`.
                TokenTree::Ident(ident) if declares && !matches!(&*previous[0], "'" | "*") => {
                    match &*previous[1] {
                        "static" => self.statics.push(ident.into()),
                        "const" if !self.in_test => self.constants.push(ident.into()),
                        _ => {}
                    }
                    String::new()
                }
                other => other.to_string(),
            };
            previous = [mem::take(&mut previous[1]), word];
        }
    }

    fn within(&mut self, span: Span, attributes: &[Attribute], visit: impl FnOnce(&mut Self)) {
        let outer = self.in_test;
        self.in_test |= is_test(attributes);
        self.test_lines.extend(is_test(attributes).then(|| span.start().line..=span.end().line));
        visit(self);
        self.in_test = outer;
    }
}

impl Visit<'_> for Source {
    fn visit_item(&mut self, item: &Item) {
        self.within(item.span(), attributes(item), |source| {
            match item {
                Item::Static(item) => source.statics.push((&item.ident).into()),
                Item::Mod(item) if source.in_test && item.content.is_none() => {
                    source.test_modules.push(source.module().join(item.ident.unraw().to_string()));
                }
                _ if !source.in_test => source.record(item),
                _ => {}
            }
            visit::visit_item(source, item);
        });
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        self.within(method.span(), &method.attrs, |source| {
            visit::visit_impl_item_fn(source, method)
        });
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.record_tokens(invocation.tokens.clone());
    }

    fn visit_path_segment(&mut self, segment: &syn::PathSegment) {
        if let syn::PathArguments::AngleBracketed(generics) = &segment.arguments
            && let Some(GenericArgument::Type(entry)) = generics.args.first()
            && segment.ident == "Pool"
            && !self.in_test
        {
            self.pooled.extend(type_name(entry));
        }
        visit::visit_path_segment(self, segment);
    }
}

/// Keeps only the statics of the files under a `#[cfg(test)] mod name;`.
pub fn forget_test_modules(sources: &mut [Source]) {
    let modules: Vec<_> = sources.iter().flat_map(|source| source.test_modules.clone()).collect();
    for source in sources {
        if modules.iter().any(|module| source.module().starts_with(module)) {
            let Source { path, text, statics, .. } = mem::take(source);
            *source =
                Source { path, text, statics, test_lines: vec![ALL_LINES], ..Source::default() };
        }
    }
}

fn last_name(path: &syn::Path) -> Option<Name> {
    path.segments.last().map(|segment| (&segment.ident).into())
}

fn type_name(of: &syn::Type) -> Option<Name> {
    if let syn::Type::Path(of) = of { last_name(&of.path) } else { None }
}

fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Union(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

/// The arguments of `meta` if it reads `name(..)`.
fn arguments(meta: &Meta, name: &str) -> Vec<Meta> {
    let list = meta.require_list().ok().filter(|list| list.path.is_ident(name));
    let parser = Punctuated::<Meta, Token![,]>::parse_terminated;
    list.and_then(|list| list.parse_args_with(parser).ok()).into_iter().flatten().collect()
}

fn is_test(attributes: &[Attribute]) -> bool {
    fn needs_test(meta: &Meta) -> bool {
        meta.path().is_ident("test")
            || ["cfg", "all"].iter().flat_map(|name| arguments(meta, name)).any(|m| needs_test(&m))
    }
    attributes.iter().any(|attribute| needs_test(&attribute.meta))
}

fn exported_name(function: &syn::ItemFn) -> Option<Name> {
    let name = Name::from(&function.sig.ident);
    let mut marks = function.attrs.iter().flat_map(|mark| arguments(&mark.meta, "unsafe"));
    marks.find_map(|mark| match mark {
        Meta::Path(path) if path.is_ident("no_mangle") => Some(name.clone()),
        Meta::NameValue(pair) if pair.path.is_ident("export_name") => match pair.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => {
                Some(Name { text: text.value(), line: name.line })
            }
            _ => None,
        },
        _ => None,
    })
}
